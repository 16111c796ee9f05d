import { toStandardJsonSchema } from '@valibot/to-json-schema';
import { type } from 'arktype';
import { Exclude } from 'class-transformer';
import * as v from 'valibot';
import { z } from 'zod';
import { McpField } from '../../../nest/decorators/mcp-field.decorator.js';
import { fitForHosts } from '../hosts/fit-for-hosts.js';
import { compileInput, compileOutput } from './compile.js';

const object = (properties, more?) => ({ type: 'object', properties, ...more });
const string = { type: 'string' };
const warningsOf = (source) =>
  fitForHosts.input(compileInput(source).json).findings.map(({ message }) => message);
const run = (source, args) => compileInput(source).validate(compileInput(source).convert(args));

describe.each([
  [
    'Zod',
    z.object({ lines: z.array(z.object({ count: z.number() })), note: z.string().optional() }),
  ],
  ['ArkType', type({ lines: type({ count: 'number' }).array(), 'note?': 'string' })],
  [
    'Valibot',
    toStandardJsonSchema(
      v.object({ lines: v.array(v.object({ count: v.number() })), note: v.optional(v.string()) }),
    ),
  ],
  [
    'JSON Schema',
    object(
      {
        lines: {
          type: 'array',
          items: object({ count: { type: 'number' } }, { required: ['count'] }),
        },
        note: string,
      },
      { required: ['lines'] },
    ),
  ],
])('%s', (_, source) => {
  it('is published', () => {
    const line = object({ count: { type: 'number' } }, { required: ['count'] });
    expect(compileInput(source).json).toEqual(
      object({ lines: { type: 'array', items: line }, note: string }, { required: ['lines'] }),
    );
    expect(warningsOf(source)).toEqual([]);
  });

  it('converts and validates at once', () => {
    expect(run(source, { lines: '[{"count":"2"}]', note: null })).toEqual({
      ok: true,
      value: { lines: [{ count: 2 }] },
    });
  });

  it('names each path and what was expected', () => {
    expect(run(source, { lines: [{ count: 1 }, { count: 'x' }], note: 1 }).problems).toEqual([
      { path: 'lines[1].count', message: expect.stringContaining('number') },
      { path: 'note', message: expect.stringContaining('string') },
    ]);
  });

  it('sends of a result only what is declared and not excluded', () => {
    class Entity {
      lines = [{ count: 1, cost: 2 }];
      @Exclude() note = 'secret';
      extra = 1;
    }
    const output = compileOutput(source);
    expect(output.shape(new Entity())).toEqual({ ok: true, value: { lines: [{ count: 1 }] } });
    expect(output.shape({ lines: [{ count: '1' }] }).problems).toMatchObject([
      { path: 'lines[0].count' },
    ]);
  });
});

describe('a Standard Schema', () => {
  it('gives the handler its parsed value, after any async check', async () => {
    const schema = z
      .object({ size: z.string().transform((text) => text.length), page: z.number().default(1) })
      .refine(async ({ size }) => size > 1);
    expect(await run(schema, { size: 'ab' })).toEqual({ ok: true, value: { size: 2, page: 1 } });
    expect((await run(schema, { size: 'a' })).ok).toBe(false);
  });

  it('has a $ref only where it is recursive', () => {
    const name = z.string().meta({ id: 'Name' });
    const tree = z
      .object({
        name,
        get children() {
          return z.array(tree);
        },
      })
      .meta({ id: 'Tree' });
    const source = z.object({ owner: name.describe('Who'), tree });
    const { json } = compileInput(source);
    expect(json.properties).toEqual({
      owner: { ...string, description: 'Who' },
      tree: { $ref: '#/$defs/Tree' },
    });
    expect(Object.keys(json.$defs)).toEqual(['Tree']);
    expect(json.$defs.Tree.properties.name).toEqual(string);
    expect(warningsOf(source)).toEqual([]);
    expect(compileInput(tree).json).toMatchObject(object({ name: string }));
  });

  it('has items on every array and properties at its root', () => {
    expect(compileInput(type({ list: 'unknown[]' })).json.properties.list).toEqual({
      type: 'array',
      items: {},
    });
    expect(compileInput(z.record(z.string(), z.number())).json).toMatchObject(object({}));
  });

  it('may be a union of objects, with a warning', () => {
    const source = z.union([z.object({ id: z.number() }), z.object({ name: z.string() })]);
    const input = compileInput(source);
    expect(input.json).toMatchObject(object({}));
    expect(warningsOf(source)).toEqual([expect.stringContaining('"anyOf" at its root')]);
    expect(input.convert({ id: '1' })).toEqual({ id: 1 });
  });

  it.each([
    [v.object({}), 'toStandardJsonSchema'],
    [z.object({ at: z.date() }), 'ISO string'],
    [z.string(), '"type": "object" at its root'],
    [{ name: z.string() }, 'z.object({ name: ... })'],
  ])('fails at boot if it cannot be published (%#)', (source, message) => {
    expect(() => compileInput(source)).toThrow(message);
  });
});

describe('plain JSON Schema', () => {
  it('is published as written, with warnings', () => {
    const source = object(
      { a: { $ref: '#/$defs/a' }, b: { type: 'array' } },
      { $defs: { a: string } },
    );
    expect(JSON.stringify(compileInput(source).json)).toBe(JSON.stringify(source));
    expect(warningsOf(source)).toEqual([
      expect.stringContaining('"$ref" at #/properties/a'),
      expect.stringContaining('#/properties/b has no "items"'),
    ]);
    expect(warningsOf({ type: 'object' })).toEqual([expect.stringContaining('no "properties"')]);
  });

  it('is checked in its own dialect', () => {
    const draft7 = object(
      { pair: { type: 'array', items: [string, { type: 'integer' }] } },
      { $schema: 'http://json-schema.org/draft-07/schema#' },
    );
    expect(run(draft7, { pair: ['1', '2'] }).value).toEqual({ pair: ['1', 2] });
    expect(run(draft7, { pair: [1] }).problems).toMatchObject([{ path: 'pair[0]' }]);
    const modern = object(
      { a: { $ref: '#text' } },
      {
        $schema: 'https://json-schema.org/draft/2020-12/schema',
        $defs: { a: { $anchor: 'text', ...string } },
        unevaluatedProperties: false,
      },
    );
    expect(run(modern, { a: 1, b: 1 }).problems.map(({ path }) => path)).toEqual(['a', 'b']);
  });

  it('may share its $id with another', () => {
    const [first, second] = ['string', 'boolean'].map((name) =>
      object({ a: { type: name } }, { $id: 'urn:example:same', id: 'legacy' }),
    );
    expect([first, second].map((source) => run(source, { a: true }).ok)).toEqual([false, true]);
  });

  it('holds as it was given, though the app changes it and gives it again', () => {
    const source = object({ a: { enum: ['old'] } });
    const compile = () => [compileInput(source), compileOutput(source)] as const;
    const takesNew = ([input, output]: ReturnType<typeof compile>) => [
      JSON.stringify([input.json, output.json]).includes('new'),
      input.validate({ a: 'new' }).ok,
      output.shape({ a: 'new' }).ok,
    ];
    const before = compile();
    expect(takesNew(before)).toEqual([false, false, false]);
    source.properties.a.enum = ['new'];
    expect(takesNew(compile())).toEqual([true, true, true]);
    expect(takesNew(before)).toEqual([false, false, false]);
  });

  it.each(['number', 'integer'])('takes 1e999 for no %s', (name) => {
    expect(run(object({ a: { type: name } }), JSON.parse('{"a":1e999}')).ok).toBe(false);
  });

  it.each([
    [0.01, 1234567.89, true],
    [0.01, -98765432109.87, true],
    [0.1, 0.1 + 0.2, true],
    [1e-8, 20999999.9769, true],
    [0.01, 1234567.891, false],
    [2, 1e15 + 1, false],
  ])('takes for a multiple of %d the number %d: %s', (multipleOf, a, isMultiple) => {
    expect(run(object({ a: { multipleOf } }), { a }).problems).toEqual(
      isMultiple ? undefined : [{ path: 'a', message: `must be multiple of ${multipleOf}` }],
    );
  });

  it('says what was expected', () => {
    const source = object(
      { a: { enum: ['x', 'y'] }, 'b/c': { ...string, format: 'email' } },
      { required: ['toString'], additionalProperties: false },
    );
    expect(run(source, { a: 'z', 'b/c': 'no', d: 1 }).problems).toEqual([
      { path: 'toString', message: 'is required' },
      { path: 'd', message: 'is not a known property' },
      { path: 'a', message: 'must be one of "x", "y"' },
      { path: 'b/c', message: 'must match format "email"' },
    ]);
  });

  it.each([3, 300])('judges a value in the same way against an enum of %i choices', (length) => {
    const choices = [null, 0, { a: 1, b: [2] }, ...Array.from({ length }, (_, at) => `v${at}`)];
    const source = object({ value: { enum: choices } });
    for (const value of [null, 0, -0, { b: [2], a: 1 }, 'v2']) {
      expect(run(source, { value }).ok).toBe(true);
    }
    const message = `must be one of ${choices.map((each) => JSON.stringify(each)).join(', ')}`;
    for (const value of ['null', false, { a: 1 }, '{"a":1,"b":[2]}', 'v']) {
      expect(run(source, { value }).problems).toEqual([{ path: 'value', message }]);
    }
  });

  it('copes with very many items, and says that it stopped at the first problem', () => {
    const source = object({
      list: { type: 'array', uniqueItems: true, items: { required: ['id'] } },
    });
    const list = Array.from({ length: 50_000 }, (_, id) => ({ id, odd: id % 2 }));
    expect(run(source, { list }).ok).toBe(true);
    expect(run(source, { list: [...list, { odd: 1, id: 7 }] }).problems).toEqual([
      { path: 'list', message: 'must not have duplicate items', endsSearch: true },
    ]);
    expect(run(source, { list: list.map(() => ({})) }).problems).toEqual([
      { path: 'list[0].id', message: 'is required', endsSearch: true },
    ]);
  });

  it.each([
    [{ $schema: 'http://json-schema.org/draft-04/schema#' }, 'Use 2020-12 or draft-07'],
    [object({ a: { $ref: 'other.json' } }), 'no schema is fetched'],
    [object({ a: { $ref: '#/$defs/gone' } }), '"#/$defs/gone" at #/properties/a'],
    [object({ a: { type: 'text' } }), '#/properties/a/type'],
    [object({ a: { pattern: '(' } }), 'Invalid regular expression'],
    [{ $async: true }, '"$async"'],
    [object({ a: { nullable: true } }), 'needs a "type"'],
    [object({ a: { enum: [] } }), 'is empty'],
    [object({ a: z.string().max(1) }), '"a" is a class, a function or a Standard Schema'],
    [object({ a: v.string(), b: z.toJSONSchema(z.string()) }), '"a" is a class'],
    [object({ a: z.toJSONSchema(z.string()), b: type('string') }), '"b" is a class'],
    [object({ a: { type: String } }), '"type" is a class'],
  ])('fails at boot: %j', (source, message) => {
    expect(() => compileInput({ type: 'object', ...source })).toThrow(message);
    expect(() => compileOutput(source)).toThrow(message);
  });

  it('may have any root as an output, and keeps the members that it invites', () => {
    const shape = (source, result) => compileOutput(source).shape(result).value;
    expect(shape(string, new Date(0))).toBe('1970-01-01T00:00:00.000Z');
    const result = { a: 'x', b: 'y' };
    expect(shape({ type: 'object' }, result)).toEqual(result);
    expect(shape(object({ a: string }, { additionalProperties: string }), result)).toEqual(result);
    expect(
      shape({ allOf: [object({ a: string }), object({ b: string })] }, { ...result, c: 1 }),
    ).toEqual(result);
    expect(shape(object({ a: string }, { additionalProperties: false }), result)).toEqual({
      a: 'x',
    });
  });
});

describe('x-mcp-header', () => {
  const header = (name, kind = 'string') => ({ type: kind, 'x-mcp-header': name });

  it('is found in every kind of schema, at any depth of properties', () => {
    class Target {
      @McpField({ header: 'Region' }) region!: string;
    }
    class Query {
      @McpField() target!: Target;
    }
    const zod = z.object({
      target: z.object({ region: z.string().meta({ 'x-mcp-header': 'Region' }) }),
    });
    for (const source of [Query, zod, object({ target: object({ region: header('Region') }) })]) {
      expect(compileInput(source).headers).toEqual([
        { name: 'Region', path: ['target', 'region'] },
      ]);
    }
  });

  it('names the DTO that has a faulty one', () => {
    class Query {
      @McpField({ header: 'Ratio' }) ratio!: number;
    }
    expect(() => compileInput(Query)).toThrow(/^Query: .* at #\/properties\/ratio .*"integer"/);
  });

  it('is not seen in data', () => {
    expect(compileInput(object({ 'x-mcp-header': { default: header('A') } })).headers).toEqual([]);
  });

  it.each([
    [{ a: header('') }, 'no HTTP header name'],
    [{ a: header('A B') }, 'no HTTP header name'],
    [{ a: header('A\n') }, 'no HTTP header name'],
    [{ a: header(1) }, 'no HTTP header name'],
    [{ a: header('Id'), b: header('ID') }, '"a" and "b" have the same'],
    [{ a: header('A', 'number') }, '"string", "integer" or "boolean"'],
    [{ a: header('A', ['string', 'null']) }, '"string", "integer" or "boolean"'],
    [{ a: { type: 'array', items: object({ b: header('A') }) } }, 'through "properties" alone'],
    [{ a: { anyOf: [header('A')] } }, 'through "properties" alone'],
    [{ a: { $defs: { b: header('A') } } }, 'through "properties" alone'],
  ])('fails at boot: %j', (properties, message) => {
    expect(() => compileInput(object(properties))).toThrow(message);
  });
});
