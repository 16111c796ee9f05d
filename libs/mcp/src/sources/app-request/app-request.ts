import type { IncomingMessage } from 'node:http';
import {
  BadRequestException,
  type CanActivate,
  ForbiddenException,
  type NestInterceptor,
} from '@nestjs/common';
import { type AsyncScope, currentScope } from '../../core/call/binding.js';
import type { McpRequest } from '../../core/protocol/principal.js';
import {
  type HandlerCall,
  type HandlerHooks,
  hooksOf,
  type RunHandler,
} from '../../nest/internals/handler-hooks.js';
import { isOwnError } from '../providers/filters.js';
import type { AppAnswer } from './memory-http.js';
import type { RequestInvocation } from './request-invocation.js';

/** A request that has passed its guards, and waits for its call to be run. */
export interface HeldRequest {
  readonly call: HandlerCall<NestInterceptor>;
  readonly handler: RunHandler;
  /** The async context that the app's middleware and guards have left. */
  readonly scope: AsyncScope;
  /** Gives Nest's router what the interceptors would have given it. */
  resolve(value: unknown): void;
  reject(error: unknown): void;
}

interface ExpressRoute {
  readonly path?: unknown;
}

export interface FastifyRequest extends McpRequest {
  readonly raw: object;
  readonly is404: boolean;
}

/** The call's request that Node's own request `raw` stands for, if it does. */
export function appRequestOf(raw: unknown): AppRequest | undefined {
  const hooks = hooksOf(raw);
  return hooks instanceof AppRequest ? hooks : undefined;
}

/** One request on its way through the app's router, which stops between its guards and its handler. */
export class AppRequest implements HandlerHooks {
  /** The request as guards get it: Node's own, until Fastify has wrapped that. */
  request: McpRequest;
  answer: AppAnswer | undefined;
  /** What a guard has thrown. */
  refusal: unknown;
  /** The router has taken it to another handler than the intended one, which has not run. */
  hasStrayed = false;
  /** The app is still to write an answer that nobody waits for. */
  isDismissed = false;
  expressRoute: ExpressRoute | undefined;
  #held: HeldRequest | undefined;
  /** Lets the request's other handlers go on, in the async context of its call. */
  #release: ((scope: AsyncScope) => void) | undefined;
  #released: Promise<AsyncScope> | undefined;
  #onStop: (() => void) | undefined;

  constructor(
    private readonly raw: IncomingMessage,
    readonly invocation: RequestInvocation,
    private readonly user: unknown,
  ) {
    this.request = Object(raw);
    if (user !== undefined) this.request.user = user;
  }

  get scope(): AsyncScope | undefined {
    return this.#held?.scope;
  }

  /** Resolves when the request is held, or answered. */
  nextStop(): Promise<void> {
    return new Promise((resolve) => (this.#onStop = resolve));
  }

  onAnswer(answer: AppAnswer): void {
    this.answer = answer;
    this.#onStop?.();
  }

  async guard(call: HandlerCall<CanActivate>): Promise<boolean> {
    const { invocation } = this;
    if (!invocation.roleOf(call)) return Boolean(await call.run(call.enhancers, call.args));
    const { caller, router } = invocation;
    const guards = caller.exchange.principal
      ? router.app.replacedGuards.skipping(call.enhancers)
      : call.enhancers;
    try {
      if (await call.run(guards, invocation.argsOf(call))) return true;
      this.refusal = new ForbiddenException('Forbidden resource');
      return false;
    } catch (error) {
      throw forFilters((this.refusal = error));
    }
  }

  intercept(call: HandlerCall<NestInterceptor>, handler: RunHandler): Promise<unknown> {
    const pass = (): Promise<unknown> =>
      this.raw.socket.destroyed || this.isDismissed
        ? Promise.reject(notRun())
        : call.run(call.enhancers, call.args, handler);
    if (this.#released) return this.#released.then((scope) => scope(pass));
    const role = this.invocation.roleOf(call);
    if (!role) this.closeAsStray();
    if (role === 'nested' || this.raw.socket.destroyed) return pass();
    this.#released = new Promise((resolve) => (this.#release = resolve));
    return new Promise((resolve, reject) => {
      this.#held = { call, handler, scope: currentScope(), resolve, reject };
      this.#onStop?.();
    });
  }

  /** Ends the wait, and gives the first handler for the caller to run. */
  release(): HeldRequest | undefined {
    const held = this.#held;
    this.#held = undefined;
    if (held) this.#release?.(currentScope());
    return held;
  }

  /** A request whose call is not run ends with a 400, so that middleware sees an answer. */
  dismiss(): void {
    const held = this.release();
    held?.reject(notRun());
    this.isDismissed ||= held !== undefined;
    if (!this.isDismissed) this.close();
  }

  /** The app sees a client that has gone away. */
  close(): void {
    this.raw.socket.destroy();
  }

  closeAsStray(): void {
    this.hasStrayed = true;
    this.close();
  }

  /**
   * Express tells a request each route that is about to get it, in any router or sub-app: once when
   * the route matches, and again, with its parameters, where an error is caught. A route that takes
   * an argument for a fixed part of its path is a rival. Any other may be there as middleware.
   */
  enterExpressRoute(route: ExpressRoute | undefined): void {
    const isDispatched = route === this.expressRoute && typeof route?.path === 'string';
    this.expressRoute = route;
    if (!isDispatched) return;
    const fixed = String(route?.path).toLowerCase().split('/');
    const taken = Object.values(Object(this.request.params)).flat().join('/');
    const isFixed = (value: string): boolean =>
      !taken.includes(value) && value.split('/').some((part) => fixed.includes(part.toLowerCase()));
    if (![...this.invocation.plan.params.values()].some(isFixed)) return;
    this.closeAsStray();
    throw notRun();
  }

  /** Fastify has chosen its route by now, which may be one that Nest doesn't know. */
  enterFastifyRoute(request: FastifyRequest): void {
    this.request = request;
    if (this.user !== undefined) request.user ??= this.user;
    const found = Object(request.params);
    const isFound = ([name, value]: [string, string]): boolean =>
      (found[name] ?? found['*']) === value;
    const isIntended = [...this.invocation.plan.params].every(isFound);
    if (!isIntended && !request.is404) this.closeAsStray();
  }
}

function notRun(): Error {
  return new BadRequestException('The tool call was not run.');
}

/** Our own errors already say what the client should get, and mean nothing to the app's filters. */
export function forFilters(error: unknown): unknown {
  return isOwnError(error) ? new BadRequestException(error.message) : error;
}
