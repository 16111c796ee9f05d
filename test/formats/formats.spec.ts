import { bullmqTasks } from 'nest-mcp-server/bullmq';
import { hear, linger, startReplica } from '../integrations/redis/desk.js';
import type { RunningApp } from '../support/app.js';
import { eventually } from '../support/eventually.js';
import { describeWith } from '../support/programs.js';
import { PATIENT, type RunningRedis, startRedis } from '../support/redis.js';
import { SILENT_TELEMETRY } from '../support/telemetry.js';
import { textOf, Wire } from '../support/wire.js';
import { accept, TaskClient } from '../extensions/tasks/client.js';
import { AUTH, Probe, tokenOf } from '../extensions/tasks/fixture.js';
import { later, QUEUE, queueJob } from './planting.js';
import {
  carried,
  channel,
  job,
  messages,
  pool,
  reportingTask,
  sessions,
  tasks,
  WRITTEN_AT,
} from './samples.js';

const DAY = 86_400_000;
const SERVER = { name: 'samples', auth: AUTH, limits: { tasks: 2 } };

describeWith('redis-server', 'a stored format', () => {
  let redis: RunningRedis;
  let probe: Probe;
  let app: RunningApp;
  let modern: TaskClient;
  let legacy: Wire;

  const setClock = (ms: number) => jest.spyOn(Date, 'now').mockReturnValue(WRITTEN_AT + ms);
  const store = ({ key, value }, v = 1) => redis.client.set(key, JSON.stringify({ ...value, v }));
  const publish = (message: object) => redis.client.publish(channel, JSON.stringify(message));
  const resume = (eventId = carried.eventId) => legacy.get({ 'last-event-id': eventId });
  const retry = (requestState: string) =>
    modern.request('tools/call', {
      name: 'question',
      requestState,
      inputResponses: { city: accept({ value: 'Oslo' }) },
    });
  const enqueue = (data?: string) => queueJob(redis.client, data);
  /** A sample for the question that a call has just asked, whose id is random. */
  async function askedFor(sample: object) {
    const call = await legacy.open('tools/call', { name: 'question' });
    const { id } = await call.next();
    const text = JSON.stringify(sample).replaceAll(sessions.answer.value.response.id, id);
    return [call, JSON.parse(text)] as const;
  }

  async function boot(options = {}) {
    const runner = bullmqTasks({ ...PATIENT, connection: redis.url });
    app = await startReplica(probe, { ...SERVER, tasks: runner, ...options });
  }

  beforeAll(async () => void (redis = await startRedis()));
  beforeEach(async () => {
    setClock(2000);
    await redis.client.flushall();
    probe = new Probe();
    await boot();
    modern = new TaskClient(app.url, tokenOf('ann'));
    legacy = new Wire(app.url, 'legacy', { headers: modern.options.headers });
    legacy.session = carried.sessionId;
  });
  afterEach(() => app.close().finally(() => jest.restoreAllMocks()));
  afterAll(() => redis.stop());

  describe('of version 1 is understood:', () => {
    it('a session id, for its caller and until it expires', async () => {
      const other = { headers: { authorization: `Bearer ${tokenOf('bo')}` } };
      expect((await legacy.request('ping', {}, other)).status).toBe(404);
      const [call, answer] = await askedFor(sessions.answer.value.response);
      await legacy.post(answer);
      expect(textOf((await call.whole()).result)).toBe('wire in Oslo');
      setClock(30 * DAY + 2000);
      expect((await legacy.request('ping')).status).toBe(404);
    });

    it('request state, until it expires', async () => {
      expect(textOf((await retry(carried.requestState)).result)).toBe('wire in Oslo');
      setClock(31 * 60_000);
      expect((await retry(carried.requestState)).error.code).toBe(-32602);
    });

    it('a log level, and an ended session', async () => {
      await store(sessions.level);
      expect((await legacy.call('chat')).messages[0].params.data).toBe('trouble');
      await store(sessions.endedSession);
      expect((await legacy.request('ping')).status).toBe(404);
    });

    it("subscriptions, and the events of a session's stream", async () => {
      await store(sessions.subscriptions);
      const stream = await legacy.get();
      await publish(messages['resource-updated']);
      await publish(messages['list-changed']);
      await hear(
        stream,
        'notifications/resources/updated orders://1',
        'notifications/tools/list_changed',
      );
      await publish(messages['subscription-changed']);
      await publish(messages.gap);
      await hear(stream, 'notifications/resources/updated orders://2');
      await publish(messages['session-stream-opened']);
      await stream.messages();
    });

    it("the events that stop a session's calls", async () => {
      await Promise.all([linger(legacy, 'doomed'), linger(legacy, 'other')]);
      await publish(messages.cancelled);
      await publish(messages['session-ended']);
      expect((await probe.seen('aborted doomed')).message).toBe('The client cancelled the call.');
      expect((await probe.seen('aborted other')).message).toBe('The session ended.');
    });

    it('an answer, published or stored', async () => {
      const [first, published] = await askedFor(messages.answered);
      await publish(published);
      expect(textOf((await first.whole()).result)).toBe('wire in Oslo');
      const [second, stored] = await askedFor(sessions.answer);
      await store(stored);
      await publish(messages.gap);
      expect(textOf((await second.whole()).result)).toBe('wire in Oslo');
    });

    it("an event id, a call's stream and its events", async () => {
      await store(sessions.runningStream);
      const replaced = await resume();
      await publish(messages['stream-resumed']);
      expect(await replaced.messages()).toEqual([]);
      const stream = await resume();
      await publish(messages['stream-event']);
      await publish(messages['stream-ended']);
      expect(await stream.messages()).toMatchObject([{ method: 'elicitation/create' }, { id: 7 }]);
      await store(sessions.endedStream);
      expect(textOf((await (await resume()).whole()).result)).toBe('wire in Oslo');
    });

    it('a stream that only its owner may resume, in a session that has none', async () => {
      await store(sessions.ownedStream);
      legacy.session = carried.unownedSessionId;
      expect(textOf((await (await resume()).whole()).result)).toBe('wire in Oslo');
      const headers = {
        'last-event-id': carried.eventId,
        authorization: `Bearer ${tokenOf('bo')}`,
      };
      expect((await (await legacy.get(headers)).whole()).error.message).toContain('was lost');
    });

    it("another tenant's subscriptions and notices", async () => {
      await store(sessions.tenantSubscriptions);
      const stream = await legacy.get();
      await publish(messages['resource-updated']);
      const listening = await modern.listen({
        resourceSubscriptions: ['orders://3'],
        toolsListChanged: true,
      });
      await publish(messages['tenant-resource-updated']);
      await publish(messages['list-changed']);
      for (const each of [stream, listening])
        expect((await each.next()).method).toMatch(/list_changed/);
    });

    it('a task that has ended', async () => {
      for (const status of ['completed', 'failed', 'cancelled']) {
        const { id, result, error } = tasks[status].value;
        await store(tasks[status]);
        const task = await modern.task(id);
        expect([task.status, task.result, task.error]).toEqual([status, result, error]);
        expect((await new TaskClient(app.url, tokenOf('bo')).task(id)).error.code).toBe(-32602);
      }
    });

    it('a task that waits for input, with its answers and memos', async () => {
      const { id } = tasks.asking.value;
      await store(tasks.asking);
      await modern.update(id, { 'street.1': accept({ value: 'Storgata' }) });
      await modern.until(id, { inputRequests: { 'floor.2': {} } });
      await modern.update(id, { 'floor.2': accept({ value: 'third' }) });
      expect([await modern.resultOf(id), probe.events]).toEqual(['7,Oslo,Storgata,third', []]);
    });

    it("a task's progress", async () => {
      await store(reportingTask);
      expect(await modern.task(reportingTask.value.id)).toMatchObject({
        statusMessage: 'March',
        _meta: { 'nest-mcp-server/progress': { progress: 3, total: 12 } },
      });
    });

    it('a task that a worker holds, until its lease lapses, and the event of a change', async () => {
      await store(tasks.claimed);
      const stream = await modern.listen({ taskIds: [tasks.claimed.value.id] });
      await stream.untilStatus('working');
      setClock(31_000);
      await publish(messages['task-changed']);
      expect((await stream.untilStatus('failed')).error.message).toContain('outcome is unknown');
    });

    it('a job with its task, and the event of a cancellation', async () => {
      await store(tasks.queued);
      await enqueue();
      expect((await probe.seen('started queued')).principal).toMatchObject({ subject: 'ann' });
      await publish({ ...messages['task-cancelled'], event: { task: tasks.queued.value.id } });
      expect((await probe.seen('aborted queued')).message).toBe('The client cancelled the task.');
    });

    it("a task with a guard's user and a trace context", async () => {
      await app.close();
      const observe = jest.fn((_operation, serve) => serve());
      await boot({ telemetry: { ...SILENT_TELEMETRY, observe } });
      await store(tasks.traced);
      await enqueue();
      const { user, trace } = tasks.traced.value.requester;
      expect((await probe.seen('started queued')).request.user).toEqual(user);
      expect(observe.mock.calls[0]![0]).toMatchObject({ inTask: true, meta: trace });
    });

    it('a pool', async () => {
      // Its expiries are on the clock of Redis, which is the real one.
      const shift = performance.timeOrigin - WRITTEN_AT;
      for (const [member, expiry] of Object.entries<number>(pool.members)) {
        await redis.client.zadd(pool.key, expiry + shift, member);
      }
      expect((await modern.call('greet', { name: 'Bo' })).error.message).toContain('limits.tasks');
    });
  });

  it('of a task and its job is written as in the samples, the task at version 3', async () => {
    const id = await modern.start('wait', { name: 'claimed' });
    await probe.seen('started claimed');
    const [text, number] = [expect.any(String), expect.any(Number)];
    const { value } = tasks.claimed;
    expect(JSON.parse((await redis.client.get(`mcp:task:samples:${id}`))!)).toEqual({
      ...value,
      v: 3,
      requester: expect.stringMatching(/^v1\./),
      id,
      createdAt: number,
      updatedAt: number,
      lease: { holder: text, until: number },
      transcript: { ...value.transcript, callId: text },
    });
    const data = await redis.client.hget(`${QUEUE}:${id}.1`, 'data');
    expect(data).toBe(job.hash.data.replace(tasks.queued.value.id, id));
  });

  describe('of a later version does no harm:', () => {
    it('what a client carries has it start over', async () => {
      for (const id of later(carried.sessionId, 'session')) {
        expect(
          (await legacy.request('ping', {}, { headers: { 'mcp-session-id': id } })).status,
        ).toBe(404);
      }
      const binding = JSON.stringify(['tools/call', 'question', {}]);
      for (const state of later(carried.requestState, 'request state', binding)) {
        expect((await retry(state)).error.code).toBe(-32602);
      }
      expect((await resume(carried.eventId.replace('1.', '2.'))).status).toBe(400);
    });

    it('a record gives 503, and is neither run nor overwritten', async () => {
      const records = [tasks.queued, sessions.subscriptions, sessions.endedStream];
      const values = () => redis.client.mget(records.map(({ key }) => key));
      for (const record of records) await store(record, record === tasks.queued ? 4 : 2);
      const before = await values();
      await enqueue();
      const taskId = tasks.queued.value.id;
      const replies = [
        await modern.request('tasks/get', { taskId }),
        await modern.cancel(taskId),
        await legacy.request('resources/subscribe', { uri: 'orders://2' }),
        await (await legacy.get()).whole(),
        await (await resume()).whole(),
      ];
      for (const { status, error } of replies) {
        expect([status, error.message]).toEqual([503, expect.stringContaining('newer release')]);
      }
      await eventually(async () => expect(await redis.client.zcard(`${QUEUE}:delayed`)).toBe(1));
      expect([await values(), probe.events]).toEqual([before, []]);
    });

    it('a log level counts as not set, and an ended session as ended', async () => {
      await store(sessions.level, 2);
      expect((await legacy.call('chat')).messages).toHaveLength(1);
      await store(sessions.endedSession, 2);
      expect((await legacy.request('ping')).status).toBe(404);
    });

    it('an event is not acted on, and subscribers are told to refresh', async () => {
      const stream = await modern.listen({ resourceSubscriptions: ['orders://3'] });
      await linger(legacy, 'doomed');
      await redis.client.publish(channel, 'not JSON');
      await publish({ ...messages.cancelled, v: 2 });
      await hear(stream, 'notifications/resources/updated orders://3');
      expect(probe.events).toEqual(['started doomed']);
    });

    it('a job is left for a newer worker', async () => {
      await store(tasks.queued);
      await enqueue(job.hash.data.replace('"v":1', '"v":2'));
      await eventually(async () => expect(await redis.client.zcard(`${QUEUE}:delayed`)).toBe(1));
      expect(probe.events).toEqual([]);
    });
  });
});
