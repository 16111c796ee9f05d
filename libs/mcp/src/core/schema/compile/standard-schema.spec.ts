import { z } from 'zod';
import { compileInput } from './compile.js';

const orNull = (value) => (value === '' ? null : value);
const status = z.enum(['open']);
const ofValue = (value) => z.object({ value: value.optional() });

it.each([
  ['a preprocess that clears an email', ofValue(z.preprocess(orNull, z.email().nullable())), null],
  ['a preprocess that clears a number', ofValue(z.preprocess(orNull, z.number().nullable())), null],
  ['an async preprocess', ofValue(z.preprocess(async () => 'open', status)), 'open'],
  [
    'a preprocess of all arguments',
    z.preprocess((args: any) => ({ value: orNull(args.value) }), ofValue(status.nullable())),
    null,
  ],
  ['a preprocess that has no use for it', ofValue(z.preprocess(String, status)), undefined],
  ['a trimmed text that may not be empty', ofValue(z.string().trim().min(1)), undefined],
  ['a coerced number', ofValue(z.coerce.number()), undefined],
  [
    'a coerced date',
    z.object({ value: z.coerce.date().optional(), other: z.string().trim().optional() }),
    undefined,
  ],
])('an optional "" under %s', async (_, source, value) => {
  const input = compileInput(source);
  expect(await input.validate(input.convert({ value: '' }))).toEqual({
    ok: true,
    value: { value },
  });
});
