// Uses the package as a stranger gets it: packed or from git, in a directory outside the checkout.
import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { cp, mkdir, mkdtemp, readdir, readFile, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { after, before, describe, it } from 'node:test';
import { pathToFileURL } from 'node:url';
import { ENTRY_POINTS } from '../../scripts/entry-points.js';
import { findProgram } from '../support/programs.ts';
import { startRedis } from '../support/redis.ts';
import { NEST_11, NEST_12, TOO_OLD } from './apps.js';

const ROOT = join(import.meta.dirname, '../..');
const NPM = ['npm', 'install', '--no-audit', '--no-fund', '--prefer-offline'];
const PNPM = ['npx', '--yes', '--prefer-offline', 'pnpm@10.34.10', 'add', '--prefer-offline'];
const WITHOUT_REDIS =
  !findProgram('redis-server') && !process.env.CI && 'Install Redis: apt-get install redis-server';

let scratch;
let tarball;
let gitUrl;

before(async () => {
  scratch = await mkdtemp(join(tmpdir(), 'nest-mcp-server-'));
  await run(ROOT, 'npm', 'pack', '--pack-destination', scratch);
  tarball = join(scratch, (await readdir(scratch))[0]);
  gitUrl = await commitSnapshot(join(scratch, 'repository'));
});
after(() => rm(scratch, { recursive: true }));

void describe('the package', { concurrency: 2 }, () => {
  void it('installs from a git URL', async () => {
    const app = await createApp('git', NEST_12);
    await run(app, ...NPM, gitUrl);
    // Its types are those of the packed package, which the other apps check.
    await expectToServe(app, '--noCheck');
  });

  void it('works in a CommonJS app on Nest 11 with the oldest peers', async (t) => {
    const app = await createApp('nest11', NEST_11);
    await run(app, ...NPM, tarball);
    await expectToServe(app);
    await t.test('whose providers are proxies', () => expectAnswers(app, '--instrument'));
    await t.test('whose contract the command checks', () => expectContractCheck(app));
    await t.test('where the import loads no validator of JSON Schema', async () => {
      const script = "require('nest-mcp-server'); Object.keys(require.cache).join()";
      const loaded = await run(app, 'node', '-p', script);
      assert.match(loaded, /nest-mcp-server.dist.cjs/);
      assert.doesNotMatch(loaded, /node_modules.ajv.dist/);
    });
    await t.test('under its jest set-up', () => run(app, 'npx', 'jest'));
    await t.test('with a token and a task', { skip: WITHOUT_REDIS }, async () => {
      const redis = await startRedis();
      const output = await run(app, 'node', 'dist/peers.js', redis.url).finally(() => redis.stop());
      assert.match(output, /The task was run/);
    });
  });

  void it('works in an ESM app on Nest 12, installed with pnpm', async (t) => {
    const app = await createApp('nest12', NEST_12);
    await run(app, ...PNPM, tarball);
    await expectToServe(app);
    await t.test('whose providers are proxies', () => expectAnswers(app, '--instrument'));
    await t.test('whose contract the command checks', () => expectContractCheck(app));
    await t.test('where a subpath names the peer that is missing', async () => {
      const withoutPeers = ENTRY_POINTS.map(({ subpath }) => subpath.slice(1)).filter(
        (path) => !(path.slice(1) in TOO_OLD) && path !== '/oauth',
      );
      assert.deepEqual((await loadErrors(app, ...withoutPeers)).filter(Boolean), []);
      for (const error of await loadErrors(app, '/oauth')) {
        assert.match(error, /Cannot find \w+ '(jose|oauth4webapi)/);
      }
      await expectOfEachPeer(app, (peer) => `Cannot find \\w+ '(${peer}|ioredis)`);
    });
    await t.test('where a peer that is too old fails only its subpath', async () => {
      await run(app, ...PNPM, ...Object.values(TOO_OLD).map((peer) => peer.join('@')));
      assert.deepEqual(await loadErrors(app, ''), [null, null]);
      await expectOfEachPeer(app, (peer) => `needs ${peer} [\\d.]+ or later, but the app has`);
    });
  });

  void it('fails as the README says, after a git install with scripts turned off', async () => {
    const app = await createApp('unbuilt', { manifest: {}, tsconfig: {} });
    await run(app, ...PNPM, '--ignore-scripts', '--config.auto-install-peers=false', gitUrl);
    for (const error of await loadErrors(app, '')) {
      assert.match(error, /Cannot find module '.*nest-mcp-server.dist.(cjs|esm).index\.js'/);
    }
  });

  void it('satisfies publint', () => run(ROOT, 'npx', 'publint', '--strict', tarball));

  void it('has the right types under every module resolution', () =>
    run(ROOT, 'npx', 'attw', tarball));
});

/** Makes a repository of the working tree as it is, and gives its URL. */
async function commitSnapshot(repository) {
  const files = await run(ROOT, 'git', 'ls-files', '-zco', '--exclude-standard');
  for (const file of files.split('\0').filter(Boolean)) {
    await cp(join(ROOT, file), join(repository, file));
  }
  const author = ['-c', 'user.name=test', '-c', 'user.email=test@example.com'];
  await run(repository, 'git', 'init');
  await run(repository, 'git', 'add', '.');
  await run(repository, 'git', ...author, 'commit', '--no-gpg-sign', '-m', 'Snapshot');
  return `git+${pathToFileURL(repository).href}`;
}

async function createApp(name, { manifest, tsconfig }) {
  const app = join(scratch, name);
  await mkdir(app);
  await cp(join(import.meta.dirname, 'app'), join(app, 'src'), { recursive: true });
  await writeFile(join(app, 'package.json'), JSON.stringify({ private: true, ...manifest }));
  await writeFile(join(app, 'tsconfig.json'), JSON.stringify(tsconfig));
  return app;
}

async function expectToServe(app, ...compilerFlags) {
  await run(app, 'npx', 'tsc', ...compilerFlags);
  await expectAnswers(app);
}

async function expectAnswers(app, ...flags) {
  assert.match(await run(app, 'node', 'dist/check.js', ...flags), /All calls were answered/);
}

async function expectContractCheck(app) {
  const command = (...args) => run(app, join(app, 'node_modules/.bin/nest-mcp-server'), ...args);
  await command('describe', 'dist/app.js', '--out', 'mcp.json');
  assert.match(await command('check', 'dist/app.js', 'mcp.json'), /keeps the contract/);
  const saved = await readFile(join(app, 'mcp.json'), 'utf8');
  await writeFile(join(app, 'mcp.json'), saved.replace('"rename_cat"', '"feed_cat"'));
  await assert.rejects(command('check', 'dist/app.js', 'mcp.json'), {
    message: /breaking +tool feed_cat: It is removed/,
    code: 1,
  });
}

async function expectOfEachPeer(app, patternFor) {
  const peers = Object.entries(TOO_OLD);
  const errors = await loadErrors(app, ...peers.map(([subpath]) => `/${subpath}`));
  for (const [at, error] of errors.entries()) {
    const [, [peer]] = peers[Math.floor(at / 2)];
    assert.match(error, new RegExp(patternFor(peer)));
  }
}

/** For each subpath, why `require` and then `import` of it fail in the app, or `null`. */
async function loadErrors(app, ...subpaths) {
  const script = `(async () => {
    const errors = [];
    for (const name of ${JSON.stringify(subpaths)}.map((path) => 'nest-mcp-server' + path)) {
      for (const load of [async () => require(name), () => import(name)]) {
        errors.push(await load().then(() => null, (error) => error.message));
      }
    }
    console.log(JSON.stringify(errors));
  })()`;
  return JSON.parse(await run(app, 'node', '-e', script));
}

/** Gives the command's output, or rejects with it. */
function run(cwd, command, ...args) {
  return new Promise((resolve, reject) => {
    execFile(command, args, { cwd, maxBuffer: 2 ** 24 }, (error, stdout) =>
      error
        ? reject(Object.assign(new Error(`${error.message}\n${stdout}`), { code: error.code }))
        : resolve(stdout),
    );
  });
}
