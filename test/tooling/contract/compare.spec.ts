import { compareContracts } from 'nest-mcp-server/contract';
import { contractWith, toolChanges } from './contracts.js';

const text = { type: 'string' };
const whole = { type: 'integer' };
const object = (properties: object, ...required: string[]) => ({
  type: 'object',
  properties,
  required,
});
const takes = (...args: Parameters<typeof object>) => ({ inputSchema: object(...args) });
const gives = (...args: Parameters<typeof object>) => ({ outputSchema: object(...args) });
const tagged = (tag: string, more = {}) => object({ kind: { const: tag }, ...more }, 'kind');
const tree = (name: object) => ({
  inputSchema: {
    ...object({ root: { $ref: '#/$defs/node' } }),
    $defs: { node: object({ name, children: { type: 'array', items: { $ref: '#/$defs/node' } } }) },
  },
});

const NAME = { $ref: '#/$defs/name' };
const withName = (name: object, properties: object) => ({
  inputSchema: { ...object(properties), $defs: { name } },
});
const header = { 'x-mcp-header': 'Region' };

type Row = [message: string, before: object, after: object];

const BREAKING: Row[] = [
  ['The argument "q" is new, and required.', takes({}), takes({ q: text }, 'q')],
  ['The argument "q" has become required.', takes({ q: text }), takes({ q: text }, 'q')],
  ['The argument "q" is removed.', takes({ q: text }), takes({})],
  [
    'The argument "q" is narrowed: "type": "string" is new.',
    takes({ q: {} }),
    takes({ q: { anyOf: Array.from('abcdefg', () => text) } }),
  ],
  [
    'The argument "q" is narrowed: "type" went from "string" to "integer".',
    takes({ q: text }),
    takes({ q: whole }),
  ],
  [
    'The argument "n" is narrowed: "maximum" went from 100 to 50.',
    takes({ n: { ...whole, maximum: 100 } }),
    takes({ n: { ...whole, maximum: 50 } }),
  ],
  [
    'The argument "q" can no longer be "b".',
    takes({ q: { enum: ['a', 'b'] } }),
    takes({ q: { enum: ['a'] } }),
  ],
  [
    'The argument "n" has another default: "default" went from 20 to 5.',
    takes({ n: { default: 20 } }),
    takes({ n: { default: 5 } }),
  ],
  [
    'The argument "root.name" is narrowed: "maxLength": 3 is new.',
    tree(text),
    tree({ ...text, maxLength: 3 }),
  ],
  [
    'The argument "last" is narrowed: "maxLength": 3 is new.',
    withName(text, { first: NAME, last: NAME }),
    withName({ ...text, maxLength: 3 }, { first: { anyOf: [NAME, text] }, last: NAME }),
  ],
  [
    'The argument "q" has changed in a way that can\'t be judged.',
    takes({ q: { not: text } }),
    takes({ q: { not: whole } }),
  ],
  [
    'The argument "q" is narrowed: "pattern": "^(?!x)" is new.',
    takes({ q: text }),
    { ...takes({ q: text }), checkedInputSchema: object({ q: { ...text, pattern: '^(?!x)' } }) },
  ],
  [
    'The argument "q" is narrowed: "x-mcp-header": "Region" is new.',
    takes({ q: { enum: ['eu'] } }),
    takes({ q: { enum: ['eu'], ...header } }),
  ],
  ['The output field "id" is removed.', gives({ id: text }, 'id'), gives({})],
  ['The output field "note" is removed.', gives({ note: text }), gives({})],
  ['The output field "id" has become optional.', gives({ id: text }, 'id'), gives({ id: text })],
  [
    'The output field "id" is widened: "type" went from "string" to "string or null".',
    gives({ id: text }),
    gives({ id: { type: ['string', 'null'] } }),
  ],
  [
    'The output field "state" can also be "lost".',
    gives({ state: { enum: ['open'] } }),
    gives({ state: { enum: ['open', 'lost'] } }),
  ],
  ['Its output has lost its schema.', gives({}), {}],
  ['It has gained the required scope "admin".', {}, { scopes: ['admin'] }],
  ['It has lost the alias "search".', { aliases: ['search'] }, {}],
  ['It is no longer read-only.', { annotations: { readOnlyHint: true } }, {}],
  ['It is no longer non-destructive.', { annotations: { destructiveHint: false } }, {}],
  ['It has become hidden from some callers.', {}, { hidden: true }],
  ['Its "toolset": "a" is new.', {}, { toolset: 'a', _meta: { 'nest-mcp-server/toolset': 'a' } }],
  ['Its "task" went from "optional" to "required".', { task: 'optional' }, { task: 'required' }],
  ['Its "_meta": {"a":1} is new, which can\'t be judged.', {}, { _meta: { a: 1 } }],
];

const COMPATIBLE: Row[] = [
  ['The argument "q" is new.', takes({}), takes({ q: text })],
  [
    'The argument "q" is new.',
    { inputSchema: { ...object({}), additionalProperties: false } },
    { inputSchema: { ...object({ q: text }), additionalProperties: false } },
  ],
  ['The argument "q" has become optional.', takes({ q: text }, 'q'), takes({ q: text })],
  [
    'The argument "n" is widened: "type" went from "integer" to "number".',
    takes({ n: whole }),
    takes({ n: { type: 'number' } }),
  ],
  [
    'The argument "q" is widened: "type" went from "string" to "string or null".',
    takes({ q: text }),
    takes({ q: { type: ['string', 'null'] } }),
  ],
  [
    'The argument "root.name" is widened: "maxLength": 3 is gone.',
    tree({ ...text, maxLength: 3 }),
    tree(text),
  ],
  [
    'The argument "q.kind" can also be "b".',
    takes({ q: { oneOf: [tagged('a')] } }),
    takes({ q: { oneOf: [tagged('a'), tagged('b')] } }),
  ],
  [
    'Its input is described differently, and has the same values.',
    takes({ q: text }),
    takes({ q: { ...text, description: 'Words.' } }),
  ],
  [
    'The argument "q" is widened: "maxLength": 3 is gone.',
    takes({ q: { ...text, ...header, maxLength: 3 } }),
    takes({ q: { ...text, ...header } }),
  ],
  ['The output field "total" is new.', gives({}), gives({ total: whole }, 'total')],
  ['The output field "id" has become required.', gives({ id: text }), gives({ id: text }, 'id')],
  ['It has lost the required scope "admin".', { scopes: ['admin'] }, {}],
  ['Its "description" has changed.', { description: 'a' }, { description: 'b' }],
  ['Its "annotations" has changed.', {}, { annotations: { readOnlyHint: true } }],
];

describe('compareContracts', () => {
  it.each(BREAKING)('calls this breaking: %s', (message, before, after) => {
    expect(toolChanges(before, after)).toEqual([{ entry: 'tool find', breaking: true, message }]);
  });

  it.each(COMPATIBLE)('calls this compatible: %s', (message, before, after) => {
    expect(toolChanges(before, after)).toEqual([{ entry: 'tool find', breaking: false, message }]);
  });

  describe('with 30 schemas that refer to each other', () => {
    const ring = (schemaOf: (at: number, next: object[]) => object) => (last: object) => {
      const linkTo = (at: number) => ({ $ref: `#/$defs/${at % 30}` });
      const $defs = Array.from({ length: 30 }, (_, at) => {
        const schema: any = schemaOf(at, [at + 1, at + 2, at + 3].map(linkTo));
        return { ...schema, properties: { ...schema.properties, name: at === 29 ? last : text } };
      });
      return {
        inputSchema: {
          ...object({ first: linkTo(0) }),
          $defs: Object.fromEntries($defs.entries()),
        },
      };
    };
    const short = { ...text, maxLength: 3 };

    it.each([
      ['properties', ring((_at, [a, b, c]) => object({ a, b, c }))],
      ['tagged unions', ring((at, anyOf) => tagged(`kind${at}`, { next: { anyOf } }))],
    ])('names a change once, where they do so in %s', (_how, withLast) => {
      expect(toolChanges(withLast(text), withLast(short))).toMatchObject([
        { breaking: true, message: expect.stringMatching(/name" is narrowed: "maxLength"/) },
      ]);
      expect(toolChanges(withLast(short), withLast(text))).toMatchObject([{ breaking: false }]);
    });

    it('finds that another branch takes each value, where nothing tells the branches apart', () => {
      const withLast = ring((_at, anyOf) => object({ next: { anyOf } }));
      const changes = toolChanges(withLast(text), withLast(short));
      expect(changes.map(({ breaking }) => breaking)).toEqual([false]);
    });
  });

  it.each(['anyOf', 'oneOf'])('judges each change in an %s of 2,000 branches', (keyword) => {
    const withBranches = (count: number, name: object) =>
      takes({
        shape: {
          [keyword]: Array.from({ length: count }, (_, at) =>
            tagged(`kind${at}`, at === 900 ? { name } : {}),
          ),
        },
      });
    const narrowed = toolChanges(withBranches(2000, text), withBranches(2000, whole));
    expect(narrowed).toMatchObject([
      { breaking: true, message: expect.stringContaining('"shape.name"') },
    ]);
    const added = toolChanges(withBranches(2000, text), withBranches(2020, text));
    expect(added.map(({ breaking }) => breaking)).toEqual(Array(20).fill(false));
  });

  it('names each lost tag, if all 2,000 branches get new ones', () => {
    const withTags = (prefix: string) =>
      takes({ shape: { oneOf: Array.from({ length: 2000 }, (_, at) => tagged(prefix + at)) } });
    const changes = toolChanges(withTags('a'), withTags('b'));
    expect(changes).toHaveLength(2000);
    expect(changes[7]).toMatchObject({
      breaking: true,
      message: 'The argument "shape.kind" can no longer be "a7".',
    });
  });

  it.each([
    [
      'a second tag',
      ['x', 'y'].map((sub) => object({ kind: { const: 'a' }, sub: { const: sub } }, 'kind', 'sub')),
    ],
    ['a tag that is optional in one', [object({ kind: { const: 'a' } })]],
  ])('judges a oneOf whose branches differ by %s', (_how, others) => {
    const withLast = (more: object) => takes({ q: { oneOf: [...others, tagged('b', more)] } });
    expect(toolChanges(withLast({}), withLast({ note: text }))).toMatchObject([
      { breaking: false, message: 'The argument "q.note" is new.' },
    ]);
  });

  it('judges each change among 2,000 branches that no constant tells apart', () => {
    const withBranches = (more: (at: number) => object) =>
      takes({
        shape: {
          anyOf: Array.from({ length: 2000 }, (_, at) =>
            object({ [`id${at}`]: text, name: text, ...more(at) }, `id${at}`),
          ),
        },
      });
    const before = withBranches(() => ({}));
    const narrowed = withBranches((at) => (at === 900 ? { name: whole } : {}));
    expect(toolChanges(before, narrowed)).toMatchObject([
      { breaking: true, message: expect.stringContaining('"shape.name" is narrowed') },
    ]);
    const widened = withBranches(() => ({ note: text }));
    expect(toolChanges(before, widened)).toMatchObject([
      { breaking: false, message: 'The argument "shape.note" is new.' },
    ]);
  });

  it('takes a rename as breaking unless the old name is an alias, and still compares the two', () => {
    expect(toolChanges({}, { name: 'search' })).toMatchObject([
      { entry: 'tool find', breaking: true, message: expect.stringContaining('"aliases"') },
      { entry: 'tool search', breaking: false, message: 'It is new.' },
    ]);
    expect(toolChanges({}, { name: 'search', aliases: ['find'], scopes: ['a'] })).toMatchObject([
      { breaking: false, message: 'It is renamed to "search", and its old name is an alias.' },
      { breaking: true, message: 'It has gained the required scope "a".' },
    ]);
  });

  it('judges the server, and every kind of entry', () => {
    const before = contractWith({
      server: { name: 'shop', version: '1', eras: ['legacy', 'modern'] },
      resources: [{ uri: 'a://b', mimeType: 'text/csv', toolset: 'files' }],
      prompts: [{ name: 'greet' }],
      skills: [{ uri: 'skill://x/SKILL.md' }],
      events: [{ name: 'sold', payloadSchema: object({ id: text }) }],
    });
    const after = contractWith({
      server: { name: 'shop', version: '2', eras: ['modern'], needsToken: true },
      resources: [{ uri: 'a://b', mimeType: 'text/plain' }],
      prompts: [{ name: 'greet', ...takes({ tone: text }, 'tone') }],
      events: [{ name: 'sold', payloadSchema: object({}) }],
    });
    const broken = compareContracts(before, after).filter(({ breaking }) => breaking);
    expect(broken.map(({ entry, message }) => `${entry}: ${message}`)).toEqual([
      'server: It has lost the era "legacy".',
      'server: It has begun to need a token.',
      'server: It has lost the toolset "files", which a URL may name.',
      'resource a://b: Its "mimeType" went from "text/csv" to "text/plain".',
      'prompt greet: The argument "tone" is new, and required.',
      'skill skill://x/SKILL.md: It is removed.',
      'event sold: The payload field "id" is removed.',
    ]);
    expect(compareContracts(before, structuredClone(before))).toEqual([]);
  });

  it('refuses what is no contract', () => {
    expect(() => compareContracts({} as any, contractWith())).toThrow('it is not a contract');
  });
});
