// Builds the library as ESM and as CommonJS: most Nest 11 apps are CommonJS.
// Checking types is left to `npm run typecheck`, since every install from git waits for this.
import { execFileSync } from 'node:child_process';
import { cp, rm, stat, writeFile } from 'node:fs/promises';
import { createRequire } from 'node:module';
import { bundle } from './bundle.js';
import { ENTRY_POINTS } from './entry-points.js';
import { assets } from './page-assets.js';
import { requireManifests } from './peer-manifests.js';

const require = createRequire(import.meta.url);
const MODULES = 'dist/modules';

const copyFiles = (ending, from, to) =>
  cp(from, to, {
    recursive: true,
    filter: async (path) => path.endsWith(ending) || (await stat(path)).isDirectory(),
  });

await rm('dist', { recursive: true, force: true });
const tsc = [
  require.resolve('typescript/bin/tsc'),
  '-p',
  'libs/mcp/tsconfig.lib.json',
  '--noCheck',
];
execFileSync(process.execPath, [...tsc, '--outDir', MODULES], { stdio: 'inherit' });
await copyFiles('.cjs', 'libs/mcp/src', MODULES);
const entries = ENTRY_POINTS.map(({ module }) => module);
for (const entry of entries) await requireManifests(`${MODULES}/${entry}.js`);
const page = JSON.stringify(assets());
await writeFile(`${MODULES}/tooling/page/assets.js`, `export const assets = () => (${page});\n`);

// In a package of the type "module", the bundler would take an ESM peer's namespace for its default.
await writeFile(`${MODULES}/package.json`, '{}');
for (const format of ['esm', 'cjs']) {
  await bundle({ from: MODULES, to: `dist/${format}`, chunks: 'chunks', entries, format });
  await copyFiles('.d.ts', MODULES, `dist/${format}`);
}
// The command shares no file with the library, so that only its child process loads Nest.
const command = { chunks: 'tooling/cli/chunks', entries: ['tooling/cli/bin'], format: 'esm' };
await bundle({ from: MODULES, to: 'dist/esm', ...command });
await rm(MODULES, { recursive: true });

await writeFile('dist/cjs/package.json', '{ "type": "commonjs" }\n');
