import { Exclude, instanceToPlain, Transform, Type } from 'class-transformer';
import fc from 'fast-check';
import { APP_COPIES } from './copies.js';
import { recordSerialized } from './serialized.js';
import { Snapshot } from './snapshot.js';
import { toJson } from './to-json.js';
import { traceCopy, traceWrites } from './trace.js';

class User {
  @Exclude() passwordHash!: string;
  @Transform(({ value }) => `${value.slice(-2)}*`) card!: string;
}
class Shop {
  toJSON() {
    return Object.assign({}, this, { apiKey: undefined });
  }
}
class Team {
  @Type(() => User) lead!: object;
}

let count = 0;
const user = () => ({ passwordHash: `secret ${++count}`, card: `secret ${++count}` });
const make = (type, data) => Object.assign(new type(), { id: ++count }, data);
const KINDS = {
  user: () => make(User, user()),
  shop: () => make(Shop, { apiKey: `secret ${++count}`, owner: make(User, user()) }),
  team: () => make(Team, { lead: { id: ++count, ...user() } }),
  row: () => ({ id: ++count, passwordHash: 'open', card: 'open' }),
};

const isObject = (value) => typeof value === 'object' && value !== null;
const rekeyed = (rename) =>
  function deep(value) {
    if (Array.isArray(value)) return value.map(deep);
    if (!isObject(value)) return value;
    return Object.fromEntries(Object.entries(value).map(([key, one]) => [rename(key), deep(one)]));
  };
const CHANGES = {
  spread: (value) => (Array.isArray(value) ? [...value] : { ...value }),
  clone: structuredClone,
  json: (value) => JSON.parse(JSON.stringify(value)),
  serialize: instanceToPlain,
  snakeCase: rekeyed((key) => key.replace(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`)),
  prefixed: rekeyed((key) => `x${key}`),
  wrap: (value) => ({ data: value }),
  reverse: (value) => Object.values(value).toReversed(),
  part: (value) => Object.values(value).findLast(isObject) ?? value,
  flatten: (value) => Object.assign({}, value, ...Object.values(value).filter(isObject)),
  inPlace: (value) => {
    for (const [key, one] of Object.entries(value)) value[key] = structuredClone(one);
    return value;
  },
};

function intercepted(value, names) {
  const before = new Snapshot(APP_COPIES).add(value);
  const serialized = new Map();
  const output = recordSerialized(serialized, () =>
    names.reduce((each, name) => CHANGES[name](each), value),
  );
  traceWrites(before, serialized);
  traceCopy(output, value, before, serialized);
  return output;
}

it('no chain of interceptors shows a masked value, or has a transform run twice', () => {
  const kinds = fc.array(fc.constantFrom(...Object.keys(KINDS)), { minLength: 1, maxLength: 4 });
  const changes = fc.array(fc.constantFrom(...Object.keys(CHANGES)), { maxLength: 3 });
  let answered = 0;
  fc.assert(
    fc.property(kinds, fc.boolean(), fc.array(changes, { maxLength: 3 }), (all, isList, chain) => {
      const rows = all.map((kind) => KINDS[kind]());
      let text;
      try {
        text = JSON.stringify(
          toJson(chain.reduce(intercepted, isList ? rows : Object.fromEntries(rows.entries()))),
        );
        answered++;
      } catch (error) {
        text = error.message;
        expect(text).toMatch(/has copied the masked|each change/);
      }
      expect(text).not.toMatch(/secret|\*\*/);
    }),
    { seed: 26, numRuns: 1000 },
  );
  expect(answered).toBeGreaterThan(500);
});
