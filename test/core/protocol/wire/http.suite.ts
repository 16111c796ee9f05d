import { Body, Controller, Post } from '@nestjs/common';
import { once } from 'node:events';
import { request as httpRequest } from 'node:http';
import { ADAPTERS, ERAS } from '../../../support/app.js';
import { aborted, deferred } from '../../../support/deferred.js';
import { http, textOf, Wire, WireResponse } from '../../../support/wire.js';
import { Desk } from '../desk.fixture.js';
import { refusal, useApp } from '../use-app.js';

@Controller()
class Notes {
  @Post('notes')
  add(@Body() note: { text: string }) {
    return { length: note.text.length };
  }
}

const JSON_ONLY = { 'content-type': 'application/json' };

describe.each(ADAPTERS)('http, on %s', (adapter) => {
  const app = useApp({ adapter, providers: [Desk], controllers: [Notes] });

  it('serves curl, with no handshake, session or Accept', async () => {
    const body =
      '{"jsonrpc":"2.0","id":1,"method":"tools/list","params":{"cursor":"eyJvZmZzZXQiOjEwfQ=="}}';
    const answer = await (
      await http(app.url, { headers: { ...JSON_ONLY, accept: '*/*' }, body })
    ).whole();
    expect(answer).toMatchObject({
      status: 200,
      headers: { ...JSON_ONLY, 'mcp-protocol-version': '2025-03-26' },
    });
    expect(answer.body).toEqual({ jsonrpc: '2.0', id: 1, result: { tools: [] } });
  });

  it.each([undefined, []])('reads params that are %j as {}', async (params) => {
    expect(
      (await app.legacy.post({ id: 1, method: 'tools/list', params })).result.tools,
    ).toHaveLength(7);
  });

  it("leaves the app's other routes their parser and its limit", async () => {
    const note = async (length) =>
      (
        await http(`${app.origin}/notes`, {
          headers: JSON_ONLY,
          body: { text: 'a'.repeat(length) },
        })
      ).whole();
    expect((await note(10)).body).toEqual({ length: 10 });
    expect((await note(adapter === 'express' ? 200_000 : 1_100_000)).status).toBe(413);
  });

  it.each(['GET', 'DELETE', 'PUT'])(
    'answers %s with no session 405, with Allow',
    async (method) => {
      for (const headers of [{ accept: 'text/event-stream' }, app.modern.headers]) {
        const answer = await (await http(app.url, { method, headers })).whole();
        expect(answer).toMatchObject({ ...refusal(405, -32600), headers: { allow: 'POST' } });
      }
    },
  );

  describe.each(ERAS)('in the %s era', (era) => {
    const echo = (text, headers = {}) => app[era].call('echo', { text }, { headers });
    const built = (text) => app[era].build('tools/call', { name: 'echo', arguments: { text } });
    const withProgress = (accept, progressToken = 1) =>
      app[era].request(
        'tools/call',
        { name: 'who', _meta: { progressToken } },
        { headers: { accept }, id: 0 },
      );
    const find = async (args) => (await app[era].call('find_orders', args)).result;
    const found = async (args) => JSON.parse(textOf(await find(args))).query;

    it.each(['application/json', '*/*', 'application/*', 'text/html, */*;q=0.1', undefined])(
      'Accept %j gets plain JSON, without progress',
      async (accept) => {
        const { status, headers, messages } = await withProgress(accept);
        expect([status, headers['content-type'], messages.length]).toEqual([
          200,
          'application/json',
          1,
        ]);
        expect(JSON.parse(textOf(messages[0].result)).era).toBe(era);
      },
    );

    it.each(['text/html', 'text/event-stream', 'application/json;q=0, */*'])(
      'Accept %j is 406',
      async (accept) => {
        expect(await withProgress(accept)).toMatchObject(refusal(406, -32600, 'Accept'));
      },
    );

    it('a stream of notices needs Accept to admit one', async () => {
      const headers = { accept: 'application/json' };
      const response = await (era === 'legacy'
        ? app.legacy.get(headers)
        : app.modern.open('subscriptions/listen', { notifications: {} }, { headers }));
      expect(await response.whole()).toMatchObject(refusal(406, -32600, 'text/event-stream'));
    });

    it('an id of 0 and a progress token of 0 are ordinary values', async () => {
      const { messages } = await withProgress('application/json, text/event-stream', 0);
      expect(messages).toMatchObject([
        { params: { progressToken: 0, progress: 1 } },
        { id: 0, result: {} },
      ]);
    });

    it.each(['application/json; charset=utf-8', 'Application/JSON;Charset="UTF-8"'])(
      'Content-Type %j is served',
      async (type) => {
        expect(textOf((await echo('é', { 'content-type': type })).result)).toBe('é');
      },
    );

    it.each([
      'text/plain',
      'application/x-www-form-urlencoded',
      'application/jsonx',
      'nonsense',
      undefined,
    ])('Content-Type %j is 415', async (type) => {
      expect(await echo('a', { 'content-type': type })).toMatchObject(
        refusal(415, -32600, 'Content-Type'),
      );
    });

    it('a body in windows-1252 keeps its euro sign', async () => {
      const { headers, body } = built('\x80 5');
      const response = await http(app.url, {
        headers: { ...headers, 'content-type': 'application/json; charset=windows-1252' },
        body: Buffer.from(JSON.stringify(body), 'latin1'),
      });
      expect(textOf((await response.whole()).result)).toBe('€ 5');
    });

    it('a body may start with a byte-order mark', async () => {
      const { headers, body } = built('marked');
      const response = await http(app.url, { headers, body: `\ufeff${JSON.stringify(body)}` });
      expect(textOf((await response.whole()).result)).toBe('marked');
    });

    it.each(['/', '?key=1', '/?key=1'])('/mcp%s is /mcp, with no redirect', async (suffix) => {
      const { status, result } = await (await http(app.url + suffix, built('here'))).whole();
      expect([status, textOf(result)]).toEqual([200, 'here']);
    });

    it('an argument of 200 kB passes, whatever the limit of the app', async () => {
      expect(textOf((await echo('a'.repeat(200_000))).result)).toHaveLength(200_000);
    });

    it('a character that is split between chunks arrives whole', async () => {
      const { headers, body } = built('a😀b');
      const bytes = Buffer.from(JSON.stringify(body));
      const cut = bytes.indexOf('😀') + 2;
      const request = httpRequest(app.url, {
        method: 'POST',
        headers: JSON.parse(JSON.stringify(headers)),
        agent: false,
      });
      // With no Content-Length each write is a chunk of its own, which the server reads as one.
      request.write(bytes.subarray(0, cut));
      request.end(bytes.subarray(cut));
      const [response] = await once(request, 'response');
      expect(textOf((await new WireResponse(response).whole()).result)).toBe('a😀b');
    });

    it.each(['notifications/cancelled', 'notifications/canceled'])(
      'one id from two callers gets two answers, and %s reaches only its own',
      async (method) => {
        const gates = [deferred<AbortSignal>(), deferred<AbortSignal>()];
        const release = deferred();
        const input = {
          type: 'object',
          properties: { at: { type: 'integer' } },
          required: ['at'],
        } as const;
        const remove = app.server.addTool({ name: 'wait', input }, async ({ at }, { signal }) => {
          gates[at]!.resolve(signal);
          await release.promise;
          return `caller ${at}`;
        });
        const wires = [await Wire.connect(app.url, era), await Wire.connect(app.url, era)];
        const answers = wires.map((wire, at) => wire.call('wait', { at }, { id: 7 }));
        const signals = await Promise.all(gates.map(({ promise }) => promise));
        await wires[0]!.post({ method, params: { requestId: 7 } });
        // Over HTTP, a modern client cancels by closing its connection, never by an id.
        if (era === 'legacy') await aborted(signals[0]!);
        expect(signals.map((signal) => signal.aborted)).toEqual([era === 'legacy', false]);
        release.resolve();
        const texts = (await Promise.all(answers)).map(({ result }) => result && textOf(result));
        expect(texts).toEqual([era === 'legacy' ? undefined : 'caller 0', 'caller 1']);
        remove();
      },
    );

    it.each([undefined, null])('arguments that are %j are {}', async (args) => {
      expect((await app[era].call('newest', args)).result.structuredContent).toEqual({ id: 150 });
      expect(textOf(await find(args))).toContain('customer: is required');
    });

    it('null for an optional field is as absent', async () => {
      expect(await found({ customer: 'a', limit: null, late: null })).toEqual({
        customer: 'a',
        limit: 20,
      });
    });

    it('a value in a string is converted where the schema rules out a string', async () => {
      const sent = { customer: '007', limit: '42', late: 'true', ids: '[1,"2"]' };
      expect(await found(sent)).toEqual({ customer: '007', limit: 42, late: true, ids: [1, 2] });
    });

    it.each(['9007199254740993', ' ', '007', '1.5'])('%j is no integer', async (limit) => {
      expect(textOf(await find({ customer: 'a', limit }))).toContain('limit: must be an integer');
    });

    it('an undeclared argument is dropped, and __proto__ and constructor change nothing', async () => {
      const args = JSON.parse(
        '{"customer":"a","admin":1,"__proto__":{"late":true},"constructor":{"prototype":{"late":true}}}',
      );
      expect(JSON.parse(textOf(await find(args)))).toEqual({
        isInstance: true,
        query: { customer: 'a', limit: 20 },
      });
      expect('late' in {}).toBe(false);
    });
  });
});
