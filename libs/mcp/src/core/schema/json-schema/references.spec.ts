import { Ajv2020 } from 'ajv/dist/2020.js';
import fc from 'fast-check';
import { compileInput } from '../compile/compile.js';
import { fitForHosts, makePortable } from '../hosts/fit-for-hosts.js';

const object = (properties, more?) => ({ type: 'object', properties, ...more });
const [string, integer] = [{ type: 'string' }, { type: 'integer' }];
const validatorOf = (schema) =>
  new Ajv2020({ strict: false, validateSchema: false, meta: false }).compile(schema);

const own = (item, $id = 'https://example.com/part') =>
  object({ n: { $ref: '#/$defs/item' } }, { $id, $defs: { item } });
const list = {
  $id: 'list',
  type: 'array',
  items: { $dynamicRef: '#item' },
  $defs: { item: { $dynamicAnchor: 'item' } },
};
const listOf = ($id, item) => ({
  $id,
  $ref: 'list',
  $defs: { item: { $dynamicAnchor: 'item', ...item } },
});

it.each([
  [
    'a property with its own $id and $defs',
    object({ a: own(integer) }),
    { a: { n: 1 } },
    { a: { n: true } },
  ],
  [
    "an inner definition with the name of the root's",
    object({ a: own(integer) }, { $defs: { item: { type: 'boolean' } } }),
    { a: { n: 1 } },
    { a: { n: true } },
  ],
  [
    'a relative $id',
    object(
      { a: { $ref: 'https://example.com/b/n' } },
      { $id: 'https://example.com/b/root', $defs: { n: { $id: 'n', ...integer } } },
    ),
    { a: 1 },
    { a: true },
  ],
  [
    "a reference by the root's own $id",
    object(
      { a: { $ref: 'root#/$defs/n' } },
      { $id: 'https://example.com/root', $defs: { n: integer } },
    ),
    { a: 1 },
    { a: true },
  ],
  [
    'one $id twice',
    object({ a: own(integer), b: own(string) }),
    { a: { n: 1 }, b: { n: 'x' } },
    { b: { n: 1 } },
  ],
  [
    'a $dynamicRef to a definition',
    object({ a: { $dynamicRef: '#n' } }, { $defs: { n: { $dynamicAnchor: 'n', ...integer } } }),
    { a: 1 },
    { a: {} },
  ],
  [
    'a $dynamicRef that depends on the way to it',
    object({ a: listOf('numbers', integer), b: listOf('texts', string) }, { $defs: { list } }),
    { a: [1], b: ['x'] },
    { a: [1], b: [1] },
  ],
  [
    'nullable: false beside a type with null',
    object({ a: { type: ['string', 'null'], nullable: false } }),
    { a: null },
    { a: 1 },
  ],
])("%s is judged rightly, by us and by a client's validator", (_, source, good, bad) => {
  const input = compileInput(source);
  const listed = validatorOf(fitForHosts.input(input.json).json);
  expect([good, bad].map((args) => input.validate(args).ok)).toEqual([true, false]);
  expect([good, bad].map((args) => listed(args))).toEqual([true, false]);
});

it("converts an argument by the definition under its own $id, or else by the root's", () => {
  const moved = { ...own(integer, 'moved'), $defs: undefined };
  const input = compileInput(
    object({ a: own(integer), b: moved }, { $defs: { item: { type: 'boolean' } } }),
  );
  expect(input.validate(input.convert({ a: { n: '1' }, b: { n: 'true' } })).value).toEqual({
    a: { n: 1 },
    b: { n: true },
  });
});

it('inlining keeps the verdicts of generated schemas', () => {
  const keywords = (inner) =>
    fc
      .array(
        fc.oneof(
          fc.constantFrom(
            ...['object', 'array', 'integer', 'string'].map((type) => ({ type })),
            { minimum: 1 },
            { minimum: 2 },
            { enum: [1, 'a'] },
            { enum: [2, 'a'] },
            { required: ['a'] },
            { required: ['b'] },
            { description: 'Text' },
            { additionalProperties: false },
            { unevaluatedProperties: false },
          ),
          ...['a', 'b'].map((key) => inner.map((schema) => ({ properties: { [key]: schema } }))),
          inner.map((items) => ({ items })),
          inner.map((first) => ({ prefixItems: [first] })),
          inner.map((not) => ({ not })),
          fc.tuple(inner, inner).map((allOf) => ({ allOf })),
        ),
        { maxLength: 2 },
      )
      .map((parts) => Object.assign({}, ...parts));
  const leaf = fc.oneof(fc.boolean(), keywords(fc.boolean()));
  const referring = (inner, ...refs) =>
    fc
      .tuple(keywords(inner), fc.constantFrom(...refs))
      .map(([schema, $ref]) => ({ ...schema, $ref }));
  const toLeaf = referring(leaf, '#/$defs/leaf', '#/$defs/outer/$defs/leaf');
  const toAny = referring(toLeaf, '#/$defs/outer', '#/$defs/leaf', '#/$defs/outer/$defs/tree');
  const schemas = fc.tuple(toAny, toLeaf, leaf, leaf).map(([root, outer, first, second]) => {
    const tree = { properties: { a: { $ref: '#/$defs/outer/$defs/tree' }, b: outer } };
    return { ...root, $defs: { leaf: first, outer: { ...outer, $defs: { leaf: second, tree } } } };
  });
  const scalar = fc.constantFrom(0, 1, 2, 'a', null);
  const around = (inner) =>
    fc.oneof(
      scalar,
      fc.array(inner, { maxLength: 2 }),
      fc.record({ a: inner, b: inner }, { requiredKeys: [] }),
    );
  const values = fc.array(around(around(scalar)), { minLength: 20, maxLength: 20 });
  const numRuns = Number(process.env.FUZZ_RUNS ?? 150);
  const seen = { true: 0, false: 0 };
  fc.assert(
    fc.property(schemas, values, (schema, all) => {
      const [before, after] = [schema, makePortable(schema)].map(validatorOf);
      for (const value of all) {
        expect({ value, ok: after(value) }).toEqual({ value, ok: before(value) });
        seen[before(value)]++;
      }
    }),
    { seed: 14, numRuns },
  );
  expect(Math.min(seen.true, seen.false)).toBeGreaterThan(2 * numRuns);
});
