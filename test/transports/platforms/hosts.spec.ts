import { Controller, Get, Injectable, Module } from '@nestjs/common';
import { LazyModuleLoader } from '@nestjs/core';
import {
  McpContext,
  McpCtx,
  McpInput,
  McpPrompt,
  McpTool,
  McpToolProvider,
  McpTools,
} from 'nest-mcp-server';
import { createTestClient } from 'nest-mcp-server/testing';
import { useApp, withApp } from '../../core/protocol/use-app.js';
import { ADAPTERS } from '../../support/app.js';
import { http, textOf, Wire } from '../../support/wire.js';

const warningsIn = (logs: string[]) => logs.filter((line) => line.startsWith('warn:'));

describe('a question for a client before 2025-11-25', () => {
  @Injectable()
  class Asking {
    @McpTool({ input: { type: 'object', additionalProperties: true } })
    async ask(@McpInput() { field, messages }: any, @McpCtx() ctx: McpContext) {
      if (messages) return (await ctx.sample('model', { messages, maxTokens: 9 })).model;
      const schema = { type: 'object', properties: { size: field } } as const;
      return JSON.stringify(await ctx.elicit('form', { message: 'Which?', schema }));
    }
  }
  const app = useApp({ providers: [Asking], options: { limits: { shutdownMs: 0 } } });

  async function ask(version: string, args: object) {
    const capabilities = { elicitation: {}, sampling: {} };
    const wire = await Wire.connect(app.url, 'legacy', { version, capabilities });
    const stream = await wire.open('tools/call', { name: 'ask', arguments: args });
    const first = stream.isStream ? await stream.next() : (await stream.whole()).body;
    return { wire, stream, first };
  }

  const titled = {
    type: 'string',
    oneOf: [
      { const: 's', title: 'Small' },
      { const: 'l', title: 'Large' },
    ],
  };
  const several = { type: 'array', items: { type: 'string', enum: ['s', 'l'] } };
  const text = { type: 'text', text: 'Look.' };
  const image = { type: 'image', data: 'AAAA', mimeType: 'image/png' };
  const saying = (...content: object[]) => ({ messages: [{ role: 'user', content }] });

  it('spells titled choices with enumNames, and takes the answer', async () => {
    const { wire, stream, first } = await ask('2025-06-18', { field: titled });
    const size = { type: 'string', enum: ['s', 'l'], enumNames: ['Small', 'Large'] };
    expect(first.params).toEqual({
      message: 'Which?',
      requestedSchema: { type: 'object', properties: { size } },
    });
    const result = { action: 'accept', content: { size: 'l' } };
    await wire.post({ id: first.id, result });
    expect(JSON.parse(textOf((await stream.whole()).result))).toEqual(result);
  });

  it.each(['2025-06-18', '2025-03-26', '2024-11-05'])(
    'has one message for each block of sampling content, in %s',
    async (version) => {
      const { stream, first } = await ask(version, saying(text, image));
      expect(first.params.messages).toEqual([
        { role: 'user', content: text },
        { role: 'user', content: image },
      ]);
      stream.drop();
    },
  );

  it.each([
    ['2025-06-18', 'the multiple choice "size"', { field: several }],
    ['2025-06-18', '"tool_use"', saying({ type: 'tool_use', id: '1', name: 'a', input: {} })],
    ['2024-11-05', '"audio"', saying({ ...image, type: 'audio' })],
  ])('fails the call, since %s cannot carry %s', async (version, what, args) => {
    const { result } = (await ask(version, args)).first;
    expect(result.isError).toBe(true);
    expect(textOf(result)).toContain(`${version} can't carry ${what}`);
  });

  it('is not what a client of 2025-11-25 gets', async () => {
    for (const field of [titled, several]) {
      const { stream, first } = await ask('2025-11-25', { field });
      expect(first.params.requestedSchema.properties.size).toEqual(field);
      stream.drop();
    }
    const { stream, first } = await ask('2025-11-25', saying(text, image));
    expect(first.params).toMatchObject(saying(text, image));
    stream.drop();
  });
});

describe.each(ADAPTERS)("beside the app's own CORS, on %s", (adapter) => {
  const [ours, theirs] = ['https://host.example.com', 'https://shop.example.com'];
  const auth = {
    resource: 'https://example.com/mcp',
    authorizationServers: [theirs],
    verifier: () => undefined,
  };
  const configure = (app) => app.enableCors({ origin: theirs, allowedHeaders: ['x-shop'] });
  const app = useApp(
    { adapter, configure, options: { allowedOrigins: [ours], auth } },
    { handshake: false },
  );

  async function preflight(path: string, origin: string) {
    const { status, headers } = await http(app.origin + path, {
      method: 'OPTIONS',
      headers: {
        origin,
        'access-control-request-method': 'POST',
        'access-control-request-headers': 'mcp-protocol-version',
      },
    });
    return [
      status,
      headers['access-control-allow-origin'],
      headers['access-control-allow-headers'],
    ];
  }

  it('a preflight for the endpoint or its metadata gets our answer', async () => {
    expect(await preflight('/mcp', ours)).toEqual([204, ours, 'mcp-protocol-version']);
    const metadata = '/.well-known/oauth-protected-resource/mcp';
    expect(await preflight(metadata, ours)).toEqual([204, '*', 'mcp-protocol-version']);
  });

  it("any other preflight gets the app's", async () => {
    expect(await preflight('/orders', ours)).toEqual([204, theirs, 'x-shop']);
    expect(await preflight('/mcp', 'https://other.example.com')).toEqual([204, theirs, 'x-shop']);
  });

  it('the page can read the answer to its request', async () => {
    const { headers } = await app.legacy.request('ping', {}, { headers: { origin: ours } });
    expect(headers['access-control-allow-origin']).toBe(ours);
  });
});

it('a session from before a restart is 404, and one line in the log names "secret"', async () => {
  const wire = await withApp({}, ({ url }) => Wire.connect(url, 'legacy'));
  await withApp({}, async ({ url, logs }) => {
    wire.url = url;
    expect((await wire.request('ping')).status).toBe(404);
    expect((await wire.request('ping')).status).toBe(404);
    expect(warningsIn(logs)).toEqual([expect.stringContaining('"secret"')]);
  });
});

it('the boot names the options that "serverless" leaves without effect', () =>
  withApp(
    { options: { serverless: true, logging: true, onListen() {} } },
    async ({ logs, server }) => {
      server.notifyResourceUpdated('orders://1');
      expect(warningsIn(logs)).toEqual([expect.stringContaining('"onListen", "logging"')]);
    },
  ));

it('the entries of a lazily loaded module are named in one warning', () => {
  @Injectable()
  class Reports {
    @McpTool() yearly() {}
    @McpPrompt() summary() {}
    @McpToolProvider({ by: 'tenant' }) custom() {
      return [];
    }
  }
  @McpTools()
  @Controller()
  class ChartsController {
    @Get() list() {}
  }
  @Module({ providers: [Reports], controllers: [ChartsController] })
  class ReportsModule {}
  @Module({})
  class PlainModule {}

  return withApp({}, async ({ app, logs }) => {
    const loader = app.get(LazyModuleLoader);
    await loader.load(() => PlainModule);
    expect(warningsIn(logs)).toEqual([]);
    expect((await loader.load(() => ReportsModule)).get(Reports)).toBeInstanceOf(Reports);
    await loader.load(() => ReportsModule);
    expect(warningsIn(logs)).toEqual([
      expect.stringContaining(
        'loaded lazily: Reports.yearly, Reports.summary, Reports.custom, ChartsController.list.',
      ),
    ]);
  });
});

it('the legacy test client keeps its version where there is no session', () =>
  withApp({ options: { serverless: true } }, async ({ app, server }) => {
    server.addTool(
      { name: 'version', description: 'Says it.' },
      (_input, ctx) => ctx.protocolVersion,
    );
    const client = await createTestClient(app, { era: 'legacy' });
    expect((await client.callTool('version')).text).toBe('2025-11-25');
  }));
