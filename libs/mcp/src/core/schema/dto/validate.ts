// Gives the same results as class-validator's `validate()`, but gathers a class's validators once.
import { getFromContainer, type ValidatorConstraintInterface } from 'class-validator';
import type { MaybePromise } from '../../protocol/json.js';
import { memoize } from '../memoize.js';
import { isLarge, pathTo, verdictOf } from '../problems.js';
import type { DtoClass, InputSchema, SchemaOptions, Verdict } from '../schema.js';
import { classOf, isLiteral } from '../dto-class.js';
import { transformerMetadataOf } from '../transformer-metadata.js';
import { isWrittenNullable, propertiesOf, type Property } from './properties.js';
import { type DtoReader, Findings, readerOf } from './read.js';
import { failureMessage, isConstraint, itemsOf, passes } from './property-validators.js';
import type { PropertyValidator } from './property-validators.js';
import { nestedClassOf } from './value-type.js';

type FindConstraint = (type: DtoClass) => ValidatorConstraintInterface;

/** The validators that refuse a value by its size alone. */
const SIZE_BOUNDS: readonly unknown[] = ['arrayMaxSize', 'maxLength', 'isLength', 'isByteLength'];

interface PropertyCheck {
  readonly property: Property;
  readonly targetName: string;
  /** The property's name in JSON, by which the model knows it. */
  readonly name: string;
  readonly skipsNull: boolean;
  readonly validators: readonly PropertyValidator[];
  readonly descends: boolean;
}

export function dtoValidator(type: DtoClass, options: SchemaOptions): InputSchema['validate'] {
  let read: DtoReader | undefined;
  const findConstraint = constraintFinder(options);
  return (args) => {
    read ??= readerOf(type);
    const findings = new Findings();
    return new ValidationRun(findings, findConstraint).judge(read(args, '', findings), type);
  };
}

// A validator's instance is looked up on first use, because only then do the app's providers exist,
// and has the app had the chance to call `useContainer`.
function constraintFinder({ resolveValidator }: SchemaOptions): FindConstraint {
  return memoize((type: DtoClass) => {
    const instance = resolveValidator?.(type) ?? getFromContainer(type);
    if (isConstraint(instance)) return instance;
    throw new Error(`The validator ${type.name} has no "validate" method.`);
  });
}

const checksOf = memoize((type: DtoClass): readonly PropertyCheck[] =>
  propertiesOf(type).map((property) => {
    const isPublishedAsText = [property.written.type].flat().includes('string');
    const holdsDto = nestedClassOf(property) ?? property.typed?.options.discriminator;
    return {
      property,
      validators: validatorsOf(property).toSorted(
        (a, b) => Number(isSizeBound(b)) - Number(isSizeBound(a)),
      ),
      targetName: type.name,
      name: transformerMetadataOf.input(type).nameOf(property.key),
      skipsNull: isWrittenNullable(property),
      // A nested class is published, so it is checked even without `@ValidateNested()`.
      descends: property.nested !== undefined || (holdsDto !== undefined && !isPublishedAsText),
    };
  }),
);

// No client can send a hidden property, so its built-in validators would refuse every call. Those
// under a condition, and the app's own, still run: they often check the object as a whole.
function validatorsOf({
  isHidden,
  conditions,
  validators,
}: Property): readonly PropertyValidator[] {
  if (!isHidden || conditions.length > 0) return validators;
  return validators.filter(({ builtIn, condition }) => !builtIn || condition);
}

function isSizeBound({ builtIn, name }: PropertyValidator): boolean {
  return builtIn !== undefined && SIZE_BOUNDS.includes(name);
}

class ValidationRun {
  private readonly pending: Promise<void>[] = [];

  constructor(
    private readonly findings: Findings,
    private readonly findConstraint: FindConstraint,
  ) {}

  judge(instance: object, type: DtoClass): MaybePromise<Verdict<unknown>> {
    this.checkObject(instance, type, '');
    const verdict = (): Verdict<unknown> => verdictOf(instance, this.findings.problems);
    return this.pending.length === 0 ? verdict() : this.settle().then(verdict);
  }

  private async settle(): Promise<void> {
    while (this.pending.length > 0) await Promise.all(this.pending.splice(0));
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
        this.wait(value.then((settled) => this.checkProperty(object, check, settled, path)));
      } else {
        this.checkProperty(object, check, value, path);
      }
    }
  }

  private checkProperty(
    object: object,
    check: PropertyCheck,
    value: unknown,
    parent: string,
  ): void {
    if (value === null && check.skipsNull) return;
    const { targetName, name } = check;
    const { key, conditions, nested } = check.property;
    let applies = true;
    for (const holds of conditions) applies &&= Boolean(holds(object, value));
    // A value that could not be read has been reported already. So only built-in validators with a
    // message of the developer's own still run on it.
    const isInvalid = this.findings.isInvalid(object, key);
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
    if (passed === false) this.findings.add(path, message());
    else
      this.wait(
        passed.then((isValid) => (isValid ? undefined : this.report(false, path, message))),
      );
  }

  private checkNested(value: unknown, path: string, mustBeDto: boolean): void {
    if (this.findings.isFull) return;
    if (value instanceof Map) {
      for (const [key, item] of value) this.checkNested(item, pathTo(path, String(key)), mustBeDto);
      return;
    }
    const items = itemsOf(value);
    if (items) {
      items.forEach((item, at) => this.checkNested(item, pathTo(path, at), mustBeDto));
      return;
    }
    const isInstance = typeof value === 'object' && value !== null;
    const type = isInstance ? classOf(value) : undefined;
    if (isInstance && type && !isLiteral(value)) this.checkObject(value, type, path);
    else if (mustBeDto) this.findings.add(path, 'must be an object of a known type');
  }
}
