import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { Ajv2020 } from 'ajv/dist/2020.js';
import addFormats from 'ajv-formats';
import * as classValidator from 'class-validator';
import fc from 'fast-check';
import { McpField } from '../../../nest/decorators/mcp-field.decorator.js';
import { compileInput } from '../compile/compile.js';

const validators = Object.fromEntries(Object.entries(classValidator));

class Point {
  @McpField() x!: number;
}

const text = (keywords) => ({ type: 'string', ...keywords });
const number = (keywords) => ({ type: 'number', ...keywords });
const list = (keywords) => ({ type: 'array', items: { type: 'string' }, ...keywords });
const patterned = text({ pattern: expect.any(String) });

// Each row: the validator's arguments, the schema, a value that passes and one that fails.
const EXACT = {
  IsDefined: [[], text(), '', null],
  Equals: [['a'], text({ enum: ['a'] }), 'a', 'b'],
  NotEquals: [['a'], text({ not: { enum: ['a'] } }), 'b', 'a'],
  IsIn: [[['a', 'b']], text({ enum: ['a', 'b'] }), 'b', 'c'],
  IsNotIn: [[['a', 'b']], text({ not: { enum: ['a', 'b'] } }), 'c', 'b'],
  IsEnum: [[{ A: 'a', B: 1, 1: 'B' }], { type: ['string', 'integer'], enum: ['a', 1] }, 1, 'B'],
  IsBoolean: [[], { type: 'boolean' }, false, 0],
  IsDate: [[], text({ format: 'date-time' }), '2030-01-31T09:30:00Z', '2030-02-30T09:30:00Z'],
  IsObject: [[], { type: 'object' }, {}, []],
  IsNotEmptyObject: [[], { type: 'object', minProperties: 1 }, { a: 1 }, {}],
  IsInstance: [
    [Point],
    { type: 'object', properties: { x: number() }, required: ['x'] },
    { x: 1 },
    {},
  ],
  IsNumber: [[], number(), 1.5, 'a'],
  IsInt: [[], { type: 'integer' }, 1, 1.5],
  Min: [[2], number({ minimum: 2 }), 2, 1.9],
  Max: [[2], number({ maximum: 2 }), 2, 2.1],
  IsPositive: [[], number({ exclusiveMinimum: 0 }), 0.1, 0],
  IsNegative: [[], number({ exclusiveMaximum: 0 }), -0.1, 0],
  IsDivisibleBy: [[3], number({ multipleOf: 3 }), 9, 10],
  IsLatitude: [[], number({ minimum: -90, maximum: 90 }), -90, 90.1],
  IsLongitude: [[], number({ minimum: -180, maximum: 180 }), 180, -180.1],
  IsString: [[], text(), '', 1],
  IsEmpty: [[], text({ maxLength: 0 }), '', 'a'],
  IsNotEmpty: [[], text({ minLength: 1 }), 'a', ''],
  Length: [[2, 3], text({ minLength: 2, maxLength: 3 }), 'abc', 'a'],
  MinLength: [[2], text({ minLength: 2 }), 'ab', '😀'],
  MaxLength: [[2], text({ maxLength: 2 }), '😀😀', 'abc'],
  Matches: [[/^a+$/], text({ pattern: '^a+$' }), 'aa', 'b'],
  Contains: [['a.b'], text({ pattern: 'a\\.b' }), 'xa.b', 'axb'],
  NotContains: [['a.b'], text({ not: text({ pattern: 'a\\.b' }) }), 'axb', 'xa.b'],
  IsAlpha: [[], patterned, 'aZ', 'é'],
  IsAlphanumeric: [[], patterned, 'aZ0', 'a_'],
  IsAscii: [[], patterned, 'a~', 'é'],
  IsBase58: [[], patterned, '1Az', '0'],
  IsBooleanString: [[], text({ enum: ['true', 'false', '1', '0'] }), '1', 'yes'],
  IsEthereumAddress: [[], patterned, `0x${'aF'.repeat(20)}`, '0x1'],
  IsFirebasePushId: [[], patterned, '-M_0'.repeat(5), 'short'],
  IsHash: [['sha1'], patterned, 'aF'.repeat(20), 'aF'.repeat(16)],
  IsHexadecimal: [[], patterned, '0xfF', 'g'],
  IsHexColor: [[], patterned, '#a0F1', '#a0F12'],
  IsMilitaryTime: [[], patterned, '23:59', '24:00'],
  IsMongoId: [[], patterned, '0a'.repeat(12), '0a'],
  IsNumberString: [[], patterned, '-1.5', '1e3'],
  IsOctal: [[], patterned, '0o17', '8'],
  IsArray: [[], list(), [], {}],
  ArrayNotEmpty: [[], list({ minItems: 1 }), ['a'], []],
  ArrayMinSize: [[2], list({ minItems: 2 }), ['a', 'b'], ['a']],
  ArrayMaxSize: [[1], list({ maxItems: 1 }), ['a'], ['a', 'b']],
  ArrayUnique: [[], list({ uniqueItems: true }), ['a', 'b'], ['a', 'a']],
  ArrayContains: [[['a']], list({ allOf: [{ contains: { const: 'a' } }] }), ['b', 'a'], ['b']],
  ArrayNotContains: [
    [['a']],
    list({ not: { type: 'array', items: {}, contains: { enum: ['a'] } } }),
    ['b'],
    ['b', 'a'],
  ],
};

const HINTED = {
  IsEmail: [[], text({ format: 'email' }), 'ada@example.com', 'ada'],
  IsUrl: [[], text({ format: 'uri' }), 'https://example.com', 'no url'],
  IsUUID: [[], text({ format: 'uuid' }), '3f2b8c1e-5d4a-4b6f-9a7c-1e2d3c4b5a69', '3f2b'],
  IsFQDN: [[], text({ format: 'hostname' }), 'example.com', 'a b'],
  IsIP: [['6'], text({ format: 'ipv6' }), '::1', '127.0.0.1'],
  IsDateString: [[], text({ format: 'date-time' }), '2030-01-31T09:30:00Z', 'soon'],
  IsISO8601: [[], text({ format: 'date-time' }), '2030-01-31T09:30:00Z', 'soon'],
  IsRFC3339: [[], text({ format: 'date-time' }), '2030-01-31T09:30:00Z', '2030-01-31'],
  IsBase32: [[], text({ contentEncoding: 'base32' }), 'MFRGG===', '1'],
  IsBase64: [[], text({ contentEncoding: 'base64' }), 'YQ==', '?'],
  IsJSON: [[], text({ contentMediaType: 'application/json' }), '{}', '{'],
};

// These have no rule of their own: they attach one, or say when the others run.
const PLUMBING = `Allow IsOptional Validate ValidateBy ValidateIf ValidateNested ValidatePromise
  ValidatorConstraint Validator ValidationError ValidationTypes MetadataStorage`.split(/\s+/);

const manual = readFileSync(join(process.cwd(), 'docs/reference/schemas.md'), 'utf8');
const namedUnder = (heading) => {
  const section = manual.split(/^#+ /m).find((part) => part.startsWith(heading));
  return [...section.matchAll(/`([A-Z]\w+)`/g)].map(([, name]) => name);
};
const unpublished = namedUnder('Checked but not published');

const ajv = addFormats(new Ajv2020({ strict: false }));

function inputWith(name, args, schema?) {
  class Dto {}
  const untyped = { IsLatitude: Number, IsLongitude: Number };
  const hasNoType = /^(IsDefined|NotEquals|IsNotIn|IsEmpty|IsNotEmpty)$/.test(name);
  Reflect.defineMetadata(
    'design:type',
    hasNoType ? String : (untyped[name] ?? Object),
    Dto.prototype,
    'value',
  );
  validators[name](...args)(Dto.prototype, 'value');
  if (schema?.type === 'array') validators.IsString({ each: true })(Dto.prototype, 'value');
  return compileInput(Dto);
}

describe("class-validator's built-in validators", () => {
  it('are each expressed, or listed in the manual as checked but not published', () => {
    const all = Object.keys(validators).filter(
      (name) =>
        /^[A-Z]/.test(name) && typeof validators[name] === 'function' && !PLUMBING.includes(name),
    );
    const expressed = Object.keys({ ...EXACT, ...HINTED });
    expect(new Set([...expressed, ...unpublished])).toEqual(new Set(all));
    expect(new Set(namedUnder('Built-in validators'))).toEqual(new Set(expressed));
  });

  it.each(Object.entries({ ...EXACT, ...HINTED }))(
    '%s is published and checked',
    (name, [args, schema, good, bad]) => {
      const input = inputWith(name, args, schema);
      expect(input.json.properties.value).toEqual(schema);
      expect([good, bad].map((value) => input.validate({ value }).ok)).toEqual([true, false]);
      expect(ajv.validate(input.json, { value: good })).toBe(true);
      if (name in EXACT) expect(ajv.validate(input.json, { value: bad })).toBe(false);
    },
  );

  it.each(Object.entries(EXACT).filter(([, row]) => row[1] === patterned))(
    'the pattern of %s accepts what the validator does',
    (name, [args, , good]) => {
      const input = inputWith(name, args);
      const published = ajv.compile(input.json);
      const edit = fc.tuple(
        fc.nat(good.length),
        fc.nat(2),
        fc.constantFrom('', ...'0178aAfFgGhHlIoOxXzé#:.+-_ \n'.split('')),
      );
      const nearby = fc
        .array(edit, { maxLength: 3 })
        .map((edits) =>
          edits.reduce(
            (value, [at, cut, put]) => value.slice(0, at) + put + value.slice(at + cut),
            good,
          ),
        );
      fc.assert(
        fc.property(nearby, (value) => published({ value }) === input.validate({ value }).ok),
        { seed: 3, numRuns: 1000 },
      );
    },
  );

  it.each(unpublished)('%s publishes its type, and is checked', (name) => {
    const isDate = name.endsWith('Date');
    const args = {
      MinDate: [new Date('2040-01-01')],
      MaxDate: [new Date('2020-01-01')],
      IsByteLength: [1, 2],
      IsIdentityCard: ['ES'],
      IsPassportNumber: ['US'],
      IsPostalCode: ['US'],
    };
    const refused = { IsHalfWidth: 'Ａ' }[name] ?? (isDate ? '2030-01-31' : 'No good');
    const input = inputWith(name, args[name] ?? []);
    expect(input.json.properties.value).toEqual(text(isDate && { format: 'date-time' }));
    expect(input.validate({ value: refused }).problems).toEqual([
      { path: 'value', message: expect.any(String) },
    ]);
  });

  it.each([
    ['Matches', [/a/i]],
    ['Matches', ['a', 'i']],
    ['Matches', [new RegExp('\\_')]],
    ['IsAlpha', ['de-DE']],
    ['IsIP', []],
    ['MinLength', [3, { validateIf: () => true }]],
  ])('%s with %p publishes no keyword that would say something else', (name, args) => {
    expect(inputWith(name, args).json.properties.value).toEqual(text());
  });

  it('gives a problem where a validator throws on an odd value', () => {
    expect(inputWith('IsEmail', []).validate({ value: '\ud800@example.com' }).ok).toBe(false);
    expect(inputWith('IsNumber', [{ maxDecimalPlaces: 2 }]).validate({ value: 1e-7 }).ok).toBe(
      false,
    );
  });
});

it.each(
  'md4 md5 sha1 sha256 sha384 sha512 ripemd128 ripemd160 tiger128 tiger160 tiger192 crc32 crc32b'.split(
    ' ',
  ),
)('publishes for @IsHash(%j) the one length that it takes', (algorithm) => {
  const input = inputWith('IsHash', [algorithm]);
  const texts = Array.from({ length: 130 }, (_, length) => 'a'.repeat(length));
  const taken = texts.filter((value) => input.validate({ value }).ok);
  expect(taken).toHaveLength(1);
  expect(input.json.properties.value.pattern).toBe(`^[0-9a-fA-F]{${taken[0].length}}$`);
});
