// Nest's router takes each request to its handler through two consumers: one runs the guards, and
// the other runs the interceptors around the pipes and the handler. A hook at these two points
// changes no metadata, which the app's own guards may read, and costs any other request a look-up.
import type { CanActivate, NestInterceptor } from '@nestjs/common';
import { GuardsConsumer } from '@nestjs/core/guards/guards-consumer.js';
import { InterceptorsConsumer } from '@nestjs/core/interceptors/interceptors-consumer.js';

/** A request on its way to a controller's method. */
export interface HandlerCall {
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

const hooked = new WeakMap<object, HandlerHooks>();
let isInstalled = false;

/** Sends the request's way to its handler through `hooks`. `raw` is Node's own request. */
export function hookRequest(raw: object, hooks: HandlerHooks): void {
  if (!isInstalled) install();
  hooked.set(raw, hooks);
}

function hooksFor(args: unknown[], type: string | undefined): HandlerHooks | undefined {
  const [request] = args;
  if (type !== 'http' || typeof request !== 'object' || !request) return undefined;
  return hooked.get(request) ?? hooked.get(Reflect.get(request, 'raw'));
}

function install(): void {
  isInstalled = true;
  const tryActivate: Function = Reflect.get(GuardsConsumer.prototype, 'tryActivate');
  GuardsConsumer.prototype.tryActivate = function (guards, args, instance, method, type) {
    const hooks = hooksFor(args, type);
    if (!hooks) return tryActivate.call(this, guards, args, instance, method, type);
    return hooks.guard({ args, instance, method }, guards, (chosen, given) =>
      tryActivate.call(this, chosen, given, instance, method, type),
    );
  };
  const intercept: Function = Reflect.get(InterceptorsConsumer.prototype, 'intercept');
  InterceptorsConsumer.prototype.intercept = function (all, args, instance, method, handler, type) {
    const hooks = hooksFor(args, type);
    if (!hooks) return intercept.call(this, all, args, instance, method, handler, type);
    return hooks.intercept({ args, instance, method }, all, handler, (chosen, given, next) =>
      intercept.call(this, chosen, given, instance, method, next, type),
    );
  };
}
