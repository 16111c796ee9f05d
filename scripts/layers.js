// Holds the library's imports to one direction. Imports of types count too.
import { readdirSync, readFileSync } from 'node:fs';
import { dirname, join } from 'node:path/posix';

const root = process.argv[2] ?? 'libs/mcp/src';

/** A file imports only from its own layer and from those before it. The last is the root folder. */
const LAYERS = [
  'core/protocol/',
  'core/schema/',
  'core/uri-template/',
  'core/limits/',
  'core/call/',
  'core/catalog/',
  'core/backplane/',
  'core/methods/',
  'core/eras/',
  'core/server/',
  'outbound/',
  'extensions/',
  'nest/',
  'sources/',
  'auth/',
  'transports/',
  'integrations/',
  'tooling/',
  '',
];

const FRAMEWORKS = /^(@nestjs\/|node:http|express$|fastify$)/;
const EXTENSION_NAMES = /(?<!micro)task|\bui\b|skill|webhook|mcp[ -]app/i;
const UI_IN_A_NAME = /Ui(?![a-z])|\bUI_|\bui[A-Z]/;

const layerOf = (file) => LAYERS.findIndex((layer) => file.startsWith(layer));
const problems = [];
/** For each folder, the folders that it imports, each with one file that does so. */
const imported = new Map();

const files = readdirSync(root, { recursive: true })
  .map((file) => file.replaceAll('\\', '/'))
  .filter((file) => /(?<!\.spec)\.ts$/.test(file));
for (const file of files) {
  const text = readFileSync(join(root, file), 'utf8');
  const folder = dirname(file);
  const isCore = file.startsWith('core/');
  if (folder !== '.' && LAYERS[layerOf(file)] === '') problems.push(`${file} is in no layer.`);
  const named = isCore && (EXTENSION_NAMES.exec(text) ?? UI_IN_A_NAME.exec(text));
  if (named) problems.push(`${file} names an extension ("${named[0]}"), which the core must not.`);

  for (const [, specifier] of text.matchAll(/\b(?:from |import\(?\s*)'([^']+)'/g)) {
    if (isCore && FRAMEWORKS.test(specifier)) {
      problems.push(`${file} imports ${specifier}, but the core imports neither Nest nor HTTP.`);
    }
    if (!specifier.startsWith('.')) continue;
    const target = join(folder, specifier);
    if (layerOf(target) > layerOf(file)) problems.push(`${file} imports ${target}, a later layer.`);
    else if (dirname(target) !== folder) {
      imported.set(folder, (imported.get(folder) ?? new Map()).set(dirname(target), file));
    }
  }
}

const cleared = new Set();
function findCircles(folder, trail) {
  const start = trail.findIndex((file) => dirname(file) === folder);
  if (start !== -1) problems.push(`Folders import each other: ${trail.slice(start).join(' > ')}.`);
  if (start !== -1 || cleared.has(folder)) return;
  for (const [next, file] of imported.get(folder) ?? []) findCircles(next, [...trail, file]);
  cleared.add(folder);
}
for (const folder of imported.keys()) findCircles(folder, []);

for (const problem of problems) console.error(problem);
if (problems.length > 0) process.exitCode = 1;
