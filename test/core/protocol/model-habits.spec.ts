import { Injectable } from '@nestjs/common';
import { Ajv2020 } from 'ajv/dist/2020.js';
import { Type } from 'class-transformer';
import { IsIn, IsInt, IsOptional, IsPositive, IsString } from 'class-validator';
import { McpContext, McpField, McpProtocolError, McpTool, McpToolError } from 'nest-mcp-server';
import { z } from 'zod';
import { ERAS, startApp } from '../../support/app.js';
import { eventually } from '../../support/eventually.js';
import { textOf, Wire } from '../../support/wire.js';

const HALF = 'ok 😀'.slice(0, 4);
const MENDED = 'ok \ufffd';

class Place {
  @IsString() city!: string;
}

class Filter {
  @IsOptional() @IsIn(['open']) @McpField({ header: 'Status' }) status?: string;
  @IsOptional() @IsInt() @IsPositive() limit?: number;
  @IsOptional() @Type(() => Place) place?: Place;
}

@Injectable()
class Desk {
  @McpTool({ description: 'Finds.', input: Filter, annotations: { readOnlyHint: true } })
  find(filter: Filter) {
    return filter;
  }

  @McpTool({ description: 'Finds later.', input: Filter, task: 'optional' })
  later() {
    return 'done';
  }

  @McpTool({ description: 'Finds by Zod.', input: z.object({ status: z.string() }) })
  parsed() {
    return 'done';
  }

  @McpTool({ description: HALF })
  cut(ctx: McpContext) {
    ctx.progress({ progress: 1, message: HALF });
    return { [HALF]: HALF, path: 'C:\\ud83d 😀' };
  }

  @McpTool({ description: 'Fails.' })
  fail() {
    throw new McpToolError(HALF);
  }

  @McpTool({ description: 'Refuses.' })
  refuse() {
    throw new McpProtocolError(-32000, HALF, { [HALF]: HALF });
  }

  @McpTool({ description: 'Asks.' })
  ask(ctx: McpContext) {
    return ctx.elicit('who', { message: HALF, schema: z.object({ name: z.string() }) });
  }

  @McpTool({ input: { type: 'object', properties: { 'filter[name]': { type: 'string' } } } })
  odd() {}
}

let app;
beforeAll(async () => {
  app = await startApp({ providers: [Desk], options: { ignoredArguments: 'mention' } });
  app.server.addPrompt({ name: 'half' }, () => HALF);
  const filters = z.object({ limit: z.number() });
  const tags = z.array(z.string()).optional();
  for (const resource of [
    { uri: 'search://orders{?filters*}' },
    { uri: 'search://typed{?tags*,filters*}', input: z.object({ tags, filters }) },
    { uri: 'search://tagged{?tags*}', input: z.object({ tags }) },
  ]) {
    app.server.addResource({ name: resource.uri, ...resource }, (variables) => variables);
  }
  const part = { $id: 'urn:example:part', $defs: { n: { type: 'integer' } }, type: 'object' };
  const output = { type: 'array', items: { ...part, properties: { n: { $ref: '#/$defs/n' } } } };
  app.server.addTool({ name: 'parts', description: 'Lists.', output }, () => [{ n: 1 }]);
});
afterAll(() => app.close());

it('boot warns only of what has no safe form', () => {
  expect(app.logs.filter((line) => line.startsWith('warn: Desk'))).toEqual([
    expect.stringMatching(/Desk\.odd: .*"filter\[name\]"/),
  ]);
  expect(app.logs.filter((line) => line.includes('no description'))).toEqual([
    expect.stringContaining('1 tool '),
  ]);
});

it('half a surrogate pair becomes U+FFFD in a request to a legacy client', async () => {
  const wire = await Wire.connect(app.url, 'legacy', { capabilities: { elicitation: {} } });
  const call = await wire.open('tools/call', { name: 'ask' });
  const { id, params } = await call.next();
  expect(params.message).toBe(MENDED);
  await wire.post({ id, result: { action: 'decline' } });
  await call.whole();
});

describe.each(ERAS)('in the %s era', (era) => {
  let wire;
  beforeAll(async () => (wire = await Wire.connect(app.url, era)));
  const listed = async (name) =>
    (await wire.request('tools/list')).result.tools.find((tool) => tool.name === name);
  const texts = async (...call) =>
    (await wire.call(...call)).result.content.map(({ text }) => text);

  it('half a surrogate pair becomes U+FFFD in every message, and other text is kept', async () => {
    const { messages, result } = await wire.request('tools/call', {
      name: 'cut',
      _meta: { progressToken: 1 },
    });
    expect(messages[0].params.message).toBe(MENDED);
    expect(JSON.parse(textOf(result))).toEqual({ [MENDED]: MENDED, path: 'C:\\ud83d 😀' });
    expect(await texts('fail')).toEqual([MENDED]);
    expect((await listed('cut')).description).toBe(MENDED);
    const prompt = await wire.request('prompts/get', { name: 'half' });
    expect(prompt.result.messages[0].content.text).toBe(MENDED);
  });

  it('half a surrogate pair becomes U+FFFD in a JSON-RPC error', async () => {
    expect((await wire.call('refuse')).error).toEqual({
      code: -32000,
      message: MENDED,
      data: { [MENDED]: MENDED },
    });
  });

  it('reads "arguments": [] as {}, and refuses any other list', async () => {
    expect(await texts('find', [])).toEqual(['{}']);
    expect(
      (await wire.request('prompts/get', { name: 'half', arguments: [] })).error,
    ).toBeUndefined();
    expect((await wire.call('find', [1])).error.code).toBe(-32602);
  });

  it('reads "" as absent, also where a header mirrors it', async () => {
    const headers = { 'mcp-param-status': '' };
    expect(await texts('find', { status: '', limit: '', place: '' }, { headers })).toEqual(['{}']);
  });

  it("gives a template's {?filters*} the pairs of a query, unless its input says that it is a list", async () => {
    const read = async (uri) =>
      JSON.parse((await wire.request('resources/read', { uri })).result.contents[0].text);
    expect(await read('search://orders?status=open&city=Oslo')).toEqual({
      filters: { status: 'open', city: 'Oslo' },
    });
    expect(await read('search://typed?limit=5')).toEqual({ filters: { limit: 5 } });
    expect(await read('search://tagged?utm=1')).toEqual({});
  });

  it('lists a positive integer with a minimum, and closes a tool with no arguments', async () => {
    expect((await listed('find')).inputSchema.properties.limit).toEqual({
      type: 'integer',
      minimum: 1,
    });
    expect((await listed('cut')).inputSchema).toEqual({
      type: 'object',
      properties: {},
      additionalProperties: false,
    });
  });

  it("lists an output whose inner references a client's validator can follow", async () => {
    const { result } = await wire.call('parts');
    const validate = new Ajv2020({ strict: false }).compile((await listed('parts')).outputSchema);
    expect(validate(result.structuredContent)).toBe(true);
  });

  it('ends a result, or a failure, with the arguments that were ignored', async () => {
    expect(await texts('find', { state: 'open', place: '{"city":"Oslo","zip":1}' })).toEqual([
      '{"place":{"city":"Oslo"}}',
      'These arguments were ignored: "state", "place.zip". find takes "status", "limit", "place".',
    ]);
    expect(await texts('parsed', { state: 'open' })).toEqual([
      expect.stringContaining('Invalid arguments'),
      'These arguments were ignored: "state". parsed takes "status".',
    ]);
    expect((await texts('cut', { a: 1 }))[1]).toBe(
      'These arguments were ignored: "a". cut takes no arguments.',
    );
  });
});

it("a task's result names the ignored arguments too", async () => {
  const capabilities = { extensions: { 'io.modelcontextprotocol/tasks': {} } };
  const wire = await Wire.connect(app.url, 'modern', { capabilities });
  const { taskId } = (await wire.call('later', { state: 'open' })).result;
  await eventually(async () => {
    const { result } = await wire.request('tasks/get', { taskId });
    expect(result.result.content).toMatchObject([
      { text: 'done' },
      { text: expect.stringContaining('"state"') },
    ]);
  });
});

it('says nothing of ignored arguments if it is told to be silent', async () => {
  const silent = await startApp({ providers: [Desk], options: { ignoredArguments: 'silent' } });
  const { result } = await (
    await Wire.connect(silent.url, 'modern')
  ).call('find', { state: 'open' });
  await silent.close();
  expect(result.content).toEqual([{ type: 'text', text: '{}' }]);
});
