// Two projects with the settings that `nest new` gives.
import { OLDEST_PEERS } from '../../libs/mcp/src/core/protocol/optional-peers.ts';

const REQUIRED_PEERS = {
  'class-transformer': '0.5.1',
  rxjs: '7.8.2',
};

const COMPILER_OPTIONS = {
  module: 'nodenext',
  target: 'es2023',
  isolatedModules: true,
  emitDecoratorMetadata: true,
  experimentalDecorators: true,
  strict: true,
  // Off, unlike in a new app, so that the library's own declarations are checked too.
  skipLibCheck: false,
  rootDir: 'src',
  outDir: 'dist',
};

const nest = (version, ...names) =>
  Object.fromEntries(names.map((name) => [`@nestjs/${name}`, version]));

/** The oldest versions that the library supports. */
export const NEST_11 = {
  manifest: {
    dependencies: {
      ...REQUIRED_PEERS,
      ...nest('11.1.6', 'common', 'core', 'platform-express', 'testing'),
      '@opentelemetry/api': OLDEST_PEERS['@opentelemetry/api'],
      '@types/jest': '30.0.0',
      '@types/node': '20.19.43',
      bullmq: OLDEST_PEERS.bullmq,
      'class-validator': '0.14.1',
      graphql: OLDEST_PEERS.graphql,
      ioredis: OLDEST_PEERS.ioredis,
      jest: '30.5.2',
      jose: OLDEST_PEERS.jose,
      'reflect-metadata': '0.1.13',
      'ts-jest': '29.4.15',
      typescript: '5.9.3',
    },
    jest: {
      moduleFileExtensions: ['js', 'json', 'ts'],
      rootDir: 'src',
      testRegex: '.*\\.spec\\.ts$',
      transform: { '^.+\\.(t|j)s$': 'ts-jest' },
      testEnvironment: 'node',
    },
  },
  tsconfig: { compilerOptions: { ...COMPILER_OPTIONS, types: ['node', 'jest'] } },
};

/** It has none of the optional peers. */
export const NEST_12 = {
  manifest: {
    type: 'module',
    dependencies: {
      ...REQUIRED_PEERS,
      ...nest('12.8.0', 'common', 'core', 'platform-express'),
      '@types/node': '20.19.43',
      'class-validator': '0.15.1',
      'reflect-metadata': '0.2.2',
      typescript: '6.0.3',
    },
  },
  tsconfig: {
    compilerOptions: { ...COMPILER_OPTIONS, types: ['node'] },
    exclude: ['**/*.spec.ts', 'src/peers.ts'],
  },
};

/** Subpaths that have an optional peer, each with that peer in a version that is too old. */
export const TOO_OLD = {
  jwt: ['jose', '4.15.9'],
  passport: ['@nestjs/passport', '10.0.3'],
  redis: ['ioredis', '4.28.5'],
  bullmq: ['bullmq', '5.0.0'],
  otel: ['@opentelemetry/api', '1.8.0'],
  graphql: ['graphql', '15.10.1'],
  skills: ['yaml', '2.5.1'],
};
