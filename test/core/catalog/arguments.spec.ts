import {
  Body,
  Controller,
  Delete,
  Get,
  Injectable,
  Param,
  Patch,
  Post,
  Query,
  ValidationPipe,
} from '@nestjs/common';
import { Transform, Type } from 'class-transformer';
import {
  IsBoolean,
  IsIn,
  IsInt,
  IsNumber,
  IsOptional,
  IsString,
  ValidateNested,
} from 'class-validator';
import { McpField, McpTool, McpTools } from 'nest-mcp-server';
import { z } from 'zod';
import { as, auth } from '../../auth/tokens.js';
import { type RunningApp, startApp } from '../../support/app.js';
import { Wire } from '../../support/wire.js';

class Range {
  @IsOptional() @IsInt() from?: number;
}

class Filter {
  @IsOptional() @IsIn(['draft', 'paid']) status?: string;
  @IsOptional() @IsString() ownerId?: string;
  @IsOptional() @IsString({ each: true }) ids?: string[];
  @IsOptional() @McpField({ nullable: true }) @IsString() parent?: string | null;
  @IsOptional() @IsNumber() total?: number;
  @IsOptional() @ValidateNested() @Type(() => Range) range?: Range;
  @IsOptional() @Transform(({ value }) => value === 'true') @IsBoolean() dryRun?: boolean;
  @IsOptional() @Transform(({ value }) => value === 'yes') @IsBoolean() force?: boolean;
  @IsOptional() @Transform(({ value }) => !value) @IsBoolean() inverted?: boolean;
}

class Person {
  @IsOptional() @IsString() id?: string;
  @IsOptional() @IsString() name?: string;
}

const pipe = new ValidationPipe({ transform: true, whitelist: true });
const runs: unknown[] = [];
const ran = (input: unknown) => void runs.push(JSON.parse(JSON.stringify(input)));
const args = {
  status: { name: 'state', description: 'Its state.', enum: ['draft'], required: true },
  ownerId: { value: ({ principal }) => principal.subject },
  total: { maximum: 10 },
  dryRun: { value: true },
  ids: false,
} as const;

@Injectable()
class Orders {
  @McpTool({ annotations: { destructiveHint: true } }) provider_remove(filter: Filter) {
    ran(filter);
  }
  @McpTool() provider_update(filter: Filter) {
    ran(filter);
  }
  @McpTool({ annotations: { readOnlyHint: true } }) provider_list(filter: Filter) {
    ran(filter);
  }
  @McpTool({ args }) provider_shaped(filter: Filter) {
    ran(filter);
  }
  @McpTool({ args: { ownerId: { value: () => undefined } } }) nobody(filter: Filter) {
    ran(filter);
  }
  @McpTool() bare() {
    ran({});
  }
  @McpTool({ input: z.object({ dryRun: z.preprocess((value) => value === 'true', z.boolean()) }) })
  zod(input: object) {
    ran(input);
  }
}

@McpTools({ prefix: 'route' })
@Controller('orders')
class OrdersController {
  @Delete() remove(@Query(pipe) filter: Filter) {
    ran(filter);
  }
  @Patch() update(@Body(pipe) filter: Filter) {
    ran(filter);
  }
  @Get() list(@Query() filter: Filter) {
    ran(filter);
  }
  @McpTool({ args }) @Post() shaped(@Body(pipe) filter: Filter) {
    ran(filter);
  }
  @McpTool({ args: { role: false, tenant: { value: 7 }, limit: { type: 'integer', maximum: 5 } } })
  @Post('open')
  open(
    @Query('limit') limit: string,
    @Query() query: object,
    @Body() body: object,
    @Body('tenant') _tenant: number,
  ) {
    ran({ limit, query, body });
  }
  @McpTool({ args: { id: { value: 'me' } } }) @Patch(':id') mine(
    @Param('id') id: string,
    @Body(pipe) person: Person,
  ) {
    ran({ id, person });
  }
}

let app: RunningApp;
const headers = as('ann');

beforeAll(async () => {
  const options = { auth: auth() };
  app = await startApp({ providers: [Orders], controllers: [OrdersController], options });
});
afterAll(() => app.close());

/** What the handler got, if it ran, and all the text of the result. */
async function call(name: string, sent: object, url = app.url) {
  runs.length = 0;
  const { result } = await new Wire(url, 'modern').call(name, sent, { headers });
  expect(result.isError === true).toBe(runs.length === 0);
  return { got: runs[0], text: result.content.map(({ text }) => text).join('\n') };
}

const refusal = (why: string) => ({ got: undefined, text: expect.stringContaining(why) });

describe.each(['provider', 'route'])("an argument of a %s's tool", (source) => {
  it.each([
    ['remove', { state: 'draft' }, 'state: is not a known property. The nearest is "status"'],
    ['update', { owner_id: '1' }, 'owner_id: is not a known property. The nearest is "ownerId"'],
    [
      'update',
      { range: { form: 1 } },
      'range.form: is not a known property. The nearest is "from"',
    ],
    ['update', { action: 'close' }, 'action: is not a known property'],
    ['remove', { status: '' }, 'status: must not be null or ""'],
    ['remove', { ownerId: null }, 'ownerId: must not be null or ""'],
    ['update', { total: 2 ** 62 }, 'total: is too large for a JSON number'],
    ['update', { range: { from: -1e22 } }, 'range.from: is too large'],
    ['list', { ownerId: 2 ** 62 }, 'ownerId: is too large'],
    ['update', { force: true }, 'force: cannot be true'],
    ['shaped', { state: 'paid' }, 'state: must be "draft"'],
    ['shaped', {}, 'state: is required'],
    ['shaped', { state: 'draft', total: '11' }, 'total: must be <= 10'],
    ['shaped', { state: 'draft', status: 'paid' }, 'status: is not a known property'],
    ['shaped', { state: 'draft', ownerId: 'bob' }, 'ownerId: is not a known property'],
    ['shaped', { state: 'draft', ids: ['1'] }, 'ids: is not a known property'],
  ])('stops %s with %j', async (name, sent, why) => {
    expect(await call(`${source}_${name}`, sent)).toEqual(refusal(why));
  });

  it.each([
    ['update', { dryRun: true, force: false, total: 6.02e23 }],
    ['update', { dryRun: false, parent: null }],
    ['remove', { dryRun: true, ownerId: '', ids: ['a'] }],
  ])('reaches %s as it was sent: %j', async (name, sent) => {
    expect((await call(`${source}_${name}`, sent)).got).toEqual(sent);
  });

  it('passes through a transform that tells true from false', async () => {
    expect((await call(`${source}_update`, { inverted: false })).got).toEqual({ inverted: true });
  });

  it('is named by a read that ignores it, and by a write that leaves it out', async () => {
    expect(await call(`${source}_list`, { state: 'draft', status: null })).toEqual({
      got: {},
      text: expect.stringMatching(/These arguments were ignored: "state"\. \w+ takes "status"/),
    });
    expect(await call(`${source}_update`, { status: '', range: { from: null } })).toEqual({
      got: { range: {} },
      text: expect.stringContaining('Left out: "status", "range.from".'),
    });
  });

  it('stops no call if the host has added it', async () => {
    const added = { toolCallId: 'c', sessionId: 's', action: 'sendMessage', chatInput: 'Hi' };
    const { got, text } = await call(`${source}_remove`, { status: 'paid', ...added });
    expect([got, text.includes('ignored')]).toEqual([{ status: 'paid' }, false]);
  });

  it('is published and sent as "args" says', async () => {
    const { tools } = (await new Wire(app.url, 'modern').request('tools/list', {}, { headers }))
      .result;
    const { properties, required } = tools.find(
      ({ name }) => name === `${source}_shaped`,
    ).inputSchema;
    expect(Object.keys(properties)).toEqual([
      'state',
      'parent',
      'total',
      'range',
      'force',
      'inverted',
    ]);
    expect([properties.state, required]).toEqual([
      { type: 'string', enum: ['draft'], description: 'Its state.' },
      ['state'],
    ]);
    const { got } = await call(`${source}_shaped`, { state: 'draft' });
    expect(got).toEqual({ status: 'draft', ownerId: 'ann', dryRun: true });
  });
});

it.each([
  ['route_remove', { ids: [] }, 'ids: a URL cannot carry an empty list'],
  ['route_remove', { parent: null }, 'parent: a URL cannot carry null'],
  ['route_list', { parent: null }, 'parent: a URL cannot carry null'],
  ['route_open', { role: 'admin' }, 'role: is not a known property'],
  ['route_open', { query: { role: 'admin' } }, 'query.role: '],
  ['route_open', { query: { limit: 9 } }, 'query.limit: '],
  ['route_open', { limit: 9 }, 'limit: must be <= 5'],
  ['route_mine', { body_id: 'bob' }, 'body_id: is not a known property'],
  ['bare', { all: true }, 'all: is not a known property'],
  ['nobody', {}, 'failed on the server'],
])('refuses %s with %j', async (name, sent, why) => {
  expect(await call(name, sent)).toEqual(refusal(why));
});

it.each([
  ['zod', { dryRun: true }, { dryRun: true }],
  ['bare', { random_string: 'x' }, {}],
  [
    'route_open',
    { limit: 2, a: 1 },
    { limit: '2', query: { limit: '2' }, body: { a: 1, tenant: 7 } },
  ],
  ['route_mine', { name: 'Ann' }, { id: 'me', person: { id: 'me', name: 'Ann' } }],
])('runs %s with %j', async (name, sent, got) => {
  expect((await call(name, sent)).got).toEqual(got);
});

it.each(['mention', 'silent'] as const)('lets a write run under "%s"', async (ignoredArguments) => {
  const lax = await startApp({ providers: [Orders], options: { ignoredArguments, auth: auth() } });
  const { got, text } = await call('provider_shaped', { state: 'draft', ownerId: 'bob' }, lax.url);
  await lax.close();
  expect(got).toMatchObject({ ownerId: 'ann' });
  expect(text.includes('ignored: "ownerId"')).toBe(ignoredArguments === 'mention');
});

it.each<[any, string]>([
  [{ nmae: {} }, '"args.nmae": there is no such argument. Use one of: name, age.'],
  [{ name: false }, 'a required argument cannot be hidden'],
  [{ age: { name: 'name' } }, 'gives two arguments the name "name"'],
  [{ age: { value: undefined } }, '"value" must be defined'],
  [{ age: { file: true } }, "only the body of a route's request can hold a file"],
  [{ age: { maximum: 'ten' } }, 'The JSON Schema is not valid'],
  [{ age: true }, '"args" must be'],
])('fails the boot for the args %j', async (given, why) => {
  @Injectable()
  class People {
    @McpTool({ input: z.object({ name: z.string(), age: z.number().optional() }), args: given })
    add() {}
  }
  const { message } = await startApp({ providers: [People] }).catch((error) => error);
  expect(message).toContain('People.add: ');
  expect(message).toContain(why);
});

it("keeps a filter that has the name of a host's key, if the tool takes any argument", async () => {
  const app = await startApp();
  const input = { type: 'object', additionalProperties: true };
  app.server.addTool({ name: 'purge', input }, (filter) => filter);
  const { result } = await new Wire(app.url, 'modern').call('purge', {
    action: 'login',
    toolCallId: 'c',
  });
  await app.close();
  expect(result.content[0].text).toBe('{"action":"login"}');
});

it('holds JSON inside a string to the same depth with and without "args"', async () => {
  const app = await startApp({ options: { limits: { depth: 6 } } });
  const input = { type: 'object', properties: { list: { type: 'array', items: {} } } };
  app.server.addTool({ name: 'plain', input }, () => 'ran');
  app.server.addTool({ name: 'shaped', input, args: { list: {} } }, () => 'ran');
  const wire = new Wire(app.url, 'modern');
  const refusals = [];
  for (const name of ['plain', 'shaped']) {
    for (const list of ['[[[]]]', '[[[[]]]]']) {
      refusals.push((await wire.call(name, { list })).result.isError === true);
    }
  }
  await app.close();
  expect(refusals).toEqual([false, true, false, true]);
});
