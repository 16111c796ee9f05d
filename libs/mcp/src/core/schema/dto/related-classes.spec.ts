import { Type } from 'class-transformer';
import { IsOptional, IsString, ValidateNested } from 'class-validator';
import { checkerOf } from '../json-schema/checker.js';
import { enforcedCheck } from '../json-schema/enforced.js';
import { describeDto } from './lenient.js';
import { publishDto } from './publish.js';

/** Each entity has a relation to the next one, and to the one after that. */
function entities(length) {
  const all = Array.from({ length }, () => class {});
  for (const [at, { prototype }] of all.entries()) {
    IsString()(prototype, 'id');
    for (const [key, step] of Object.entries({ next: 1, later: 2 })) {
      const related = Type(() => all[(at + step) % length]);
      for (const decorate of [IsOptional(), ValidateNested(), related]) decorate(prototype, key);
    }
  }
  return all;
}

it.each([
  ['an input', (type) => publishDto(type, 'input')],
  ['an output', (type) => publishDto(type, 'output')],
  ["a route's body", (type) => describeDto(type, new Set(), [{ whitelist: true }])],
])('publishes 40 related entities in a small schema, as %s', (_use, publish) => {
  const schema = publish(entities(40)[0]);
  expect(JSON.stringify(schema).length).toBeLessThan(100_000);
  const nested = (depth, id) => (depth === 0 ? { id } : { id: 'a', later: nested(depth - 1, id) });
  const check = checkerOf(schema);
  expect(check(nested(25, 'z'))).toEqual([]);
  expect(check(nested(25, 7))).toContainEqual({
    path: `${'later.'.repeat(25)}id`,
    message: expect.stringContaining('must be a string'),
  });
});

it("demands nothing inside a route's recursive property that its pipe does not check", () => {
  class Folder {
    @IsString() name!: string;
    @IsOptional() @Type(() => Folder) parent?: Folder;
  }
  const check = enforcedCheck(describeDto(Folder, new Set(), [{}]));
  expect(check({ name: 'a', parent: {} }).ok).toBe(true);
  expect(check({ parent: {} }).problems).toEqual([{ path: 'name', message: 'is required' }]);
});
