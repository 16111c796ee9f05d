import {
  BadRequestException,
  ConflictException,
  InternalServerErrorException,
  NotFoundException,
} from '@nestjs/common';
import { McpProtocolError, McpToolError } from 'nest-mcp-server';
import { of, throwError } from 'rxjs';
import { ADAPTERS, ERAS } from '../../../support/app.js';
import { http, textOf } from '../../../support/wire.js';
import { Desk } from '../desk.fixture.js';
import { refusal, useApp } from '../use-app.js';

const MASKED = /^The request failed on the server\. Reference: ([\w-]+)\.$/;
const text = (value) => ({ type: 'text', text: value });
const cycle = { lines: [] as unknown[] };
cycle.lines.push(cycle);

describe.each(ADAPTERS)('errors, on %s', (adapter) => {
  const app = useApp({ adapter, providers: [Desk] });
  /** What the entries named `any` do next. */
  let act: () => any;

  beforeAll(() => {
    const { server } = app;
    const output = {
      type: 'object',
      properties: { total: { type: 'number' } },
      required: ['total'],
    };
    server.addTool({ name: 'any' }, () => act());
    server.addTool({ name: 'typed', output }, () => act());
    server.addPrompt({ name: 'any' }, () => act());
    server.addResource(
      { uri: 'any://{id}', complete: { id: () => act() }, list: () => act() },
      () => act(),
    );
  });

  /** The client has only a reference, and the log has that with the cause. */
  function expectMasked(message, cause) {
    expect(message).toMatch(MASKED);
    const line = app.logs.find((each) => each.includes(MASKED.exec(message)![1]!));
    expect(line).toMatch(/^error: .*\n\s+at /s);
    expect(line).toContain(cause);
  }

  /** The handler has returned, which a model must know before it tries again. */
  function expectMaskedResult(result, cause) {
    const [message, rest] = textOf(result).split(/ (?=The tool has run)/);
    expect(rest).toBe('The tool has run, so any change that it makes has been made.');
    expectMasked(message, cause);
  }

  describe.each(ERAS)('in the %s era', (era) => {
    const post = async (body) => (await http(app.url, { body, headers: app[era].headers })).whole();
    const after = (action, method, params) => ((act = action), app[era].request(method, params));
    const call = async (action, name = 'any') =>
      (await after(action, 'tools/call', { name })).result;
    const read = (action) => after(action, 'resources/read', { uri: 'any://1' });
    const get = (action) => after(action, 'prompts/get', { name: 'any' });
    const list = (action) => after(action, 'resources/list', {});
    const complete = (action) =>
      after(action, 'completion/complete', {
        ref: { type: 'ref/resource', uri: 'any://{id}' },
        argument: { name: 'id', value: '' },
      });
    const throwing = (error) => () => Promise.reject(error);

    it.each(['{"jsonrpc":', '', "{'id':1}"])('broken JSON is 400 and -32700: %j', async (body) => {
      const answer = await post(body);
      expect(answer).toMatchObject(refusal(400, -32700));
      expect(answer.headers).toMatchObject({
        'content-type': 'application/json',
        'mcp-protocol-version': app[era].headers['mcp-protocol-version'],
      });
    });

    it.each([
      ['null', undefined],
      ['"ping"', undefined],
      ['{"id":3,"method":"ping"}', 3],
      ['{"jsonrpc":"1.0","id":"a","method":"ping"}', 'a'],
      ['{"jsonrpc":"2.0","id":3}', 3],
      ['{"jsonrpc":"2.0","id":3,"method":7}', 3],
      ['{"jsonrpc":"2.0","id":null,"method":"ping"}', undefined],
      ['{"jsonrpc":"2.0","id":1.5,"method":"ping"}', undefined],
    ])('%s is no JSON-RPC message: 400 and -32600, with the id that was read', async (body, id) => {
      const answer = await post(body);
      expect(answer).toMatchObject(refusal(400, -32600, 'Not a JSON-RPC message'));
      expect(answer.body.id).toBe(id);
    });

    it('a message with no id, and any notification, is 202 and runs no handler', async () => {
      const messages = [
        { method: 'tools/call', params: { name: 'echo', arguments: { text: 'unasked' } } },
        { method: 'notifications/initialized' },
        { method: 'notifications/unheard_of', id: 1 },
      ];
      for (const message of messages) {
        expect(await app[era].post(message)).toMatchObject({ status: 202, messages: [] });
      }
      expect(app.app.get(Desk).calls).not.toContain('unasked');
    });

    it.each([
      ['tools/call', { name: 'nothing' }, 'Unknown tool: "nothing"'],
      ['tools/call', { name: '__proto__' }, 'Unknown tool'],
      ['tools/call', {}, '"name"'],
      ['tools/call', { name: 'echo', arguments: ['a'] }, '"arguments"'],
      ['prompts/get', { name: 'nothing' }, 'Unknown prompt: "nothing"'],
      ['prompts/get', { name: 'apologise' }, 'orderId: is required'],
      [
        'prompts/get',
        { name: 'apologise', arguments: { orderId: 'x' } },
        'orderId: must be an integer',
      ],
      ['resources/read', { uri: 7 }, '"uri"'],
      ['completion/complete', { ref: { type: 'ref/prompt', name: 'gallery' } }, '"argument.name"'],
      [
        'completion/complete',
        { ref: { type: 'ref/prompt' }, argument: { name: 'a', value: '' } },
        '"ref.name"',
      ],
      [
        'completion/complete',
        { ref: { type: 'ref/prompt', name: 'no' }, argument: { name: 'a', value: '' } },
        '"no"',
      ],
      [
        'completion/complete',
        { ref: { type: 'ref/tool' }, argument: { name: 'a', value: '' } },
        '"ref.type"',
      ],
    ])('%s with %j is -32602, naming the thing', async (method, params, words) => {
      expect(await app[era].request(method, params)).toMatchObject(refusal(200, -32602, words));
    });

    it.each([['text'], [[1]]])('params that are %j are 400 and -32602', async (params) => {
      const answer = await app[era].post({ id: 5, method: 'tools/list', params });
      expect(answer).toMatchObject(refusal(400, -32602, '"params"'));
      expect(answer.body.id).toBe(5);
    });

    it.each([
      ['no template matches', 'users://7'],
      ['its handler gives null', 'orders://999'],
      ['its handler throws a 404', 'orders://gone'],
    ])('a resource is not found when %s', async (_, uri) => {
      const { error } = await app[era].request('resources/read', { uri });
      expect(error).toEqual({ code: -32602, message: expect.stringContaining(uri), data: { uri } });
    });

    it('arguments that fail validation are a result that lists each path', async () => {
      const { result } = await app[era].call('find_orders', { limit: 0, ids: [1, 'x'] });
      expect(result.isError).toBe(true);
      expect(textOf(result).split('\n')).toEqual([
        'Invalid arguments for find_orders:',
        '- customer: is required, and must be a string',
        '- ids[1]: must be an integer, not a string',
        '- limit: limit must not be less than 1',
      ]);
    });

    it.each([
      [new McpToolError('Out of stock.'), 'Out of stock.'],
      [new ConflictException('Already paid.'), 'Already paid.'],
      [new BadRequestException(['a is wrong', 'b too']), 'a is wrong; b too'],
    ])('a tool that throws %p shows its message', async (error, shown) => {
      expect(await call(throwing(error))).toMatchObject({ isError: true, content: [text(shown)] });
    });

    it.each([
      ['an error', throwing(new Error('db password'))],
      ['a 500', throwing(new InternalServerErrorException('db password'))],
      ['from an Observable', () => throwError(() => new Error('db password'))],
    ])('whatever throws %s is masked', async (_, action) => {
      const result = await call(action);
      expect(result.isError).toBe(true);
      expectMasked(textOf(result), 'db password');
      for (const use of [read, get]) {
        const { error } = await use(action);
        expect(error.code).toBe(-32603);
        expectMasked(error.message, 'db password');
      }
    });

    it.each([
      [new BadRequestException('No.'), -32602],
      [new NotFoundException('No.'), -32602],
      [new ConflictException('No.'), -32603],
      [new McpToolError('No.'), -32603],
    ])('a resource, a prompt or a callback that throws %p is %d', async (error, code) => {
      for (const use of [read, get, list, complete]) {
        expect(await use(throwing(error))).toMatchObject(refusal(200, code, 'No.'));
      }
    });

    it('an McpProtocolError is sent as it is, from a tool too', async () => {
      const action = throwing(new McpProtocolError(4001, 'Quota.', { left: 0 }));
      const expected = { code: 4001, message: 'Quota.', data: { left: 0 } };
      expect((await after(action, 'tools/call', { name: 'any' })).error).toEqual(expected);
      expect((await get(action)).error).toEqual(expected);
    });

    it.each([
      ['typed', { total: 'much' }, 'total: must be a number'],
      ['typed', undefined, 'the result: must be an object'],
      ['any', cycle, 'cycle: "lines[0]"'],
      ['any', { order: Promise.resolve(1) }, '"order" in the result is a promise'],
      [
        'any',
        { content: [{ type: 'image', mimeType: 'image/png', data: 'data:image/png;base64,AA==' }] },
        '"data" of a content block must be Base64',
      ],
      ['any', { content: [{ ...text('a'), annotations: { priority: 5 } }] }, '"priority"'],
    ])('a tool whose result no client could take is masked (%#)', async (name, value, cause) => {
      const result = await call(() => value, name);
      expect([result.isError, result.structuredContent]).toEqual([true, undefined]);
      expectMaskedResult(result, cause);
    });

    it('so is nothing at all, though the output would allow anything', async () => {
      const remove = app.server.addTool({ name: 'silent', output: {} }, () => {});
      const { result } = await app[era].call('silent').finally(remove);
      expectMaskedResult(result, 'returned nothing');
    });

    it.each([
      [get, undefined, 'It returned nothing'],
      [read, { contents: [{ uri: 'any://1', blob: '%' }] }, '"blob"'],
      [list, [{ name: 'a' }], 'no "uri"'],
      [list, [{ uri: 'any://1', size: '12' }], '"size"'],
      [complete, [{ id: 1 }], 'strings or numbers'],
    ])('so is any other such result (%#)', async (use, value, cause) => {
      expectMasked((await use(() => value)).error.message, cause);
    });

    it.each([
      ['nothing', undefined, { content: [] }],
      ['a number', 0, { content: [text('0')] }],
      ["an Observable's last value", of('a', 'b'), { content: [text('b')] }],
      [
        'data with a "content" field',
        { content: [text('a')], id: 1 },
        { content: [text('{"content":[{"type":"text","text":"a"}],"id":1}')] },
      ],
      [
        'a failure of its own',
        { content: [text('No.')], isError: true },
        { content: [text('No.')], isError: true },
      ],
      [
        'nulls in optional fields',
        {
          content: [{ ...text('a'), annotations: { priority: null }, _meta: null }],
          isError: null,
        },
        { content: [{ ...text('a'), annotations: {} }] },
      ],
      [
        'bytes as an image',
        { content: [{ type: 'image', mimeType: 'image/png', data: Buffer.from('hi') }] },
        { content: [{ type: 'image', mimeType: 'image/png', data: 'aGk=' }] },
      ],
    ])('a tool may return %s', async (_, value, expected) => {
      const { resultType: _type, _meta, ...result } = await call(() => value);
      expect(result).toEqual(expected);
    });

    it('a complete result keeps its _meta, its own text and its structured output', async () => {
      const _meta = { 'com.example/cost': 3 };
      const value = {
        content: [text('Three.')],
        structuredContent: { total: 3, margin: 1 },
        _meta,
      };
      const result = await call(() => value, 'typed');
      expect(result).toMatchObject({ content: [text('Three.')], _meta });
      expect(result.structuredContent).toEqual({ total: 3 });
    });

    it('a resource may return its own contents, or an ArrayBuffer', async () => {
      const own = await read(() => ({ contents: [{ uri: 'any://2', text: '', mimeType: null }] }));
      expect(own.result.contents).toEqual([{ uri: 'any://2', text: '' }]);
      const bytes = await read(() => new Uint8Array([1, 2, 3]).buffer);
      expect(bytes.result.contents).toEqual([
        { uri: 'any://1', mimeType: 'application/octet-stream', blob: 'AQID' },
      ]);
    });
  });
});
