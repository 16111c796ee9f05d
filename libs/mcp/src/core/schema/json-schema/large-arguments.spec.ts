import { Transform, Type } from 'class-transformer';
import * as v from 'class-validator';
import { z } from 'zod';
import { McpField } from '../../../nest/decorators/mcp-field.decorator.js';
import { compileInput, compileOutput } from '../compile/compile.js';

const costly = jest.fn(() => true);
const Costly = (options?) =>
  v.ValidateBy({ name: 'costly', validator: { validate: costly } }, options);
const each = { each: true };
const many = Array.from({ length: 99_000 }, () => '+4722334455');
const trim = ({ value }) => value.trim();
const long = 'a'.repeat(100_000);

beforeEach(() => costly.mockClear());

function dto(...decorators) {
  class Dto {}
  Reflect.decorate(decorators, Dto.prototype, 'value');
  return Dto;
}

class Line {
  @Transform(costly) @Costly() @v.IsString() sku!: string;
}

describe('a large value is refused by its size before any costly check', () => {
  const texts = [v.IsString(each), Costly(each)];
  it.each([
    ['@ArrayMaxSize', dto(v.ArrayMaxSize(10), ...texts, v.IsPhoneNumber(undefined, each)), many],
    ['@ArrayMaxSize, written last', dto(...texts, v.ArrayMaxSize(10)), many],
    ['@McpField', dto(McpField({ maxItems: 10 }), ...texts), many],
    [
      'a bound under @ValidateIf',
      dto(
        v.ValidateIf(({ other }) => !other),
        v.ArrayMaxSize(10),
        ...texts,
      ),
      many,
    ],
    [
      'nested DTOs',
      dto(
        v.ArrayMaxSize(10),
        Type(() => Line),
      ),
      many.map((sku) => ({ sku })),
    ],
    ['@MaxLength', dto(v.MaxLength(10), Costly()), long],
    ['@MaxLength of each item', dto(v.MaxLength(10, each), ...texts), [long]],
    ['a bound after a @Transform', dto(Transform(trim), v.MaxLength(10), Costly()), long],
    [
      'a bound of each item after a @Transform',
      dto(
        Transform(({ value }) => value),
        ...texts,
        v.MaxLength(10, each),
      ),
      [long],
    ],
    [
      'a Zod list of trimmed texts',
      z.object({ value: z.array(z.string().trim().refine(costly)).max(10) }),
      many,
    ],
    ['@IsByteLength', dto(v.IsByteLength(0, 10), Costly()), long],
    ['a Zod array', z.object({ value: z.array(z.string().refine(costly)).max(10) }), many],
    ['a Zod string', z.object({ value: z.string().refine(costly).max(10) }), long],
    [
      'many lists that are each a little too long',
      z.object({ value: z.array(z.array(z.string().refine(costly)).max(10)) }),
      Array.from({ length: 100 }, () => many.slice(0, 100)),
    ],
  ])('%s', (_, source, value) => {
    const input = compileInput(source);
    expect(input.validate(input.convert({ value })).problems).toMatchObject([
      { path: expect.stringMatching(/^value/), message: expect.stringContaining('10') },
    ]);
    expect(costly).not.toHaveBeenCalled();
  });

  it('but passes where one alternative has room for it', () => {
    const list = z.array(z.string());
    const input = compileInput(z.object({ value: z.union([list.max(10), list]) }));
    expect(input.validate({ value: many }).ok).toBe(true);
  });

  it('whichever argument makes the call large', () => {
    const list = z.array(z.string().refine(costly)).max(1);
    const input = compileInput(z.object({ text: z.string(), list }));
    expect(input.validate({ text: long, list: ['a', 'b'] }).problems).toEqual([
      { path: 'list', message: 'must have at most 1 items, not 2', endsSearch: true },
    ]);
    expect(costly).not.toHaveBeenCalled();
  });

  it('and a small one is told all its problems', () => {
    const input = compileInput(dto(v.ArrayMaxSize(1), v.IsEmail({}, each)));
    expect(input.validate({ value: ['a', 'b'] }).problems).toHaveLength(2);
  });
});

describe("the app's own code may cut a large value to size", () => {
  const cut = (value) => value.slice(0, 2);
  const Cut = Transform(({ value }) => cut(value));
  const short = z.string().max(2);
  const Inner = dto(v.MaxLength(2));
  const cutInner = (inner) => Object.assign(inner, { value: cut(inner.value) });
  it.each([
    ['a @Transform of a text', dto(Cut, v.MaxLength(2)), long, 'aa'],
    ['a @Transform of a list', dto(Cut, v.ArrayMaxSize(2), v.IsString(each)), many, cut(many)],
    [
      'a @Transform of a nested DTO',
      dto(
        Type(() => Inner),
        Transform(({ value }) => cutInner(value)),
      ),
      { value: long },
      { value: 'aa' },
    ],
    ['a preprocess', z.object({ value: z.preprocess(cut, short).nullish() }), long, 'aa'],
    [
      'a preprocess of all arguments',
      z.preprocess(cutInner, z.object({ value: short })),
      long,
      'aa',
    ],
    [
      'a preprocess with an id',
      z.object({ value: z.preprocess(cut, short).meta({ id: 'cut' }) }),
      long,
      'aa',
    ],
    ['.trim()', z.object({ value: z.string().trim().max(2) }), 'aa'.padEnd(5000), 'aa'],
    ['.catch()', z.object({ value: short.catch('aa') }), long, 'aa'],
  ])('%s', (_, source, value, read) => {
    const input = compileInput(source);
    expect(input.validate(input.convert({ value }))).toEqual({ ok: true, value: { value: read } });
    expect(JSON.stringify(input.json)).not.toContain('x-');
  });
});

it.each([
  ['Zod', z.object({ id: z.number(), lines: z.array(z.object({ sku: z.string() })) })],
  [
    'plain',
    {
      type: 'object',
      properties: { id: {}, lines: { type: 'array', items: { properties: { sku: {} } } } },
    },
  ],
])(
  'a %s output strips a back-reference and a lazy relation that it does not declare',
  (_, source) => {
    const order = { id: 1, lines: [], customer: Promise.resolve() };
    order.lines.push({ sku: 'a', order });
    expect(compileOutput(source).shape(order).value).toEqual({ id: 1, lines: [{ sku: 'a' }] });
  },
);
