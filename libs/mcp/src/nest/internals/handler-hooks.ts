// Nest takes each request to a route or a resolver through two consumers: one runs the guards, and
// the other runs the interceptors around the pipes and the handler. A hook at these two points
// changes no metadata, which the app's own guards may read, and costs any other request a look-up.
import type { CanActivate, NestInterceptor } from '@nestjs/common';
import { GuardsConsumer } from '@nestjs/core/guards/guards-consumer.js';
import { InterceptorsConsumer } from '@nestjs/core/interceptors/interceptors-consumer.js';

/** A request on its way to a controller's or a resolver's method, at its guards or interceptors. */
export interface HandlerCall<Enhancer = NestInterceptor> {
  /** The type of its execution context. */
  readonly type: string | undefined;
  /** The arguments of its execution context. */
  readonly args: unknown[];
  readonly instance: object;
  readonly method: Function;
  readonly enhancers: Enhancer[];
  /** Does what Nest would have done. Only interceptors have a `handler`. */
  run(enhancers: Enhancer[], args: unknown[], handler?: RunHandler): Promise<unknown>;
}

/** Runs a handler's pipes, and then the handler. */
export type RunHandler = () => Promise<unknown>;

/** What stands in Nest's place for one request. */
export interface HandlerHooks {
  guard(call: HandlerCall<CanActivate>): Promise<boolean>;
  /** Called once the guards have passed, even if the handler has no interceptor. */
  intercept(call: HandlerCall, handler: RunHandler): Promise<unknown>;
}

// No client can set a symbol. A WeakMap's entries would keep each request until a full collection.
const HOOKS = Symbol('hooks');
let isInstalled = false;

/** Sends a request through `hooks`. `holder` is Node's own request, or a GraphQL context. */
export function hookRequest(holder: object, hooks: HandlerHooks): void {
  if (!isInstalled) install();
  Object(holder)[HOOKS] = hooks;
}

export function hooksOf(holder: unknown): HandlerHooks | undefined {
  return holder === undefined ? undefined : Object(holder)[HOOKS];
}

function hooksFor(args: unknown[], type: string | undefined): HandlerHooks | undefined {
  if (type === 'graphql') return hooksOf(args[2]);
  return type === 'http' ? (hooksOf(args[0]) ?? hooksOf(Object(args[0]).raw)) : undefined;
}

function install(): void {
  isInstalled = true;
  const tryActivate: Function = Reflect.get(GuardsConsumer.prototype, 'tryActivate');
  GuardsConsumer.prototype.tryActivate = function (enhancers, args, instance, method, type) {
    const hooks = hooksFor(args, type);
    if (!hooks) return tryActivate.call(this, enhancers, args, instance, method, type);
    const run: HandlerCall<CanActivate>['run'] = (guards, given) =>
      tryActivate.call(this, guards, given, instance, method, type);
    return hooks.guard({ type, args, instance, method, enhancers, run });
  };
  const intercept: Function = Reflect.get(InterceptorsConsumer.prototype, 'intercept');
  InterceptorsConsumer.prototype.intercept = function (all, args, instance, method, handler, type) {
    const hooks = hooksFor(args, type);
    if (!hooks) return intercept.call(this, all, args, instance, method, handler, type);
    const run: HandlerCall['run'] = (interceptors, given, next) =>
      intercept.call(this, interceptors, given, instance, method, next, type);
    return hooks.intercept({ type, args, instance, method, enhancers: all, run }, handler);
  };
}
