// Gathers a class's validators from class-validator's storage, and runs one of them.
import {
  getMetadataStorage,
  IsString,
  type ValidationArguments,
  ValidationTypes,
  type ValidatorConstraintInterface as Constraint,
  type ValidatorOptions,
} from 'class-validator';
import { andThen, isObject, isThenable } from '../../protocol/json.js';
import type { JsonObject, MaybePromise } from '../../protocol/json.js';
import { isClass, isStandardSchema, lineageOf } from '../schema.js';
import { type DtoClass, MCP_FIELD, type McpSchema } from '../schema.js';
import { BUILT_INS, type BuiltIn } from './built-ins.js';

type Storage = ReturnType<typeof getMetadataStorage>;
type ValidationMetadata = ReturnType<Storage['getTargetValidationMetadatas']>[number];
type Condition = (owner: object, value: unknown) => unknown;

export interface PropertyValidator {
  readonly name: string | undefined;
  readonly args: unknown[];
  readonly each: boolean;
  readonly message: ValidationMetadata['message'] | undefined;
  /** The `validateIf` option of this one validator. */
  readonly condition: Condition | undefined;
  readonly type: DtoClass;
  /** Absent if the validator is a class of the app, whose instance comes from a container. */
  readonly constraint: Constraint | undefined;
  readonly builtIn: BuiltIn | undefined;
}

/** What class-validator's decorators say of a property. */
export interface Validation {
  validators: PropertyValidator[];
  /** The conditions of `@IsOptional()` and `@ValidateIf()`. Validators run only if all hold. */
  conditions: Condition[];
  nested?: { readonly each: boolean };
  isAwaited?: true;
  isAllowed?: true;
  /** The options of `@McpField()`. */
  written: JsonObject;
}

/** A method that only hands its two arguments to the `validate` of an object in its closure. */
const DELEGATION =
  /^[^(]*\(([\w$]+),\s*([\w$]+)\)\s*\{\s*return\s+(?!this\b|super\b)[\w$]+\.validate\(\1,\s*\2\);?\s*\}$/;

/** Gathers what `validate()` would apply to an instance of `type`, with the options of a pipe. */
export function validationsOf(type: DtoClass, pipe?: ValidatorOptions): Map<string, Validation> {
  const validations = new Map<string, Validation>();
  for (const metadata of metadataOf(type, pipe)) {
    const { type: kind, propertyName: key, constraints } = metadata;
    const found = validations.get(key) ?? { validators: [], conditions: [], written: {} };
    validations.set(key, found);
    if (kind === ValidationTypes.CUSTOM_VALIDATION) found.validators.push(toValidator(metadata));
    else if (kind === ValidationTypes.IS_DEFINED) found.validators.unshift(toValidator(metadata));
    else if (kind === ValidationTypes.CONDITIONAL_VALIDATION) found.conditions.push(constraints[0]);
    else if (kind === ValidationTypes.NESTED_VALIDATION) found.nested ??= metadata;
    else if (kind === ValidationTypes.PROMISE_VALIDATION) found.isAwaited = true;
    else if (kind === ValidationTypes.WHITELIST) found.isAllowed = true;
    else if (kind === MCP_FIELD) Object.assign(found.written, constraints[0]);
  }
  return validations;
}

class Sample {}
IsString()(Sample.prototype, 'text');

/** If `wrappedConstraint` knew no built-in validator, each DTO would lose its types in silence. */
export function knowsBuiltIns(): boolean {
  return validationsOf(Sample).get('text')?.validators[0]?.builtIn?.type === 'string';
}

export function isConstraint(value: unknown): value is Constraint {
  return isObject(value) && typeof value.validate === 'function';
}

/** class-validator's private map of each class's own metadata, if this version has one. */
export function metadataByClass(): ReadonlyMap<DtoClass, ValidationMetadata[]> | undefined {
  const byClass: unknown = Reflect.get(getMetadataStorage(), 'validationMetadatas');
  return byClass instanceof Map ? byClass : undefined;
}

function metadataOf(type: DtoClass, options: ValidatorOptions = {}): ValidationMetadata[] {
  const { always = false, strictGroups = false, groups } = options;
  // The storage's private map is preferred, because the public lookup scans every class in the app,
  // which would make boot time quadratic.
  const byClass = metadataByClass();
  if (!byClass || strictGroups || groups?.length) {
    const storage = getMetadataStorage();
    return storage.getTargetValidationMetadatas(type, '', always, strictGroups, groups);
  }
  const lineage = lineageOf(type).map((owner): ValidationMetadata[] => byClass.get(owner) ?? []);
  const own = lineage.pop() ?? [];
  const isOverridden = ({ propertyName, type: kind }: ValidationMetadata): boolean =>
    own.some((mine) => mine.propertyName === propertyName && mine.type === kind);
  return [...lineage.flat().filter((inherited) => !isOverridden(inherited)), ...own];
}

function toValidator(metadata: ValidationMetadata): PropertyValidator {
  const { name, constraintCls: type, target, propertyName, each, message } = metadata;
  const constraint = name !== undefined && isClass(type) ? wrappedConstraint(type) : undefined;
  const isRegistered = constraint ?? getMetadataStorage().getTargetValidatorConstraints(type)[0];
  // class-validator would silently skip an unregistered validator.
  if (!isClass(type) || !isRegistered) {
    const owner = typeof target === 'string' ? target : target.name;
    throw new Error(
      `${owner}.${propertyName}: its validator is not registered. Add @ValidatorConstraint() to the validator's class.`,
    );
  }
  const { constraints: args, validateIf: condition } = metadata;
  const builtIn = constraint && BUILT_INS.get(name ?? '');
  return { name, args, each, message, condition, type, constraint, builtIn };
}

/**
 * class-validator wraps a validator that is given as an object, as all of its own are, in a class
 * that it does not mark. A bundler may rename that class, so it is known by what its method does.
 * It has no state, so its prototype is used, which saves an instance for every validator at boot.
 */
function wrappedConstraint(type: DtoClass): Constraint | undefined {
  const prototype: unknown = type.prototype;
  if (!isConstraint(prototype)) return undefined;
  return DELEGATION.test(String(Reflect.get(prototype, 'validate'))) ? prototype : undefined;
}

/** Gives the static `schema` of a class that has one, as nestjs-zod's `createZodDto` makes them. */
export function carriedSchema(source: McpSchema): McpSchema {
  if (!isClass(source) || !('schema' in source) || !isStandardSchema(source.schema)) return source;
  if (validationsOf(source).size === 0) return source.schema;
  throw new Error(
    `${source.name} has a static "schema" and also validators or @McpField(), and only one of the two can hold. Remove the other.`,
  );
}

/** Whether the value in `args` passes `validator`, as decided by its class-validator constraint. */
export function passes(
  validator: PropertyValidator,
  constraint: Constraint,
  args: ValidationArguments,
): MaybePromise<boolean> {
  const items = validator.each ? itemsOf(args.value) : undefined;
  if (!items) return andThen(runConstraint(validator, constraint, args.value, args), Boolean);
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
  constraint: Constraint,
  args: ValidationArguments,
  name: string,
): string {
  const given = validator.message || constraint.defaultMessage?.(args);
  const template = (typeof given === 'function' ? given(args) : given) || '$property is not valid';
  const isShown = ['string', 'number', 'boolean'].includes(typeof args.value);
  return template.replace(/\$(property|target|value|constraint(\d+))/g, (token, word, position) => {
    if (word === 'property') return name;
    if (word === 'target') return args.targetName;
    if (word === 'value') return isShown ? String(args.value) : token;
    if (!validator.args || position > validator.args.length) return token;
    const argument = validator.args[position - 1];
    return Array.isArray(argument) ? argument.join(', ') : String(argument);
  });
}

function itemsOf(value: unknown): readonly unknown[] | undefined {
  if (Array.isArray(value)) return value;
  return value instanceof Set || value instanceof Map ? [...value.values()] : undefined;
}

function runConstraint(
  { builtIn, name }: PropertyValidator,
  constraint: Constraint,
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

/**
 * An array whose `indexOf` takes constant time. `@ArrayUnique()` calls it for every item, which
 * would otherwise take minutes on a large argument.
 */
class IndexedArray extends Array<unknown> {
  private positions?: Map<unknown, number>;

  override indexOf(item: unknown): number {
    this.positions ??= new Map(Array.from(this, (each, at) => [each, at] as const).reverse());
    return Number.isNaN(item) ? -1 : (this.positions.get(item) ?? -1);
  }
}
