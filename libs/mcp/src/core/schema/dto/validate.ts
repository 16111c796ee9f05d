// Turns the arguments of a call into a valid instance of a DTO.
import { getFromContainer, type ValidatorConstraintInterface } from 'class-validator';
import { isObject, type JsonObject, type MaybePromise } from '../../protocol/json.js';
import { classOf, isLiteral } from '../schema.js';
import { flagFor, unreadableFlag } from '../json-schema/convert.js';
import { admits, typeOfValue } from '../json-types.js';
import { memoize } from '../memoize.js';
import { inWords, isLarge, MAX_PROBLEMS, mustBeOneOf, pathTo, verdictOf } from '../problems.js';
import type { DtoClass, InputSchema, Problem, SchemaOptions, Verdict } from '../schema.js';
import { transformerMetadataOf } from '../transformer-metadata.js';
import { type Field, fieldsOf, isWrittenNullable, propertiesOf } from './fields.js';
import { keywordsOf } from './keywords.js';
import {
  failureMessage,
  isConstraint,
  passes,
  type PropertyValidator,
} from './property-validators.js';
import { type Collection, nestedClassOf, type Union, type ValueType } from './value-type.js';

const DATE_TIME =
  /^(\d{4}-\d\d-\d\d)(?:[T ]([01]\d|2[0-3]):\d\d:\d\d(?:\.\d+)?(?:Z|[+-]\d\d:?\d\d))?$/i;
const NO_DATE = 'must be a date and time with its offset, like 2030-01-31T09:30:00Z';

/** The digits are limited, because the time to parse a bigint grows faster than its length. */
export const BIGINT = /^-?[0-9]{1,100}$/;

/** The validators that refuse a value by its size alone. */
const SIZE_BOUNDS: readonly unknown[] = ['arrayMaxSize', 'maxLength', 'isLength', 'isByteLength'];

type PropertyCheck = ReturnType<typeof checksOf>[number];

export function dtoValidator(type: DtoClass, options: SchemaOptions): InputSchema['validate'] {
  // A validator's instance is looked up on first use, because only then do the app's providers
  // exist, and has the app had the chance to call `useContainer`.
  const findConstraint = memoize((validator: DtoClass) => {
    const instance = options.resolveValidator?.(validator) ?? getFromContainer(validator);
    if (isConstraint(instance)) return instance;
    throw new Error(`The validator ${validator.name} has no "validate" method.`);
  });
  return (args) => new ValidationRun(findConstraint).judge(args, type);
}

const checksOf = memoize((type: DtoClass) =>
  propertiesOf(type).map((property) => {
    const { isHidden, conditions, written, typed, nested } = property;
    // No client can send a hidden property, so its built-in validators would refuse every call. Those
    // under a condition, and the app's own, still run: they often check the object as a whole.
    const isExempt = isHidden && conditions.length === 0;
    const validators = property.validators
      .filter(({ builtIn, condition }) => !isExempt || !builtIn || condition)
      .sort((a, b) => Number(isSizeBound(b)) - Number(isSizeBound(a)));
    // A nested class is published, so it is checked even without `@ValidateNested()`.
    const isText = [written.type].flat().includes('string');
    const holdsDto = !isText && (nestedClassOf(property) ?? typed?.options.discriminator);
    const descends = Boolean(nested ?? holdsDto);
    const name = transformerMetadataOf.input(type).nameOf(property.key);
    const skipsNull = isWrittenNullable(property);
    return { property, targetName: type.name, name, validators, skipsNull, descends };
  }),
);

function isSizeBound({ builtIn, name }: PropertyValidator): boolean {
  return builtIn !== undefined && SIZE_BOUNDS.includes(name);
}

/** Gives the verdicts of class-validator's `validate()`, from validators that are gathered once. */
class ValidationRun {
  private readonly reader = new DtoReader();
  private readonly pending: Promise<void>[] = [];

  constructor(private readonly findConstraint: (type: DtoClass) => ValidatorConstraintInterface) {}

  judge(args: JsonObject, type: DtoClass): MaybePromise<Verdict<unknown>> {
    const instance = this.reader.dto(args, type, '');
    this.checkObject(instance, type, '');
    return this.verdictOn(instance);
  }

  private verdictOn(instance: object): MaybePromise<Verdict<unknown>> {
    if (this.pending.length === 0) return verdictOf(instance, this.reader.problems);
    return Promise.all(this.pending.splice(0)).then(() => this.verdictOn(instance));
  }

  private wait(work: Promise<void>): void {
    // If another validator throws first, nothing awaits this promise, and its rejection would be
    // unhandled.
    work.catch(() => {});
    this.pending.push(work);
  }

  private checkObject(object: object, type: DtoClass, path: string): void {
    for (const check of checksOf(type)) {
      const value: unknown = Reflect.get(object, check.property.key);
      if (check.property.isAwaited && value instanceof Promise) {
        this.wait(value.then((settled) => this.checkValue(object, check, settled, path)));
      } else {
        this.checkValue(object, check, value, path);
      }
    }
  }

  private checkValue(object: object, check: PropertyCheck, value: unknown, parent: string): void {
    if (value === null && check.skipsNull) return;
    const { targetName, name } = check;
    const { key, conditions, nested } = check.property;
    let applies = true;
    for (const holds of conditions) applies &&= Boolean(holds(object, value));
    // A value that could not be read has been reported already. So only built-in validators with a
    // message of the developer's own still run on it.
    const isInvalid = this.reader.invalidKeys?.get(object)?.includes(key);
    for (const validator of applies ? check.validators : []) {
      if (isInvalid && !(validator.builtIn && validator.message)) continue;
      if (validator.condition && !validator.condition(object, value)) continue;
      const constraint = validator.constraint ?? this.findConstraint(validator.type);
      const args = { targetName, property: key, object, value, constraints: validator.args };
      const passed = passes(validator, constraint, args);
      if (passed === true) continue;
      const message = failureMessage.bind(undefined, validator, constraint, args, name);
      this.report(passed, pathTo(parent, name), message);
      // A bound under `@ValidateIf()` or after a `@Transform()` is seen only now. Bounds come first,
      // so no costly validator has run on a value that is too large anyway.
      if (isSizeBound(validator) && isLarge(value)) return;
    }
    if (check.descends && value !== undefined) {
      const mustBeDto = applies && nested !== undefined && !isInvalid;
      this.checkNested(value, pathTo(parent, name), mustBeDto);
    }
  }

  private report(passed: false | Promise<boolean>, path: string, message: () => string): void {
    if (passed === false) return this.reader.refuse(path, message());
    this.wait(passed.then((isValid) => (isValid ? undefined : this.report(false, path, message))));
  }

  private checkNested(value: unknown, path: string, mustBeDto: boolean): void {
    if (this.reader.isFull) return;
    const items = value instanceof Set ? [...value] : value;
    if (Array.isArray(items) || items instanceof Map) {
      return items.forEach((item, key) => this.checkNested(item, pathTo(path, key), mustBeDto));
    }
    const isInstance = typeof value === 'object' && value !== null;
    const type = isInstance ? classOf(value) : undefined;
    if (isInstance && type && !isLiteral(value)) this.checkObject(value, type, path);
    else if (mustBeDto) this.reader.refuse(path, 'must be an object of a known type');
  }
}

/** Makes the instance, and enforces the published keywords that no validator checks. */
class DtoReader {
  readonly problems: Problem[] = [];
  /** For each instance, the properties that could not be read. */
  invalidKeys?: Map<object, string[]>;

  get isFull(): boolean {
    return this.problems.length >= MAX_PROBLEMS;
  }

  refuse(path: string, message: string): undefined {
    if (!this.isFull) this.problems.push({ path, message });
  }

  dto(source: JsonObject, type: DtoClass, path: string): object {
    const instance = new type();
    for (const field of fieldsOf.input(type)) {
      this.field(source, field, instance, pathTo(path, field.name));
    }
    return instance;
  }

  private field(source: JsonObject, field: Field, instance: object, path: string): void {
    const { name, transform, check } = field;
    const { key, typed, isExposed } = field.property;
    const sent = Object.hasOwn(source, name) ? source[name] : undefined;
    const before = this.problems.length;
    let value: unknown = sent;
    if (sent === undefined) {
      if (!field.isOptional) this.refuse(path, requirementOf(field));
      // As in class-transformer, the transform of an exposed property runs even when it is absent.
      else if (isExposed) value = transform?.(sent, source);
    } else if (sent !== null || !field.isNullable) {
      value = this.value(sent, field.value, path) ?? sent;
      if (check && this.problems.length === before) {
        this.problems.push(...check(sent, path).slice(0, MAX_PROBLEMS - before));
      }
    }
    if (this.problems.length > before || this.isFull) {
      this.invalidKeys ??= new Map();
      this.invalidKeys.set(instance, [...(this.invalidKeys.get(instance) ?? []), key]);
    } else if (transform && sent !== undefined) {
      value = transform(typed ? value : sent, source);
      if (typeof sent === 'boolean' && value !== sent) {
        const read = (flag: unknown): unknown => transform(flag, { ...source, [name]: flag });
        const flag = flagFor(read, sent);
        if (flag === undefined) this.refuse(path, unreadableFlag(sent));
        else value = read(flag);
      }
    }
    if (isObject(instance) && (sent !== undefined || value !== undefined)) instance[key] = value;
  }

  /** Gives `undefined` for a value that it refuses. */
  private value(sent: unknown, type: ValueType, path: string): unknown {
    if (this.isFull) return undefined;
    const actual = typeOfValue(sent);
    // JSON.parse reads 1e999 as Infinity.
    if (actual === 'number' && !Number.isFinite(sent)) this.refuse(path, 'must be finite');
    if (type.types.length > 0 && !admits(type.types, actual)) {
      return this.refuse(path, `must be ${inWords(type.types)}, not ${inWords([actual])}`);
    }
    if (type.kind === 'json') return sent;
    if (type.kind === 'date') return parseDate(String(sent)) ?? this.refuse(path, NO_DATE);
    if (type.kind === 'bigint') {
      if (BIGINT.test(String(sent))) return BigInt(String(sent));
      return this.refuse(path, 'must be a whole number of at most 100 digits, as a string');
    }
    if ('item' in type) return this.collection(sent, type, path);
    if (type.kind === 'dto' && isObject(sent)) return this.dto(sent, type.type, path);
    return type.kind === 'union' && isObject(sent) ? this.variant(sent, type, path) : undefined;
  }

  private collection(sent: unknown, { kind, item }: Collection, path: string): object {
    const read = (each: unknown, key: string | number): unknown =>
      this.value(each, item, pathTo(path, key)) ?? each;
    if (Array.isArray(sent)) return kind === 'set' ? new Set(sent.map(read)) : sent.map(read);
    return new Map(Object.entries(sent ?? {}).map(([key, each]) => [key, read(each, key)]));
  }

  private variant(sent: JsonObject, { tag, variants, keepsTag }: Union, path: string): unknown {
    const type = variants.get(sent[tag]);
    if (!type) return this.refuse(pathTo(path, tag), mustBeOneOf([...variants.keys()]));
    const instance = this.dto(sent, type, path);
    if (keepsTag) Reflect.set(instance, tag, sent[tag]);
    return instance;
  }
}

const requirementOf = memoize((field: Field): string => {
  const { enum: choices } = keywordsOf(field.value, field);
  if (Array.isArray(choices)) return `is required, and ${mustBeOneOf(choices)}`;
  const { types } = field.value;
  return types.length > 0 ? `is required, and must be ${inWords(types)}` : 'is required';
});

/**
 * Reads an RFC 3339 time, or a date alone as midnight UTC. `new Date()` is too lenient: it reads a
 * time with no offset in the server's time zone, and February 30 as a day in March.
 */
function parseDate(text: string): Date | undefined {
  const day = DATE_TIME.exec(text)?.[1];
  if (day === undefined || new Date(day).getUTCDate() !== Number(day.slice(-2))) return undefined;
  const date = new Date(text.toUpperCase().replace(' ', 'T'));
  return Number.isNaN(date.getTime()) ? undefined : date;
}
