import type { ValidationArguments, ValidatorConstraintInterface } from 'class-validator';
import type { MaybePromise } from '../../protocol/json.js';
import type { PropertyValidator } from './property-validators.js';

/** Whether the value in `args` passes `validator`, as decided by its class-validator constraint. */
export function passes(
  validator: PropertyValidator,
  constraint: ValidatorConstraintInterface,
  args: ValidationArguments,
): MaybePromise<boolean> {
  const items = validator.each ? itemsOf(args.value) : undefined;
  if (!items) {
    const passed = runConstraint(validator, constraint, args.value, args);
    return isThenable(passed) ? Promise.resolve(passed).then(Boolean) : Boolean(passed);
  }
  const results = items.map((item) => runConstraint(validator, constraint, item, args));
  if (!results.some(isThenable)) return results.every(Boolean);
  return Promise.all(results).then((settled) => settled.every(Boolean));
}

/** Tries a built-in validator on a value. One of the app's own is not run, and counts as passed. */
export function acceptsAlone(validator: PropertyValidator, key: string, value: unknown): boolean {
  if (!validator.builtIn || !validator.constraint) return true;
  const args = { value, constraints: validator.args, object: {}, property: key, targetName: '' };
  return passes(validator, validator.constraint, args) === true;
}

/** The message of a validator that failed, with class-validator's tokens filled in. */
export function failureMessage(
  validator: PropertyValidator,
  constraint: ValidatorConstraintInterface,
  args: ValidationArguments,
  name: string,
): string {
  const given = validator.message || constraint.defaultMessage?.(args);
  const template = (typeof given === 'function' ? given(args) : given) || '$property is not valid';
  return template.replace(/\$(property|target|value|constraint(\d+))/g, (token, word, position) => {
    if (word === 'property') return name;
    if (word === 'target') return args.targetName;
    if (word === 'value') {
      return ['string', 'number', 'boolean'].includes(typeof args.value)
        ? String(args.value)
        : token;
    }
    if (!validator.args || position > validator.args.length) return token;
    const argument = validator.args[position - 1];
    return Array.isArray(argument) ? argument.join(', ') : String(argument);
  });
}

export function itemsOf(value: unknown): readonly unknown[] | undefined {
  if (Array.isArray(value)) return value;
  return value instanceof Set || value instanceof Map ? [...value.values()] : undefined;
}

function runConstraint(
  { builtIn, name }: PropertyValidator,
  constraint: ValidatorConstraintInterface,
  value: unknown,
  args: ValidationArguments,
): unknown {
  if (!builtIn) return constraint.validate(value, args);
  try {
    const isLong = name === 'arrayUnique' && Array.isArray(value) && value.length > 100;
    return constraint.validate(isLong ? IndexedArray.from(value) : value, args);
  } catch {
    // Some built-in validators throw on odd values, which counts as a failure: `@IsEmail()` on half
    // a surrogate pair, `@IsNumber()` on 1e-7.
    return false;
  }
}

function isThenable(value: unknown): value is PromiseLike<unknown> {
  return typeof value === 'object' && value !== null && 'then' in value;
}

/**
 * An array whose `indexOf` takes constant time. `@ArrayUnique()` calls it for every item, which
 * would otherwise take minutes on a large argument.
 */
class IndexedArray extends Array<unknown> {
  private positions?: Map<unknown, number>;

  override indexOf(item: unknown): number {
    if (!this.positions) {
      this.positions = new Map();
      for (let at = this.length - 1; at >= 0; at--) this.positions.set(this[at], at);
    }
    return Number.isNaN(item) ? -1 : (this.positions.get(item) ?? -1);
  }
}
