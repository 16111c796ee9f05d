// Gives the same results as class-validator's `validate()`, but gathers a class's validators once.
import { getFromContainer, type ValidatorConstraintInterface } from 'class-validator';
import type { JsonObject, MaybePromise } from '../../protocol/json.js';
import { memoize } from '../memoize.js';
import { isLarge, pathTo, verdictOf } from '../problems.js';
import type { DtoClass, InputSchema, SchemaOptions, Verdict } from '../schema.js';
import { classOf, isLiteral } from '../dto-class.js';
import { transformerMetadataOf } from '../transformer-metadata.js';
import { isWrittenNullable, propertiesOf, type Property } from './fields.js';
import { DtoReader } from './read.js';
import {
  failureMessage,
  isConstraint,
  passes,
  type PropertyValidator,
} from './property-validators.js';
import { nestedClassOf } from './value-type.js';

/** The validators that refuse a value by its size alone. */
const SIZE_BOUNDS: readonly unknown[] = ['arrayMaxSize', 'maxLength', 'isLength', 'isByteLength'];

interface PropertyCheck {
  readonly property: Property;
  readonly targetName: string;
  /** The property's name in JSON, by which the model knows it. */
  readonly name: string;
  readonly validators: readonly PropertyValidator[];
  readonly skipsNull: boolean;
  readonly descends: boolean;
}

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

const checksOf = memoize((type: DtoClass): readonly PropertyCheck[] =>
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
