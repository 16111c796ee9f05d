import { transformSync } from '@swc/core';
import { mkdtemp, readdir, readFile, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { compileFunction } from 'node:vm';
import initSqlJs from 'sql.js';
import { Grants } from '../../../libs/mcp/src/auth/oauth/grants.js';
import { PendingLogins } from '../../../libs/mcp/src/auth/oauth/login-flow.js';
import { openFolder } from '../../../libs/mcp/src/auth/oauth/folder-store.js';
import { type McpOAuthStore, vaultIn } from '../../../libs/mcp/src/auth/oauth/vault.js';
import { Seal } from '../../../libs/mcp/src/core/protocol/seal.js';
import { read } from '../../docs/pages.js';
import { deferred } from '../../support/deferred.js';
import { eventually } from '../../support/eventually.js';
import { KNOWN, RawHost, register } from './host.js';
import { advance, SECRET, type Site, startSite } from './site.js';
import { Visitor } from './visitor.js';

afterEach(() => jest.restoreAllMocks());

describe("two replicas on the manual's SQL store, with no backplane", () => {
  let site: Site;
  let host: RawHost;
  let isDown = false;
  let beforeUpdate: (() => Promise<void>) | undefined;

  beforeAll(async () => {
    const [, sample] = /^```ts\n(\/\/ sql-store.*?)^```/ms.exec(read('docs/reference/oauth.md'))!;
    const { code } = transformSync(sample!, {
      jsc: { parser: { syntax: 'typescript' }, target: 'es2023' },
      module: { type: 'commonjs' },
    });
    const manual: any = {};
    compileFunction(code, ['exports'])(manual);
    const database = new (await initSqlJs()).Database().run(manual.TABLE);
    const store = manual.sqlStore(async (sql, values) => {
      await new Promise(setImmediate);
      if (sql.startsWith('UPDATE')) await beforeUpdate?.();
      if (isDown) throw new Error('The database is down.');
      const [result] = database.exec(
        sql,
        Object.fromEntries(values.map((value, at) => [`$${at + 1}`, value])),
      );
      return result?.values.map(([value]) => ({ value })) ?? [];
    });
    site = await startSite({
      adapters: ['express', 'fastify'],
      oauth: { store, clients: { known: [KNOWN] } },
    });
    host = new RawHost(site);
  }, 120_000);
  afterAll(() => site.stop());

  it('refresh a token, and both refuse it as soon as it is revoked', async () => {
    const tokens = await host.refresh(await host.logIn());
    for (const _ of site.replicas) expect((await host.call(tokens)).status).toBe(200);
    await site.oauth.revoke('alice');
    for (const _ of site.replicas) expect((await host.call(tokens)).status).toBe(401);
    expect((await host.call(await host.logIn())).status).toBe(200);
  });

  it('give at most one token for twenty redemptions of one code', async () => {
    const code = await host.code();
    // No write goes through until both replicas have found the code unused.
    const allHaveRead = deferred();
    let waiting = 0;
    beforeUpdate = async () => {
      if (++waiting === 2) allHaveRead.resolve();
      await allHaveRead.promise;
    };
    const answers = await Promise.all(Array.from({ length: 20 }, () => host.redeem(code)));
    expect(answers.filter(({ error }) => error !== 'invalid_grant').length).toBeLessThanOrEqual(1);
  });

  it('answer 503 while the store is down, and lose nothing', async () => {
    const tokens = await host.logIn();
    isDown = true;
    const page = await new Visitor().fetch(host.authorizeUrl());
    const answers = [
      page,
      await host.call(tokens),
      await host.refresh(tokens),
      await host.redeem('a'.repeat(43)),
    ];
    const revoking = await site.oauth.revoke('alice').catch((error) => error);
    isDown = false;
    expect([...answers, revoking].map(({ status }) => status)).toEqual([503, 503, 503, 503, 503]);
    expect(page.headers.get('retry-after')).toBe('1');
    expect(site.logs.join()).toContain('The database is down.');
    expect(await host.refresh(tokens)).toMatchObject({ status: 200 });
  });
});

it('keeps a consented client and its grant through a rotation of the secret', async () => {
  const site = await startSite();
  const newHost = async () => new RawHost(site, (await register(site, {})).client_id);
  const [consented, unused] = [await newHost(), await newHost()];
  const old = await consented.logIn();
  const secret = SECRET.toUpperCase();
  await site.restart({ secret: [secret, SECRET] });
  const tokens = await consented.refresh(old);
  await site.restart({ secret });
  expect((await consented.call(await consented.refresh(tokens))).status).toBe(200);
  expect(await site.oauth.grants('alice')).toHaveLength(1);
  await consented.logIn('bob');
  expect((await new Visitor().fetch(unused.authorizeUrl())).text).toContain('invalid_client');
  await site.stop();
});

it('lets two replicas on one folder redeem a code once, and both refuse a revoked token', async () => {
  const site = await startSite({
    adapters: ['express', 'express'],
    oauth: { clients: { known: [KNOWN] } },
  });
  const host = new RawHost(site);
  const codes = await Promise.all(Array.from({ length: 10 }, () => host.code('bob')));
  const pairs = await Promise.all(
    codes.map((code) => Promise.all([host.redeem(code), host.redeem(code)])),
  );
  const tokens = await host.logIn();
  const callBoth = async () => [(await host.call(tokens)).status, (await host.call(tokens)).status];
  const before = await callBoth();
  await site.oauth.revoke('alice');
  const after = await callBoth();
  await site.stop();
  expect(pairs.filter((pair) => pair.every(({ status }) => status === 200))).toEqual([]);
  expect({ before, after }).toEqual({ before: [200, 200], after: [401, 401] });
});

it('logs that replicas share no store, when a login passes from one folder to another', async () => {
  const oauth = { clients: { known: [KNOWN] }, resource: 'https://app.example/mcp' };
  const [first, second] = [await startSite({ oauth }), await startSite({ oauth })];
  const visitor = new Visitor('alice');
  const at = ({ origin }, { next }) => visitor.fetch(origin + next.pathname + next.search);
  const login = await at(first, await visitor.fetch(new RawHost(first).authorizeUrl()));
  expect([(await at(first, login)).status, (await at(second, login)).status]).toEqual([200, 400]);
  expect(first.logs.join()).not.toContain('share no store');
  expect(second.logs.join()).toMatch(/share no store.*Redis backplane/);
  await Promise.all([first.stop(), second.stop()]);
});

describe('the records of a grant', () => {
  const stored = new Map<string, string>();
  const store = {
    get: async (key) => stored.get(key) ?? null,
    set: async (key, value) => void stored.set(key, value),
    swap: async (key, old, value) => stored.get(key) === old && Boolean(stored.set(key, value)),
    delete: async (key) => void stored.delete(key),
  };
  const bytes = () => [...stored].join().length;
  let site: Site;
  let host: RawHost;
  beforeEach(async () => {
    stored.clear();
    site = await startSite({ oauth: { store, clients: { known: [KNOWN] } } });
    host = new RawHost(site);
  });
  afterEach(() => site.stop());

  it('take the same space however often it is refreshed', async () => {
    let tokens = await host.logIn();
    const sizes: number[] = [];
    for (let round = 0; round < 60; round++) {
      tokens = await host.refresh(tokens);
      sizes.push(bytes());
    }
    expect((await host.call(tokens)).status).toBe(200);
    expect(sizes.at(-1)).toBe(sizes[20]);
  });

  it.each(['', 'v1.damaged'])(
    "are not taken for absent if the user's index is %p",
    async (text) => {
      const tokens = await host.logIn();
      stored.set(
        [...stored.keys()].find((key) => key.startsWith('oauth-user'))!,
        text,
      );
      await expect(site.oauth.grants('alice')).rejects.toThrow('does not open');
      expect((await host.call(tokens)).status).toBe(503);
      await expect(site.oauth.revoke('alice')).rejects.toThrow('does not open');
      expect(site.logs.join()).toMatch(/oauth-user\S+ is damaged/);
      await site.oauth.revoke('alice');
      expect((await host.call(tokens)).status).toBe(401);
      expect(await host.refresh(tokens)).toMatchObject({ error: 'invalid_grant' });
    },
  );

  it('let their user sign in again after a change of the secret, and stay void', async () => {
    const old = await host.logIn();
    await site.restart({ secret: SECRET.toUpperCase() });
    expect((await host.call(old)).status).toBe(401);
    expect(await host.refresh(old)).toMatchObject({ error: 'invalid_grant' });
    expect((await host.call(await host.logIn())).status).toBe(200);
    await site.restart({ secret: [SECRET.toUpperCase(), SECRET] });
    expect((await host.call(old)).status).toBe(401);
  });
});

describe('a folder', () => {
  const log = { error: jest.fn(), warn() {}, debug() {} };
  let folder: string;
  let store: McpOAuthStore;
  let server: any;
  beforeEach(async () => {
    folder = await mkdtemp(join(tmpdir(), 'oauth-'));
    store = await openFolder(folder, log);
    const runtime: any = {
      log,
      bus: { emit: async () => {} },
      store: { key: (kind, id) => kind + id },
      sealFor: (purpose) => new Seal([SECRET], 'test', purpose),
    };
    server = { runtime, options: { store }, vault: vaultIn(store, runtime) };
  });
  afterEach(() => rm(folder, { recursive: true }));

  it('lets one of many swaps win, whichever store has opened it', async () => {
    const values = ['a', 'b', 'c', 'd'];
    const stores = await Promise.all(values.map(() => openFolder(folder, log)));
    const wins = await Promise.all(
      values.map((value, at) => stores[at]!.swap('key', undefined, value, 60_000)),
    );
    expect(values.filter((_, at) => wins[at])).toEqual([await store.get('key')]);
  });

  it('takes over the lock of a process that was killed while it wrote', async () => {
    await store.swap('key', undefined, 'old', 60_000);
    await writeFile(join(folder, `${(await readdir(folder))[0]}.new`), 'half');
    const swapping = store.swap('key', 'old', 'new', 60_000);
    expect(await store.get('key')).toBe('old');
    advance(6000);
    expect([await swapping, await store.get('key')]).toEqual([true, 'new']);
  });

  it('is swept of what has expired or was half written, and of nothing else', async () => {
    await store.swap('old', undefined, 'expired', 1000);
    await writeFile(join(folder, `${'0'.repeat(64)}.record.new`), 'half');
    await writeFile(join(folder, 'notes.txt'), 'notes');
    advance(3_600_000);
    await store.swap('new', undefined, 'live', 60_000);
    await eventually(async () => expect(await readdir(folder)).toHaveLength(2));
    expect([await store.get('new'), await readFile(join(folder, 'notes.txt'), 'utf8')]).toEqual([
      'live',
      'notes',
    ]);
    expect(log.error).not.toHaveBeenCalled();
  });

  it('holds no more grants of one user than the cap, even if they are made at once', async () => {
    const grants = new Grants(server, 3);
    const create = (subject) => grants.create({ subject }).catch((error) => error);
    const made = await Promise.all(Array.from({ length: 5 }, () => create('alice')));
    const refusal = { code: 'access_denied', message: expect.stringContaining('Revoke some') };
    expect(made.filter(({ id }) => !id)).toMatchObject([refusal, refusal]);
    expect(await create('bob')).toHaveProperty('id');
    await grants.revoke('alice', made.find(({ id }) => id).id);
    expect(await create('alice')).toHaveProperty('id');
  });

  it('holds no more pending logins than there are slots, and lets the newest in', async () => {
    const logins = new PendingLogins(server, 3);
    for (let count = 0; count < 20; count++) {
      const { id } = await logins.start({}, 'cookie');
      expect(await logins.find(id, 'cookie')).toMatchObject({ id });
    }
    expect((await readdir(folder)).length).toBeLessThanOrEqual(3);
    expect(log.error.mock.lastCall[0]).toContain('too many are pending');
  });
});
