// Nest takes each request to a route or a resolver through two consumers: one runs the guards, and
// the other runs the interceptors around the pipes and the handler. A hook at these two points
// changes no metadata, which the app's own guards may read, and costs any other request a look-up.
import type { CanActivate, NestInterceptor } from '@nestjs/common';
import { GuardsConsumer } from '@nestjs/core/guards/guards-consumer.js';
import { InterceptorsConsumer } from '@nestjs/core/interceptors/interceptors-consumer.js';

/** A request on its way to a controller's or a resolver's method. */
export interface HandlerCall {
  /** The type of its execution context, or `'hold'` for `holdRequest`. */
  readonly type: string | undefined;
  /** The arguments of its execution context. */
  readonly args: unknown[];
  readonly instance: object;
  readonly method: Function;
}

/** Runs a handler's pipes, and then the handler. */
export type RunHandler = () => Promise<unknown>;

/** What stands in Nest's place for one request. Each `run` does what Nest would have done. */
export interface HandlerHooks {
  guard(
    call: HandlerCall,
    guards: CanActivate[],
    run: (guards: CanActivate[], args: unknown[]) => Promise<boolean>,
  ): Promise<boolean>;
  /** Called once the guards have passed, even if the handler has no interceptor. */
  intercept(
    call: HandlerCall,
    interceptors: NestInterceptor[],
    handler: RunHandler,
    run: (interceptors: NestInterceptor[], args: unknown[], next: RunHandler) => Promise<unknown>,
  ): Promise<unknown>;
}

// A WeakMap would do too, but its entries keep each request alive until a full collection.
const HOOKS = Symbol('hooks');
const REQUEST = Symbol('request');
let isInstalled = false;

/** Sends the request's way to its handler through `hooks`. `raw` is Node's own request. */
export function hookRequest(raw: object, hooks: HandlerHooks): void {
  if (!isInstalled) install();
  Reflect.set(raw, HOOKS, hooks);
}

/** A copy of a GraphQL context that leads to `raw`. The app may share its own between requests. */
export function hookContext(context: object, raw: object): object {
  // Apollo copies a context too, so the link is a property.
  return Object.assign(Object.create(Object.getPrototypeOf(context)), context, { [REQUEST]: raw });
}

export function requestOfContext(context: unknown): object | undefined {
  return Object(context)[REQUEST];
}

/** Takes a request to its hooks as if it had come to a handler that does nothing. */
export async function holdRequest(raw: object): Promise<void> {
  const handler = async (): Promise<null> => null;
  const call = { type: 'hold', args: [], instance: {}, method: handler };
  await hooksOf(raw)?.intercept(call, [], handler, (_none, _args, next) => next());
}

function hooksFor(args: unknown[], type: string | undefined): HandlerHooks | undefined {
  if (type === 'graphql') return hooksOf(requestOfContext(args[2]));
  return type === 'http' ? (hooksOf(args[0]) ?? hooksOf(Object(args[0]).raw)) : undefined;
}

function hooksOf(raw: unknown): HandlerHooks | undefined {
  return raw === undefined ? undefined : Object(raw)[HOOKS];
}

function install(): void {
  isInstalled = true;
  const tryActivate: Function = Reflect.get(GuardsConsumer.prototype, 'tryActivate');
  GuardsConsumer.prototype.tryActivate = function (guards, args, instance, method, type) {
    const hooks = hooksFor(args, type);
    if (!hooks) return tryActivate.call(this, guards, args, instance, method, type);
    return hooks.guard({ type, args, instance, method }, guards, (chosen, given) =>
      tryActivate.call(this, chosen, given, instance, method, type),
    );
  };
  const intercept: Function = Reflect.get(InterceptorsConsumer.prototype, 'intercept');
  InterceptorsConsumer.prototype.intercept = function (all, args, instance, method, handler, type) {
    const hooks = hooksFor(args, type);
    if (!hooks) return intercept.call(this, all, args, instance, method, handler, type);
    return hooks.intercept({ type, args, instance, method }, all, handler, (chosen, given, next) =>
      intercept.call(this, chosen, given, instance, method, next, type),
    );
  };
}
