import { Exclude, Expose, instanceToPlain, Transform, Type } from 'class-transformer';
import { IsDate, IsInt, IsOptional, IsString } from 'class-validator';
import fc from 'fast-check';
import { McpField } from '../../../nest/decorators/mcp-field.decorator.js';
import { compileOutput } from '../compile/compile.js';
import { pruned } from '../json-schema/convert.js';
import { SchemaShape } from '../json-schema/schema-shape.js';
import { recordSerialized } from './serialized.js';
import { ANY_SHAPE, OutputShape } from './shape.js';
import { toJson } from './to-json.js';
import { traceCopy } from './trace.js';

const KEYS = ['a', 'b', 'c', 'd'];
const CLASSES = 3;
const RUNS = { seed: 21, numRuns: 400 };

const DECORATORS = {
  excluded: () => Exclude(),
  excludedOnInput: () => Exclude({ toClassOnly: true }),
  exposed: () => Expose(),
  renamed: (key) => Expose({ name: `${key}_renamed` }),
  grouped: () => Expose({ groups: ['staff'] }),
  transformed: () => Transform(({ value, key }) => [key, value]),
  masked: () => Transform(() => 'masked'),
  transformedInGroup: () => Transform(() => 'for staff', { groups: ['staff'] }),
  transformedOnInput: () => Transform(() => 'for input', { toClassOnly: true }),
};

const recordOf = (value) =>
  fc.record(Object.fromEntries(KEYS.map((key) => [key, value])), {
    requiredKeys: [],
    noNullPrototype: true,
  });
const classIndex = fc.nat(CLASSES - 1);
const classRecipe = fc.record({
  inherits: fc.boolean(),
  isClosed: fc.boolean(),
  hasGetter: fc.boolean(),
  decorators: recordOf(fc.subarray(Object.keys(DECORATORS), { maxLength: 2 })),
  types: recordOf(classIndex),
});

const text = fc.string({ unit: fc.constantFrom('x', '"', '\\', '\ud83d', '\ude00', '\n') });
const date = fc.oneof(fc.date(), fc.date({ min: new Date('0990'), max: new Date('+010010') }));
const leaf = fc.oneof(text, date, fc.double(), fc.constantFrom(null, undefined, true));
const { node: valueRecipe } = fc.letrec((tie) => ({
  node: fc.oneof(
    { maxDepth: 4, depthSize: 'large' },
    { weight: 8, arbitrary: fc.record({ leaf, hasToJson: fc.boolean() }) },
    { weight: 1, arbitrary: fc.constant({ isCycle: true }) },
    {
      weight: 6,
      arbitrary: fc.record({ items: fc.array(tie('node'), { maxLength: 2 }), isSet: fc.boolean() }),
    },
    { weight: 12, arbitrary: tie('object') },
  ),
  object: fc.record({
    members: recordOf(tie('node')),
    kind: fc.constantFrom('instance', 'instance', 'literal', 'foreign'),
    index: classIndex,
  }),
}));

function classesFrom(recipes) {
  const classes = [];
  for (const { inherits, isClosed, hasGetter, decorators, types } of recipes) {
    const parent = inherits ? classes.at(-1) : undefined;
    const type = parent ? class extends parent {} : class {};
    type.types = { ...parent?.types, ...types };
    // A closed class closes its subclasses here, and in class-transformer only if they say so.
    type.isClosed = isClosed || parent?.isClosed;
    if (type.isClosed) Exclude()(type);
    for (const [key, names] of Object.entries(decorators)) {
      for (const name of names) DECORATORS[name](key)(type.prototype, key);
    }
    for (const [key, index] of Object.entries(types)) {
      Type(() => classes[index])(type.prototype, key);
    }
    if (hasGetter) {
      Object.defineProperty(type.prototype, 'kindOfA', {
        get() {
          return 'a' in this;
        },
      });
      Expose()(type.prototype, 'kindOfA');
    }
    classes.push(type);
  }
  return classes;
}

class ValueOfOtherClass {}

class Wrapped {
  constructor(private readonly value: unknown) {}
  toJSON() {
    return this.value;
  }
}

/** class-transformer knows no `toJSON`, so its copy of a value holds what that would return. */
function valueFrom(recipe, classes, usesToJson) {
  const root = [];
  const build = ({ leaf, hasToJson, isCycle, items, isSet, members, kind, index }, typed) => {
    if (isCycle) return root;
    if (items) {
      const built = items.map((item) => build(item, typed));
      // A set would merge equal leaves, but not their wrappers.
      return isSet && items.every((item) => item.members) ? new Set(built) : built;
    }
    if (!members) return usesToJson && hasToJson ? new Wrapped(leaf) : leaf;
    const type = typed ?? (kind === 'instance' ? classes[index] : undefined);
    const object =
      kind === 'instance' ? new type() : kind === 'foreign' ? new ValueOfOtherClass() : {};
    for (const [key, member] of Object.entries(members)) {
      object[key] = build(member, classes[type?.types[key]]);
    }
    return object;
  };
  root.push(build(recipe, undefined));
  return root;
}

function attempt(write, refusal) {
  try {
    return JSON.parse(JSON.stringify(write()));
  } catch (error) {
    if (refusal.test(error.message)) return 'refused';
    throw error;
  }
}

describe('an instance of one class, where @Type() names another', () => {
  it('shows no value that either class hides or masks', () => {
    const recipes = fc.array(classRecipe, { minLength: CLASSES, maxLength: CLASSES });
    const data = Object.fromEntries(KEYS.map((key) => [key, `value of ${key}`]));
    const valuesIn = (json) => JSON.stringify(json).match(/value of \w/g) ?? [];
    fc.assert(
      fc.property(recipes, classIndex, classIndex, (classRecipes, ownIndex, typedIndex) => {
        const classes = classesFrom(classRecipes);
        const [own, typed] = [ownIndex, typedIndex].map((at) =>
          Object.assign(new classes[at](), data),
        );
        fc.pre(!(own instanceof classes[typedIndex]));
        class Holder {
          @Type(() => classes[typedIndex]) held = own;
        }
        const shown = valuesIn(attempt(() => toJson(new Holder()), /their results differ/));
        for (const alone of [own, typed]) {
          expect(valuesIn(instanceToPlain(alone))).toEqual(expect.arrayContaining(shown));
        }
      }),
      RUNS,
    );
  });
});

describe('a long list, whose rows are compiled', () => {
  const recipes = fc.array(classRecipe, { minLength: CLASSES, maxLength: CLASSES });
  const FAULT = /has a cycle|their results differ/;

  it('is written as each row is by itself, with any output', () => {
    const rowRecipes = fc.array(valueRecipe, { minLength: 1, maxLength: 3 });
    fc.assert(
      fc.property(recipes, rowRecipes, classIndex, (classRecipes, rowRecipes, index) => {
        const classes = classesFrom(classRecipes);
        const fields = () => [...KEYS, 'a_renamed'].map((key) => ({ name: key, key }));
        const properties = { a: { type: 'string' }, b: { properties: { c: {} } }, d: {} };
        const schemaShape = SchemaShape.of({
          type: 'array',
          items: { type: 'object', properties },
        });
        const dto = OutputShape.of(schemaShape, { dto: classes[index], fields });
        const kinds = rowRecipes.map((recipe) => valueFrom(recipe, classes, true)[0]);
        const rows = Array.from({ length: 9 }, (_, at) => kinds[at % kinds.length]);
        for (const shape of [ANY_SHAPE, OutputShape.of(schemaShape), dto]) {
          const alone = attempt(() => rows.map((row) => toJson([row], shape)[0]), FAULT);
          const together = attempt(() => toJson(rows, shape), FAULT);
          expect(JSON.stringify(together)).toBe(JSON.stringify(alone));
        }
      }),
      RUNS,
    );
  });

  it('takes any key for text', () => {
    const key = fc.oneof(
      text,
      fc.constantFrom('"];throw 1;//', '\u2028', '${x}', 'constructor', '1'),
    );
    fc.assert(
      fc.property(fc.dictionary(key, leaf), (row) => {
        const rows = Array(8).fill(row);
        expect(JSON.stringify(toJson(rows))).toBe(JSON.stringify(rows));
      }),
      RUNS,
    );
  });

  it('minds a row that only looks like the others', () => {
    const rows = (last) => [...Array.from({ length: 8 }, () => ({ id: 1 })), last];
    const hiding = Object.defineProperty({ id: 2 }, 'toJSON', { value: () => 'own' });
    expect(toJson(rows(hiding)).at(-1)).toBe('own');
    expect(() => toJson(rows({ id: Promise.resolve() }))).toThrow('"[8].id" in the result');
  });
});

describe('a copy of an instance', () => {
  /** The plain reference: a copy shows what class-transformer shows of its source, less the getters. */
  const reference = (instance) => {
    const plain = instanceToPlain(instance);
    const owns = (name) => Object.hasOwn(instance, name.replace('_renamed', ''));
    return Object.fromEntries(Object.entries(plain).filter(([name]) => owns(name)));
  };

  it.each([
    ['spread', (self) => ({ ...self })],
    ['serialized', (self) => instanceToPlain(self)],
    ['serialized and spread', (self) => ({ ...instanceToPlain(self) })],
  ])("has its masks, each once, where its parent's toJSON has %s it", (_, copy) => {
    const data = Object.fromEntries(KEYS.map((key) => [key, `value of ${key}`]));
    const recipes = fc.array(classRecipe, { minLength: CLASSES, maxLength: CLASSES });
    fc.assert(
      fc.property(recipes, classIndex, (classRecipes, index) => {
        const child = Object.assign(new (classesFrom(classRecipes)[index])(), data);
        const { kindOfA: _getter, ...shown } = toJson({
          child,
          toJSON: () => ({ child: copy(child) }),
        }).child;
        expect(shown).toEqual(reference(child));
      }),
      { ...RUNS, numRuns: 150 },
    );
  });
});

describe('a DTO as the output', () => {
  it('gives the same whether or not class-transformer has serialized the result', () => {
    class Tree {
      @Transform(({ value }) => value + 1) @IsInt() count!: number;
      @IsOptional() @Expose({ name: 'first_child' }) @Type(() => Tree) first?: Tree;
      @IsOptional() @Type(() => Tree) list?: Tree[];
      @IsOptional() @Type(() => Tree) byName?: Map<string, Tree>;
    }
    class Branch extends Tree {}
    const tree = fc.memo((depth) => {
      const child = depth > 1 ? tree() : fc.constant({ count: 0 });
      const fields = {
        count: fc.nat(9),
        first: child,
        list: fc.tuple(child, fc.boolean()).map(([one, isSet]) => (isSet ? new Set([one]) : [one])),
        byName: child.map((one) => new Map([['one', one]])),
      };
      return fc
        .tuple(
          fc.constantFrom(Tree, Branch, ValueOfOtherClass, Object),
          fc.record(fields, { requiredKeys: ['count'] }),
        )
        .map(([type, data]) => Object.assign(new type(), data));
    });
    const output = compileOutput(Tree);
    fc.assert(
      fc.property(tree(3), (source) => {
        const plain = recordSerialized(new Map(), () => instanceToPlain(source));
        traceCopy(plain, source);
        expect(output.shape(plain)).toStrictEqual({ ok: true, value: output.shape(source).value });
      }),
      RUNS,
    );
  });
});

describe('a result is written as class-transformer and JSON.stringify would write it', () => {
  it('for any classes and values', () => {
    const recipes = fc.array(classRecipe, { minLength: CLASSES, maxLength: CLASSES });
    fc.assert(
      fc.property(recipes, valueRecipe, (classRecipes, recipe) => {
        const classes = classesFrom(classRecipes);
        const ours = attempt(() => toJson(valueFrom(recipe, classes, true)), /has a cycle/);
        // Its own search for a cycle is to overflow the stack, which takes too long.
        const plain = valueFrom(recipe, classes, false);
        let visits = 0;
        plain.forEach = (visit) => {
          if (visits++ > 0) throw new Error('met again');
          visit(plain[0], 0);
        };
        expect(ours).toEqual(attempt(() => instanceToPlain(plain), /met again/));
      }),
      RUNS,
    );
  });

  it('for any date', () => {
    fc.assert(
      fc.property(fc.array(date), (dates) => {
        expect(toJson(dates)).toEqual(dates.map((each) => each.toJSON()));
      }),
      RUNS,
    );
  });

  it('for a date with methods of its own', () => {
    class Local extends Date {
      override getUTCHours() {
        return 9;
      }
    }
    const dates = [
      Object.assign(new Date(0), { toJSON: () => 'own' }),
      Object.assign(new Date(0), { toISOString: () => 'own' }),
      new Local(0),
    ];
    expect(toJson(dates)).toEqual(['own', 'own', '1970-01-01T00:00:00.000Z']);
  });

  it('with an output, less what the schema does not declare', () => {
    class Part {
      @Expose({ name: 'part_id' }) @IsInt() id!: number;
      @IsOptional() @IsString() note?: string;
      @McpField({ type: 'string', nullable: true }) @IsOptional() remark?: string;
      @Exclude() @IsString() secret!: string;
    }
    class Whole extends Part {
      @IsOptional() @IsDate() at?: Date;
      @IsOptional() @Type(() => Part) parts?: Part[];
      @IsOptional() @Type(() => Part) byName?: Map<string, Part>;
      @IsOptional() @Type(() => Whole) next?: Whole;
      @IsOptional()
      @McpField({ type: 'object', properties: { kept: { type: 'string' } } })
      free?: object;
    }
    const maybe = (value) => fc.option(value, { freq: 3 });
    const part = {
      id: fc.integer(),
      note: maybe(text),
      remark: maybe(text),
      secret: text,
      x: text,
    };
    const instanceOf = (type, fields) =>
      fc
        .tuple(fc.record(fields, { requiredKeys: ['id'], noNullPrototype: true }), fc.boolean())
        .map(([data, isLiteral]) => (isLiteral ? data : Object.assign(new type(), data)));
    const whole = fc.memo((depth) =>
      instanceOf(Whole, {
        ...part,
        at: maybe(fc.date({ min: new Date(0), max: new Date('2100'), noInvalidDate: true })),
        parts: maybe(fc.array(instanceOf(Part, part), { maxLength: 2 })),
        byName: maybe(instanceOf(Part, part).map((one) => new Map([['one', one]]))),
        free: maybe(fc.record({ kept: maybe(text), x: text }, { noNullPrototype: true })),
        next: depth > 1 ? maybe(whole()) : fc.constant(null),
      }),
    );
    const output = compileOutput([Whole]);
    const prune = (json: unknown) => pruned(json, SchemaShape.of(output.json));
    fc.assert(
      fc.property(whole(3), (data) => {
        const plain = instanceToPlain([Object.assign(new Whole(), data)]);
        const value = prune(JSON.parse(JSON.stringify(plain)));
        expect(output.shape([data])).toStrictEqual({ ok: true, value });
      }),
      RUNS,
    );
  });
});
