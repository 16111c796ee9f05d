import { Injectable } from '@nestjs/common';
import { toStandardJsonSchema } from '@valibot/to-json-schema';
import { type } from 'arktype';
import { Exclude, Type } from 'class-transformer';
import {
  IsInt,
  IsOptional,
  IsString,
  Min,
  Validate,
  ValidateNested,
  ValidatorConstraint,
} from 'class-validator';
import { McpField, McpTool } from 'nest-mcp-server';
import * as v from 'valibot';
import { z } from 'zod';
import { ADAPTERS, ERAS } from '../../support/app.js';
import { textOf } from '../../support/wire.js';
import { refusal, useApp } from './use-app.js';

const object = (properties, more?) => ({ type: 'object', properties, ...more });

class Line {
  @IsInt() @Min(1) count!: number;
  @IsOptional() @IsString({ each: true }) tags?: string[];
}
const zodLine = z.object({ count: z.int().min(1), tags: z.array(z.string()).optional() });

/** What nestjs-zod's `createZodDto` makes. */
class ZodLine {
  static readonly schema = zodLine;
}

const published = object(
  { count: { type: 'integer', minimum: 1 }, tags: { type: 'array', items: { type: 'string' } } },
  { required: ['count'] },
);

const SCHEMAS = Object.entries<any>({
  dto: Line,
  zod: zodLine,
  'zod-dto': ZodLine,
  valibot: toStandardJsonSchema(
    v.object({
      count: v.pipe(v.number(), v.integer(), v.minValue(1)),
      tags: v.optional(v.array(v.string())),
    }),
  ),
  arktype: type({ count: 'number.integer >= 1', 'tags?': 'string[]' }),
  json: published,
});

@Injectable()
class Stock {
  has = async (sku) => sku === 'A1';
}

@Injectable()
@ValidatorConstraint({ async: true })
class InStock {
  constructor(private readonly stock: Stock) {}
  validate = (sku) => this.stock.has(sku);
  defaultMessage = () => '$value is out of stock';
}

class Item {
  @IsString() @Validate(InStock) sku!: string;
}

class Basket {
  @ValidateNested({ each: true }) @Type(() => Item) items!: Item[];
}

class Routed {
  @IsOptional() @McpField({ header: 'Region' }) region?: string;
  @IsOptional() @IsInt() @McpField({ header: 'Shard' }) shard?: number;
  @IsOptional() @McpField({ header: 'Dry' }) dry?: boolean;
}

class Customer {
  name = 'Ada';
  @Exclude() passwordHash = 'secret';
  balance = { digits: [1, 5], toJSON: () => '1.5' };
  since = new Date(0);
  points = 2n ** 64n;
}

@Injectable()
class Shop {
  @McpTool()
  buy({ items }: Basket) {
    return items.map((item) => item instanceof Item);
  }

  @McpTool()
  route(input: Routed) {
    return input;
  }

  @McpTool()
  carried(line: ZodLine) {
    return line;
  }
}

describe.each(ADAPTERS)('on %s', (adapter) => {
  const app = useApp({
    adapter,
    providers: [Shop, Stock, InStock],
    options: { limits: { depth: 10, problems: 3 } },
  });

  beforeAll(() => {
    const { server } = app;
    for (const [name, input] of SCHEMAS) {
      server.addTool({ name, input, output: input }, (line: any) => ({ ...line, cost: 9 }));
      server.addTool({ name: `${name}_broken`, output: input }, () => ({ count: 0 }));
      server.addPrompt({ name, input }, (line) => line);
      server.addResource({ uri: `${name}://lines/{count}{?tags*}`, input }, (line) => line);
    }
    const customers = () => ({ customers: [new Customer()] });
    server.addTool({ name: 'customers' }, customers);
    server.addPrompt({ name: 'customers' }, customers);
    server.addResource({ uri: 'shop://customers' }, customers);
    server.addTool(
      { name: 'nest', input: object({ value: { type: 'array', items: {} } }) },
      () => 'taken',
    );
    server.addTool(
      { name: 'lines', input: object({ lines: { type: 'array', items: published } }) },
      () => {},
    );
  });

  describe.each(ERAS)('in the %s era', (era) => {
    describe.each(SCHEMAS.map(([name]) => name))('a schema of the kind %s', (name) => {
      it('is published alike as input, as output and as the arguments of a prompt', async () => {
        const { tools } = (await app[era].request('tools/list')).result;
        const tool = tools.find((each) => each.name === name);
        expect(tool).toMatchObject({ inputSchema: published, outputSchema: published });
        expect(JSON.stringify(tool)).not.toContain('$');
        const { prompts } = (await app[era].request('prompts/list')).result;
        expect(prompts.find((each) => each.name === name).arguments).toEqual([
          { name: 'count', required: true },
          { name: 'tags', required: false },
        ]);
      });

      it("converts and checks a tool's arguments, and sends only the declared output, also as text", async () => {
        const { result } = await app[era].call(name, { count: '2', tags: null });
        expect([result.structuredContent, textOf(result)]).toEqual([{ count: 2 }, '{"count":2}']);
        const failure = (await app[era].call(name, { count: 0, tags: [1] })).result;
        expect(failure.isError).toBe(true);
        expect(textOf(failure)).toMatch(/^- count: .*1/m);
        expect(textOf(failure)).toMatch(/^- tags\[0\]: .*string/m);
      });

      it('masks a result that breaks it, and logs the path', async () => {
        const { result } = await app[era].call(`${name}_broken`);
        expect([result.isError, textOf(result)]).toEqual([
          true,
          expect.not.stringContaining('count'),
        ]);
        expect(app.logs.at(-1)).toContain('The result breaks the declared output. count: ');
      });

      it("converts and checks a prompt's arguments and a template's variables", async () => {
        const get = (args) => app[era].request('prompts/get', { name, arguments: args });
        const read = (rest) =>
          app[era].request('resources/read', { uri: `${name}://lines/${rest}` });
        const expected = { count: 2, tags: ['a', '7'] };
        const { messages } = (await get({ count: '2', tags: '["a","7"]' })).result;
        expect(JSON.parse(messages[0].content.text)).toEqual(expected);
        expect(JSON.parse((await read('2?tags=a&tags=7')).result.contents[0].text)).toEqual(
          expected,
        );
        for (const answer of [await get({}), await get({ count: '0' }), await read('two')]) {
          expect(answer).toMatchObject(refusal(200, -32602, '- count: '));
        }
      });
    });

    it("a class that carries a Standard Schema stands for it as a handler's parameter", async () => {
      expect(textOf((await app[era].call('carried', { count: '3' })).result)).toBe('{"count":3}');
    });

    it('a nested DTO is an instance, and its async validator has its dependencies', async () => {
      const buy = async (...skus) =>
        textOf((await app[era].call('buy', { items: skus.map((sku) => ({ sku })) })).result);
      expect(await buy('A1')).toBe('[true]');
      expect(await buy('A1', 'B2')).toBe(
        'Invalid arguments for buy:\n- items[1].sku: B2 is out of stock',
      );
    });

    it('@Exclude() and toJSON hold at depth, in a tool, a prompt and a resource', async () => {
      const texts = [
        textOf((await app[era].call('customers')).result),
        (await app[era].request('prompts/get', { name: 'customers' })).result.messages[0].content
          .text,
        (await app[era].request('resources/read', { uri: 'shop://customers' })).result.contents[0]
          .text,
      ];
      const customer = {
        name: 'Ada',
        balance: '1.5',
        since: '1970-01-01T00:00:00.000Z',
        points: '18446744073709551616',
      };
      for (const text of texts) expect(JSON.parse(text)).toEqual({ customers: [customer] });
    });

    it('JSON in a string may nest as deep as it could outside one, and no deeper', async () => {
      const nested = (levels) => '['.repeat(levels) + ']'.repeat(levels);
      const send = (value) => app[era].call('nest', { value });
      for (const value of [nested(7), JSON.parse(nested(7))])
        expect(textOf((await send(value)).result)).toBe('taken');
      expect(await send(JSON.parse(nested(8)))).toMatchObject(refusal(400, -32600, 'limits.depth'));
      expect(textOf((await send(nested(8))).result)).toContain(
        'value: must be an array, not a string',
      );
    });

    it.each([
      ['lines', { lines: Array(5).fill({}) }, '- and 2 more (limits.problems)'],
      ['lines', { lines: Array(3000).fill({}) }, '- and perhaps more: checking stopped early'],
      ['buy', { items: Array(10_001).fill({}) }, '- and at least 9997 more (limits.problems)'],
    ])('problems that are not listed are counted truthfully (%#)', async (name, args, last) => {
      expect(
        textOf((await app[era].call(name, args)).result)
          .split('\n')
          .at(-1),
      ).toBe(last);
    });

    describe('an argument with x-mcp-header', () => {
      const route = (args, name?, value?) =>
        app[era].call('route', args, { headers: name && { [`mcp-param-${name}`]: value } });

      it.each([
        [{ region: 'eu' }, 'region', 'eu'],
        [{ region: ' zoë\n' }, 'region', `=?base64?${Buffer.from(' zoë\n').toString('base64')}?=`],
        [{ shard: 42 }, 'shard', '42.0'],
        [{ shard: -Number.MAX_SAFE_INTEGER }, 'shard', '-9007199254740991'],
        [{ dry: false }, 'dry', 'false'],
        [{}, 'other', 'ignored'],
      ])('passes as %j with the header %s: %s', async (args, name, value) => {
        expect(JSON.parse(textOf((await route(args, name, value)).result))).toEqual(args);
      });

      it.each([
        [{ region: 'eu' }, 'Region', 'EU'],
        [{ region: 'eu' }, 'Region', '=?base64?ZXU?='],
        [{ region: 'é' }, 'Region', 'é'],
        [{ region: null }, 'Region', 'eu'],
        [{ shard: 42 }, 'Shard', '0x2a'],
        [{ shard: 2 ** 53 }, 'Shard', '9007199254740993'],
        [{ shard: 2 ** 53 }, 'Shard', '9007199254740992'],
        [{ dry: true }, 'Dry', 'True'],
      ])('is refused as %j with the header %s: %s', async (args, name, value) => {
        expect(await route(args, name, value)).toMatchObject(
          refusal(400, -32020, `Mcp-Param-${name}`),
        );
      });

      it('needs its header in the modern era only, and never for null', async () => {
        const expected =
          era === 'modern'
            ? refusal(400, -32020, 'Mcp-Param-Region header is missing')
            : { status: 200 };
        expect(await route({ region: 'eu' })).toMatchObject(expected);
        expect(textOf((await route({ region: null })).result)).toBe('{}');
      });
    });
  });

  it('a class may not carry a Standard Schema and have validators too', () => {
    class Both extends ZodLine {
      @IsInt() count!: number;
    }
    expect(() => app.server.addTool({ name: 'both', input: Both }, () => {})).toThrow(
      'Both has a static "schema" and also validators',
    );
    expect(() => app.server.addTool({ name: 'list', output: [ZodLine] }, () => {})).toThrow(
      'z.array(ZodLine.schema)',
    );
  });
});
