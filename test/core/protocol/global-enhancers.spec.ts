// What an app's global interceptors, pipes and filters do over REST, they do to a provider's entries.
import {
  BadRequestException,
  Catch,
  ClassSerializerInterceptor,
  SerializeOptions,
  StandardSchemaSerializerInterceptor,
  UseInterceptors,
  ValidationPipe,
} from '@nestjs/common';
import { BaseExceptionFilter, Reflector } from '@nestjs/core';
import { ApiPropertyOptional } from '@nestjs/swagger';
import {
  Exclude,
  Expose,
  instanceToPlain,
  plainToInstance,
  Transform,
  Type,
} from 'class-transformer';
import { TransformOperationExecutor } from 'class-transformer/cjs/TransformOperationExecutor.js';
import { IsInt, IsOptional, IsString, ValidateNested } from 'class-validator';
import {
  McpContext,
  McpInput,
  McpPrompt,
  McpResource,
  McpTool,
  McpToolError,
} from 'nest-mcp-server';
import { setImmediate } from 'node:timers/promises';
import { catchError, map, mergeMap, of, throwError } from 'rxjs';
import { z } from 'zod';
import { ADAPTERS } from '../../support/app.js';
import { textOf, Wire } from '../../support/wire.js';
import { withApp } from './use-app.js';

const mapping = (change) => ({ intercept: (_context, next) => next.handle().pipe(map(change)) });
const each = (change) => mapping((data) => (Array.isArray(data) ? data.map(change) : change(data)));
const envelope = mapping((data) => ({ statusCode: 200, error: null, data: data ?? null }));
const serializer = (options?) => new ClassSerializerInterceptor(new Reflector(), options);
const inEuros = () => Transform(({ value }) => value / 100, { toPlainOnly: true });
const make = (type, data) => Object.assign(new type(), data);

/** Gives what a client reads of `value`, or the log if the call fails. The outermost comes first. */
function sent(value, interceptors, { output, serialize = {}, own = [] }: any = {}) {
  class Tools {
    @McpTool({ output })
    @SerializeOptions(serialize)
    @UseInterceptors(...own)
    get() {
      return value;
    }
  }
  const configure = (app) => app.useGlobalInterceptors(...interceptors);
  return withApp({ providers: [Tools], configure }, async (app) => {
    const { result } = await new Wire(app.url, 'modern').call('get', {});
    return result.isError ? app.logs.at(-1) : JSON.parse(textOf(result));
  });
}

class User {
  id = 1;
  @inEuros() balance = 1000;
  @Exclude() passwordHash = 'secret';
}
const USER = { id: 1, balance: 10 };

describe('an envelope', () => {
  class Entries {
    @McpTool() text() {
      return 'Hello';
    }
    @McpTool() nothing() {}
    @McpTool() complete() {
      return { content: [{ type: 'text', text: 'Own' }], isError: true };
    }
    @McpTool() stream() {
      return of([1], [new User()]);
    }
    @McpPrompt() greet() {
      return { messages: [{ role: 'assistant', content: { type: 'text', text: 'Hi' } }] };
    }
    @McpResource({ uri: 'file://bytes' }) bytes() {
      return new Uint8Array([104, 105]);
    }
    @McpResource({ uri: 'file://none' }) none() {}
  }
  const answers = (interceptors) =>
    withApp(
      { providers: [Entries], configure: (app) => app.useGlobalInterceptors(...interceptors) },
      async ({ url }) => {
        const wire = new Wire(url, 'modern');
        const all = await Promise.all([
          ...['text', 'nothing', 'complete', 'stream'].map((name) => wire.call(name, {})),
          wire.request('prompts/get', { name: 'greet' }),
          ...['file://bytes', 'file://none'].map((uri) => wire.request('resources/read', { uri })),
        ]);
        return all.map(({ result, error }) => result ?? error);
      },
    );

  it('leaves results, prompts and resources as they are', async () => {
    const bare = await answers([]);
    const nested = mapping((payload) => ({ response: { payload }, at: new Date() }));
    const spread = mapping((data) => (data?.content || data?.messages ? { ok: 1, ...data } : data));
    expect(await answers([envelope])).toEqual(bare);
    expect(await answers([nested, envelope, spread])).toEqual(bare);
    expect(await answers([serializer(), envelope])).toEqual(bare);
    expect(await answers([envelope, serializer()])).toEqual(bare);
  });

  it('is there for the interceptors around it', async () => {
    const redacting = mapping(({ data: { id: _id, ...data }, ...rest }) => ({ ...rest, data }));
    expect(await sent(new User(), [redacting, envelope])).toEqual({ balance: 10 });
  });

  it("stays if it is the handler's own, or holds only a part of a list", async () => {
    expect(await sent(1, [envelope], { own: [mapping((n) => ({ n }))] })).toEqual({ n: 1 });
    const paging = mapping((all) => ({ data: [{ ...all[0] }], total: all.length }));
    expect(await sent([new User(), new User()], [paging])).toEqual({ data: [USER], total: 2 });
  });

  it('is not a copy that holds its source by way of a relation', async () => {
    const user = { name: 'Ann', token: 'secret', team: {} };
    user.team.lead = user;
    const redacting = mapping(({ token: _token, ...rest }) => rest);
    const output = z.object({ name: z.string(), token: z.string().optional() });
    expect(await sent(user, [redacting], { output })).toEqual({ name: 'Ann' });
  });

  it('fails the call if an interceptor takes a complete result apart', async () => {
    const result = { content: [{ type: 'text', text: 'Own' }] };
    expect(await sent(result, [serializer({ strategy: 'excludeAll' })])).toContain('taken its');
  });
});

describe("the app's serializer", () => {
  const row = { id: 1, passwordHash: 'secret' };

  it('hides what @SerializeOptions() leaves out, by a class or by a schema', async () => {
    class Public {
      @Expose() id!: number;
    }
    const serialize = { type: Public, excludeExtraneousValues: true };
    expect(await sent(row, [serializer()], { serialize })).toEqual({ id: 1 });
    const standard = new StandardSchemaSerializerInterceptor(new Reflector());
    const schema = z.object({ id: z.number() });
    expect(await sent([row], [standard], { serialize: { schema } })).toEqual([{ id: 1 }]);
  });

  it('adds to what toJSON hides and masks, at every depth', async () => {
    class Id {
      buffer = [1, 2];
      toJSON = () => '0102';
    }
    class Account extends User {
      key = new Id();
      token = 'secret';
      card = '1234';
      owner = { name: 'Ann', phone: 'secret' };
      toJSON() {
        const { token: _token, ...shown } = this;
        return { ...shown, card: '**34', owner: { name: this.owner.name } };
      }
    }
    const shown = { ...USER, key: '0102', card: '**34', owner: { name: 'Ann' } };
    for (const interceptors of [[], [serializer()], [envelope, each((x) => x), serializer()]]) {
      const value = { all: [new Account()], byId: new Map([[1, new Account()]]) };
      expect(await sent(value, interceptors)).toEqual({ all: [shown], byId: { 1: shown } });
    }
  });

  it('shows the data of a document, and not its inner fields', async () => {
    class Document {
      $state = 'secret';
      _doc = { name: 'Ann', password: 'secret' };
      toJSON() {
        return { name: this._doc.name };
      }
    }
    expect(await sent([new Document()], [serializer()])).toEqual([{ name: 'Ann' }]);
  });

  it('chooses the groups, also for a toJSON that runs class-transformer', async () => {
    class Member extends User {
      @Expose({ groups: ['me'] }) email = 'a@example.com';
      toJSON() {
        return instanceToPlain(this);
      }
    }
    expect(await sent(new Member(), [serializer()])).toEqual(USER);
    const shown = await sent(new Member(), [serializer()], { serialize: { groups: ['me'] } });
    expect(shown).toEqual({ ...USER, email: 'a@example.com' });
  });

  it('does not open a subclass of a class with @Exclude()', async () => {
    @Exclude()
    class Closed {
      @Expose() id = 1;
      token = 'secret';
    }
    expect(await sent(new (class extends Closed {})(), [serializer()])).toEqual({ id: 1 });
  });

  it('shows a property whose name is spelled like an excluded one', async () => {
    class Row {
      @Exclude() userId = 1;
      @IsInt() user_id = 2;
    }
    expect(await sent(new Row(), [serializer()])).toEqual({ user_id: 2 });
  });

  it('fails the call where it and toJSON mask a property differently', async () => {
    class Odd extends User {
      toJSON() {
        return { balance: 'hidden' };
      }
    }
    expect(await sent(new Odd(), [serializer()])).toContain('each change Odd.balance');
  });
});

describe('a copy that an interceptor makes', () => {
  class UserDto {
    @IsInt() id!: number;
    @IsInt() @inEuros() balance!: number;
    @IsOptional() @IsString() passwordHash?: string;
  }
  class Open {}
  const later = {
    intercept: (_context, next) => next.handle().pipe(mergeMap(async (x) => instanceToPlain(x))),
  };
  const spread = each((user) => ({ ...user }));

  it.each([
    ['a spread', [spread]],
    ['a clone', [mapping((data) => JSON.parse(JSON.stringify(data)))]],
    ['a spread in an envelope', [mapping((all) => ({ data: all.map((user) => ({ ...user })) }))]],
    ['an instance of another class', [mapping((data) => plainToInstance(Open, data))]],
    ['a serializer', [serializer()]],
    ['a spread behind a serializer', [spread, serializer()]],
    ['a spread of its own serialization', [each((user) => ({ ...instanceToPlain(user) }))]],
    ['a serialization after an await', [spread, later]],
  ])("has the entity's masks, each once: %s", async (_, interceptors) => {
    for (const output of [undefined, [UserDto]]) {
      expect(await sent([new User()], interceptors, { output })).toEqual([USER]);
    }
  });

  it('hides a property under another spelling, and keeps what was added', async () => {
    const snake = each(({ passwordHash, ...rest }) => ({
      ...rest,
      password_hash: passwordHash,
      n: 2,
    }));
    expect(await sent(new User(), [snake])).toEqual({ ...USER, n: 2 });
  });

  it('has the masks of its own source in a sorted list', async () => {
    const reversed = mapping((all) => all.toReversed().map((one) => ({ ...one })));
    const list = [make(Open, { id: 2, balance: 5 }), new User()];
    expect(await sent(list, [reversed])).toEqual([USER, { id: 2, balance: 5 }]);
    const sameIds = [make(Open, { id: 1, balance: 5 }), new User()];
    expect(await sent(sameIds, [reversed])).toEqual([USER, { id: 1, balance: 5 }]);
    const ranked = mapping((all) =>
      all.toReversed().map(({ id: _id, ...one }) => ({ ...one, n: 1 })),
    );
    expect(await sent(list, [ranked])).toContain('copied the masked User.balance');
  });

  it("has no other row's values after a list of one class was sorted or filtered", async () => {
    class Row extends User {
      @Transform(({ obj }) => `#${obj.id}`) label = '';
    }
    const rows = [100_000, 1000, 10].map((balance, at) => make(Row, { id: at + 1, balance }));
    const change = mapping((all) => all.slice(1).map(({ passwordHash: _hash, ...row }) => row));
    expect(await sent(rows, [change])).toEqual([
      { id: 2, balance: 10, label: '#2' },
      { id: 3, balance: 0.1, label: '#3' },
    ]);
  });

  it.each([
    ['another key', ({ user }) => ({ owner: { ...user } }), { owner: USER }],
    ['a list', ({ user }) => ({ all: [{ node: { ...user } }] }), { all: [{ node: USER }] }],
    ['a clone', ({ user }) => ({ a: { b: structuredClone(user) } }), { a: { b: USER } }],
  ])('keeps its masks when it moves to %s', async (_, move, shown) => {
    const moving = mapping((data) => ({ n: data.n, ...move(data) }));
    expect(await sent({ n: 1, user: new User() }, [moving])).toEqual({ n: 1, ...shown });
    const holder = { user: new User(), toJSON: () => move(holder) };
    expect(await sent(holder, [])).toEqual(shown);
  });

  it("keeps what its source's toJSON hides when it moves, and what that has regrouped", async () => {
    class Shop {
      name = 'Bakery';
      city = 'Oslo';
      token = 'secret';
      toJSON() {
        return { name: this.name, address: { city: this.city } };
      }
    }
    const moving = mapping(({ n, shop }) => ({ n, seller: { ...shop } }));
    expect(await sent({ n: 1, shop: new Shop() }, [moving])).toEqual({
      n: 1,
      seller: { name: 'Bakery', address: { city: 'Oslo' } },
    });
    for (const interceptors of [[], [mapping((data) => JSON.parse(JSON.stringify(data)))]]) {
      expect(await sent(new Shop(), interceptors)).toEqual({
        name: 'Bakery',
        address: { city: 'Oslo' },
      });
    }
  });

  it('has the masks of the part that it was made of, in the place of the whole', async () => {
    const orders = [{ id: 1, total: 5, user: new User() }];
    expect(await sent(orders, [each(({ user }) => ({ ...user }))])).toEqual([USER]);
    const own = [mapping((data) => ({ data, first: { ...data[0].user } }))];
    expect(await sent(orders, [], { own })).toMatchObject({ first: USER });
    expect(JSON.stringify(await sent(orders, [], { own }))).not.toContain('secret');
  });

  it('has the masks of its own source in a sorted list of wrappers', async () => {
    const edges = [{ node: make(Open, { id: 1 }) }, { node: new User() }];
    const reversed = mapping((all) => structuredClone(all).toReversed());
    expect(await sent(edges, [reversed])).toEqual([{ node: USER }, { node: { id: 1 } }]);
  });

  it('is not an added object that only has some of the same keys', async () => {
    const adding = mapping((user) => ({ ...user, limit: { id: 1, balance: 500 } }));
    expect(await sent(new User(), [adding])).toEqual({ ...USER, limit: { id: 1, balance: 500 } });
  });

  it('fails the call if it may be of two classes that mask it differently', async () => {
    const list = [make(Open, { id: 1, passwordHash: 'other' }), new User()];
    const changing = each(({ id, passwordHash }) => ({ id, passwordHash: `#${passwordHash}` }));
    expect(await sent(list, [changing])).toContain('copied the masked User.passwordHash');
    const merging = mapping((order) => ({ ...order, ...order.user }));
    expect(await sent({ total: 5, user: new User() }, [merging])).toContain(
      'copied the masked User.balance',
    );
  });

  it('has no transform run twice where the handler has serialized it', async () => {
    class Tools {
      @McpTool({ output: [UserDto] }) async get() {
        await setImmediate();
        return instanceToPlain([make(UserDto, { id: 1, balance: 1000 })]);
      }
    }
    await withApp({ providers: [Tools] }, async ({ url }) => {
      expect(JSON.parse(textOf((await new Wire(url, 'modern').call('get', {})).result))).toEqual([
        USER,
      ]);
    });
  });
});

describe('an interceptor that renames keys', () => {
  const renaming = (rename) =>
    mapping(function deep(value) {
      if (typeof value !== 'object') return value;
      const entries = Object.entries(value).map(([key, held]) => [rename(key), deep(held)]);
      return Object.fromEntries(entries);
    });
  const snakeCase = renaming((key) =>
    key.replace(/^_/, '').replace(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`),
  );

  it('keeps the masks of a row under @Type()', async () => {
    class Team {
      @Type(() => User) teamLead = { id: 1, balance: 1000, passwordHash: 'secret' };
    }
    expect(await sent(new Team(), [snakeCase])).toEqual({ team_lead: USER });
  });

  it('has a transform read the stored value, under its own keys', async () => {
    class Member {
      @Transform(({ value }) => value.roleName) mainRole = { roleName: 'admin', apiKey: 'secret' };
    }
    expect(await sent(new Member(), [snakeCase])).toEqual({ main_role: 'admin' });
  });

  it('loses nothing of a serialized class that has @Exclude(), and may add to it', async () => {
    @Exclude()
    class Closed {
      @Expose() firstName = 'Ann';
      apiToken = 'secret';
    }
    const linking = mapping((row) => ({ ...row, link: '/1' }));
    for (const row of [new Closed(), new (class extends Closed {})()]) {
      const shown = await sent(row, [linking, snakeCase, serializer()]);
      expect(shown).toEqual({ first_name: 'Ann', link: '/1' });
    }
  });

  it.each(['secret', true, { privateKey: 'secret' }])(
    'fails the call if the masked value %j gets another name',
    async (value) => {
      class Session {
        id = 1;
        @Exclude() _token = value;
      }
      expect(await sent(new Session(), [snakeCase])).toContain('copied the masked Session._token');
      expect(await sent(new Session(), [snakeCase, serializer()])).toEqual({ id: 1 });
    },
  );

  it('fails the call if it renames a masked property of the instance itself', async () => {
    const inPlace = mapping((user) => {
      user.password_hash = user.passwordHash;
      delete user.passwordHash;
      return user;
    });
    expect(await sent(new User(), [inPlace])).toContain('copied the masked User.passwordHash');
  });

  const row = { id: 7, balance: 1000, passwordHash: 'secret' };
  class Team {
    @Type(() => User) lead = { ...row };
  }
  const numbered = (data) =>
    Object.fromEntries(Object.values(data).map((one, at) => [`k${at}`, one]));

  it.each([
    ['a row under @Type()', () => new Team(), ({ lead }) => ({ lead: numbered(lead) })],
    ['a copy that moves', () => ({ user: new User() }), ({ user }) => ({ by: numbered(user) })],
    [
      'a value that moves',
      () => ({ user: new User() }),
      ({ user }) => ({ a: [{ b: user.passwordHash }] }),
    ],
    [
      'a value that moves into a list',
      () => ({ user: new User() }),
      ({ user }) => ({ a: Object.values(user) }),
    ],
    [
      'a row in place',
      () => new Team(),
      (team) => (Object.assign(team.lead, numbered(team.lead)), team),
    ],
  ])('fails the call if it gives new keys to %s', async (_, value, change) => {
    expect(await sent(value(), [mapping(change)])).toContain('copied the masked User.');
  });

  it('fails the call if a masked number is in a copy that moves and has no key left', async () => {
    class Staff {
      id = 1;
      @Exclude() salary = 5000;
    }
    const moving = mapping(({ staff }) => ({ by: numbered(staff) }));
    expect(await sent({ staff: new Staff() }, [moving])).toContain('masked Staff.salary to "k1"');
  });

  it('keeps the masks of a row that it takes out from under @Type()', async () => {
    for (const take of [({ lead }) => lead, ({ lead }) => ({ ...lead })]) {
      const moving = mapping((team) => ({ boss: take(team) }));
      expect(await sent(new Team(), [], { own: [moving] })).toEqual({
        boss: { id: 7, balance: 10 },
      });
    }
  });

  it('may add a number or a flag that a masked property has by chance', async () => {
    class Row {
      id = 1;
      @Exclude() version = 1;
      @Exclude() isDeleted = false;
    }
    const paging = mapping((all) => ({
      items: all.map(({ id }) => ({ id })),
      meta: { page: 1, size: 20 },
      hasMore: false,
    }));
    expect(await sent([new Row()], [], { own: [paging] })).toEqual({
      items: [{ id: 1 }],
      meta: { page: 1, size: 20 },
      hasMore: false,
    });
  });

  it('may rename a property whose value a masked one has too', async () => {
    class Row {
      id = 1;
      note = null;
      @Exclude() version = 1;
      @Exclude() token = '';
    }
    const change = mapping(({ id, note }) => ({ key: id, note: note ?? '' }));
    expect(await sent(new Row(), [change])).toEqual({ key: 1, note: '' });
    expect(await sent(new Row(), [mapping(numbered)])).toContain('masked Row.version');
  });

  it('may rename what has no mask, and add a flag in place of what has one', async () => {
    const change = mapping(({ id, passwordHash }) => ({
      key: id,
      hasPasswordHash: !!passwordHash,
    }));
    expect(await sent(new User(), [change])).toEqual({ key: 1, hasPasswordHash: true });
  });
});

it('a copy that an interceptor writes into its input has the masks of its source', async () => {
  const inPlace = mapping((page) => {
    page.owner = { ...page.owner };
    page.items[0] = { ...page.items[0] };
    page.first = { ...page.nested.user };
    return page;
  });
  const page = { owner: new User(), items: [new User()], nested: { user: new User() } };
  expect(await sent(page, [inPlace])).toEqual({
    owner: USER,
    items: [USER],
    nested: { user: USER },
    first: USER,
  });
});

it('a copy has the masks of a source that lies behind many other objects', async () => {
  class Order {
    status = 'open';
    lines = Array.from({ length: 150 }, (_, number) => ({ number }));
    billing = { contact: { user: new User() } };
  }
  class Summary extends Order {
    toJSON() {
      return { owner: Object.assign({}, this.billing.contact.user), meta: { status: this.status } };
    }
  }
  const shown = { owner: USER, meta: { status: 'open' } };
  expect(await sent([new Summary(), new Summary()], [])).toEqual([shown, shown]);
  const part = mapping((order) => ({ ...order.billing.contact.user }));
  expect(await sent(new Order(), [part])).toEqual(USER);
});

it('a copy has what toJSON adds, and fails if that may be made of what it has lost', async () => {
  class Book {
    id = 1;
    longTitle = 'Emma';
    author = { name: 'Jane' };
    editor = new User();
    cost = 5;
    toJSON() {
      const { id, longTitle: title, author, editor } = this;
      return { id, title, authorName: author.name, staff: { editor: Object.assign({}, editor) } };
    }
  }
  const shown = { id: 1, title: 'Emma', authorName: 'Jane', staff: { editor: USER } };
  expect(await sent(new Book(), [mapping((book) => ({ ...book }))])).toEqual(shown);
  expect(await sent(new Book(), [serializer()])).toEqual(shown);
  const without = mapping((book) => ({ ...book, longTitle: undefined }));
  expect(await sent(new Book(), [without])).toContain('each change Book.title');
});

it('a copy keeps what toJSON adds if it only drops nulls and writes dates as numbers', async () => {
  class Book {
    note = null;
    at = new Date(5);
    token = 'secret';
    toJSON() {
      return { note: this.note, at: this.at, url: '/1' };
    }
  }
  const restyling = mapping(({ at, token }) => ({ at: at.getTime(), token }));
  expect(await sent(new Book(), [restyling])).toEqual({ at: 5, url: '/1' });
});

it('a copy does not regain what toJSON adds, if the interceptor may have removed it', async () => {
  class Book {
    id = 1;
    toJSON() {
      return { id: this.id, url: 'secret' };
    }
  }
  const redacting = mapping((one) => ({ id: one.toJSON().id }));
  expect(await sent(new Book(), [redacting])).toEqual({ id: 1 });
});

it("leaves class-transformer as it is for the app's own work", async () => {
  const { prototype } = TransformOperationExecutor;
  const isOriginal = () => String(prototype.transform).includes('applyCustomTransformations');
  class Tools {
    @McpTool() get() {
      return { isOriginal: isOriginal() };
    }
  }
  const configure = (app) => app.useGlobalInterceptors(serializer());
  await withApp({ providers: [Tools], configure }, async ({ url }) => {
    const { result } = await new Wire(url, 'modern').call('get', {});
    expect(textOf(result)).toBe('{"isOriginal":true}');
  });
  const failing = mapping(() => {
    throw new Error('Broken');
  });
  expect(await sent(new User(), [failing])).toContain('Broken');
  expect(isOriginal()).toBe(true);
});

it("no global interceptor replaces a question, or a tool's own failure", async () => {
  class Asking {
    @McpTool() ask(ctx: McpContext) {
      return ctx.elicit('sure', { message: 'Sure?', schema: z.object({ yes: z.boolean() }) });
    }
    @McpTool() fail() {
      throw new McpToolError('No such order');
    }
  }
  for (const instead of [of({ ok: false }), throwError(() => new Error('Other'))]) {
    const catching = { intercept: (_, next) => next.handle().pipe(catchError(() => instead)) };
    const configure = (app) => app.useGlobalInterceptors(catching);
    await withApp({ providers: [Asking], configure }, async ({ url }) => {
      const wire = new Wire(url, 'modern', { capabilities: { elicitation: {} } });
      expect((await wire.call('ask', {})).result.resultType).toBe('input_required');
      expect(textOf((await wire.call('fail', {})).result)).toBe('No such order');
    });
  }
});

describe('global pipes', () => {
  class Note {
    @IsString() text!: string;
    @IsOptional() @IsInt() @Transform(({ value }) => value * 2) twice?: number;
    @ApiPropertyOptional() role?: string;
  }
  class Notes {
    @McpTool() add(note: Note) {
      return note;
    }
  }
  const clean = (note) => Object.assign(note, { text: note.text.replace(/<.*?>/g, '') });
  class Cleaning extends ValidationPipe {
    override transform(value, metadata) {
      return super.transform(clean(value), metadata);
    }
  }
  const added = (pipes, args) =>
    withApp({ providers: [Notes], configure: (app) => app.useGlobalPipes(...pipes) }, async (app) =>
      textOf((await new Wire(app.url, 'modern').call('add', args)).result),
    );

  it('clean the input, and transform nothing twice', async () => {
    for (const pipes of [[{ transform: clean }, new ValidationPipe()], [new Cleaning()]]) {
      // The result is a Note too, so its transform runs once more on the way out.
      expect(await added(pipes, { text: '<b>a', twice: 1 })).toBe('{"text":"a","twice":4}');
    }
  });

  it('transform a DTO that is one named argument only once', async () => {
    class Filing {
      @ValidateNested() @Type(() => Note) note!: Note;
    }
    class Files {
      @McpTool({ input: Filing }) file(@McpInput('note') note: Note) {
        return `${note.text} ${note.twice}`;
      }
    }
    const configure = (app) => app.useGlobalPipes(new Cleaning({ transform: true }));
    await withApp({ providers: [Files], configure }, async ({ url }) => {
      const note = { text: '<b>a', twice: 1 };
      expect(textOf((await new Wire(url, 'modern').call('file', { note })).result)).toBe('a 2');
    });
  });

  it('refuse an argument that "whitelist" strips', async () => {
    const pipes = [new ValidationPipe({ whitelist: true, transform: true })];
    expect(await added(pipes, { text: 'a', role: 'admin' })).toContain(
      "role: the app's validation does not allow it",
    );
    expect(await added(pipes, { text: 'a', twice: 0 })).toBe('{"text":"a","twice":0}');
  });
});

describe.each(ADAPTERS)('a global filter on %s', (adapter) => {
  class Failing {
    @McpTool() fail() {
      throw new BadRequestException('secret details');
    }
  }
  const writing = (status) => () => ({
    catch: (_error, host) =>
      host.switchToHttp().getResponse().status(status).send({ message: 'Not possible' }),
  });
  @Catch()
  class Logging extends BaseExceptionFilter {}

  it.each([
    ['rewords a failure', writing(400), /^Not possible$/],
    ['makes no success of a 200', writing(200), /^Not possible$/],
    ['hides a message behind a 500', writing(500), /^The request failed on the server/],
    ["may extend Nest's own", (app) => new Logging(app.getHttpAdapter()), /^secret details/],
  ])('%s', (_, filterFor, text) =>
    withApp(
      { adapter, providers: [Failing], configure: (app) => app.useGlobalFilters(filterFor(app)) },
      async ({ url }) => {
        const { result } = await new Wire(url, 'modern').call('fail', {});
        expect([result.isError, textOf(result)]).toEqual([true, expect.stringMatching(text)]);
      },
    ),
  );
});
