import {
  getMetadataStorage,
  IsString,
  ValidationTypes,
  type MetadataStorage,
  type ValidatorConstraintInterface,
  type ValidatorOptions,
} from 'class-validator';
import { isObject, type JsonObject } from '../../protocol/json.js';
import { isClass, lineageOf } from '../dto-class.js';
import type { DtoClass, McpSchema } from '../schema.js';
import { isStandardSchema } from '../standard-schema.js';
import { BUILT_INS, type BuiltIn } from './built-ins.js';
import { MCP_FIELD } from './field-options.js';

export type ValidationMetadata = ReturnType<
  MetadataStorage['getTargetValidationMetadatas']
>[number];

export type Condition = (owner: object, value: unknown) => unknown;

/** One validator on one property. */
export interface PropertyValidator {
  readonly name: string | undefined;
  readonly args: unknown[];
  readonly each: boolean;
  readonly message: ValidationMetadata['message'] | undefined;
  /** The `validateIf` option of this one validator. */
  readonly condition: Condition | undefined;
  readonly type: DtoClass;
  /** Absent if the validator is a class of the app, whose instance comes from a container. */
  readonly constraint: ValidatorConstraintInterface | undefined;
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

export function noValidation(): Validation {
  return { validators: [], conditions: [], written: {} };
}

/** Gathers what `validate()` would apply to an instance of `type`, when given `options`. */
export function validationsOf(
  type: DtoClass,
  options: ValidatorOptions = {},
): Map<string, Validation> {
  const validations = new Map<string, Validation>();
  for (const metadata of metadataOf(type, options)) {
    const { type: kind, propertyName, constraints } = metadata;
    const found = validations.get(propertyName) ?? noValidation();
    validations.set(propertyName, found);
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

export function isConstraint(value: unknown): value is ValidatorConstraintInterface {
  return isObject(value) && typeof value.validate === 'function';
}

/** class-validator's private map of each class's own metadata, if this version has one. */
export function metadataByClass(): ReadonlyMap<DtoClass, ValidationMetadata[]> | undefined {
  const byClass: unknown = Reflect.get(getMetadataStorage(), 'validationMetadatas');
  return byClass instanceof Map ? byClass : undefined;
}

function metadataOf(
  type: DtoClass,
  { always = false, strictGroups = false, groups }: ValidatorOptions,
): ValidationMetadata[] {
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
  const { name, constraintCls: type, target, propertyName } = metadata;
  const constraint = name !== undefined && isClass(type) ? wrappedConstraint(type) : undefined;
  // class-validator would silently skip an unregistered validator.
  if (
    !isClass(type) ||
    !(constraint ?? getMetadataStorage().getTargetValidatorConstraints(type)[0])
  ) {
    const owner = typeof target === 'string' ? target : target.name;
    throw new Error(
      `${owner}.${propertyName}: its validator is not registered. Add @ValidatorConstraint() to the validator's class.`,
    );
  }
  return {
    name,
    args: metadata.constraints,
    each: metadata.each,
    message: metadata.message,
    condition: metadata.validateIf,
    type,
    constraint,
    builtIn: constraint && BUILT_INS.get(name ?? ''),
  };
}

/**
 * class-validator wraps a validator that is given as an object, as all of its own are, in a class
 * that it does not mark. A bundler may rename that class, so it is known by what its method does.
 * It has no state, so its prototype is used, which saves an instance for every validator at boot.
 */
function wrappedConstraint(type: DtoClass): ValidatorConstraintInterface | undefined {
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
