import { isObject } from '../protocol/json.js';
import type { DtoClass, StandardSchema } from './schema.js';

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
