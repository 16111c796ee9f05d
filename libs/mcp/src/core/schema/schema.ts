import { isObject, type JsonObject, type MaybePromise } from '../protocol/json.js';
import type { JsonType } from './json-types.js';

/** A plain JSON Schema, in the 2020-12 or draft-07 dialect. */
export interface JsonSchema {
  readonly [keyword: string]: unknown;
}

/** A class whose properties carry class-validator decorators. */
export type DtoClass<T extends object = object> = new (...args: never[]) => T;

/** The part of the Standard Schema interface (Zod, Valibot, ArkType) that types a value. */
export interface StandardSchema<T = unknown> {
  readonly '~standard': {
    readonly version: 1;
    readonly vendor: string;
    readonly validate: (value: unknown) => unknown;
    readonly types?: { readonly output: T } | undefined;
  };
}

/**
 * Describes a value: a class-validator DTO, a Standard Schema, or plain JSON Schema.
 * As an output, `[Dto]` is an array of that DTO.
 */
export type McpSchema = DtoClass | readonly [DtoClass] | StandardSchema | JsonSchema;

/** The type of the values that pass `Schema`. Plain JSON Schema needs `as const`. */
export type McpInfer<Schema> =
  Schema extends StandardSchema<infer T>
    ? T
    : Schema extends DtoClass & { readonly schema: StandardSchema<infer T> }
      ? T
      : Schema extends DtoClass<infer T>
        ? T
        : Schema extends readonly [DtoClass<infer T>]
          ? T[]
          : InferJson<Schema, JsonObject>;

/** The type that a JSON Schema literal describes, or `Fallback` where it can't be inferred. */
type InferJson<Schema, Fallback = unknown> = Schema extends { const: infer Value }
  ? Value
  : Schema extends { enum: readonly (infer Value)[] }
    ? Value
    : Schema extends { type: infer Name | readonly (infer Name)[] }
      ? Named<Name, Schema, Fallback>
      : Schema extends { anyOf: readonly (infer Option)[] } | { oneOf: readonly (infer Option)[] }
        ? InferJson<Option, Fallback>
        : Fallback;

interface TypesByName<Schema> {
  string: string;
  number: number;
  integer: number;
  boolean: boolean;
  null: null;
  array: ArrayOf<Schema>;
  object: ObjectOf<Schema>;
}

type Named<Name, Schema, Fallback> = Name extends keyof TypesByName<Schema>
  ? TypesByName<Schema>[Name]
  : Name extends string
    ? Fallback
    : never;

type ArrayOf<Schema> = Schema extends { items: infer Item; prefixItems?: never }
  ? InferJson<Item>[]
  : unknown[];

type ObjectOf<Schema> = Schema extends { properties: infer Properties }
  ? Members<Properties, RequiredKeys<Schema>>
  : JsonObject;

// A list that has widened to string[] does not say which keys it holds.
type RequiredKeys<Schema> = Schema extends { required: readonly (infer Key)[] }
  ? string extends Key
    ? never
    : Key
  : never;

type Members<Properties, Required> = Flat<
  { [Key in keyof Properties & Required]: InferJson<Properties[Key]> } & {
    [Key in Exclude<keyof Properties, Required>]?: InferJson<Properties[Key]>;
  }
>;

// Makes an editor show one object, not the types that it was made from.
type Flat<T> = { [Key in keyof T]: T[Key] } & {};

/** One thing that is wrong with a value. `path` reads like `lines[0].sku`; the root is `''`. */
export interface Problem {
  readonly path: string;
  readonly message: string;
  /** Checking stopped here, so the value may have problems that are not listed. */
  readonly endsSearch?: true;
}

export type Verdict<T> =
  | { readonly ok: true; readonly value: T }
  | { readonly ok: false; readonly problems: readonly Problem[] };

/** An argument that clients mirror into the header `Mcp-Param-{name}`. */
export interface HeaderParam {
  readonly name: string;
  readonly path: readonly string[];
}

/**
 * A value that does not reach the handler as it was sent. A `blank` one is a `null` or `""` that was
 * read as "not given".
 */
export type Loss = {
  readonly keys: readonly (string | number)[];
  /** The names that are declared beside an undeclared one. */
  readonly known?: readonly string[];
  /** The first key is the name that the caller knows, even if `args` has renamed the argument. */
  readonly isPublished?: boolean;
} & (
  { readonly kind: 'undeclared' | 'blank' } | { readonly kind: 'invalid'; readonly message: string }
);

/** Checks what a client sends. */
export interface InputSchema {
  /** The JSON Schema of the arguments. A tool lists it as `fitForHosts` gives it. */
  readonly json: JsonObject;
  readonly headers: readonly HeaderParam[];
  /**
   * Converts arguments from the forms in which models send them, such as `"1"` for 1, wherever that
   * loses nothing. Never throws or mutates them. JSON inside a string is parsed only while the arguments
   * (which count as one level) then nest no deeper than `maxDepth`, and while all such strings
   * together hold no more than `maxValues` items and members. Adds what is lost to `losses`.
   */
  convert: (args: JsonObject, maxDepth?: number, maxValues?: number, losses?: Loss[]) => JsonObject;
  /** Takes converted arguments and gives the handler's input. */
  validate(args: JsonObject): MaybePromise<Verdict<unknown>>;
}

/**
 * A result that the app has already written as JSON, with only what its output declares. It is
 * checked, but not copied or written again. `text` is one line, and has no lone surrogate.
 */
export class WrittenJson {
  constructor(
    readonly value: unknown,
    readonly text: string,
  ) {}

  toJSON(): unknown {
    return this.value;
  }
}

/** Checks what a handler returns. */
export interface OutputSchema {
  readonly json: JsonObject;
  /** Whether a DTO in it has a `@Transform()`, which the handler may have run itself. */
  hasTransforms?(): boolean;
  /** Gives the JSON to send, which holds only what the schema declares. */
  shape(result: unknown): MaybePromise<Verdict<unknown>>;
}

export interface SchemaOptions {
  /** Finds the app's own instance of a validator class, so that it has its dependencies. */
  readonly resolveValidator?: (type: DtoClass) => object | undefined;
}

/** The type of class-validator metadata under which `@McpField()` keeps its options. */
export const MCP_FIELD = 'nest-mcp-server:field';

/** JSON Schema for one property of a DTO. Every keyword is published, and enforced. */
export interface McpFieldOptions {
  /** Tells the model what to put here. */
  readonly description?: string;
  /** The label of the field in a form. */
  readonly title?: string;
  readonly examples?: readonly unknown[];
  /** Has clients mirror this argument into the HTTP header `Mcp-Param-{header}`. */
  readonly header?: string;
  /** Accepts `null` as a value. By default, `null` for an optional property counts as omitted. */
  readonly nullable?: boolean;
  /** The type in JSON, where no validator shows it or a `@Transform()` changes it. */
  readonly type?: JsonType | readonly JsonType[];
  /** The items of an array. */
  readonly items?: JsonSchema;
  /** Any other keyword of JSON Schema 2020-12. */
  readonly [keyword: string]: unknown;
}

/** Which way a value travels: from the client, or to it. */
export type Direction = 'input' | 'output';

export function isStandardSchema(value: unknown): value is StandardSchema {
  // An ArkType schema is a function.
  return (isObject(value) || typeof value === 'function') && '~standard' in value;
}

/** Whether `value` is a class of the app, and not one of the language such as `Object`. */
export function isDtoClass(value: unknown): value is DtoClass {
  if (!isClass(value) || isStandardSchema(value) || value === Buffer) return false;
  return !/\{\s*\[native code\]\s*\}$/.test(Function.prototype.toString.call(value).slice(-32));
}

export function isClass(value: unknown): value is DtoClass {
  return typeof value === 'function' && value.prototype !== undefined;
}

/** The class of `value`, whatever its own `constructor` property says. */
export function classOf(value: object): DtoClass | undefined {
  const type: unknown = Reflect.getPrototypeOf(value)?.constructor;
  return isClass(type) ? type : undefined;
}

/** Whether `value` was written as `{}`, in any realm, or has no prototype. */
export function isLiteral(value: object): boolean {
  const prototype = Reflect.getPrototypeOf(value);
  return (
    prototype === Object.prototype ||
    prototype === null ||
    Reflect.getPrototypeOf(prototype) === null
  );
}

/** `type` and the classes that it extends, the most basic first. */
export function lineageOf(type: DtoClass): DtoClass[] {
  const parent = Reflect.getPrototypeOf(type);
  return isClass(parent) ? [...lineageOf(parent), type] : [type];
}
