import { isObject, type JsonObject } from '../../protocol/json.js';
import { type Allowance, parseLossless } from './lossless.js';
import { ANYTHING, Outline } from './outline.js';
import { admits, typeOfValue } from '../json-types.js';
import { flagFor, unreadableFlag } from './rewrites.js';
import type { InputSchema, Loss } from '../schema.js';
import { oversizedIn } from './survey.js';

interface ConversionOptions {
  /** Whether a string is read as JSON where the schema rules out a string. */
  readonly parsesText: boolean;
  readonly dropsUndeclared: boolean;
  /** Whether `null` and `""` stay where they would be read as "not given". */
  readonly keepsBlanks?: boolean;
}

const DEFAULT_DEPTH = 64;

/** From here on a number is written with an exponent, so it is a quantity and no id. */
const MIN_QUANTITY = 1e21;
const INEXACT =
  'is too large for a JSON number, which keeps only 15 digits. If the tool takes a string here, send that';

// A failed parse is slow, so parsing stops after this many. Such arguments fail validation anyway.
const MAX_FAILED_PARSES = 1_000;

/** What can be done with arguments by the outline of their schema, which is made on first use. */
export interface ArgumentReader extends Pick<InputSchema, 'convert'> {
  /** Makes a validator refuse large arguments by their size, before it spends time on them. */
  readonly sizeFirst: (validate: InputSchema['validate']) => InputSchema['validate'];
}

/**
 * The result of `convert` shares no object with its source. The transport's limits have not been
 * applied to JSON inside a string, so such JSON stays a string if it exceeds `maxDepth` or
 * `maxValues`.
 */
export function argumentReader(
  schemaOf: () => JsonObject,
  reading: Omit<ConversionOptions, 'parsesText'>,
): ArgumentReader {
  const outline = lazyOutline(schemaOf);
  const options = { ...reading, parsesText: true };
  return {
    convert: (args, maxDepth, maxValues, losses) =>
      new Conversion(options, maxDepth, maxValues, losses).object(args, outline(), 1),
    sizeFirst: (validate) => (args) => {
      const problem = oversizedIn(args, outline());
      return problem ? { ok: false, problems: [problem] } : validate(args);
    },
  };
}

/** Removes from a result the properties that its schema does not declare. */
export function pruned(json: unknown, outline: Outline): unknown {
  return new Conversion({ parsesText: false, dropsUndeclared: true }).value(json, outline, 0);
}

export function lazyOutline(schemaOf: () => JsonObject): () => Outline {
  let outline: Outline | undefined;
  return () => (outline ??= Outline.of(schemaOf()));
}

class Conversion implements Allowance {
  private failedParses = 0;
  /** The way to the value that is being converted. */
  private readonly keys: (string | number)[] = [];

  constructor(
    private readonly options: ConversionOptions,
    private readonly maxDepth = DEFAULT_DEPTH,
    /** How many more items and members may be parsed, in all the strings together. */
    public values = Infinity,
    private readonly losses?: Loss[],
  ) {}

  value(value: unknown, outline: Outline, depth: number): unknown {
    if (typeof value === 'string') return this.text(value, outline, depth);
    if (Array.isArray(value)) return this.array(value, outline, depth + 1);
    if (isObject(value)) return this.object(value, outline, depth + 1);
    return this.losses ? this.scalar(value, outline) : value;
  }

  object(source: JsonObject, union: Outline, depth: number): JsonObject {
    const outline = union.narrow(source);
    const result: JsonObject = {};
    for (const key of Object.keys(source)) {
      const value = source[key];
      if (value === undefined) continue;
      const member = key === '__proto__' ? undefined : outline.member(key);
      if (member) {
        if (member.required || !this.standsForNothing(value, member.outline)) {
          result[key] = this.member(key, value, member.outline, depth);
        } else this.losses?.push({ kind: 'blank', keys: [...this.keys, key] });
        continue;
      }
      // Code that copies an object takes these keys for its class, so not even an open one has them.
      const isUnsafe = key === '__proto__' || key === 'constructor';
      const other = isUnsafe ? undefined : outline.other(key);
      if (!other)
        this.losses?.push({ kind: 'undeclared', keys: [...this.keys, key], known: outline.names });
      if (isUnsafe || (!other && this.options.dropsUndeclared)) continue;
      result[key] = this.member(key, value, other ?? ANYTHING, depth);
    }
    return result;
  }

  private member(key: string | number, value: unknown, outline: Outline, depth: number): unknown {
    this.keys.push(key);
    const converted = this.value(value, outline, depth);
    this.keys.pop();
    return converted;
  }

  private scalar(value: unknown, outline: Outline): unknown {
    const size = typeof value === 'number' && Number.isFinite(value) ? Math.abs(value) : 0;
    if (
      size > Number.MAX_SAFE_INTEGER &&
      (size < MIN_QUANTITY || !outline.types.includes('number'))
    ) {
      this.losses?.push({ kind: 'invalid', keys: [...this.keys], message: INEXACT });
    }
    if (typeof value !== 'boolean' || !outline.isRewritten || !outline.read) return value;
    const flag = flagFor(outline.read, value);
    if (flag === undefined)
      this.losses?.push({ kind: 'invalid', keys: [...this.keys], message: unreadableFlag(value) });
    return flag ?? value;
  }

  // A model that must fill in every property sends `null` or `""` for one that it has no use for.
  private standsForNothing(value: unknown, outline: Outline): boolean {
    if (this.options.keepsBlanks) return false;
    if (value === null) return !outline.types.includes('null');
    return value === '' && this.options.parsesText && !outline.takesEmptyText;
  }

  private array(items: readonly unknown[], outline: Outline, depth: number): unknown[] {
    return items.map((item, index) => this.member(index, item, outline.item(index), depth));
  }

  private text(text: string, outline: Outline, depth: number): unknown {
    if (!this.options.parsesText || outline.types.includes('string')) return text;
    if (this.failedParses >= MAX_FAILED_PARSES) return text;
    const parsed = parseLossless(text, this.maxDepth - depth, this);
    if (parsed !== undefined && admits(outline.types, typeOfValue(parsed))) {
      return this.value(parsed, outline, depth);
    }
    this.failedParses++;
    return text;
  }
}
