import { Ajv2020 } from 'ajv/dist/2020.js';
import { z } from 'zod';
import { compileInput } from '../compile/compile.js';
import { fitForHosts, toolFindings } from './fit-for-hosts.js';

const object = (properties, more?) => ({ type: 'object', properties, ...more });
const fit = (source) => fitForHosts.input(compileInput(source).json);
const [string, integer] = [{ type: 'string' }, { type: 'integer' }];
const DRAFT_07 = { $schema: 'http://json-schema.org/draft-07/schema#' };

it.each([
  ['exclusive-bound', { ...integer, exclusiveMinimum: 0 }, { ...integer, minimum: 1 }, 1, 0],
  [
    'exclusive-bound',
    { ...integer, exclusiveMaximum: 2.5, maximum: 9 },
    { ...integer, maximum: 2 },
    2,
    3,
  ],
  [
    'exclusive-bound',
    { ...integer, exclusiveMinimum: 0, minimum: 5 },
    { ...integer, minimum: 5 },
    5,
    4,
  ],
  [
    'exclusive-bound',
    { type: 'number', exclusiveMinimum: 0, description: 'The price' },
    { type: 'number', minimum: 0, description: 'The price\nMust be greater than 0.' },
    0.5,
    0,
  ],
  [
    'closed-tuple',
    { type: 'array', prefixItems: [string], items: false },
    { type: 'array', prefixItems: [string], items: {}, maxItems: 1 },
    ['a'],
    ['a', 'b'],
  ],
  [
    'lookaround',
    { ...string, pattern: '^(?!x)' },
    { ...string, description: 'Must match /^(?!x)/.' },
    'a',
    'x',
  ],
  [
    'lookaround',
    { ...string, pattern: '(.)\\1' },
    { ...string, description: 'Must match /(.)\\1/.' },
    'aa',
    'ab',
  ],
])('%s: %j is listed in a safe form, and checked as before', (rule, a, safe, good, bad) => {
  const source = object({ a });
  expect(fit(source)).toEqual({
    json: object({ a: safe }),
    findings: [{ rule, isFixed: true, message: '' }],
  });
  expect([good, bad].map((value) => compileInput(source).validate({ a: value }).ok)).toEqual([
    true,
    false,
  ]);
  expect(new Ajv2020({ strict: false }).validate(safe, good)).toBe(true);
});

it("leaves nothing to warn of in Zod's duration, tuple and positive number, even in a tagged union", () => {
  const fields = {
    span: z.iso.duration(),
    pair: z.tuple([z.string()]),
    price: z.number().positive(),
  };
  const variants = ['a', 'b'].map((kind) => z.object({ kind: z.literal(kind), ...fields }));
  const { json, findings } = fit(
    z.object({ ...fields, one: z.discriminatedUnion('kind', variants) }),
  );
  expect(json.properties.span).toEqual({ ...string, format: 'duration' });
  expect(JSON.stringify(json)).not.toMatch(/exclusive|\(\?!|"items":false/);
  expect(findings.filter(({ isFixed }) => !isFixed)).toEqual([]);
});

it('drops a draft-07 $schema from an input and an output, where 2020-12 reads them the same', () => {
  const source = object({ a: string }, DRAFT_07);
  for (const fitted of [fit(source), fitForHosts.output(source)])
    expect(fitted.json).toEqual(object({ a: string }));
});

it.each([
  ['draft-07', object({ a: { type: 'array', items: [string] } }, DRAFT_07)],
  ['property-name', object({ 'filter[name]': string })],
  ['lookaround', object({ a: { not: { pattern: '^(?=x)' } } })],
  ['exclusive-bound', object({ a: { oneOf: [{ exclusiveMinimum: 0 }, { maximum: 0 }] } })],
])('%s: %j has no safe form, and is listed as it is', (rule, source) => {
  expect(fit(source)).toEqual({
    json: source,
    findings: [expect.objectContaining({ rule, isFixed: false })],
  });
});

it.each([
  object({ a: { ...string, pattern: '^\\(?=[(?!](?:a)(?<name>b)\\\\1' } }),
  object({}, { additionalProperties: string }),
])('finds nothing in %j', (source) => {
  expect(fit(source)).toEqual({ json: source, findings: [] });
});

it.each([
  [{ name: 'a.b' }, ['tool-name']],
  [{ name: '2fa_enable' }, ['tool-name']],
  [{ name: '-a' }, ['tool-name']],
  [{ name: 'a'.repeat(54) }, ['full-name']],
  [{ name: 'a', description: 'x'.repeat(2049) }, ['long-description']],
  [{ name: '_'.repeat(53), description: 'x'.repeat(2048) }, []],
])('judges the name and description of a tool (%#)', (tool, rules) => {
  expect(toolFindings(tool, 'orders').map(({ rule }) => rule)).toEqual(rules);
});
