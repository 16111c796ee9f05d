// Nest's decorators put their metadata on whichever function stands for the method at that moment.
// A decorator that wraps the method leaves it behind, guards included. This file finds it again.
import { isDeepStrictEqual } from 'node:util';
import type { Target } from '../internals/execution.js';
import { ADDRESS_KEYS, ENHANCER_KEYS, RESPONSE_KEYS } from '../internals/metadata.js';

type Method = Target['method'];
type Track = (prototype: object, name: string, descriptor: PropertyDescriptor) => MethodHistory;

export interface MethodHistory {
  /** The functions that have stood for the method, oldest first. */
  readonly functions: Set<Function>;
  /** Under esbuild, the functions that got metadata while the method was being wrapped. */
  suspects?: Set<Function>;
}

const MARK = 'nest-mcp-server:decorated:';
const ENHANCER_LISTS: readonly unknown[] = Object.values(ENHANCER_KEYS);
/** For these keys the outer value is right, or decides nothing about who may call. */
const HARMLESS_KEYS: readonly unknown[] = [...ADDRESS_KEYS, ...RESPONSE_KEYS];
const REMEDY =
  'Put that decorator below all others, or make it copy the metadata of the function that it wraps.';

/** For each prototype, the history of each of its methods. */
const histories = new WeakMap<object, Map<unknown, MethodHistory>>();
/** A second version of reflect-metadata replaces it when that is loaded. */
let installed: Function | undefined;
/** Gets each function that is given metadata, and `undefined` when its turn is over. */
let listener: ((holder?: Function) => void) | undefined;

/**
 * Call it while a method's decorators are made, which is before any is applied. Our decorator then
 * calls the function that it gives, and that history grows while the decorators above ours run.
 */
export function watchMethod(): Track {
  if (Reflect.decorate !== installed) install();
  const holders = new Set<Function>();
  const collect = (holder?: Function): unknown => holder && holders.add(holder);
  listen(collect);
  queueMicrotask(listen);
  return (prototype, name, descriptor) => {
    const history = historyOf(prototype, name);
    // The prototype keeps the method as it was written until all of its decorators have run.
    const written: Function = Reflect.get(prototype, name);
    const untilDefined = (holder = written): void => {
      const isReplaced = Reflect.get(prototype, name) !== written;
      const isSibling = holder !== written && Reflect.get(prototype, holder.name) === holder;
      if (isReplaced) history.suspects = holders;
      if (isReplaced || isSibling || holder === prototype.constructor) listener = undefined;
      else collect(holder);
    };
    // The history has begun already if `Reflect.decorate` applies the decorators.
    if (listener === collect) listen(history.functions.size > 0 ? undefined : untilDefined);
    watchValue(descriptor, history.functions.add(written));
    // The mark is absent from a wrapper that copied no metadata, even if there was no other to copy.
    Reflect.defineMetadata(`${MARK}${history.functions.size}`, true, descriptor.value);
    return history;
  };
}

function listen(next?: typeof listener): void {
  listener?.();
  listener = next;
}

/**
 * A decorator is not told what those before it did. tsc and SWC apply decorators through
 * `Reflect.decorate`, which can note the function that each one gets. esbuild has its own loop, so
 * there a function between two wrappers shows only as the target of `Reflect.defineMetadata`.
 */
function install(): void {
  const { decorate, defineMetadata } = Reflect;
  const remember: MethodDecorator = (prototype, name, descriptor) =>
    watchValue(descriptor, historyOf(prototype, name).functions);
  installed = (decorators: unknown, ...target: unknown[]): unknown => {
    const isMethod = Array.isArray(decorators) && typeof Object(target[2]).value === 'function';
    const all = isMethod ? decorators.flatMap((each) => [each, remember]) : decorators;
    return Reflect.apply(decorate, Reflect, [all, ...target]);
  };
  Reflect.set(Reflect, 'decorate', installed);
  Reflect.set(Reflect, 'defineMetadata', (...args: unknown[]): void => {
    const [, , holder, member] = args;
    if (typeof holder === 'function' && member === undefined) listener?.(holder);
    Reflect.apply(defineMetadata, Reflect, args);
  });
}

function historyOf(prototype: object, name: string | symbol): MethodHistory {
  const methods = histories.get(prototype) ?? new Map<unknown, MethodHistory>();
  const history = methods.get(name) ?? { functions: new Set() };
  histories.set(prototype, methods.set(name, history));
  return history;
}

/** Most wrappers assign `descriptor.value`, and a later one would hide that function from us. */
function watchValue(descriptor: PropertyDescriptor, functions: Set<Function>): void {
  let current: unknown;
  const set = (value: unknown): void => {
    current = value;
    if (typeof value === 'function') functions.add(value);
  };
  set(descriptor.value);
  Reflect.defineProperty(descriptor, 'value', { get: () => current, set });
}

/**
 * The function whose metadata enhancers read. That is `method` itself, unless a wrapper or a spy has
 * left metadata behind. Then it is a stand-in with the metadata of the whole history, so that
 * `method`, which REST may share, stays as it is.
 */
export function withLostMetadata(
  method: Method,
  isRoute: boolean,
  history?: MethodHistory,
): Method {
  const replaced = [...(history?.functions ?? [])].filter((each) => each !== method).toReversed();
  if (!history || replaced.length === 0) return method;
  const standIn = standInFor(method);
  const restored = replaced.flatMap((each) => restore(each, standIn));
  // Nest binds middleware to the address that it sees, so a tool must not use another one.
  if (ADDRESS_KEYS.some((key) => restored.includes(key))) {
    throw new Error(
      `a decorator or a spy replaced this method and lost its route or its version, so Nest does not serve it as declared. ${REMEDY}`,
    );
  }
  // Nest's router reads only what the method itself has.
  const lost = isRoute && restored.find(matters);
  if (lost) {
    throw new Error(
      `a decorator replaced this method and lost its "${String(lost)}", so Nest serves the route without that. ${REMEDY}`,
    );
  }
  // A suspect may belong to another method, so its metadata is never taken over.
  const hidden = [...(history.suspects ?? [])]
    .filter((each) => !history.functions.has(each) && !/^class\b/.test(String(each)))
    .flatMap((each) => restore(each, standInFor(standIn)))
    .find(matters);
  if (hidden === undefined) return restored.length > 0 ? standIn : method;
  throw new Error(
    `its "${String(hidden)}" was set between two decorators that replace the method, and is lost. ${REMEDY}`,
  );
}

function standInFor(method: Method): Method {
  const standIn = new Proxy(method, {});
  restore(method, standIn);
  return standIn;
}

/** Gives `standIn` what it lacks of the metadata on `replaced`, and returns the keys of that. */
function restore(replaced: Function, standIn: Method): (string | symbol)[] {
  const keys: (string | symbol)[] = Reflect.getMetadataKeys(replaced);
  const wasCopied = keys.every((key) => Reflect.hasMetadata(key, standIn));
  return keys.filter((key) => {
    const inner: unknown = Reflect.getMetadata(key, replaced);
    const outer: unknown = Reflect.getMetadata(key, standIn);
    if (!Reflect.hasMetadata(key, standIn)) {
      Reflect.defineMetadata(key, inner, standIn);
      return !String(key).startsWith(MARK);
    }
    if (ENHANCER_LISTS.includes(key) && Array.isArray(inner) && Array.isArray(outer)) {
      const lost = inner.filter((enhancer) => !outer.includes(enhancer));
      Reflect.defineMetadata(key, [...lost, ...outer], standIn);
      return lost.length > 0;
    }
    if (wasCopied || !matters(key) || isDeepStrictEqual(inner, outer)) return false;
    // Some decorators overwrite an earlier value and others add to it, and we can't tell which.
    throw new Error(
      `a decorator replaced this method without copying its metadata, and "${String(key)}" is set both above and below it. ${REMEDY}`,
    );
  });
}

function matters(key: string | symbol): boolean {
  return !HARMLESS_KEYS.includes(key) && !String(key).startsWith('swagger/');
}
