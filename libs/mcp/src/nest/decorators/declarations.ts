// What the method decorators record on a class, and how the explorer reads it back.
import type { Declaration } from '../../core/catalog/entry-options.js';
import { isObject } from '../../core/protocol/json.js';
import { trackMethod, watchDecorators } from './method-history.js';

const DECLARATIONS = 'nest-mcp-server:declarations';

export interface DecoratedMethod {
  readonly methodName: string;
  /** The functions that have stood for the method, oldest first. */
  readonly history: Set<Function>;
}

export interface Declared extends DecoratedMethod {
  readonly declaration: Declaration;
  /** Whether the decorator was given a name. */
  readonly isNamed: boolean;
}

/** Makes the decorator that declares an entry. */
export function declare(
  options: unknown,
  declarationFor: (methodName: string) => Declaration,
): MethodDecorator {
  watchDecorators();
  return (prototype, key, descriptor) => {
    const declaredAt = methodLabel(prototype, key);
    if (!isInstanceMethod(prototype, key, descriptor)) {
      throw new Error(`${declaredAt}: only an instance method can be served over MCP.`);
    }
    if (!isObject(options)) {
      throw new Error(`${declaredAt}: its decorator takes an object, such as { name } or { uri }.`);
    }
    const history = trackMethod(prototype, key, descriptor);
    recordMethod<Declared>(DECLARATIONS, prototype, {
      methodName: key,
      declaration: declarationFor(key),
      isNamed: options.name !== undefined,
      history,
    });
  };
}

/** The entries that a class declares. */
export function declarationsOf(prototype: object | null): Declared[] {
  return recordedMethods(DECLARATIONS, prototype);
}

export function recordMethod<Method extends DecoratedMethod>(
  metadataKey: string,
  prototype: object,
  method: Method,
): void {
  const methods: Method[] = Reflect.getOwnMetadata(metadataKey, prototype) ?? [];
  methods.push(method);
  Reflect.defineMetadata(metadataKey, methods, prototype);
}

/**
 * Inherited methods count too. As with a route, an override needs the decorator again: it has lost
 * the guards of the method that it replaces.
 */
export function recordedMethods<Method extends DecoratedMethod>(
  metadataKey: string,
  prototype: object | null,
): Method[] {
  if (!prototype || prototype === Object.prototype) return [];
  return recordedMethods<Method>(metadataKey, Object.getPrototypeOf(prototype))
    .filter(({ methodName }) => !Object.hasOwn(prototype, methodName))
    .concat(Reflect.getOwnMetadata(metadataKey, prototype) ?? []);
}

/** A decorator on a static method is given the class in place of its prototype. */
export function isInstanceMethod(
  holder: object,
  key: string | symbol,
  descriptor: PropertyDescriptor | undefined,
): key is string {
  const isStatic = typeof holder === 'function';
  return !isStatic && typeof key === 'string' && typeof descriptor?.value === 'function';
}

/** With no parentheses, the factory itself is given the class's prototype and the method's name. */
export function checkCalled(decorator: string, holder: object, key: unknown): void {
  if (typeof key !== 'string') return;
  throw new Error(
    `${methodLabel(holder, key)}: @${decorator} needs parentheses: @${decorator}(...).`,
  );
}

export function methodLabel(holder: object, key: string | symbol): string {
  return `${typeof holder === 'function' ? holder.name : holder.constructor.name}.${String(key)}`;
}
