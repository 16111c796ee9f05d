import { Ajv2020 } from 'ajv/dist/2020.js';
import fc from 'fast-check';
import { toolChanges } from './contracts.js';

const SEED = Number(process.env.SEED ?? 20);
const PAIRS = Number(process.env.PAIRS ?? 400);

const SCALARS = [null, true, -1, 0, 1, 1.5, 2, 3, 4, '', 'a', 'b', 'ab', 'abc'];
const TYPES = ['string', 'integer', 'number', 'boolean', 'null', 'array', 'object'];

// Few names and small bounds, so that these values lie on both sides of every limit.
const INNER = [...SCALARS, [], [1], ['a'], {}, { a: 1 }, { b: 'a' }];
const VALUES = [
  ...INNER,
  ...INNER.flatMap((one) => [[one], [one, one], [1, 'a', one], { a: one }, { b: one }, { z: one }]),
  ...INNER.flatMap((a) => [0, 'a', null].map((b) => ({ a, b }))),
];

const small = fc.integer({ min: 0, max: 3 });
const some = (keywords: object) => fc.record(keywords as any, { requiredKeys: [] });
const typed = (type: unknown, keywords: object) =>
  some(keywords).map((rest) => ({ type, ...rest }));

const { schema } = fc.letrec((tie) => {
  const child = tie('schema');
  const branches = fc.array(child, { minLength: 1, maxLength: 3 });
  return {
    leaf: fc.oneof(
      fc.constantFrom({}, true, false),
      fc.record({ type: fc.subarray(TYPES, { minLength: 1, maxLength: 3 }) }),
      fc.record({ enum: fc.subarray(SCALARS, { minLength: 1, maxLength: 3 }) }),
      fc.record({ const: fc.constantFrom(...SCALARS) }),
      typed('string', { minLength: small, maxLength: small, pattern: fc.constantFrom('^a', 'b$') }),
      typed('integer', {
        minimum: small,
        exclusiveMaximum: small,
        multipleOf: fc.constantFrom(1, 2, 4),
      }),
      typed('number', {
        exclusiveMinimum: small,
        minimum: small,
        maximum: small,
        nullable: fc.constant(true),
      }),
    ),
    schema: fc.oneof(
      { maxDepth: 2 },
      tie('leaf'),
      typed('array', { items: child, minItems: small, maxItems: small, uniqueItems: fc.boolean() }),
      typed('object', {
        properties: some({ a: child, b: child }),
        required: fc.subarray(['a', 'b']),
        additionalProperties: child,
        maxProperties: small,
      }),
      fc.record({ anyOf: branches }),
      fc.record({ oneOf: branches }),
      fc.oneof(
        fc.record({ allOf: branches }),
        fc.record({ not: child }),
        fc.constant({ $ref: '#/$defs/shared' }),
      ),
    ),
  };
});

const input = fc.record({ value: schema, shared: schema }).map(({ value, shared }) => ({
  type: 'object',
  properties: { value },
  $defs: { shared: { type: 'array', items: shared } },
}));

const edit = fc.record({ at: fc.nat(), how: fc.nat(4), other: schema, number: small });

/** Every place in a schema that holds a subschema, as its holder and key. */
function placesIn(node: any): [any, string][] {
  if (typeof node !== 'object') return [];
  const holders = [node.properties, node.$defs, node.anyOf, node.oneOf, node.allOf].filter(Boolean);
  const places: [any, string][] = [
    ...holders.flatMap((holder) => Object.keys(holder).map((key) => [holder, key])),
    ...['items', 'additionalProperties', 'not']
      .filter((key) => key in node)
      .map((key) => [node, key]),
  ];
  return places.flatMap((place) => [place, ...placesIn(place[0][place[1]])]);
}

function edited(root: object, { at, how, other, number }): object {
  const copy = JSON.parse(JSON.stringify(root));
  // The shared schema stays an array, or it could become a reference to nothing but itself.
  const places = placesIn(copy).filter(([, key]) => key !== 'shared');
  const [holder, key] = places[at % places.length];
  const node = holder[key];
  const keywords = Object.keys(node).filter((keyword) => keyword !== 'type');
  const keyword = keywords[number % keywords.length];
  if (how === 0) holder[key] = other;
  else if (how === 1) holder[key] = { [number % 2 ? 'anyOf' : 'oneOf']: [node, other] };
  else if (how === 2 && node.type === 'object') node.properties = { ...node.properties, b: other };
  else if (how === 3 && /^(min|max|exclusive)/.test(keyword)) node[keyword] = (at >> 3) % 4;
  else if (keyword) delete node[keyword];
  return copy;
}

/** A client sends no property that the schema does not name, but for `z`, which no edit adds. */
function withNamedOnly(root: object): object {
  const copy = JSON.parse(JSON.stringify(root));
  for (const [holder, key] of placesIn(copy)) {
    const node = holder[key];
    if (node.properties && !('additionalProperties' in node)) {
      node.propertyNames = {
        enum: [...Object.keys(node.properties), ...(node.required ?? []), 'z'],
      };
    }
  }
  return copy;
}

const ajv = new Ajv2020({ strict: false, validateSchema: false, code: { optimize: false } });

it('accepts every value of the old input after a change that it calls compatible', () => {
  const seen = { compatible: 0, breaking: 0, values: 0 };
  fc.assert(
    fc.property(input, edit, fc.boolean(), (original, change, isUndone) => {
      const pair = [JSON.parse(JSON.stringify(original)), edited(original, change)];
      const [before, after] = isUndone ? pair.reverse() : pair;
      const changes = toolChanges({ inputSchema: before }, { inputSchema: after });
      if (changes.length === 0) return;
      const isBreaking = changes.some(({ breaking }) => breaking);
      seen[isBreaking ? 'breaking' : 'compatible']++;
      if (isBreaking) return;
      const [took, named, takes] = [before, withNamedOnly(before), after].map((each) =>
        ajv.compile(each),
      );
      const sent = VALUES.map((value) => ({ value })).filter((args) => took(args) && named(args));
      seen.values += sent.length;
      expect(sent.filter((args) => !takes(args))).toEqual([]);
    }),
    { seed: SEED, numRuns: PAIRS },
  );
  // The property would hold of a comparison that called everything breaking.
  expect(seen.compatible).toBeGreaterThan(PAIRS / 5);
  expect(seen.breaking).toBeGreaterThan(PAIRS / 10);
  expect(seen.values).toBeGreaterThan(PAIRS * 5);
});

const withEach = (type: string, keywords: string[], values: unknown[]) =>
  keywords.flatMap((keyword) => values.map((value) => ({ type, [keyword]: value })));
const BOUNDS = ['minimum', 'exclusiveMinimum', 'maximum', 'exclusiveMaximum'];
const PARTS = [{}, false, { type: 'string' }];

// A random edit seldom lands on the very edge of a limit, so these are all tried against each other.
it.each([
  ['numbers', [...withEach('number', [...BOUNDS, 'multipleOf'], [1, 2, 4]), { type: 'integer' }]],
  [
    'strings',
    [
      ...withEach('string', ['minLength', 'maxLength'], [0, 1, 2]),
      ...withEach('string', ['pattern'], ['^a', 'b$']),
    ],
  ],
  [
    'arrays',
    [
      ...withEach('array', ['minItems', 'maxItems'], [0, 1, 2]),
      ...withEach('array', ['uniqueItems'], [true, false]),
      ...withEach('array', ['items'], PARTS),
    ],
  ],
  [
    'objects',
    [
      ...withEach('object', ['minProperties', 'maxProperties'], [0, 1, 2]),
      ...withEach('object', ['required'], [['a'], ['b']]),
      ...withEach('object', ['additionalProperties'], PARTS),
      ...withEach('object', ['propertyNames'], [{ const: 'a' }, { enum: ['a', 'b'] }]),
      ...PARTS.map((a) => ({ type: 'object', properties: { a }, additionalProperties: true })),
    ],
  ],
])('loses no value from one limit on %s to any other', (_types, schemas: object[]) => {
  const cases = schemas.map((value) => {
    const takes = ajv.compile(value);
    const tool = { inputSchema: { type: 'object', properties: { value } } };
    return { value, tool, taken: VALUES.filter((sent) => takes(sent)) };
  });
  const compatible = cases
    .flatMap((before) => cases.map((after) => ({ before, after })))
    .filter(
      ({ before, after }) => !toolChanges(before.tool, after.tool).some(({ breaking }) => breaking),
    );
  const wrong = compatible.filter(({ before, after }) =>
    before.taken.some((sent) => !after.taken.includes(sent)),
  );
  expect(wrong.map(({ before, after }) => [before.value, after.value])).toEqual([]);
  expect(compatible.length).toBeGreaterThan(schemas.length * 1.5);
});
