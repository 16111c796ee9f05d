import { transformSync } from '@swc/core';
import { cpSync, mkdirSync, readdirSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { dirname, join, resolve } from 'node:path';
import { ENTRY_POINTS } from '../../../scripts/entry-points.js';

const SOURCES = ['libs/mcp/src', 'test/conformance', 'test/integrations/redis'];

/**
 * Compiles the replica into `dir`, and gives its entry. The tests start it many times, and through
 * the TypeScript loader each start costs far more.
 */
export function compileReplica(dir: string, entry = 'test/integrations/redis/serve.ts') {
  const files = [...new Set([...SOURCES, dirname(entry)])].flatMap((root) =>
    readdirSync(root, { recursive: true, encoding: 'utf8' }).map((file) => join(root, file)),
  );
  for (const file of files.filter((each) => /(?<!\.spec)\.ts$/.test(each))) {
    const { code } = transformSync(readFileSync(file, 'utf8'), {
      jsc: {
        target: 'es2023',
        parser: { syntax: 'typescript', decorators: true },
        transform: { legacyDecorator: true, decoratorMetadata: true },
        experimental: { keepImportAttributes: true },
      },
    });
    mkdirSync(join(dir, dirname(file)), { recursive: true });
    writeFileSync(join(dir, file.replace(/ts$/, 'js')), code);
  }
  for (const file of files.filter((each) => each.endsWith('.cjs'))) cpSync(file, join(dir, file));
  const exports = Object.fromEntries(
    ENTRY_POINTS.map(({ subpath, module }) => [subpath, `./libs/mcp/src/${module}.js`]),
  );
  const manifest = { name: 'nest-mcp-server', type: 'module', exports };
  writeFileSync(join(dir, 'package.json'), JSON.stringify(manifest));
  symlinkSync(resolve('node_modules'), join(dir, 'node_modules'));
  return join(dir, entry.replace(/ts$/, 'js'));
}
