import { isInputRequired, type McpContext } from 'nest-mcp-server';
import { createTestClient } from 'nest-mcp-server/testing';
import { z } from 'zod';
import { ADAPTERS, ERAS } from '../../support/app.js';
import { textOf, Wire } from '../../support/wire.js';
import { accept, askName, AUTH, bearer, CountForm, fillIn } from './live.fixture.js';
import { cancel, CAPABLE, useLive } from './setup.js';

const ADA = accept({ name: 'Ada' });
const LINK = { message: 'Sign in.', url: 'https://example.com/connect' };
const SAMPLE = { messages: [], maxTokens: 1 };

describe.each(ADAPTERS)('on %s', (adapter) => {
  const live = useLive(adapter, { auth: { ...AUTH, anonymous: true } });
  let handler: (ctx: McpContext) => unknown;

  beforeAll(() => {
    live.app.server.addTool(
      { name: 'run', description: 'Runs the test’s handler.' },
      (_input, ctx) => handler(ctx),
    );
  });

  describe.each(ERAS)('a handler in the %s era', (era) => {
    async function run(work: typeof handler, options: object = { onElicit: fillIn }) {
      handler = work;
      const client = await createTestClient(live.app.app, { era, ...options });
      return (await client.callTool('run')).text;
    }

    it('gets a form’s answer converted, as an instance of its DTO and without what is undeclared', async () => {
      const onElicit = jest.fn((_question) => accept({ count: '3', admin: true }));
      const ask = async (ctx: McpContext) => {
        const answer = await ctx.elicit('count', { message: 'How many?', schema: CountForm });
        return answer.action === 'accept' && [answer.content instanceof CountForm, answer.content];
      };
      expect(JSON.parse(await run(ask, { onElicit }))).toEqual([true, { count: 3 }]);
      expect(onElicit.mock.calls[0]![0].requestedSchema).toEqual({
        type: 'object',
        properties: { count: { type: 'integer', minimum: 1 } },
        required: ['count'],
      });
    });

    it.each(['decline', 'cancel'])('gets "%s" with no content', async (action) => {
      const onElicit = () => ({ action, content: { name: 'Unchecked' } });
      expect(JSON.parse(await run(askName, { onElicit }))).toEqual({ action });
    });

    it('sends the user to a URL', async () => {
      const onElicit = jest.fn((_question) => accept());
      expect(await run((ctx) => ctx.elicit('link', LINK), { onElicit })).toBe(
        '{"action":"accept"}',
      );
      const id = era === 'legacy' && { elicitationId: expect.any(String) };
      expect(onElicit.mock.calls).toEqual([[{ mode: 'url', ...LINK, ...id }]]);
    });

    it.each([
      ['name', askName, { onElicit: () => accept({ name: 7 }) }],
      ['action', askName, { onElicit: () => ({ action: 'yes' }) }],
      [
        'a role',
        (ctx: McpContext) => ctx.sample('s', SAMPLE),
        { onSample: () => ({ model: 'm' }) },
      ],
      ['roots', (ctx: McpContext) => ctx.roots('r'), { roots: [{ name: 'No URI' }] }],
    ])('never sees an answer with a wrong or missing %s', async (cause, ask, options) => {
      const message = expect.stringMatching(new RegExp(`is invalid:\\n.*${cause}`));
      await expect(run(ask, options)).rejects.toMatchObject({ code: -32602, message });
    });

    it.each([
      ['form elicitation', askName, { elicitation: { url: {} } }, { elicitation: { form: {} } }],
      [
        'URL elicitation',
        (ctx: McpContext) => ctx.elicit('l', LINK),
        { elicitation: {} },
        { elicitation: { url: {} } },
      ],
      ['sampling', (ctx: McpContext) => ctx.sample('s', SAMPLE), {}, { sampling: {} }],
      [
        'sampling with tools',
        (ctx: McpContext) => ctx.sample('s', { ...SAMPLE, tools: [] }),
        { sampling: {} },
        { sampling: { tools: {} } },
      ],
      ['roots', (ctx: McpContext) => ctx.roots('r'), {}, { roots: {} }],
    ])('asks nothing of a client that lacks %s', async (name, ask, capabilities, needed) => {
      handler = ask;
      const { status, messages } = await (await live.connect(era, { capabilities })).call('run');
      const failure = {
        result: { isError: true, content: [{ text: expect.stringContaining(name) }] },
      };
      const refusal = { error: { code: -32021, data: { requiredCapabilities: needed } } };
      expect([status, messages]).toMatchObject(
        era === 'legacy' ? [200, [failure]] : [400, [refusal]],
      );
    });

    it('asks anew when it uses a key again, as in a loop', async () => {
      const replies = [{ action: 'cancel' }, { action: 'decline' }, ADA];
      const insist = async (ctx: McpContext) => {
        const actions: string[] = [];
        while (actions.at(-1) !== 'accept' && actions.length < 9)
          actions.push((await askName(ctx)).action);
        return actions.join();
      };
      expect(await run(insist, { onElicit: () => replies.shift() })).toBe('cancel,decline,accept');
    });

    it('keeps one callId and its memos, as JSON, and retries a memo that threw', async () => {
      const ids = new Set<string>();
      const [dated, empty] = [jest.fn(() => new Date(0)), jest.fn()];
      const flaky = jest.fn().mockRejectedValueOnce(new Error('Not yet.')).mockResolvedValue('ok');
      const remember = async (ctx: McpContext) => {
        ids.add(ctx.callId);
        const values = await Promise.all([
          ctx.memo('date', dated),
          ctx.memo('date', dated),
          ctx.memo('__proto__', empty),
        ]);
        await ctx.memo('flaky', flaky).catch(() => ctx.memo('flaky', flaky));
        await askName(ctx, '__proto__');
        return values.map((value) => typeof value).join();
      };
      expect(await run(remember)).toBe('string,string,undefined');
      expect([ids.size, ...[dated, empty, flaky].map(({ mock }) => mock.calls.length)]).toEqual([
        1, 1, 1, 2,
      ]);
      await run(remember);
      expect(ids.size).toBe(2);
    });

    it.each([
      [
        'must be flat',
        { message: 'Where?', schema: z.object({ at: z.object({ x: z.number() }) }) },
      ],
      ['absolute "url"', { message: 'Go.', url: '/relative' }],
      ['needs a "message"', { schema: CountForm }],
    ])(
      'fails with the log line "%s" for a question that cannot be asked',
      async (cause, question: any) => {
        live.app.logs.length = 0;
        expect(await run((ctx) => ctx.elicit('bad', question))).toContain('Reference');
        expect(live.app.logs.join()).toContain(cause);
      },
    );
  });

  describe('a legacy question', () => {
    async function asked() {
      handler = askName;
      const wire = await live.connect('legacy', CAPABLE);
      const stream = await wire.open('tools/call', { name: 'run' }, { id: 1 });
      return { wire, stream, id: (await stream.next()).id };
    }

    it('takes its answer from its own session only, and only once', async () => {
      const { wire, stream, id } = await asked();
      for (const other of [await live.connect('legacy'), new Wire(wire.url, 'legacy')]) {
        expect((await other.post({ id, result: accept({ name: 'Eve' }) })).status).toBe(202);
      }
      await wire.post({ id, result: ADA });
      expect((await wire.post({ id, result: accept({ name: 'Twice' }) })).status).toBe(202);
      expect(JSON.parse(textOf((await stream.whole()).result))).toEqual(ADA);
    });

    it('is asked again, with the reason and what was filled in, if the answer breaks a rule', async () => {
      const schema = z.object({
        code: z.string().refine((code) => code !== 'old', 'has expired'),
        seats: z.int(),
      });
      handler = (ctx) => ctx.elicit('code', { message: 'Your code?', schema });
      const replies = [
        { code: 'old', seats: 2 },
        { code: 'new', seats: 'two' },
        { code: 'new', seats: 2 },
      ];
      const onElicit = jest.fn((_question) => accept(replies.shift()));
      const client = await createTestClient(live.app.app, { era: 'legacy', onElicit });
      const { text } = await client.callTool('run');
      expect(JSON.parse(text)).toEqual(accept({ code: 'new', seats: 2 }));
      const shown = onElicit.mock.calls.map(([{ message, requestedSchema }]) => {
        const { code, seats } = requestedSchema.properties;
        return [message, code.default, seats.default];
      });
      expect(shown).toEqual([
        ['Your code?', undefined, undefined],
        ['Your code?\n\nPlease correct your answer:\n- code: has expired', 'old', 2],
        [expect.stringMatching(/answer:\n- seats: [^\n]+$/), 'new', undefined],
      ]);
    });

    it('is asked three times at most, and only once of a client that breaks the protocol', async () => {
      handler = askName;
      for (const [reply, times] of [
        [accept({}), 3],
        [{ action: 'yes' }, 1],
      ] as const) {
        const onElicit = jest.fn((): any => reply);
        const client = await createTestClient(live.app.app, { era: 'legacy', onElicit });
        await expect(client.callTool('run')).rejects.toMatchObject({ code: -32602 });
        expect(onElicit).toHaveBeenCalledTimes(times);
      }
    });

    it('is a failure for the model when the client answers with an error', async () => {
      const { wire, stream, id } = await asked();
      await wire.post({ id, error: { code: -1, message: 'No screen.' } });
      const { result } = await stream.whole();
      expect([result.isError, textOf(result)]).toEqual([
        true,
        expect.stringContaining('No screen.'),
      ]);
    });

    it('is withdrawn when its call is cancelled', async () => {
      const { wire, stream, id } = await asked();
      await cancel(wire, 1);
      expect(await stream.messages()).toMatchObject([
        { method: 'notifications/cancelled', params: { requestId: id } },
      ]);
    });

    it('fails at once for a client that cannot take a stream', async () => {
      const headers = { accept: 'application/json' };
      const { result } = await (
        await live.connect('legacy', CAPABLE)
      ).call('book', {}, { headers });
      expect(textOf(result)).toContain('no event stream');
    });
  });

  describe('a modern round', () => {
    const as = (token: string) =>
      new Wire(live.app.url, 'modern', { ...CAPABLE, ...bearer(token) });
    const round = (params: object, method = 'tools/call', token = 'ada/north') =>
      as(token).request(method, params);

    it('has all the questions that were asked together, and repeats those left unanswered', async () => {
      const { requestState, inputRequests } = (await round({ name: 'survey' })).result;
      expect(Object.keys(inputRequests)).toEqual(['colour', 'roots']);
      const inputResponses = { roots: { roots: [] }, unasked: 7 };
      const { result } = await round({ name: 'survey', requestState, inputResponses });
      expect(result.inputRequests).toEqual({ colour: inputRequests.colour });
    });

    it('refuses state that is altered, expired, another caller’s or another call’s', async () => {
      const call = { name: 'greet', arguments: { a: '1', b: '2' } };
      const { requestState } = (await round(call, 'prompts/get')).result;
      const retry = { ...call, requestState, inputResponses: { name: ADA } };
      const altered = requestState.replace(/(?<=^.{30})./, (old: string) =>
        old === 'A' ? 'B' : 'A',
      );
      const refused = [
        await round({ ...retry, requestState: altered }, 'prompts/get'),
        await round({ ...retry, requestState: 7 }, 'prompts/get'),
        await round(retry, 'prompts/get', 'bob/north'),
        await round(retry, 'prompts/get', 'ada/south'),
        await round({ ...retry, arguments: { a: '1' } }, 'prompts/get'),
        await round({ ...retry, name: 'book' }),
      ];
      const clock = jest.spyOn(Date, 'now').mockReturnValue(Date.now() + 31 * 60_000);
      refused.push(await round(retry, 'prompts/get').finally(() => clock.mockRestore()));
      for (const { error } of refused) {
        expect(error).toMatchObject({
          code: -32602,
          message: expect.stringContaining('requestState'),
        });
      }
      const reordered = { ...retry, arguments: { b: '2', a: '1' } };
      const { result } = await round(reordered, 'prompts/get', 'ada/north/refreshed');
      expect(result.messages[0].content.text).toBe('Hello, Ada.');
    });

    it('hides its memos, keeps its callId when it is resent, and asks a changed question again', async () => {
      let price = 5;
      handler = async (ctx) => {
        await ctx.memo('margin', () => 'confidential');
        await askName(ctx, 'name', `Sign for ${price}?`);
        return ctx.callId;
      };
      const { requestState } = (await round({ name: 'run' })).result;
      expect(Buffer.from(requestState.slice(3), 'base64url').includes('confidential')).toBe(false);
      const retry = { name: 'run', requestState, inputResponses: { name: ADA } };
      expect(textOf((await round(retry)).result)).toBe(textOf((await round(retry)).result));
      price = 500;
      expect((await round(retry)).result.inputRequests.name.params.message).toBe('Sign for 500?');
    });

    it('takes answers that come with no state by their key, and lets nobody cache the outcome', async () => {
      live.app.server.addResource(
        { uri: 'forms://kept', cache: { ttlMs: 9000, scope: 'public' } },
        (_input, ctx) => askName(ctx),
      );
      const read = (name: object) =>
        round({ uri: 'forms://kept', inputResponses: { name } }, 'resources/read');
      expect((await read(ADA)).result).toMatchObject({
        resultType: 'complete',
        ttlMs: 0,
        cacheScope: 'private',
      });
      expect((await read(accept({}))).error.code).toBe(-32602);
    });

    it('unwinds its handler, and asks even if the handler catches that', async () => {
      const [seen, work] = [[] as unknown[], jest.fn()];
      handler = async (ctx) => {
        await askName(ctx).catch((error) =>
          seen.push(isInputRequired(error), ctx.signal.reason.name),
        );
        await ctx.memo('late', work).catch((error) => seen.push(isInputRequired(error)));
        return 'Swallowed.';
      };
      expect((await round({ name: 'run' })).result.resultType).toBe('input_required');
      expect([seen, work.mock.calls]).toEqual([[true, 'InputRequiredError', true], []]);
    });

    it('ends an open stream with the error for a missing capability', async () => {
      handler = (ctx) => (ctx.progress({ progress: 1 }), askName(ctx));
      const params = { name: 'run', _meta: { progressToken: 1 } };
      const { status, error } = await (await live.connect('modern')).request('tools/call', params);
      expect([status, error.code]).toEqual([200, -32021]);
    });
  });
});
