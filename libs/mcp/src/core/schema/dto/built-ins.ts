// What each of class-validator's own validators means in JSON Schema.
import { isObject, type JsonObject } from '../../protocol/json.js';
import { isPortablePattern } from '../json-schema/checker.js';
import { arrayOrEmpty, type JsonType } from '../json-types.js';

/** Gives keywords for a validator's arguments; `type` is that of the value, if it has just one. */
type ToKeywords = (args: readonly unknown[], type?: JsonType) => JsonObject | false;

/** Validators by name. Keywords that don't depend on the arguments stand as they are. */
type Table = Record<string, JsonObject | ToKeywords>;

export interface BuiltIn {
  /** The one type that the validator lets through, if there is one. */
  readonly type: JsonType | 'date' | undefined;
  readonly toKeywords: ToKeywords;
}

const pattern = ({ source }: RegExp): JsonObject => ({ pattern: source });
const bound =
  (keyword: string): ToKeywords =>
  ([limit]) =>
    Number.isFinite(limit) && { [keyword]: limit };
const inEnglish =
  (keywords: JsonObject): ToKeywords =>
  ([locale]) =>
    (locale ?? 'en-US') === 'en-US' && keywords;
const range =
  (limit: number): ToKeywords =>
  (_, type) =>
    (type === 'number' || type === 'integer') && { minimum: -limit, maximum: limit };

/** Any other hash has its number of bits in its name, as `sha256` does. */
const HASH_BITS: Readonly<Record<string, number>> = { md4: 128, md5: 128, sha1: 160 };

const STRINGS: Table = {
  isString: {},
  minLength: bound('minLength'),
  maxLength: bound('maxLength'),
  isLength: ([min, max]) => ({ ...bound('minLength')([min]), ...bound('maxLength')([max]) }),
  matches: matching,
  contains: ([text]) => ({ pattern: escapeRegExp(text) }),
  notContains: ([text]) => ({ not: { type: 'string', pattern: escapeRegExp(text) } }),
  isAlpha: inEnglish(pattern(/^[A-Za-z]+$/)),
  isAlphanumeric: inEnglish(pattern(/^[0-9A-Za-z]+$/)),
  isAscii: { pattern: '^[\\x00-\\x7F]+$' },
  isBase58: pattern(/^[1-9A-HJ-NP-Za-km-z]*$/),
  isBooleanString: { enum: ['true', 'false', '1', '0'] },
  isEthereumAddress: pattern(/^0[xX][0-9a-fA-F]{40}$/),
  IsFirebasePushId: pattern(/^[\w-]{20}$/),
  isHexadecimal: pattern(/^(0[xXhH])?[0-9a-fA-F]+$/),
  isHexColor: pattern(/^#?([0-9a-fA-F]{3,4}|[0-9a-fA-F]{6}|[0-9a-fA-F]{8})$/),
  isMilitaryTime: pattern(/^([01][0-9]|2[0-3]):?[0-5][0-9]$/),
  isMongoId: pattern(/^([0-9a-fA-F]{24}|0[xXhH][0-9a-fA-F]{22})$/),
  isOctal: pattern(/^(0[oO])?[0-7]+$/),
  isHash([algorithm]) {
    const bits = HASH_BITS[String(algorithm)] ?? Number(/\d+/.exec(String(algorithm)));
    return bits > 0 && { pattern: `^[0-9a-fA-F]{${bits / 4}}$` };
  },
  isNumberString([options]) {
    const { no_symbols: isBare, locale } = isObject(options) ? options : {};
    if (isBare) return { pattern: '^[0-9]+$' };
    return locale === undefined && { pattern: '^[+-]?([0-9]*\\.)?[0-9]+$' };
  },
  isEmail: { format: 'email' },
  isUrl: { format: 'uri' },
  isUuid: { format: 'uuid' },
  isFqdn: { format: 'hostname' },
  isIp: ([version]) => [4, 6].includes(Number(version)) && { format: `ipv${Number(version)}` },
  isDateString: { format: 'date-time' },
  isIso8601: { format: 'date-time' },
  isRFC3339: { format: 'date-time' },
  isBase64: ([options]) => !(isObject(options) && options.urlSafe) && { contentEncoding: 'base64' },
  isBase32: { contentEncoding: 'base32' },
  isJson: { contentMediaType: 'application/json' },
};

const OPAQUE_STRINGS = `
  isBIC isBtcAddress isByteLength isCreditCard isCurrency isDataURI isDecimal isEAN isFullWidth
  isHalfWidth isHSL isIBAN isIdentityCard isIsbn isIsin isISO31661Alpha2 isISO31661Alpha3
  isISO31661Numeric isISO4217CurrencyCode isISO6391 isISRC isISSN isJwt isLatLong isLocale
  isLowercase isMacAddress isMagnetURI isMimeType isMobilePhone isMultibyte isPassportNumber
  isPhoneNumber isPort isPostalCode isRgbColor isSemVer isStrongPassword isSurrogatePair isTaxId
  isTimeZone isUppercase isVariableWidth`;

const NUMBERS: Table = {
  isNumber: {},
  min: bound('minimum'),
  max: bound('maximum'),
  isPositive: { exclusiveMinimum: 0 },
  isNegative: { exclusiveMaximum: 0 },
  // `@IsDivisibleBy()` truncates its divisor, so only a whole one means the same as `multipleOf`.
  isDivisibleBy: ([divisor]) =>
    Number.isInteger(divisor) && Number(divisor) > 0 && { multipleOf: divisor },
};

const ARRAYS: Table = {
  isArray: {},
  arrayNotEmpty: { minItems: 1 },
  arrayMinSize: bound('minItems'),
  arrayMaxSize: bound('maxItems'),
  arrayUnique: { uniqueItems: true },
  arrayContains: ([values]) =>
    arePrimitives(values) && { allOf: values.map((value) => ({ contains: { const: value } })) },
  arrayNotContains: ([values]) =>
    arePrimitives(values) && { not: { type: 'array', items: {}, contains: { enum: values } } },
};

const ANY_TYPE: Table = {
  isDefined: {},
  isInstance: {},
  equals: ([value]) => among([value]),
  isIn: ([values]) => among(values),
  isEnum: ([entity]) => among(enumValues(entity)),
  notEquals: ([value]) => arePrimitives([value]) && { not: { enum: [value] } },
  isNotIn: ([values]) => arePrimitives(values) && { not: { enum: [...new Set(values)] } },
  isEmpty: (_, type) => type === 'string' && { maxLength: 0 },
  isNotEmpty: (_, type) => type === 'string' && { minLength: 1 },
  isLatitude: range(90),
  isLongitude: range(180),
};

/** The built-in validators, by the names under which class-validator registers them. */
export const BUILT_INS: ReadonlyMap<string, BuiltIn> = new Map([
  ...ofType('string', STRINGS),
  ...(OPAQUE_STRINGS.match(/\w+/g) ?? []).flatMap((name) => ofType('string', { [name]: {} })),
  ...ofType('number', NUMBERS),
  ...ofType('integer', { isInt: {} }),
  ...ofType('boolean', { isBoolean: {} }),
  ...ofType('date', { isDate: {}, minDate: {}, maxDate: {} }),
  ...ofType('array', ARRAYS),
  ...ofType('object', { isObject: {}, isNotEmptyObject: { minProperties: 1 } }),
  ...ofType(undefined, ANY_TYPE),
]);

/** The values of a TypeScript enum or a list, without the names that a numeric enum maps back to. */
export function enumValues(entity: unknown): readonly unknown[] {
  if (!isObject(entity)) return arrayOrEmpty(entity);
  const isReverse = (key: string, value: unknown): boolean =>
    typeof value === 'string' && entity[value] === Number(key);
  return Object.entries(entity).flatMap(([key, value]) => (isReverse(key, value) ? [] : [value]));
}

function ofType(type: BuiltIn['type'], table: Table): [string, BuiltIn][] {
  return Object.entries(table).map(([name, given]) => {
    return [name, { type, toKeywords: typeof given === 'function' ? given : () => given }];
  });
}

// Only primitives are published, because class-validator compares by identity, and no object parsed
// from JSON would ever be equal.
function arePrimitives(values: unknown): values is unknown[] {
  const isPrimitive = (value: unknown): boolean =>
    value === null || Number.isFinite(value) || ['string', 'boolean'].includes(typeof value);
  return Array.isArray(values) && values.length > 0 && values.every(isPrimitive);
}

function among(values: unknown): JsonObject | false {
  const present = arrayOrEmpty(values).filter((value) => value !== null && value !== undefined);
  return arePrimitives(present) && { enum: [...new Set(present)] };
}

function matching([expression, modifiers]: readonly unknown[]): JsonObject | false {
  const { source, flags } =
    expression instanceof RegExp ? expression : { source: expression, flags: modifiers };
  // A pattern in JSON Schema has no flags, so an expression that needs one is not published.
  if (typeof flags === 'string' && /[imsvy]/.test(flags)) return false;
  return typeof source === 'string' && isPortablePattern(source) && { pattern: source };
}

function escapeRegExp(text: unknown): string {
  return String(text).replace(/[$()*+.?[\\\]^{|}]/g, '\\$&');
}
