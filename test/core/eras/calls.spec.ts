import type { ExecutionContext } from '@nestjs/common';
import { APP_GUARD } from '@nestjs/core';
import type { McpContext } from 'nest-mcp-server';
import { createTestClient } from 'nest-mcp-server/testing';
import { z } from 'zod';
import { ADAPTERS, ERAS } from '../../support/app.js';
import { checkMessage } from '../../support/official-types.js';
import { LEGACY, MODERN, textOf, Wire } from '../../support/wire.js';
import { accept, askName, fillIn } from './live.fixture.js';
import { cancel, CAPABLE, HOOKS, openHold, startLive, useLive } from './setup.js';

const LEVEL = 'io.modelcontextprotocol/logLevel';
const paramsOf = (messages: any[]) =>
  messages.filter((each) => each.method).map((each) => each.params);

describe.each(ADAPTERS)('a call on %s', (adapter) => {
  const quiet = useLive(adapter, { limits: { keepAliveMs: 20 } });
  // Nest has one logger, so the app that starts last gets the logs.
  const live = useLive(adapter, HOOKS);

  beforeAll(() => {
    live.app.server.addTool({ name: 'sloppy', description: 'Reports badly.' }, (_input, ctx) => {
      for (const progress of [1, 1, 0, NaN, 1.5]) ctx.progress({ progress, total: Infinity });
      const cycle: any = {};
      ctx.log('error', Object.assign(cycle, { cycle }));
      ctx.log('error', 'Two\n\ndata: lines');
      return 'Done.';
    });
  });

  describe.each(ERAS)('in the %s era', (era) => {
    async function logged(wire: Wire, name: string, level: string, _meta = {}) {
      if (era === 'legacy') await wire.request('logging/setLevel', { level });
      const meta = era === 'modern' ? { ..._meta, [LEVEL]: level } : _meta;
      return paramsOf((await wire.request('tools/call', { name, _meta: meta })).messages);
    }

    it('is plain JSON unless the client asked for progress or logs', async () => {
      const { headers, messages } = await (await live.connect(era)).call('count');
      expect([headers['content-type'], messages.length]).toEqual(['application/json', 1]);
    });

    it('becomes a stream for progress, even under the token 0', async () => {
      const params = { name: 'count', _meta: { progressToken: 0 } };
      const { headers, messages, result } = await (
        await live.connect(era)
      ).request('tools/call', params);
      expect(headers).toMatchObject({
        'content-type': 'text/event-stream',
        'cache-control': 'no-cache, no-transform',
        'x-accel-buffering': 'no',
      });
      expect(paramsOf(messages)).toEqual([
        { progressToken: 0, progress: 1, total: 2, message: 'One' },
        { progressToken: 0, progress: 2, total: 2 },
      ]);
      expect(textOf(result)).toBe('Counted.');
    });

    it('stays plain JSON for a client that cannot take a stream', async () => {
      const params = { name: 'count', _meta: { progressToken: 1 } };
      const headers = { accept: 'application/json' };
      const response = await (await live.connect(era)).request('tools/call', params, { headers });
      expect([response.headers['content-type'], textOf(response.result)]).toEqual([
        'application/json',
        'Counted.',
      ]);
    });

    it('logs from the level that its own client chose, if the server has logging', async () => {
      const [wire, other] = [await live.connect(era), await live.connect(era)];
      expect(await logged(wire, 'count', 'debug')).toHaveLength(2);
      expect((await other.call('count')).messages).toHaveLength(1);
      expect(await logged(wire, 'count', 'warning')).toEqual([
        { level: 'warning', data: { done: true } },
      ]);
      expect(await logged(await quiet.connect(era), 'count', 'debug')).toEqual([]);
    });

    it('drops progress that does not rise and data that is not JSON, and keeps text as text', async () => {
      expect(
        await logged(await live.connect(era), 'sloppy', 'debug', { progressToken: 't' }),
      ).toEqual([
        { progressToken: 't', progress: 1 },
        { progressToken: 't', progress: 1.5 },
        { level: 'error', data: 'Two\n\ndata: lines' },
      ]);
      expect(live.app.logs).toContainEqual(expect.stringContaining('ctx.log() dropped data'));
    });

    it('sends comment lines while it is silent, and then its result', async () => {
      const { args, release } = quiet.steer();
      const wire = await quiet.connect(era);
      const stream = await wire.open('tools/call', { name: 'hold', arguments: args });
      for (let comments = 0; comments < 2;) if ((await stream.nextEvent())!.comment) comments++;
      release('Late.');
      expect(textOf((await stream.whole()).result)).toBe('Late.');
    });

    it('fails when timeoutMs passes, though the handler ignores its signal', async () => {
      const { args, reason, release } = live.steer();
      const { result } = await (await live.connect(era)).call('deaf', args);
      expect([result.isError, textOf(result)]).toEqual([
        true,
        expect.stringContaining('timeoutMs'),
      ]);
      expect((await reason).name).toBe('TimeoutError');
      release('Too late.');
    });

    it('is a JSON-RPC error when a resource times out', async () => {
      const uri = `slow://${era}`;
      const untilAbort = (_input: unknown, { signal }: McpContext) =>
        new Promise((_resolve, reject) => signal.addEventListener('abort', reject));
      live.app.server.addResource({ uri, timeoutMs: 10 }, untilAbort);
      const { error } = await (await live.connect(era)).request('resources/read', { uri });
      expect(error).toMatchObject({ code: -32603, message: expect.stringContaining('timed out') });
    });

    it('unsubscribes from an Observable when it is cancelled', async () => {
      const [wire, controller] = [await live.connect(era), new AbortController()];
      const { args, started, released } = live.steer();
      const call = wire.call('observe', args, { id: 0, signal: controller.signal }).catch(() => {});
      await started;
      if (era === 'legacy') await cancel(wire, 0);
      else controller.abort();
      expect(await released).toBe('unsubscribed');
      await call;
    });

    it('is answered apart from another caller’s with the same id, who cannot cancel it', async () => {
      const [mine, theirs] = [live.steer(), live.steer()];
      const [me, them] = [await live.connect(era), await live.connect(era)];
      const [myCall, theirCall] = [
        await openHold(me, mine.args, 1),
        await openHold(them, theirs.args, 1),
      ];
      await cancel(new Wire(live.app.url, era), 1);
      theirs.release('Theirs.');
      expect(textOf((await theirCall.whole()).result)).toBe('Theirs.');
      await cancel(them, 1);
      mine.release('Mine.');
      expect(textOf((await myCall.whole()).result)).toBe('Mine.');
    });
  });

  it('aborts when a modern client closes the connection, and logs no failure', async () => {
    const { args, reason } = live.steer();
    const before = live.app.logs.length;
    (await openHold(await live.connect('modern'), args)).drop();
    expect((await reason).name).toBe('AbortError');
    await (await live.connect('modern')).call('count');
    expect(live.app.logs.slice(before)).toEqual([]);
  });

  it.each(['cancelled', 'canceled'])('ends with no result on notifications/%s', async (word) => {
    const [wanted, unwanted] = [live.steer(), live.steer()];
    const wire = await live.connect('legacy');
    const [kept, cancelled] = [
      await openHold(wire, wanted.args, 7),
      await openHold(wire, unwanted.args, '7'),
    ];
    const told = await wire.post({ method: `notifications/${word}`, params: { requestId: '7' } });
    expect([told.status, (await unwanted.reason).name]).toEqual([202, 'AbortError']);
    (await unwanted.started).progress({ progress: 9 });
    expect(paramsOf(await cancelled.messages())).toEqual([{ progressToken: 'p', progress: 0 }]);
    wanted.release('Kept.');
    expect(textOf((await kept.whole()).result)).toBe('Kept.');
  });

  it('is an empty stream when it is cancelled before it has said anything', async () => {
    const { args, started } = live.steer();
    const wire = await live.connect('legacy');
    const call = wire.call('hold', args, { id: 1 });
    await started;
    await cancel(wire, 1);
    expect(await call).toMatchObject({
      status: 200,
      headers: { 'content-type': 'text/event-stream' },
      messages: [],
    });
  });

  it('is not disturbed by a cancellation that is malformed or names no running call', async () => {
    const { args, release } = live.steer();
    const wire = await live.connect('legacy');
    const call = await openHold(wire, args, 1);
    for (const id of [2, null, undefined, [1], { id: 1 }, 1.5]) {
      expect((await cancel(wire, id)).status).toBe(202);
    }
    release('Whole.');
    expect(textOf((await call.whole()).result)).toBe('Whole.');
  });

  it('goes on when a legacy connection drops, unless it has no session', async () => {
    const [sessioned, sessionless] = [live.steer(), live.steer()];
    const wire = await live.connect('legacy');
    const stream = await openHold(wire, sessioned.args);
    const { id } = (await stream.nextEvent())!;
    stream.drop();
    (await openHold(new Wire(live.app.url, 'legacy'), sessionless.args)).drop();
    expect((await sessionless.reason).name).toBe('AbortError');
    expect((await sessioned.started).signal.aborted).toBe(false);
    sessioned.release('Went on.');
    expect(textOf((await (await wire.get({ 'last-event-id': id })).whole()).result)).toBe(
      'Went on.',
    );
  });

  it('is held to limits.values in McpServer.handle and in the test client', async () => {
    const [{ server }, many] = [live.app, { many: Array(100_001).fill(0) }];
    const params = { name: 'count', arguments: many };
    const error = { message: expect.stringContaining('limits.values') };
    const response = await server.handle({ jsonrpc: '2.0', id: 1, method: 'tools/call', params });
    expect(response).toMatchObject({ error });
    const call = (await createTestClient(server)).callTool('count', many);
    await expect(call).rejects.toMatchObject(error);
  });

  it('reads a list of choices that comes as text, unless it is huge', async () => {
    const schema = z.object({ sizes: z.array(z.enum(['S', 'M'])) });
    live.app.server.addTool({ name: 'choose', description: 'Asks.' }, (_input, ctx) =>
      ctx.elicit('sizes', { message: 'Which?', schema }),
    );
    const choose = async (count: number) => {
      const onElicit = () => accept({ sizes: JSON.stringify(Array(count).fill('S')) });
      return (await createTestClient(live.app.server, { onElicit })).callTool('choose');
    };
    expect(JSON.parse((await choose(2)).text)).toEqual(accept({ sizes: ['S', 'S'] }));
    await expect(choose(2000)).rejects.toMatchObject({ code: -32602 });
  });

  it('reports to onNotification, and obeys the signal, in McpServer.handle', async () => {
    const { args, reason } = live.steer();
    const controller = new AbortController();
    const onNotification = jest.fn(() => controller.abort());
    const params = { name: 'hold', arguments: args, _meta: { progressToken: 1 } };
    const message = { jsonrpc: '2.0', id: 1, method: 'tools/call', params };
    const { signal } = controller;
    expect(await live.app.server.handle(message, { signal, onNotification })).toBeUndefined();
    expect(onNotification.mock.calls).toMatchObject([[{ method: 'notifications/progress' }]]);
    expect((await reason).name).toBe('AbortError');
  });
});

it('a guard sees the handler’s callId in every round, and says whose the state is', async () => {
  const ids: string[] = [];
  function canActivate(context: ExecutionContext) {
    const [request, , , ctx] = context.getArgs();
    request.user = { id: request.headers['x-user'] };
    if (ctx.name) ids.push(ctx.callId);
    return true;
  }
  const providers = [{ provide: APP_GUARD, useValue: { canActivate } }];
  const { server, url, close } = await startLive('express', {}, { providers });
  server.addTool({ name: 'sign' }, (_input, ctx) => askName(ctx).then(() => ctx.callId));
  try {
    for (const era of ERAS) {
      const headers = { 'x-user': 'ada' };
      const client = await createTestClient(server, { era, headers, onElicit: fillIn });
      const { text } = await client.callTool('sign');
      expect(ids.splice(0)).toEqual(era === 'modern' ? [text, text] : [text]);
    }
    const wire = new Wire(url, 'modern', CAPABLE);
    const as = (user?: string, more?: object) =>
      wire.request('tools/call', { name: 'sign', ...more }, { headers: { 'x-user': user } });
    const { requestState } = (await as('ada')).result;
    const retries = ['ada', 'bob', undefined].map((user) => as(user, { requestState }));
    const codes = (await Promise.all(retries)).map(({ error }) => error?.code);
    expect(codes).toEqual([undefined, -32602, -32602]);
  } finally {
    await close();
  }
});

describe('the check of every received message against the official types', () => {
  const complete = { resultType: 'complete', content: [] };
  const form = { method: 'elicitation/create', params: { message: 'No schema?' } };

  it.each([
    [MODERN, { id: 1, result: { content: [] } }],
    [MODERN, { id: 1, result: { ...complete, content: [{ type: 'text' }] } }],
    [MODERN, { id: 1, result: { resultType: 'input_required', inputRequests: { form } } }],
    [MODERN, { id: 1, result: { resultType: 'task' } }],
    [MODERN, { id: 1, method: 'roots/list' }],
    [LEGACY, { id: 1, result: { content: [], structuredContent: [1] } }],
    [LEGACY, { id: 1, ...form }],
    [LEGACY, { id: 1, error: { message: 'No code.' } }],
    [LEGACY, { method: 'notifications/progress', params: { progress: 1 } }],
    [LEGACY, { method: 'notifications/subscriptions/acknowledged', params: { notifications: {} } }],
  ])('rejects in %s: %j', (version, message) => {
    const check = () => checkMessage({ jsonrpc: '2.0', ...message }, version, () => 'tools/call');
    expect(check).toThrow('The official client');
  });
});
