// The built library with every feature, beside a bare controller that repeats recorded answers.
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { buffer } from 'node:stream/consumers';
import { ApolloDriver } from '@nestjs/apollo';
import { applyDecorators, Body, Controller, Post, Req } from '@nestjs/common';
import { Args, GraphQLModule, Query, Resolver } from '@nestjs/graphql';
import { z } from 'zod';
import { skillsFrom } from '../../dist/esm/extensions/skills/index.js';
import * as mcp from '../../dist/esm/index.js';
import { graphqlTools } from '../../dist/esm/sources/graphql/index.js';
import { createTestClient } from '../../dist/esm/tooling/testing/index.js';
import { serveStdio } from '../../dist/esm/transports/stdio/index.js';
import {
  CAPABILITIES,
  dataOf,
  LARGE,
  prepare,
  QUARTER,
  SHAPES,
  SMALL,
  textOf,
  timeOf,
} from '../features.js';
import { DESCRIPTION as description } from '../tool.js';
import { addMethod, createApp, listen } from './nest.js';

const tool = (options) => mcp.McpTool({ description, maxResultChars: 1e7, ...options });

function entries(emit) {
  class Entries {}
  const signature = { parameters: [mcp.McpInput(), mcp.McpCtx()] };
  const add = (name, decorator, method) => addMethod(Entries, name, method, decorator, signature);
  for (const [shape, [data]] of Object.entries(SHAPES)) {
    const zod = z.object({ data });
    for (const [kind, schema] of Object.entries({ zod, json: { ...z.toJSONSchema(zod) } })) {
      const name = `${kind}_${shape}`;
      add(name, tool({ name, input: schema, output: schema }), (input) => input);
    }
    const event = mcp.McpEvent({ name: `sent.${shape}`, description, payload: zod });
    addMethod(Entries, `sent_${shape}`, () => true, event);
  }
  const input = z.object({ shape: z.string().optional(), data: z.unknown() });
  const schema = z.object({ sure: z.boolean() });
  const complete = { text: (typed) => [typed] };
  const prompt = mcp.McpPrompt({ description, input: z.object({ text: z.string() }), complete });
  add('quote', prompt, ({ text }) => text);
  add('read', mcp.McpResource({ uri: 'data://{shape}/{size}' }), ({ shape, size }) =>
    dataOf(shape, +size),
  );
  add('later', tool({ input, task: 'required' }), ({ data }) => data);
  add('emit', tool({ input }), ({ shape, data }) => emit(`sent.${shape}`, { data }));
  add('confirm', tool({ input }), async ({ data }, ctx) => {
    const kept = await ctx.memo('data', () => data);
    await ctx.elicit('sure', { message: 'Are you sure?', schema });
    return kept;
  });
  return Entries;
}

function skills() {
  const root = mkdtempSync(join(tmpdir(), 'bench-skills-'));
  process.on('exit', () => rmSync(root, { recursive: true }));
  mkdirSync(join(root, 'data'));
  const write = (name, text) => writeFileSync(join(root, 'data', name), text);
  write('SKILL.md', '---\nname: data\ndescription: Has data.\n---\n');
  for (const shape of Object.keys(SHAPES)) {
    for (const size of [SMALL, QUARTER, LARGE])
      write(`${shape}-${size}.md`, textOf(dataOf(shape, size)));
  }
  return skillsFrom(root);
}

export async function start({ adapter, stdio }) {
  let answers, app;
  class Routes {}
  const upload = applyDecorators(
    Post('upload'),
    tool({ name: 'upload', args: { file: { file: true } } }),
  );
  const count = async (request) => (await buffer(request.raw ?? request)).length;
  addMethod(Routes, 'upload', count, upload, { parameters: [Req()] });
  addMethod(Routes, 'bare', ({ id }) => ({ id, result: answers[id] }), Post('bare'), {
    parameters: [Body()],
  });
  Controller()(Routes);
  class Mirror {}
  const query = applyDecorators(Query('mirror'), tool({ name: 'mirror' }));
  addMethod(Mirror, 'mirror', (data) => data, query, { parameters: [Args('data')] });
  Resolver()(Mirror);

  const typeDefs = 'scalar JSON type Query { mirror(data: JSON!): JSON }';
  const emit = (name, payload) => app.get(mcp.McpServer).emit(name, payload, { to: 'everyone' });
  const metadata = {
    imports: [
      GraphQLModule.forRoot({ driver: ApolloDriver, typeDefs }),
      mcp.McpModule.forRoot({
        name: 'bench',
        version: '1.0.0',
        skills: skills(),
        graphql: graphqlTools(),
      }),
    ],
    controllers: [Routes],
    providers: [entries(emit), Mirror],
  };
  const configure = (made) => made.useBodyParser('json', { limit: '4mb' });
  if (stdio) {
    app = await serveStdio({ module: class {}, ...metadata }, { configure, logger: ['error'] });
    return {};
  }
  app = await createApp(adapter, metadata);
  if (adapter === 'express') configure(app);
  else
    app
      .getHttpAdapter()
      .getInstance()
      .addContentTypeParser('multipart/form-data', async () => {});
  const http = await listen(app);
  // A connection lies idle while the other servers have their turns.
  http.keepAliveTimeout = 0;

  const client = await createTestClient(app.get(mcp.McpServer), { capabilities: CAPABILITIES });
  const ask = (method, params) => client.request(method, params);
  const probes = {
    record: (results) => (answers = results).length,
    testClient: async (use) => timeOf(await prepare(ask, use), use.times),
  };
  return { http, probes, ask };
}
