import { execFileSync } from 'node:child_process';
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { buildSync } from 'esbuild';
import { requireManifests } from '../../../scripts/peer-manifests.js';

describe("a subpath's reading of its peer's version, in the ESM build", () => {
  const app = mkdtempSync(join(tmpdir(), 'peer-manifests-'));
  const entry = join(app, 'index.mjs');
  const run = (file: string) =>
    execFileSync(process.execPath, [file], { encoding: 'utf8', stdio: 'pipe' }).trim();

  beforeAll(() => {
    mkdirSync(join(app, 'node_modules/@some/peer'), { recursive: true });
    writeFileSync(join(app, 'node_modules/@some/peer/package.json'), '{ "version": "5.4.3" }');
    writeFileSync(
      entry,
      "import peer from '@some/peer/package.json' with { type: 'json' };\nconsole.log(`${peer.version}`);",
    );
    return requireManifests(entry);
  });
  afterAll(() => rmSync(app, { recursive: true }));

  it('finds the version', () => expect(run(entry)).toBe('5.4.3'));

  it('fails where the peer is missing, with an error that the importer can catch', async () => {
    const [lacking, importer] = [join(app, 'lacking.mjs'), join(app, 'importer.mjs')];
    writeFileSync(
      lacking,
      "import peer from 'absent/package.json' with { type: 'json' };\npeer.version;",
    );
    writeFileSync(
      importer,
      "import('./lacking.mjs').catch((error) => console.log(error.message));",
    );
    await requireManifests(lacking);
    expect(run(importer)).toContain("Cannot find module 'absent/package.json'");
  });

  it.each([
    ['finds the version in a bundle that has the peer', [], '5.4.3'],
    ['does not stop a bundle that leaves the peer outside', ['@some/peer'], 'undefined'],
  ])('%s', (_, external, version) => {
    const outfile = join(app, 'bundle.mjs');
    const build = { bundle: true, platform: 'node', target: 'node20', format: 'esm' } as const;
    buildSync({ ...build, entryPoints: [entry], external, outfile });
    expect(run(outfile)).toBe(version);
  });
});
