import { APP_GUARD } from '@nestjs/core';
import { ADAPTERS } from '../../../support/app.js';
import { http, MODERN, Wire } from '../../../support/wire.js';
import { Desk } from '../desk.fixture.js';
import { refusal, useApp, withApp } from '../use-app.js';

const request = (id, method, params?) => ({ jsonrpc: '2.0', id, method, params });

describe.each(ADAPTERS)('older versions, on %s', (adapter) => {
  const app = useApp({ adapter, providers: [Desk] });
  const post = async (body, headers = {}) =>
    (
      await http(app.url, { body, headers: { 'content-type': 'application/json', ...headers } })
    ).whole();
  const connect = (version) => Wire.connect(app.url, 'legacy', { version });

  describe('a result for an older version', () => {
    it.each([
      ['2025-11-25', 'audio', 'resource_link'],
      ['2025-06-18', 'audio', 'resource_link'],
      ['2025-03-26', 'audio', 'text'],
      ['2024-11-05', 'text', 'text'],
    ])('in %s has audio as %s and a link as %s', async (version, audio, link) => {
      const wire = await connect(version);
      const { content } = (await wire.call('kinds')).result;
      expect(content.map(({ type }) => type)).toEqual([
        'text',
        'image',
        audio,
        link,
        'resource',
        'resource',
      ]);
      expect(JSON.stringify(content[3])).toContain('orders://7');
      const { messages } = (await wire.request('prompts/get', { name: 'gallery' })).result;
      expect(messages.map((message) => message.content)).toEqual(content);
    });

    it('wraps an object that may be null', async () => {
      const remove = app.server.addTool(
        { name: 'maybe', output: { type: 'object', nullable: true } },
        () => null,
      );
      expect((await app.legacy.call('maybe')).result.structuredContent).toEqual({ result: null });
      expect((await app.modern.call('maybe')).result.structuredContent).toBeNull();
      remove();
    });

    it('wraps output that is no object, along with its schema', async () => {
      const [legacy, modern] = await Promise.all(
        [app.legacy, app.modern].map(async (wire) => ({
          schema: (await wire.request('tools/list')).result.tools[5].outputSchema,
          output: (await wire.call('oldest')).result.structuredContent,
        })),
      );
      expect(modern).toMatchObject({ schema: { type: 'array' }, output: [{ id: 1 }, { id: 2 }] });
      expect(legacy).toEqual({
        schema: { type: 'object', properties: { result: modern!.schema }, required: ['result'] },
        output: { result: modern!.output },
      });
    });
  });

  describe('a batch', () => {
    const echo = (id, text) => request(id, 'tools/call', { name: 'echo', arguments: { text } });
    const notice = { jsonrpc: '2.0', method: 'notifications/initialized' };

    it('in 2025-03-26 gets an answer for each request, and 202 if it has none', async () => {
      const handshake = request(4, 'initialize', { protocolVersion: '2025-03-26' });
      const { status, body } = await post([
        echo(1, 'a'),
        notice,
        request(2, 'nothing'),
        [],
        handshake,
      ]);
      expect(status).toBe(200);
      expect(body).toMatchObject([
        { id: 1, result: { content: [{ text: 'a' }] } },
        { id: 2, error: { code: -32601 } },
        { error: { code: -32600 } },
        { id: 4, error: { code: -32600 } },
      ]);
      expect(await post([notice, notice])).toMatchObject({ status: 202, messages: [] });
      expect(await post([])).toMatchObject(refusal(400, -32600, 'empty'));
    });

    it.each([MODERN, '2025-11-25', '2025-06-18', '2024-11-05'])(
      'in %s is refused, and runs nothing',
      async (version) => {
        const answer = await post([echo(1, version)], { 'mcp-protocol-version': version });
        expect(answer).toMatchObject(refusal(400, -32600, `${version} has no batches`));
        expect(app.app.get(Desk).calls).not.toContain(version);
      },
    );

    it('has each member guarded and counted by itself', () => {
      const canActivate = (context) => context.switchToHttp().getRequest().body.text !== 'barred';
      const providers = [Desk, { provide: APP_GUARD, useValue: { canActivate } }];
      return withApp(
        { adapter, providers, options: { limits: { inFlight: 2 } } },
        async ({ url }) => {
          const body = [echo(1, 'a'), echo(2, 'barred'), echo(3, 'c')];
          const answer = await http(url, { body, headers: { 'content-type': 'application/json' } });
          expect((await answer.whole()).body).toMatchObject([
            { id: 1, result: { content: [{ text: 'a' }] } },
            { id: 2, error: { message: 'Forbidden resource' } },
            { id: 3, error: { message: expect.stringContaining('limits.inFlight') } },
          ]);
        },
      );
    });

    it('is refused if a member is modern, though no header says so', async () => {
      const answer = await post([echo(1, 'mixed'), app.modern.build('tools/list').body]);
      expect(answer).toMatchObject(refusal(400, -32600, `${MODERN} has no batches`));
      expect(app.app.get(Desk).calls).not.toContain('mixed');
    });
  });
});
