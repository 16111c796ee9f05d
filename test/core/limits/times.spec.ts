import { setTimeout as sleep } from 'node:timers/promises';
import { ADAPTERS, ERAS, type RunningApp, startApp } from '../../support/app.js';
import { eventually } from '../../support/eventually.js';
import { http, textOf, Wire } from '../../support/wire.js';
import { MIB } from './fixture-process.js';
import { OPTIONS, Probe, Workload } from './fixture.js';
import { refusal, times, upload } from './upload.js';

const capabilities = { elicitation: {}, extensions: { 'io.modelcontextprotocol/tasks': {} } };
const MINUTE = 60_000;
const DAY = 24 * 60 * MINUTE;

describe.each(ADAPTERS)('on %s', (adapter) => {
  let app: RunningApp;
  const start = async (limits: object) => {
    const options = { ...OPTIONS, limits: { shutdownMs: 0, ...limits } };
    app = await startApp({ adapter, options, providers: [Workload], controllers: [Probe] });
  };
  const connect = (era: 'legacy' | 'modern') => Wire.connect(app.url, era, { capabilities });
  const state = () => app.app.get(Probe).state();
  afterEach(async () => {
    jest.restoreAllMocks();
    await app.close();
  });

  describe('a timer', () => {
    it('refuses a body that stalls for transferMs, and cuts its connection', async () => {
      await start({ transferMs: 50 });
      const { request, answer, closed } = upload(app.url, { 'content-length': 100 });
      request.write('{');
      expect(await answer).toMatchObject(refusal(408, 'transferMs'));
      await closed;
      expect(state().held).toBe(0);
    });

    it('cuts off a large result that is not read in transferMs', async () => {
      await start({ transferMs: 500 });
      const params = { name: 'large', arguments: { bytes: 16 * MIB } };
      const unread = await new Wire(app.url, 'modern').open('tools/call', params);
      await eventually(() => expect(state().held).toBe(0));
      await expect(unread.whole()).rejects.toThrow('aborted');
    });

    it('fails a call after timeoutMs, with comments until then', async () => {
      await start({ timeoutMs: 200, keepAliveMs: 20 });
      for (const era of ERAS) {
        const stream = await new Wire(app.url, era).open('tools/call', { name: 'stubborn' });
        expect(await stream.nextEvent()).toEqual({ comment: true });
        const { result } = await stream.whole();
        expect(textOf(result)).toBe('The call timed out after 200 ms (limits.timeoutMs).');
      }
    });

    it('does not fire at once for a limit beyond what Node can wait for', async () => {
      const ages = Number.MAX_SAFE_INTEGER;
      await start({ timeoutMs: ages, keepAliveMs: ages, transferMs: ages });
      for (const era of ERAS) {
        const params = { name: 'wait', _meta: { progressToken: 1 } };
        const stream = await (await connect(era)).open('tools/call', params);
        await stream.next();
        // An overflowing timer fires after 1 ms, and so before this one.
        await sleep(5);
        await http(`${app.origin}/gate`);
        expect(textOf((await stream.nextEvent())!.message.result)).toBe('released');
      }
    });
  });

  describe('by default', () => {
    beforeEach(() => start({}));
    /** Stops the clock, and gives a way to set it. */
    const clock = () => {
      const zero = Date.now();
      const now = jest.spyOn(Date, 'now').mockReturnValue(zero);
      return (ms: number) => now.mockReturnValue(zero + ms);
    };

    it('a session lives for 30 days', async () => {
      const goTo = clock();
      const wire = await connect('legacy');
      goTo(30 * DAY - 1);
      expect((await wire.request('ping')).status).toBe(200);
      goTo(30 * DAY);
      expect((await wire.request('ping')).status).toBe(404);
    });

    it('a question can be answered for 30 minutes', async () => {
      const goTo = clock();
      const wire = await connect('modern');
      const { requestState } = (await wire.call('ask')).result;
      const inputResponses = { name: { action: 'decline' } };
      const retry = () => wire.request('tools/call', { name: 'ask', requestState, inputResponses });
      goTo(30 * MINUTE - 1);
      expect(textOf((await retry()).result)).toBe('Nobody');
      goTo(30 * MINUTE);
      expect((await retry()).error.code).toBe(-32602);
    });

    it('a result can be resumed for 5 minutes', async () => {
      const goTo = clock();
      const wire = await connect('legacy');
      const params = { name: 'chatter', arguments: { kind: 'progress', count: 1, wait: false } };
      const stream = await wire.open('tools/call', { ...params, _meta: { progressToken: 1 } });
      const { id } = (await stream.nextEvent())!;
      await stream.whole();
      const resume = async () => (await wire.get({ 'last-event-id': id })).whole();
      goTo(5 * MINUTE - 1);
      expect(textOf((await resume()).result)).toBe('said');
      goTo(5 * MINUTE);
      expect((await resume()).error.message).toMatch(/outcome is unknown/);
    });

    it('a task has 24 hours', async () => {
      const goTo = clock();
      const wire = await connect('modern');
      const { taskId } = (await wire.call('ask_later')).result;
      const read = async () => (await wire.request('tasks/get', { taskId })).result;
      await eventually(async () => expect((await read()).status).toBe('input_required'));
      goTo(DAY - 1);
      expect((await read()).status).toBe('input_required');
      goTo(DAY);
      expect((await read()).error.message).toContain('limits.taskMs');
    });
  });

  it('stores as many sessions as sessionRecords, and opens any number', async () => {
    await start({ sessionRecords: 2, subscriptions: 2 });
    const as = (n: number) => ({ headers: { authorization: `Bearer caller-${n}` } });
    const wires = await Promise.all(times(3, (n) => Wire.connect(app.url, 'legacy', as(n))));
    const each = async (act) => [await act(wires[0]), await act(wires[1]), await act(wires[2])];
    const twoFit = (status: number) => [
      { status: 200 },
      { status: 200 },
      {
        ...refusal(status, 'sessionRecords'),
        headers: status === 503 ? { 'retry-after': '60' } : {},
      },
    ];
    const subscribe = (wire, id = 1) =>
      wire.request('resources/subscribe', { uri: `notes://${id}` });
    const setLevel = (wire) => wire.request('logging/setLevel', { level: 'info' });
    expect(await each(setLevel)).toMatchObject(twoFit(503));
    expect(await each(subscribe)).toMatchObject(twoFit(503));
    expect((await subscribe(wires[0], 2)).result).toEqual({});
    expect(await subscribe(wires[0], 3)).toMatchObject(refusal(200, 'subscriptions'));
    expect(await each((wire) => wire.delete())).toMatchObject(twoFit(405));
    expect((await subscribe(wires[2])).result).toEqual({});
  });

  it('keeps results for resumption within an eighth of heldBytes, newest first', async () => {
    await start({ heldBytes: 8 * MIB });
    const wire = await connect('legacy');
    const ids: (string | undefined)[] = [];
    for (let sent = 0; sent < 8; sent++) {
      const stream = await wire.open('tools/call', {
        name: 'later',
        arguments: { bytes: 300_000 },
      });
      ids.push((await stream.nextEvent())!.id);
      await stream.whole();
      await http(`${app.origin}/gate`);
    }
    expect(state().held).toBeLessThanOrEqual(MIB);
    const resume = async (id) => (await wire.get({ 'last-event-id': id })).whole();
    expect(textOf((await resume(ids.at(-1))).result)).toHaveLength(300_000);
    expect((await resume(ids[0])).error.message).toMatch(/outcome is unknown/);
  });
});
