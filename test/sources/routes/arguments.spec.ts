import {
  Body,
  Controller,
  Get,
  Param,
  ParseArrayPipe,
  Patch,
  Post,
  Put,
  Query,
  StandardSchemaValidationPipe,
  ValidationPipe,
  type ValidationPipeOptions,
} from '@nestjs/common';
import { ExpressAdapter } from '@nestjs/platform-express';
import { FastifyAdapter } from '@nestjs/platform-fastify';
import { ApiHideProperty, ApiProperty, ApiQuery } from '@nestjs/swagger';
import { Expose, Transform, Type } from 'class-transformer';
import {
  IsBoolean,
  IsDate,
  IsDateString,
  IsDefined,
  IsEmail,
  IsFQDN,
  IsIn,
  IsInt,
  IsIP,
  IsOptional,
  IsString,
  IsUrl,
  MaxLength,
  MinLength,
  ValidateIf,
  ValidateNested,
} from 'class-validator';
import { McpField, McpTool, McpTools } from 'nest-mcp-server';
import { z } from 'zod';
import { ADAPTERS, type RunningApp, startApp } from '../../support/app.js';
import { textOf, Wire } from '../../support/wire.js';
import { dataOf, rest } from './rest.js';

const pipe = (options: ValidationPipeOptions = {}) => new ValidationPipe(options);
const implicit = pipe({ transform: true, transformOptions: { enableImplicitConversion: true } });

class Profile {
  @IsOptional() @IsDateString() born?: string;
  @IsOptional() @IsUrl() site?: string;
  @IsOptional() @IsEmail() email?: string;
  @IsOptional() @IsFQDN({ allow_underscores: true }) host?: string;
  @IsOptional() @IsIP(6) ip?: string;
  @IsOptional() @Type(() => Date) @IsDate() seen?: Date;
  @IsOptional() @Transform(({ value }) => value?.trim()) @MaxLength(2) code?: string;
  @IsOptional() @Transform(({ value }) => value?.toLowerCase()) @IsIn(['s', 'l']) size?: string;
  @IsOptional() @ApiProperty({ enum: ['a'], maxLength: 1 }) @IsString() kind?: string;
  @ValidateIf((_, value) => Boolean(value)) @IsEmail() backup?: string;
  @IsOptional() @McpField({ maximum: 10 }) @IsInt() limit?: number;
}

class Account {
  @IsString({ always: true }) name!: string;
  @MinLength(8, { groups: ['create'] }) password!: string;
  @IsOptional({ groups: ['update'] }) @IsIn(['a', 'b'], { always: true }) plan!: string;
  @IsInt() age!: number;
}

class Defined {
  @IsDefined() @IsString() name!: string;
  @Expose() @IsInt() age!: number;
}

class Address {
  @IsOptional() @IsString() city?: string;
  @ApiProperty() floor!: number;
}

class Shop {
  @IsString() name!: string;
  @ApiProperty() motto!: string;
  @IsOptional() @ValidateNested() @Type(() => Address) checked?: Address;
  @IsOptional() @Type(() => Address) unchecked?: Address;
}

class Book {
  @IsString() title!: string;
  @IsOptional() @IsString() note?: string;
  @IsOptional() @IsInt() pages?: number;
  @IsOptional() @ValidateNested() @Type(() => Address) shelf?: Address;
  @ApiHideProperty() @IsOptional() @IsBoolean() isRare?: boolean;
  isbn?: string;
  declare edition?: number;
}

class Member {
  @IsInt() id!: number;
}

class Label {
  @IsString() name!: string;
}

class Flags {
  @IsOptional() @IsBoolean() force?: boolean;
  @IsOptional() @Transform(({ obj }) => obj.raw === 'true') @IsBoolean() raw?: boolean;
  @IsOptional() @Transform(({ value }) => value === 'true') @IsBoolean() never?: boolean;
}

class Switches {
  @IsOptional() dry?: boolean;
  @IsOptional() @Transform(({ value }) => value === 'true') @IsBoolean() parsed?: boolean;
  @IsOptional() @Transform(({ value }) => value !== 'false') @IsBoolean() on?: boolean;
  @IsOptional() @IsBoolean() strict?: boolean;
}

class Filter {
  @IsOptional() @ValidateNested() @Type(() => Flags) where?: Flags;
  @IsOptional() @IsString({ each: true }) tags?: string[];
}

const forced = z.object({ force: z.coerce.boolean() });
const link = z.object({ site: z.url(), on: z.coerce.date() });

@McpTools({ prefix: '' })
@Controller()
class ShopsController {
  @Post('profile') profile(@Body(pipe({ transform: true })) dto: Profile) {
    return dto;
  }
  @Post('zod') zod(
    @Body({ schema: link, pipes: [new StandardSchemaValidationPipe()] }) dto: object,
  ) {
    return dto;
  }
  @Post('update') update(@Body(pipe({ groups: ['update'] })) dto: Account) {
    return dto;
  }
  @Post('create') create(@Body(pipe({ groups: ['create'] })) dto: Account) {
    return dto;
  }
  @Post('always') always(@Body(pipe({ groups: ['update'], always: true })) dto: Account) {
    return dto;
  }
  @Post('strict') strict(@Body(pipe({ strictGroups: true })) dto: Account) {
    return dto;
  }
  @Post('narrow') narrow(@Body(pipe({ groups: ['update'], whitelist: true })) dto: Account) {
    return dto;
  }
  @Post('missing') missing(@Body(pipe({ skipMissingProperties: true })) dto: Defined) {
    return dto;
  }
  @Post('nulls') nulls(@Body(pipe({ skipNullProperties: true })) dto: Defined) {
    return dto;
  }
  @Post('exposed') exposed(
    @Body(
      pipe({
        transform: true,
        skipMissingProperties: true,
        groups: ['x'],
        transformOptions: { excludeExtraneousValues: true },
      }),
    )
    dto: Defined,
  ) {
    return dto;
  }
  @Post('expected') expected(@Body(pipe({ expectedType: Member })) dto: object) {
    return dto;
  }
  @Post('unpiped') unpiped(@Body() dto: Account) {
    return dto;
  }
  @Post('open') open(@Body(pipe()) dto: Shop) {
    return dto;
  }
  @Post('whitelist') whitelist(@Body(pipe({ whitelist: true })) dto: Shop) {
    return dto;
  }
  @Post('forbid') forbid(@Body(pipe({ whitelist: true, forbidNonWhitelisted: true })) dto: Shop) {
    return dto;
  }
  @Put('book') book(@Body(pipe()) dto: Book, @Query('by') by?: string) {
    return Object.assign(dto, { by });
  }

  @McpTool({ input: z.object({ title: z.string(), note: z.string().optional() }) })
  @Put('given')
  given(@Body() dto: object) {
    return dto;
  }

  @Post('teams/:id/members') join(@Param('id') team: string, @Body(pipe()) member: Member) {
    return { team, member };
  }
  @Put('teams/:id/lead') lead(@Param('id') team: string, @Body(pipe()) member: Member) {
    return { team, member };
  }
  @Post('teams/:id/notes') note(@Param('id') team: string, @Body() note: object) {
    return { team, note };
  }
  @Put('members/:id') replace(@Param('id') id: string, @Body(pipe()) member: Member) {
    return { id, member };
  }
  @Patch('labels/:name') rename(@Param('name') from: string, @Body(pipe()) to: Label) {
    return { from, to };
  }

  @Post('teams/:id/kick') kick(@Param('id') team: string, @Query('id') member: string) {
    return { team, member };
  }
  @Patch('labels') relabel(@Query('name') from: string, @Body(pipe()) to: Label) {
    return { from, to };
  }

  @Post('find') find(@Query('query') _text: string, @Query() all: object, @Body() body: object) {
    return { all, body };
  }

  @Post('purge/:all') purge(@Param('all') all: boolean, @Query('force') force: boolean) {
    return { all, force };
  }
  @ApiQuery({ name: 'force', type: Boolean }) @Get('text') text(@Query('force') force: string) {
    return { force };
  }
  @Get('unconverted') unconverted(@Query(pipe()) switches: Switches) {
    return switches;
  }
  @Get('converted') converted(@Query(pipe({ transform: true })) switches: Switches) {
    return switches;
  }
  @Get('flags') flags(@Query(implicit) flags: Flags) {
    return flags;
  }
  @Get('filter') filter(@Query(implicit) filter: Filter) {
    return filter;
  }
  @Get('coerced') coerced(
    @Query({ schema: forced, pipes: [new StandardSchemaValidationPipe()] }) flags: object,
  ) {
    return flags;
  }
  @Get('split') split(@Query('ids', ParseArrayPipe) ids: string[]) {
    return ids;
  }
  @ApiQuery({ name: 'q' }) @Get('search') search(@Query('q') q?: string) {
    return { q };
  }
}

describe.each(ADAPTERS)("the arguments of a route's tool on %s", (adapter) => {
  let app: RunningApp;
  let wire: Wire;
  let inputs: Record<string, any>;

  beforeAll(async () => {
    app = await startApp({ adapter, controllers: [ShopsController] });
    wire = new Wire(app.url, 'modern');
    const { tools } = (await wire.request('tools/list')).result;
    inputs = Object.fromEntries(tools.map(({ name, inputSchema }) => [name, inputSchema]));
  });
  afterAll(() => app.close());

  async function failureOf(name: string, args: object) {
    const { result } = await wire.call(name, args);
    expect(result.isError).toBe(true);
    return textOf(result);
  }

  it.each([
    ['profile', { born: '1990-05-17' }],
    ['profile', { site: 'https://example.com/köln' }],
    ['profile', { site: 'example.com' }],
    ['profile', { email: 'jörg@example.com' }],
    ['profile', { host: 'a_b.example.com' }],
    ['profile', { ip: 'fe80::1%eth0' }],
    ['profile', { seen: '2030-01-07' }],
    ['profile', { code: ' ab ', size: 'L' }],
    ['profile', { kind: 'other' }],
    ['profile', { backup: '' }],
    ['zod', { site: 'https://example.com/köln', on: '2030-01-07' }],
    ['update', { name: 'n' }],
    ['update', { name: 'n', password: 'x' }],
    ['create', { name: 'n', password: '12345678', plan: 'a' }],
    ['always', { name: 'n', age: 1 }],
    ['strict', { name: 'n', plan: 'a', age: 1 }],
    ['narrow', { name: 'n' }],
    ['missing', { name: 'n' }],
    ['nulls', { name: 'n', age: null }],
    ['exposed', { age: 1 }],
    ['expected', { id: 1 }],
    ['unpiped', { password: 'x', plan: 'z' }],
    ['open', { name: 'n' }],
    ['whitelist', { name: 'n', checked: { city: 'c' }, unchecked: { floor: 1 } }],
  ])('takes what POST /%s takes: %j', async (name, body) => {
    const route = await rest(app, `POST /${name}`, body);
    expect(route.status).toBe(201);
    expect(dataOf(await wire.call(name, body))).toEqual(route.data);
  });

  it.each([
    ['profile', { born: 'May' }, 'born must be a valid ISO 8601 date string'],
    ['profile', { code: 'abc' }, 'code must be shorter than or equal to 2'],
    ['update', {}, 'name: is required'],
    ['update', { name: 'n', plan: 'z' }, 'plan: must be one of'],
    ['create', { name: 'n', plan: 'a' }, 'password: is required'],
    ['create', { name: 'n', password: '12345678' }, 'plan: is required'],
    ['always', { name: 'n' }, 'age: is required'],
    ['missing', {}, 'name: is required'],
    ['expected', {}, 'id: is required'],
    ['forbid', { name: 'n', motto: 'm' }, 'motto: is not a known property'],
  ])('refuses what POST /%s refuses: %j', async (name, body, why) => {
    expect((await rest(app, `POST /${name}`, body)).status).toBe(400);
    expect(await failureOf(name, body)).toContain(why);
  });

  it.each([
    ['update', ['name', 'password', 'plan', 'age'], ['name']],
    ['create', ['name', 'password', 'plan', 'age'], ['name', 'password', 'plan']],
    ['always', ['name', 'password', 'plan', 'age'], ['name', 'age']],
    ['strict', ['name', 'password', 'plan', 'age'], ['name', 'plan', 'age']],
    ['narrow', ['name', 'plan'], ['name']],
    ['missing', ['name', 'age'], ['name']],
    ['exposed', ['age'], undefined],
    ['expected', ['id'], ['id']],
    ['whitelist', ['name', 'checked', 'unchecked'], ['name']],
    ['join', ['id', 'body_id'], ['id', 'body_id']],
    ['lead', ['id', 'body_id'], ['id', 'body_id']],
    ['rename', ['name', 'body_name'], ['name']],
  ])('publishes for %s the arguments %j, and requires %j', (name, names, required) => {
    expect(Object.keys(inputs[name].properties)).toEqual(names);
    expect(inputs[name].required).toEqual(required);
  });

  it("publishes no limit of a validator that the pipe's groups leave out", () => {
    expect(inputs.update.properties.password).toEqual({ type: 'string' });
    expect(inputs.create.properties.password).toEqual({ type: 'string', minLength: 8 });
  });

  it.each([
    ['narrow', { password: 'x' }, 'password'],
    ['exposed', { age: 1 }, 'name'],
    ['whitelist', { motto: 'm' }, 'motto'],
    ['whitelist', { checked: { floor: 1 } }, 'checked.floor'],
  ])('refuses for %s what the pipe would strip: %j', async (name, args, path) => {
    expect(await failureOf(name, { name: 'n', ...args })).toContain(`${path}: is not a known`);
  });

  it('gives the handler a list of one item as a list', async () => {
    expect(dataOf(await wire.call('filter', { tags: ['a'] }))).toEqual({ tags: ['a'] });
  });

  it('gives the handler false where Zod coerces the query', async () => {
    expect(dataOf(await wire.call('coerced', { force: false }))).toEqual({ force: false });
  });

  it.each([
    ['purge', { all: false, force: false }],
    ['unconverted', { dry: false, parsed: false }],
    ['converted', { dry: false, parsed: false, on: false }],
  ])('gives %s false, and not a truthy text', async (name, args) => {
    expect(dataOf(await wire.call(name, args))).toEqual(args);
  });

  it('refuses false where a validator refuses its text over REST', async () => {
    expect((await rest(app, 'GET /converted?strict=false')).status).toBe(400);
    expect(await failureOf('converted', { strict: false })).toContain('must be a boolean');
  });

  it('refuses a key that not even an open body is given', async () => {
    expect(await failureOf('note', { id: 7, constructor: 'Ferrari' })).toContain(
      'constructor: is not a known property',
    );
  });

  it('enforces a limit that @McpField() states', async () => {
    expect(await failureOf('profile', { limit: 11 })).toContain('limit: must be <= 10');
  });

  it.each([
    [{ title: 'T', isbn: '978' }],
    [{ title: 'T', note: null, isbn: null, shelf: { city: null } }],
    [{ title: 'T', note: '' }],
  ])('sends %j whole on a PUT, with no remark', async (body) => {
    const route = await rest(app, 'PUT /book', body);
    const answer = await wire.call('book', body);
    expect([dataOf(answer), answer.result.content.length]).toEqual([route.data, 1]);
    expect(route.data).toEqual(body);
  });

  it.each([
    ['book', { edition: 2 }, 'edition: is not a known property'],
    ['book', { isRare: true }, 'isRare: is not a known property'],
    ['book', { shelf: { room: 1 } }, 'shelf.room: is not a known property'],
    ['book', { pages: '' }, 'pages: must be an integer'],
    ['given', { note: null }, 'note: '],
    ['book', { by: null }, 'by: must not be null'],
  ])('refuses a PUT of %s that would lose %j', async (name, args, why) => {
    expect(await failureOf(name, { title: 'T', ...args })).toContain(why);
  });

  it.each([
    ['POST /teams/7/members', { id: 3 }, 'join', { id: 7, body_id: 3 }],
    ['POST /teams/7/notes', { id: 3, a: 1 }, 'note', { id: 7, body_id: 3, a: 1 }],
    ['POST /teams/7/notes', { a: 1 }, 'note', { id: 7, a: 1 }],
    ['PUT /members/7', { id: 7 }, 'replace', { id: '7' }],
    ['PATCH /labels/old', { name: 'new' }, 'rename', { name: 'old', body_name: 'new' }],
    ['PATCH /labels/old', { name: 'old' }, 'rename', { name: 'old' }],
    ['POST /teams/7/kick?id=3', undefined, 'kick', { id: 7, query_id: 3 }],
    ['PATCH /labels?name=old', { name: 'new' }, 'relabel', { name: 'old', body_name: 'new' }],
    ['GET /text?force=false', undefined, 'text', { force: false }],
    ['GET /search', undefined, 'search', {}],
    ['POST /find?query=a&n=1', { b: 2 }, 'find', { query: 'a', query_query: { n: 1 }, b: 2 }],
  ])('sends %s %j for %s %j', async (line, body, name, args) => {
    const route = await rest(app, line, body);
    expect(route.status).toBeLessThan(300);
    expect(dataOf(await wire.call(name, args))).toEqual(route.data);
  });

  it.each(['join', 'lead'])("does not take the team's id for the member's in %s", async (name) => {
    expect(await failureOf(name, { id: 7 })).toContain('body_id: is required');
  });

  it.each([{ force: false }, { force: true }, { raw: false }, { raw: true }, { never: false }])(
    'gives the handler %j under implicit conversion',
    async (flags) => expect(dataOf(await wire.call('flags', flags))).toEqual(flags),
  );

  it.each([
    ['flags', { never: true }, 'never: the route reads no text in a URL as true'],
    ['filter', { where: { force: true } }, 'where: this route cannot read such a value'],
    ['filter', { tags: [] }, 'tags: a URL cannot carry an empty list'],
    ['split', { ids: ['a,b'] }, 'ids: no item may contain ","'],
    ['search', { q: '\ud800' }, 'q: this route cannot read such a value'],
  ])('refuses for %s the query %j, which would arrive as another', async (name, args, why) => {
    expect(await failureOf(name, args)).toContain(why);
  });

  it("sends nested values and lists of one if the app's query parser reads them", async () => {
    const express = new ExpressAdapter().getInstance().set('query parser', 'extended');
    const routerOptions = { querystringParser: express.get('query parser fn') };
    const nesting = await startApp({
      adapter,
      controllers: [ShopsController],
      ...(adapter === 'fastify'
        ? { httpAdapter: new FastifyAdapter({ routerOptions }) }
        : { configure: (nest: any) => nest.set('query parser', 'extended') }),
    });
    const args = { where: { force: false }, tags: ['a'] };
    const answer = await new Wire(nesting.url, 'modern').call('filter', args);
    await nesting.close();
    expect(dataOf(answer)).toEqual(args);
  });
});

describe('the option "args" of a route', () => {
  function boot(args: object) {
    @Controller()
    class TeamsController {
      @McpTool({ args: { ...args } })
      @Post('teams/:id/members')
      join(@Param('id') team: string, @Body() member: Member, @Query('limit') _limit?: string) {
        return { team, member };
      }
    }
    return startApp({ controllers: [TeamsController] });
  }

  it.each([
    [{ id: { value: '7' } }, 'could send a value of that name as "body_id"'],
    [{ limit: { hidden: true } }, '"hidden" is neither an option nor a keyword'],
    [{ limit: { maximum: 10 } }, '"maximum" does not limit a string'],
  ])('fails the boot for %j, which would not hold', async (args, why) => {
    await expect(boot(args)).rejects.toThrow(why);
  });

  it('fails the boot for a fixed value that the body and the query could both take', async () => {
    @Controller()
    class OrdersController {
      @McpTool({ args: { owner: { value: 'me' } } })
      @Patch()
      update(@Query() _filter: object, @Body() _change: object) {}
    }
    await expect(startApp({ controllers: [OrdersController] })).rejects.toThrow(
      '"args.owner" may be meant for the body or for the query',
    );
  });

  it('keeps the namesake of a fixed argument if it says so', async () => {
    const app = await boot({ id: { value: '7' }, body_id: {} });
    const answer = await new Wire(app.url, 'modern').call('join', { body_id: 3 });
    await app.close();
    expect(dataOf(answer)).toEqual({ team: '7', member: { id: 3 } });
  });
});
