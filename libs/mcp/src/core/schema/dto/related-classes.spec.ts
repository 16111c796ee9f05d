import { Type } from 'class-transformer';
import { IsOptional, IsString, ValidateNested } from 'class-validator';
import { checkerOf } from '../json-schema/checker.js';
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

it.each(['input', 'output'] as const)(
  'publishes 40 related entities as a small %s',
  (direction) => {
    const schema = publishDto(entities(40)[0], direction);
    expect(JSON.stringify(schema).length).toBeLessThan(100_000);
    const nested = (depth, id) =>
      depth === 0 ? { id } : { id: 'a', later: nested(depth - 1, id) };
    const check = checkerOf(schema);
    expect(check(nested(25, 'z'))).toEqual([]);
    expect(check(nested(25, 7))).toContainEqual({
      path: `${'later.'.repeat(25)}id`,
      message: expect.stringContaining('must be a string'),
    });
  },
);
