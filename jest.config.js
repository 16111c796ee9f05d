import { ENTRY_POINTS } from './scripts/entry-points.js';

// Jest runs in CommonJS mode, because its ESM mode breaks Fastify and the throttler.
// The packages that ship only as ESM are therefore transformed too.
const esmOnly = [
  '@nestjs',
  'jose',
  'cookie',
  'content-disposition',
  'path-to-regexp',
  'arktype',
  '@ark',
  'arkregex',
  'oidc-provider',
  'oauth4webapi',
];

export default {
  testEnvironment: 'node',
  roots: ['<rootDir>/libs', '<rootDir>/src', '<rootDir>/test'],
  testRegex: '\\.spec\\.ts$',
  testPathIgnorePatterns: ['<rootDir>/test/install/'],
  testTimeout: 30_000,
  maxWorkers: 2,
  setupFiles: ['reflect-metadata'],
  reporters: ['default', '<rootDir>/test/support/count-reporter.js'],
  transform: {
    '\\.(ts|m?js)$': [
      '@swc/jest',
      {
        jsc: {
          target: 'es2023',
          parser: { syntax: 'typescript', decorators: true },
          transform: { legacyDecorator: true, decoratorMetadata: true },
        },
        module: { type: 'commonjs' },
      },
    ],
  },
  transformIgnorePatterns: [`/node_modules/(?!(.*/node_modules/)?(${esmOnly.join('|')})/)`],
  moduleNameMapper: {
    ...Object.fromEntries(
      ENTRY_POINTS.map(({ specifier, module }) => [
        `^${specifier}$`,
        `<rootDir>/libs/mcp/src/${module}.ts`,
      ]),
    ),
    '^\\./assets\\.js$': '<rootDir>/scripts/page-assets.js',
    '^(\\.{1,2}/.*)\\.js$': ['$1.js', '$1'],
  },
};
