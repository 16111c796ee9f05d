import { once } from 'node:events';
import { connect as connectSocket } from 'node:net';
import { ADAPTERS, ERAS } from '../../support/app.js';
import { eventually } from '../../support/eventually.js';
import { http, textOf, Wire } from '../../support/wire.js';
import { type Fixture, MIB, startFixture } from './fixture-process.js';
import { callText, refusal, times, upload } from './upload.js';

const LIMITS = { inFlight: 12, streams: 6, tasks: 6, perCaller: 3, heldBytes: 32 * MIB };
const capabilities = { elicitation: {}, extensions: { 'io.modelcontextprotocol/tasks': {} } };

describe.each(ADAPTERS)('on %s, with little room and a heap of 96 MiB', (adapter) => {
  let fixture: Fixture;
  beforeAll(async () => void (fixture = await startFixture(adapter, LIMITS, 96)), 60_000);
  afterAll(() => fixture.stop('SIGKILL'));
  afterEach(async () => {
    await fixture.openGate();
    await fixture.reaches(({ held, waiting }) => held === 0 && waiting === 0);
    await fixture.servesOthers();
  });

  const connect = (era: 'legacy' | 'modern', caller?: string) =>
    Wire.connect(fixture.url, era, {
      capabilities,
      headers: { authorization: caller && `Bearer ${caller}` },
    });
  const post = (body: unknown, signal?: AbortSignal) =>
    http(fixture.url, { headers: { 'content-type': 'application/json' }, body, signal });
  const atTheGate = (count: number) => fixture.reaches(({ waiting }) => waiting === count);

  describe.each(ERAS)('in the %s era', (era) => {
    it('runs as many calls as inFlight, and refuses the rest until they end', async () => {
      const wire = await connect(era);
      const calls = times(12, () => wire.call('wait'));
      await atTheGate(12);
      const refused = await Promise.all(times(60, () => wire.call('wait', {}, { id: 'late' })));
      expect(refused).toMatchObject(times(60, () => refusal(503, 'inFlight')));
      expect(refused[0]!.body.id).toBe('late');
      await fixture.openGate();
      const texts = (await Promise.all(calls)).map(({ result }) => textOf(result));
      expect(texts).toEqual(times(12, () => 'released'));
    });

    it('counts a timed-out handler until it settles', async () => {
      const wire = await connect(era);
      const answers = await Promise.all(times(12, () => wire.call('slow', {})));
      for (const { result } of answers) expect(textOf(result)).toMatch(/timed out/);
      expect(await wire.call('echo', { text: '' })).toMatchObject(refusal(503, 'inFlight'));
    });

    it('refuses a caller who has perCaller calls, and serves another', async () => {
      const [greedy, other] = [await connect(era, 'greedy'), await connect(era, 'other')];
      const calls = times(3, () => greedy.call('wait'));
      await atTheGate(3);
      for (let tries = 0; tries < 20; tries++) {
        expect(await greedy.call('wait')).toMatchObject(refusal(429, 'perCaller'));
      }
      expect(textOf((await other.call('echo', { text: 'hi' })).result)).toBe('hi');
      await fixture.openGate();
      await Promise.all(calls);
      expect(textOf((await greedy.call('echo', { text: 'hi' })).result)).toBe('hi');
    });

    it('opens as many streams as it may, for one caller and in all, and still takes calls', async () => {
      const open = async (caller: string) => {
        const wire = await connect(era, caller);
        const notifications = { toolsListChanged: true };
        return era === 'legacy' ? wire.get() : wire.open('subscriptions/listen', { notifications });
      };
      // The server learns of a dropped stream a moment after its client.
      const admitted = (caller: string) =>
        eventually(async () => {
          const stream = await open(caller);
          expect(stream.isStream).toBe(true);
          return stream;
        });
      const streams = await Promise.all(times(3, () => admitted(`${era}-a`)));
      expect(await (await open(`${era}-a`)).whole()).toMatchObject(refusal(429, 'perCaller'));
      streams.push(...(await Promise.all(times(3, () => admitted(`${era}-b`)))));
      expect(await (await open('c')).whole()).toMatchObject(refusal(503, 'streams'));
      await fixture.servesOthers();
      streams.pop()!.drop();
      streams.push(await admitted('c'));
      for (const stream of streams) stream.drop();
    });
  });

  it('takes a cancellation while it is full', async () => {
    const wire = await connect('legacy');
    const calls = times(12, (id) => wire.call('wait', {}, { id }));
    await atTheGate(12);
    await wire.post({ method: 'notifications/cancelled', params: { requestId: 0 } });
    await atTheGate(11);
    await fixture.servesOthers();
    await fixture.openGate();
    await Promise.all(calls);
  });

  it('counts each member of a batch', async () => {
    const batch = post(`[${times(13, () => callText('wait', '{}')).join()}]`);
    await atTheGate(12);
    await fixture.openGate();
    const errors = (await (await batch).whole()).body.flatMap(({ error }) => error ?? []);
    expect(errors).toMatchObject([{ message: expect.stringContaining('limits.inFlight') }]);
  });

  it('lets go of pipelined calls whose connection drops', async () => {
    const body = callText('wait', '{}');
    const head = `POST /mcp HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json`;
    const socket = connectSocket(Number(new URL(fixture.url).port), '127.0.0.1');
    socket.write(`${head}\r\nContent-Length: ${body.length}\r\n\r\n${body}`.repeat(5));
    await atTheGate(5);
    await once(socket.destroy(), 'close');
    await atTheGate(0);
  });

  it('keeps as many live tasks as it may, for one caller and in all', async () => {
    const [a, b, c] = await Promise.all(['a', 'b', 'c'].map((name) => connect('modern', name)));
    const start = (wire) =>
      Promise.all(times(3, async () => (await wire.call('ask_later')).result));
    const [{ taskId }] = await start(a);
    expect(await a!.call('ask_later')).toMatchObject(refusal(429, 'perCaller'));
    expect(await start(b)).toMatchObject(times(3, () => ({ resultType: 'task' })));
    expect(await c!.call('ask_later')).toMatchObject(refusal(503, 'tasks'));
    await a!.request('tasks/cancel', { taskId });
    await eventually(async () => expect((await c!.call('ask_later')).result.taskId).toBeDefined());
  });

  describe('heldBytes', () => {
    const heavy = (tool: string) => callText(tool, `{"text":"${'x'.repeat(3.9 * MIB)}"}`);

    it('bounds bodies that stall with no token to half, while small calls are served', async () => {
      const part = Buffer.alloc(3.9 * MIB, ' ');
      const stall = () => {
        const stalled = upload(fixture.url, { 'content-length': 4 * MIB });
        stalled.request.write(part);
        return stalled;
      };
      const stalled = times(4, stall);
      await fixture.reaches(({ held }) => held === 4 * part.length);
      const refused = times(20, stall);
      for (const { answer } of refused)
        expect(await answer).toMatchObject(refusal(503, 'heldBytes'));
      await fixture.servesOthers();
      for (const { request } of [...stalled, ...refused]) request.destroy();
    });

    it('counts arguments for as long as a handler has them, though its client has gone', async () => {
      for (let sent = 1; sent <= 4; sent++) {
        const leaving = new AbortController();
        const call = post(heavy('stubborn'), leaving.signal).catch(() => {});
        await atTheGate(sent);
        leaving.abort();
        await call;
      }
      expect(await (await post(heavy('accept'))).whole()).toMatchObject(refusal(503, 'heldBytes'));
    });

    it.each([
      ['objects', () => '{}'],
      ['arrays', () => '[[[[]]]]'],
      ['keys', (index) => `{"k${index}":0}`],
      ['strings', (index) => `"${index}"`],
    ])('counts what parsing makes of many small %s', async (_kind, item) => {
      const body = callText('stubborn', `{"items":[${times(19_000, item).join()}]}`);
      const before = await fixture.stateAfterGc();
      const call = post(body);
      await atTheGate(1);
      const { heapUsed, held } = await fixture.stateAfterGc();
      // The handler has a converted copy too, so the count is right within a small factor.
      expect(held * 3).toBeGreaterThan(heapUsed - before.heapUsed);
      await fixture.openGate();
      await (await call).whole();
    });

    it('counts a short body that is heavy once parsed', async () => {
      const call = post(callText('stubborn', `{"items":[${times(500, () => '{}').join()}]}`));
      await atTheGate(1);
      expect((await fixture.state()).held).toBeGreaterThan(500 * 56);
      await fixture.openGate();
      await (await call).whole();
    });

    it('bounds results that nobody reads', async () => {
      const call = { name: 'large', arguments: { bytes: 10 * MIB } };
      let callers = 0;
      const ask = async () => (await connect('modern', `c${callers++}`)).open('tools/call', call);
      const before = (await fixture.stateAfterGc()).heapUsed;
      const unread = [await ask(), await ask(), await ask()];
      expect(unread.map(({ status }) => status)).toEqual([200, 200, 200]);
      // Only the bytes on their way out are kept, and not the values that they were made from.
      expect((await fixture.stateAfterGc()).heapUsed - before).toBeLessThan(15 * MIB);
      for (let tries = 0; tries < 5; tries++) {
        expect(await (await ask()).whole()).toMatchObject(refusal(503, 'heldBytes'));
      }
      await fixture.servesOthers();
      expect(textOf((await unread.pop()!.whole()).result)).toHaveLength(10 * MIB);
      for (const response of unread) response.drop();
    });
  });
});
