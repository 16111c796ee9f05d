import { APP_GUARD } from '@nestjs/core';
import { ThrottlerGuard, ThrottlerModule } from '@nestjs/throttler';
import type { McpModuleOptions } from 'nest-mcp-server';
import { redisBackplane } from 'nest-mcp-server/redis';
import { type Era, ERAS, type RunningApp, startApp } from '../../support/app.js';
import { eventually } from '../../support/eventually.js';
import { describeWith } from '../../support/programs.js';
import { startRedis } from '../../support/redis.js';
import { Wire, type WireResponse } from '../../support/wire.js';
import { Workload } from './fixture.js';
import {
  barred,
  connectAs,
  hidden,
  listenTo,
  revoked,
  Secrets,
  TENANT_OPTIONS,
} from './tenants.fixture.js';

const uri = 'secrets://1';
const start = (options: Partial<McpModuleOptions>) =>
  startApp({ options: { ...TENANT_OPTIONS, ...options }, providers: [Workload, Secrets] });

async function follow(wire: Wire) {
  if (wire.era === 'legacy') {
    await wire.request('resources/subscribe', { uri });
    return wire.get();
  }
  const stream = await listenTo(wire, [uri]);
  await stream.next();
  return stream;
}
const followAs = async ({ url }: RunningApp, era: Era, token: string) =>
  follow(await connectAs(url, era, token));

async function expectToHear({ server }: RunningApp, stream: WireResponse) {
  server.notifyResourceUpdated(uri);
  expect(await stream.next()).toMatchObject({ params: { uri } });
}

/** The subjects to whom `filter` shows nothing. */
const filtered = new Set<string>();

afterEach(() => [revoked, barred, hidden, filtered].forEach((set) => set.clear()));

describe('an open stream', () => {
  let running: RunningApp;
  let verdicts = 0;
  beforeAll(async () => {
    const verifier = (token: string) => {
      verdicts++;
      if (revoked.has('outage')) throw new Error('The issuer is down.');
      return TENANT_OPTIONS.auth.verifier(token);
    };
    running = await start({
      auth: { ...TENANT_OPTIONS.auth, verifier },
      filter: ({ principal }) => {
        const shows = !filtered.has(principal!.subject);
        return () => shows;
      },
      limits: { recheckMs: 50 },
    });
  });
  afterAll(() => running.close());

  describe.each(ERAS)('in the %s era', (era) => {
    it.each([
      ['its token is revoked', () => revoked.add('t/ann')],
      ['a guard refuses its caller', () => barred.add('ann')],
      ['"visible" hides its resource', () => hidden.add('ann')],
      ['"filter" rejects its resource', () => filtered.add('ann')],
    ])('ends once %s, and no other does', async (_when, revoke) => {
      const [ann, bob] = [
        await followAs(running, era, 't/ann'),
        await followAs(running, era, 't/bob'),
      ];
      const checked = verdicts + 4;
      await eventually(() => expect(verdicts).toBeGreaterThan(checked));
      for (const stream of [ann, bob]) await expectToHear(running, stream);
      revoke();
      const rest = await ann.messages();
      expect(rest.filter(({ method }) => !method)).toEqual([]);
      await expectToHear(running, bob);
      bob.drop();
    });

    it('ends if its token cannot be checked', async () => {
      const stream = await followAs(running, era, 't/ann');
      revoked.add('outage');
      expect(await stream.messages()).toEqual([]);
    });
  });

  it('gets only the stored subscriptions that the guards still allow', async () => {
    const wire = await connectAs(running.url, 'legacy', 't/ann');
    for (const each of [uri, 'notes://1']) await wire.request('resources/subscribe', { uri: each });
    barred.add('ann');
    const stream = await wire.get();
    for (const each of [uri, 'notes://1']) running.server.notifyResourceUpdated(each);
    expect(await stream.next()).toMatchObject({ params: { uri: 'notes://1' } });
    barred.clear();
    await expectToHear(running, await wire.get());
  });

  it('refuses to disconnect nobody in particular', async () => {
    await expect(running.server.disconnect({ tenant: 't' })).rejects.toThrow('takes { subject');
  });
});

it.each(ERAS)('counts no check of an open stream against a rate limit (%s)', async (era) => {
  let checks = 0;
  class ByAddress extends ThrottlerGuard {}
  class AlsoBars extends ThrottlerGuard {
    override async canActivate() {
      checks++;
      return !revoked.has('all');
    }
  }
  const running = await startApp({
    options: { ...TENANT_OPTIONS, limits: { recheckMs: 50 } },
    imports: [ThrottlerModule.forRoot([{ ttl: 60_000, limit: 3 }])],
    providers: [
      Secrets,
      ...[ByAddress, AlsoBars].map((useClass) => ({ provide: APP_GUARD, useClass })),
    ],
  });
  try {
    const wire = await connectAs(running.url, era, 't/ann');
    const stream = await follow(wire);
    const enough = checks + 8;
    await eventually(() => expect(checks).toBeGreaterThan(enough));
    await expectToHear(running, stream);
    const read = async () => (await wire.request('resources/read', { uri })).status;
    expect([await read(), await read(), await read()]).toEqual([200, expect.anything(), 429]);
    revoked.add('all');
    expect(await stream.messages()).toEqual([]);
  } finally {
    await running.close();
  }
});

it('counts each resource that a new legacy stream reads against a rate limit', async () => {
  const running = await startApp({
    options: TENANT_OPTIONS,
    imports: [ThrottlerModule.forRoot([{ ttl: 60_000, limit: 10 }])],
    providers: [Workload, { provide: APP_GUARD, useClass: ThrottlerGuard }],
  });
  try {
    const wire = await connectAs(running.url, 'legacy', 't/ann');
    for (const id of [1, 2, 3]) await wire.request('resources/subscribe', { uri: `notes://${id}` });
    const streams = [await wire.get(), await wire.get(), await wire.get()];
    expect(streams.map(({ status }) => status)).toEqual([200, 200, 429]);
  } finally {
    await running.close();
  }
});

it('disconnects a caller whom the app logged in, by the id of its user', async () => {
  const running = await startApp({
    options: { onListen() {} },
    providers: [Workload],
    configure: (app) =>
      app.use((request, _response, next) => {
        request.user = { id: Number(request.headers['x-user']) };
        next();
      }),
  });
  const open = (id: string) =>
    listenTo(new Wire(running.url, 'modern', { headers: { 'x-user': id } }), ['notes://1']);
  const [seven] = [await open('7'), await open('8')];
  await running.server.disconnect({ subject: '7' });
  await seven.messages();
  expect(running.server.health().streams).toBe(1);
  await running.close();
});

describeWith('redis-server', 'disconnect()', () => {
  it("ends a caller's streams on every replica, in one tenant or in all", async () => {
    const redis = await startRedis();
    const replica = () => start({ secret: 'x'.repeat(32), backplane: redisBackplane(redis.url) });
    const [here, there] = [await replica(), await replica()];
    try {
      const own = await Promise.all(ERAS.map((era) => followAs(there, era, 't/ann')));
      const namesake = await followAs(there, 'modern', 'u/ann');
      const colleague = await followAs(there, 'modern', 't/bob');
      await here.server.disconnect({ subject: 'ann', tenant: 't' });
      for (const stream of own) expect(await stream.messages()).toEqual([]);
      await expectToHear(here, namesake);
      await here.server.disconnect({ subject: 'ann' });
      expect(await namesake.messages()).toEqual([]);
      await expectToHear(here, colleague);
    } finally {
      await Promise.all([here.close(), there.close()]);
      await redis.stop();
    }
  });
});
