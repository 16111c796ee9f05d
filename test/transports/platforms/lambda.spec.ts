import { Body, Controller, Injectable, Ip, Post } from '@nestjs/common';
import { ExpressAdapter } from '@nestjs/platform-express';
import { FastifyAdapter } from '@nestjs/platform-fastify';
import { Test } from '@nestjs/testing';
import { McpContext, McpCtx, McpInput, McpModule, McpTool } from 'nest-mcp-server';
import { z } from 'zod';
import { capabilitiesOf, refusal, withApp } from '../../core/protocol/use-app.js';
import { ERAS } from '../../support/app.js';
import { connect, officialClient, sdkClient } from '../../support/clients.js';
import { eventually } from '../../support/eventually.js';
import { http, textOf, Wire } from '../../support/wire.js';
import { LAMBDA_ADAPTERS, startGateway } from './gateway.js';

@Injectable()
class Tools {
  @McpTool()
  count(@McpCtx() ctx: McpContext) {
    ctx.progress({ progress: 1 });
    ctx.disconnect();
    ctx.progress({ progress: 2 });
    return 'Counted.';
  }

  @McpTool()
  echo(@McpInput('text') text: string) {
    return text;
  }

  @McpTool()
  async ask(@McpCtx() ctx: McpContext) {
    const schema = z.object({ name: z.string() });
    const answer = await ctx.elicit('who', { message: 'Who?', schema });
    return answer.action === 'accept' ? answer.content.name : 'Nobody';
  }
}

@Controller('notes')
class NotesController {
  @McpTool()
  @Post()
  note(@Body('text') text: string, @Ip() ip: string) {
    return { text, ip };
  }
}

const COUNT = { name: 'count', _meta: { progressToken: 1 } };
const LISTEN = { notifications: { toolsListChanged: true } };
const EVENT_STREAM = { 'content-type': 'text/event-stream' };
const FORMS = { capabilities: { elicitation: {} } };
const STREAM_OPTIONS = { logging: true, onListen() {}, onSubscribe() {}, onLogLevelSet() {} };

describe.each(LAMBDA_ADAPTERS)('under %s, on %s', (_name, platform, toHandler) => {
  function useFunction(options: object) {
    let app;
    const deployed = {} as { gateway: Awaited<ReturnType<typeof startGateway>>; url: string };
    beforeAll(async () => {
      const mcp = McpModule.forRoot({ name: 'fn', version: '1', ...STREAM_OPTIONS, ...options });
      const module = await Test.createTestingModule({
        imports: [mcp],
        providers: [Tools],
        controllers: [NotesController],
      }).compile();
      const adapter = platform === 'express' ? new ExpressAdapter() : new FastifyAdapter();
      app = module.createNestApplication(adapter, { logger: ['error'] });
      if (platform === 'express') app.disable('x-powered-by');
      const handler = toHandler(app);
      await app.init();
      if (platform === 'fastify') await app.getHttpAdapter().getInstance().ready();
      deployed.gateway = await startGateway(handler);
      deployed.url = deployed.gateway.url;
    });
    afterAll(async () => {
      deployed.gateway.close();
      await app.close();
    });
    return deployed;
  }

  describe('with no option for it', () => {
    const fn = useFunction({ limits: { heldBytes: 4_000_000 } });

    it.each(['http', 'rest'] as const)(
      'a call with progress ends, in %s events',
      async (format) => {
        fn.gateway.format = format;
        for (const era of ERAS) {
          const wire = await Wire.connect(fn.url, era);
          expect((await wire.request('tools/call', COUNT)).messages).toMatchObject([
            { params: { progress: 1 } },
            { params: { progress: 2 } },
            { result: { content: [{ text: 'Counted.' }] } },
          ]);
        }
      },
    );

    it("a route's tool answers as the route does, with the caller's address", async () => {
      const headers = { 'content-type': 'application/json' };
      const url = fn.url.replace('/mcp', '/notes');
      const route = await (await http(url, { headers, body: { text: 'é' } })).whole();
      const { result } = await new Wire(fn.url, 'modern').call('note', { text: 'é' });
      expect(route.body).toEqual({ text: 'é', ip: expect.any(String) });
      expect(JSON.parse(textOf(result))).toEqual(route.body);
    });

    it('a stream that would stay open is refused', async () => {
      const legacy = await Wire.connect(fn.url, 'legacy');
      expect(legacy.session).toEqual(expect.any(String));
      expect(await (await legacy.get()).whole()).toMatchObject(refusal(405, -32600, 'stream'));
      const listening = await new Wire(fn.url, 'modern').request('subscriptions/listen', LISTEN);
      expect(listening).toMatchObject(refusal(404, -32601, 'stream'));
    });

    it('a question that could not reach a legacy client fails the call', async () => {
      const { result } = await (await Wire.connect(fn.url, 'legacy', FORMS)).call('ask');
      expect([result.isError, textOf(result)]).toEqual([true, expect.stringContaining('stream')]);
    });

    it('gives back the room that large requests and answers took', async () => {
      const text = 'x'.repeat(500_000);
      for (let round = 0; round < 10; round++) {
        const { result } = await new Wire(fn.url, 'modern').call('echo', { text });
        expect(textOf(result)).toHaveLength(text.length);
      }
    });

    it('answers a preflight with its headers', async () => {
      const origin = 'http://localhost:6274';
      const { status, headers } = await http(fn.url, { method: 'OPTIONS', headers: { origin } });
      expect([status, headers['access-control-allow-origin']]).toEqual([204, origin]);
    });
  });

  describe('with "serverless"', () => {
    const fn = useFunction({ serverless: true });

    it.each(ERAS)('a %s call is answered in JSON, whatever its session id', async (era) => {
      const wire = new Wire(fn.url, era, { headers: { 'mcp-session-id': 'of-the-platform' } });
      const { headers, result } = await wire.request('tools/call', COUNT);
      expect([headers['content-type'], textOf(result)]).toEqual(['application/json', 'Counted.']);
    });

    it('issues no session, and refuses GET, DELETE and listening', async () => {
      const wire = new Wire(fn.url, 'legacy', { headers: { 'mcp-session-id': 'of-the-platform' } });
      expect((await wire.initialize()).headers).not.toHaveProperty('mcp-session-id');
      expect([(await wire.get()).status, (await wire.delete()).status]).toEqual([405, 405]);
      const listening = await new Wire(fn.url, 'modern').request('subscriptions/listen', LISTEN);
      expect(listening).toMatchObject(refusal(404, -32601, 'stream'));
    });

    it.each(ERAS)('advertises nothing that needs a stream in the %s era', async (era) => {
      expect(await capabilitiesOf(fn.url, era)).toEqual({ tools: {} });
    });

    it('asks a modern client for input, and tells a legacy one what it would need', async () => {
      const client = officialClient('modern', FORMS);
      client.setRequestHandler('elicitation/create', () => ({
        action: 'accept',
        content: { name: 'Ada' },
      }));
      await connect(client, fn.url);
      expect(textOf(await client.callTool({ name: 'ask' }))).toBe('Ada');
      await client.close();
      const { result } = await (await Wire.connect(fn.url, 'legacy', FORMS)).call('ask');
      expect(textOf(result)).toContain('protocol version 2026-07-28');
    });

    it('serves the official legacy client, and leaves no invocation running', async () => {
      const client = await connect(sdkClient(), fn.url);
      expect(textOf(await client.callTool({ name: 'echo', arguments: { text: 'hi' } }))).toBe('hi');
      await eventually(() => expect(fn.gateway.running).toBe(0));
      await client.close();
    });
  });
});

it("an app's own inject() on Fastify holds a stream, and can read it once it has ended", () =>
  withApp({ adapter: 'fastify' }, async ({ app, url }) => {
    const wire = await Wire.connect(url, 'legacy');
    const fastify = app.getHttpAdapter().getInstance();
    const get = { method: 'GET', url: '/mcp', headers: wire.headers };
    const relayed = { ...get, headers: { ...get.headers, 'x-forwarded-for': '192.0.2.1' } };
    expect((await fastify.inject(relayed)).statusCode).toBe(405);
    // A session has one stream, so the earlier one ends once the injected one is open.
    const earlier = await wire.get();
    const injected = fastify.inject(get).then((response) => response);
    await earlier.messages();
    await wire.delete();
    expect(await injected).toMatchObject({ statusCode: 200, headers: EVENT_STREAM });
  }));

it('an adapter that streams its payload holds a stream', () =>
  withApp({ adapter: 'fastify' }, async ({ app, url }) => {
    const headers = { ...(await Wire.connect(url, 'legacy')).headers, 'user-agent': 'a client' };
    const get = { method: 'GET', url: '/mcp', headers, payloadAsStream: true };
    const streamed = await app.getHttpAdapter().getInstance().inject(get);
    expect(streamed).toMatchObject({ statusCode: 200, headers: EVENT_STREAM });
  }));
