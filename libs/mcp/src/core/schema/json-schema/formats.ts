// The keywords that describe a text: `format` and `pattern`.
import type { Format } from 'ajv';
import { fullFormats } from 'ajv-formats/dist/formats.js';
import { isObject, type JsonObject } from '../../protocol/json.js';
import { arrayOrEmpty, choicesOf } from '../json-types.js';

// `url` is left out: JSON Schema has no such format, and its regular expression backtracks.
const { url: _url, 'date-time': dateTime, ...others } = fullFormats;

/** A time in UTC as `toISOString` writes it, on a day that every year has. */
const SURE_DATE_TIME =
  /^\d{4}-(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1\d|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)|(?:0[13578]|1[02])-31)T(?:[01]\d|2[0-3]):[0-5]\d:[0-5]\d\.\d{3}Z$/;

// The package's types don't say which kind of definition a format has.
const isDateTime: (text: string) => boolean = Object(dateTime).validate;

/** The formats that are checked. Most dates in a result are spared Ajv's test, which is slow. */
export const FORMATS: Record<string, Format> = {
  ...others,
  'date-time': (text) => SURE_DATE_TIME.test(text) || isDateTime(text),
};

/** The formats that let `""` pass, among them those that are for numbers. */
const MAY_BE_EMPTY =
  /^(uri-(reference|template)|json-pointer|regex|byte|binary|password|int32|int64|float|double)$/;

/** Whether `source` is a pattern as JSON Schema reads one: with the `u` flag. */
export function isPortablePattern(source: string): boolean {
  try {
    return new RegExp(source, 'u').unicode;
  } catch {
    return false;
  }
}

/**
 * Compiles a pattern, without the `u` flag if need be: that flag forbids escapes such as `\_`,
 * which are common in hand-written schemas.
 */
export function compilePattern(source: string): RegExp {
  return new RegExp(source, isPortablePattern(source) ? 'u' : '');
}

/** Whether a schema's own keywords, its type aside, rule out `""`. */
export function refusesEmptyText(schema: JsonObject): boolean {
  const { minLength, pattern, format, not } = schema;
  return (
    choicesOf(schema)?.includes('') === false ||
    Number(minLength) > 0 ||
    (typeof pattern === 'string' && !compilePattern(pattern).test('')) ||
    (typeof format === 'string' && Object.hasOwn(FORMATS, format) && !MAY_BE_EMPTY.test(format)) ||
    (isObject(not) && Object.keys(not).length === 1 && arrayOrEmpty(choicesOf(not)).includes(''))
  );
}
