import { bullmqTasks } from 'nest-mcp-server/bullmq';
import { redisBackplane } from 'nest-mcp-server/redis';
import type { RunningApp } from '../../support/app.js';
import { eventually } from '../../support/eventually.js';
import { describeWith } from '../../support/programs.js';
import { PATIENT, type RunningRedis, startRedis } from '../../support/redis.js';
import { textOf, Wire } from '../../support/wire.js';
import { accept, CAPABILITIES, TaskClient } from '../../extensions/tasks/client.js';
import { AUTH, Probe, tokenOf } from '../../extensions/tasks/fixture.js';
import { at, hear, linger, startReplica } from './desk.js';

describeWith('redis-server', 'two replicas on one Redis', () => {
  const probe = new Probe();
  let redis: RunningRedis;
  let a: RunningApp;
  let b: RunningApp;
  const replica = (options = {}, adapter?) =>
    startReplica(
      probe,
      { backplane: redisBackplane(redis.url, { ...PATIENT, prefix: 'shop' }), ...options },
      adapter,
    );

  /** A session that was opened on one replica, and the same on the other. */
  async function session() {
    const onA = await Wire.connect(a.url, 'legacy', { capabilities: CAPABILITIES });
    return { onA, onB: at(b, onA) };
  }

  beforeAll(async () => {
    redis = await startRedis();
    [a, b] = [await replica(), await replica({}, 'fastify')];
  });
  afterAll(async () => {
    await Promise.all([a.close(), b.close()]);
    await redis.stop();
  });

  it('serve plain modern calls, lists, reads and rounds of input without touching it', async () => {
    const [onA, onB] = [new TaskClient(a.url), new TaskClient(b.url)];
    await redis.client.config('RESETSTAT');
    await onA.request('server/discover');
    await onA.request('tools/list');
    await onB.request('resources/read', { uri: 'orders://1' });
    const { requestState } = (await onA.call('question')).result;
    const inputResponses = { city: accept({ value: 'Oslo' }) };
    const { result } = await onB.request('tools/call', {
      name: 'question',
      requestState,
      inputResponses,
    });
    expect(textOf(result)).toBe('wire in Oslo');
    const commands = (await redis.client.info('commandstats')).match(/(?<=cmdstat_)\w+/g);
    expect(commands?.filter((name) => name !== 'ping')).toEqual(['config']);
  });

  it("share a session's log level", async () => {
    const { onA, onB } = await session();
    await onA.request('logging/setLevel', { level: 'warning' });
    const { messages } = await onB.call('chat');
    expect(messages.map(({ params }) => params?.data)).toEqual(['trouble', undefined]);
  });

  it('end a session everywhere, with its calls and its stream', async () => {
    const { onA, onB } = await session();
    const [stream, call] = [await onB.get(), await linger(onB, 'ended')];
    expect((await onA.delete()).status).toBeLessThan(300);
    expect((await probe.seen('aborted ended')).message).toBe('The session ended.');
    await Promise.all([stream.messages(), call.messages()]);
    expect((await onB.request('ping')).status).toBe(404);
  });

  it("follow a session's subscriptions on whichever holds its stream", async () => {
    const { onA, onB } = await session();
    await onA.request('resources/subscribe', { uri: 'orders://before' });
    const replaced = await onA.get();
    const stream = await onB.get();
    expect(await replaced.messages()).toEqual([]);
    await onA.request('resources/subscribe', { uri: 'orders://after' });
    await onA.request('resources/subscribe', { uri: 'orders://dropped' });
    await onA.request('resources/unsubscribe', { uri: 'orders://dropped' });
    for (const id of ['dropped', 'before', 'after'])
      a.server.notifyResourceUpdated(`orders://${id}`);
    const uris = [(await stream.next()).params.uri, (await stream.next()).params.uri];
    expect(uris).toEqual(['orders://before', 'orders://after']);
    stream.drop();
  });

  it("tell each other's listeners of changes, once, and no other server's", async () => {
    const stranger = await replica({ name: 'another' });
    const filter = { toolsListChanged: true, resourceSubscriptions: ['orders://1', 'orders://2'] };
    const streams = await Promise.all([a, b].map(({ url }) => new TaskClient(url).listen(filter)));
    stranger.server.notifyResourceUpdated('orders://2');
    await stranger.close();
    a.server.notifyResourceUpdated('orders://1');
    a.server.notifyListChanged('tools');
    for (const stream of streams) {
      expect((await stream.next()).params.uri).toBe('orders://1');
      expect((await stream.next()).method).toBe('notifications/tools/list_changed');
      stream.drop();
    }
  });

  it('keep an entry that was added at run time to its own process', async () => {
    const remove = a.server.addTool({ name: 'local', description: 'Is here.' }, () => 'Here.');
    expect(textOf((await new TaskClient(a.url).call('local')).result)).toBe('Here.');
    expect((await new TaskClient(b.url).call('local')).error.code).toBe(-32602);
    remove();
  });

  it("pass on a cancellation, to its own session's call only", async () => {
    const [mine, theirs] = [await session(), await session()];
    const [spared, call] = [await linger(mine.onA, 'spared'), await linger(mine.onA, 'cancelled')];
    await theirs.onB.post({ method: 'notifications/cancelled', params: { requestId: 'spared' } });
    await mine.onB.post({ method: 'notifications/cancelled', params: { requestId: 'cancelled' } });
    expect((await probe.seen('aborted cancelled')).name).toBe('AbortError');
    expect((await call.whole()).result).toBeUndefined();
    probe.finish('spared');
    expect(textOf((await spared.whole()).result)).toBe('done');
  });

  it("pass on a legacy client's answer, from its own session only", async () => {
    const [mine, theirs] = [await session(), await session()];
    const call = await mine.onA.open('tools/call', { name: 'question' });
    const { id } = await call.next();
    await theirs.onB.post({ id, result: accept({ value: 'Rome' }) });
    await mine.onB.post({ id, result: accept({ value: 'Oslo' }) });
    expect(textOf((await call.whole()).result)).toBe('wire in Oslo');
  });

  it("store a tenant's answers only up to its share, and still pass the others on", async () => {
    const backplane = () => redisBackplane(redis.url, { ...PATIENT, prefix: 'shares' });
    const start = () => replica({ backplane: backplane(), auth: AUTH, limits: { inFlight: 12 } });
    const [here, there] = [await start(), await start()];
    const connect = (subject: string) => {
      const headers = { authorization: `Bearer ${tokenOf(subject)}` };
      return Wire.connect(here.url, 'legacy', { capabilities: CAPABILITIES, headers });
    };
    const stored = async () => (await redis.client.keys('shares:answer:*')).length;
    async function askAndAnswer(wire: Wire) {
      const call = await wire.open('tools/call', { name: 'question' });
      await at(there, wire).post({ id: (await call.next()).id, result: accept({ value: 'Oslo' }) });
      expect(textOf((await call.whole()).result)).toMatch(/in Oslo$/);
    }
    try {
      for (const user of ['busy/ann', 'busy/bo', 'busy/cy']) {
        const wire = await connect(user);
        for (let n = 0; n < 5; n++) await askAndAnswer(wire);
      }
      expect(await stored()).toBe(6);
      await askAndAnswer(await connect('quiet/di'));
      expect(await stored()).toBe(7);
    } finally {
      await Promise.all([here.close(), there.close()]);
      await redis.client.del(await redis.client.keys('*shares:*'));
    }
  });

  it("resume each other's calls, with an open question and after the end", async () => {
    const { onA, onB } = await session();
    const call = await onA.open('tools/call', { name: 'question' });
    const headers = { 'last-event-id': (await call.nextEvent())!.id };
    call.drop();
    const resumed = await onB.get(headers);
    await onB.post({ id: (await resumed.next()).id, result: accept({ value: 'Oslo' }) });
    expect(textOf((await resumed.whole()).result)).toBe('wire in Oslo');
    expect(textOf((await (await onB.get(headers)).whole()).result)).toBe('wire in Oslo');
  });

  it('set no timer that overflows for a resumed call, however long the lease', async () => {
    const app = await replica({ limits: { leaseMs: 2 ** 40 } });
    const wire = await Wire.connect(app.url, 'legacy', { capabilities: CAPABILITIES });
    const intervals = jest.spyOn(globalThis, 'setInterval');
    const call = await wire.open('tools/call', { name: 'question' });
    await (await wire.get({ 'last-event-id': (await call.nextEvent())!.id })).next();
    const longest = Math.max(...intervals.mock.calls.map(([, ms]) => ms ?? 0));
    intervals.mockRestore();
    await app.close();
    expect(longest).toBe(2 ** 31 - 1);
  });

  it("read, answer, watch and cancel each other's tasks", async () => {
    const [onA, onB] = [new TaskClient(a.url), new TaskClient(b.url)];
    const id = await onA.start('interview', { name: 'Ann' });
    const stream = await onB.listen({ taskIds: [id] });
    const keys = Object.keys((await stream.untilStatus('input_required')).inputRequests);
    await Promise.all(
      [onA, onB].map((each, n) => each.update(id, { [keys[n]!]: { action: 'cancel' } })),
    );
    await onA.until(id, { inputRequests: { 'floor.2': {} } });
    stream.drop();

    const running = await onA.start('wait', { name: 'remote' });
    await probe.seen('started remote');
    await onB.cancel(running);
    expect((await probe.seen('aborted remote')).message).toBe('The client cancelled the task.');
  });

  it('take over an idempotent task from one that closes, however often', async () => {
    let id: string | undefined;
    for (let runs = 1; runs <= 4; runs++) {
      const leaving = await replica();
      const client = new TaskClient(leaving.url);
      id ??= await client.start('repeatable', { name: 'nomad' });
      await client.until(id, 'working');
      await eventually(() => expect(probe.count('started nomad')).toBe(runs));
      await leaving.close();
    }
    probe.finish('nomad');
    expect(await new TaskClient(b.url).resultOf(id!)).toBe('done');
  });

  it("keep every one of a session's subscriptions that are made at once", async () => {
    const { onA, onB } = await session();
    const uris = Array.from({ length: 40 }, (_, n) => `orders://${n}`);
    await Promise.all(
      uris.map((uri, n) => (n % 2 ? onA : onB).request('resources/subscribe', { uri })),
    );
    const stream = await onA.get();
    for (const uri of uris) b.server.notifyResourceUpdated(uri);
    await hear(stream, ...uris.map((uri) => `notifications/resources/updated ${uri}`));
    stream.drop();
  });

  it('give every key the prefix and an expiry', async () => {
    const { onA, onB } = await session();
    await onA.request('logging/setLevel', { level: 'info' });
    await onA.request('resources/subscribe', { uri: 'orders://1' });
    const call = await onA.open('tools/call', { name: 'question' });
    await onB.post({ id: (await call.next()).id, result: { action: 'cancel' } });
    await call.whole();
    await (await session()).onA.delete();
    await new TaskClient(a.url).start('greet', { name: 'Bo' });

    const kindOf = (key: string) =>
      /^shop:(\w+):test:[\w.-]+$/.exec(key)?.[1] ??
      /^shop:\{(ledger):test:[\w.-]+\}:(bytes|due)$/.exec(key)?.[1] ??
      key;
    const keys = await redis.client.keys('*');
    expect([...new Set(keys.map(kindOf))].toSorted().join(' ')).toBe(
      'answer ended ledger level pool stream subscriptions task',
    );
    for (const key of keys) expect([key, await redis.client.pttl(key)]).not.toEqual([key, -1]);
  });

  it('fail at boot without a secret', async () => {
    await expect(replica({ secret: undefined })).rejects.toThrow('needs a "secret"');
    const tasks = bullmqTasks({ ...PATIENT, connection: redis.url });
    await expect(startReplica(probe, { secret: undefined, tasks })).rejects.toThrow(
      'needs a "secret"',
    );
  });
});
