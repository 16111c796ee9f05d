import { BadRequestException, ForbiddenException, UnauthorizedException } from '@nestjs/common';
import { EMPTY, isObservable, tap } from 'rxjs';
import type { AsyncScope, Invocation, Invoker } from '../../core/call/binding.js';
import type { McpContext } from '../../core/call/context.js';
import { clientFailure, isOwnError } from '../../core/call/failure.js';
import type { Headers } from '../../core/protocol/mirrored-headers.js';
import type { McpRequest } from '../../core/protocol/principal.js';
import type { HandlerCall, RunHandler } from '../../nest/internals/handler-hooks.js';
import { lastValue } from '../providers/nest-binding.js';
import { RATE_LIMIT_HEADER } from '../providers/response-view.js';
import { type AppRequest, type AppRouter, forFilters } from './app-request.js';
import type { AppAnswer } from './memory-http.js';

/** What a request is made of. */
export interface RequestPlan {
  readonly method: string;
  readonly url: string;
  /** They are laid over the caller's, and `undefined` removes one. */
  readonly headers: Headers;
  /** The headers that a model chose. None may replace one of the caller's, or a credential. */
  readonly chosenHeaders?: readonly [name: string, value: string][];
  /** The values that the router must find in the path, or it has chosen another route. */
  readonly params: ReadonlyMap<string, string>;
  /** A function is called when the app begins to read the body. */
  readonly body?: Buffer | (() => Buffer | undefined);
}

/** What has happened between the guards and the end of the answer. */
export interface Outcome {
  /** What the interceptors gave Nest to send. */
  value?: unknown;
  /** What the interceptors, the pipes or the handler threw at the app's filters. */
  error?: unknown;
  /** The handler itself has returned, whatever came of that. */
  hasReturned?: boolean;
}

/**
 * A call that is served by a request to the app. `guard` sends the request, and ends when that has
 * passed the app's middleware and guards. The request waits there until `invoke` lets it go on.
 */
export abstract class RequestInvocation<
  Tool extends { readonly router: AppRouter } = { readonly router: AppRouter },
  Plan extends RequestPlan = RequestPlan,
> implements Invocation {
  /** The latest request. */
  sent: AppRequest | undefined;
  scope: AsyncScope | undefined;
  #cached: AppAnswer | undefined;

  constructor(
    readonly binding: Tool,
    readonly caller: Invoker,
    readonly plan: Plan,
  ) {}

  /**
   * An operation may have several handlers, and none of them runs before the call does. A nested one
   * adds to a handler's result, as a field's resolver does. Any other method has no role.
   */
  abstract roleOf(call: HandlerCall<unknown>): 'handler' | 'nested' | undefined;
  /** Gives the handler's value that stands for an answer, or throws its failure. */
  protected abstract resultOf(answer: AppAnswer, outcome: Outcome): unknown;
  /** Whether an answer that has come before any handler is a result all the same. */
  protected isCached?(answer: AppAnswer): boolean;
  /** Why such an answer is a refusal, if its body says more than its status. */
  protected refusalIn?(answer: AppAnswer): unknown;

  get request(): McpRequest {
    return this.sent?.request ?? this.caller.request;
  }

  get context(): McpContext {
    return this.caller.context;
  }

  prepare(): undefined {}

  async guard(): Promise<void> {
    const { caller } = this;
    const sent = await this.binding.router.send(this);
    const early = sent.answer;
    if (early && !this.isCached?.(early)) throw this.#refusalOf(sent, early);
    this.#cached = early;
    this.scope = sent.held?.scope;
    // Request loggers hold the caller's own request, and expect to find `user` there.
    const { user } = sent.request;
    if (user !== undefined && !caller.exchange.inBatch) caller.request.user = user;
  }

  async invoke(): Promise<unknown> {
    // `around` may try again, which takes a new request.
    if (!this.sent?.held && !this.#cached) await this.guard();
    if (this.#cached) return this.resultOf(this.#cached, {});
    const { sent, caller } = this;
    const held = sent?.release();
    if (!sent || !held) throw new Error('The request did not reach its handler.');
    const outcome: Outcome = {};
    let running: Promise<unknown> | undefined;
    const runHandler = async (): Promise<unknown> => {
      const returned = await held.handler();
      if (isObservable(returned)) return returned.pipe(tap(() => (outcome.hasReturned = true)));
      outcome.hasReturned = true;
      return returned;
    };
    try {
      const start = (): Promise<unknown> => (running = runHandler());
      const intercepted = held.call ? this.run(held.call, start) : start();
      held.resolve((outcome.value = await lastValue(intercepted, caller, EMPTY)));
    } catch (error) {
      held.reject(forFilters((outcome.error = error)));
      // The interceptors are unsubscribed, but the handler is in flight until it settles.
      if (caller.reason) await running?.catch(() => {});
      sent.isDismissed = isOwnError(error);
      if (sent.isDismissed) throw error;
    }
    // A handler with `@Res()` may never answer once it has been told to stop.
    caller.onAbort(() => sent.close());
    while (!sent.answer) await sent.nextStop();
    if (caller.reason) throw caller.reason;
    return this.resultOf(sent.answer, outcome);
  }

  /** Runs the interceptors around `handler`. */
  protected run(call: HandlerCall, handler: RunHandler): Promise<unknown> {
    return call.run(call.enhancers, call.args, handler);
  }

  callMethod(): never {
    throw new Error('Only a provider has methods to call.');
  }

  close(): void {
    this.sent?.dismiss();
  }

  /** Why a request has ended before its handler. */
  #refusalOf({ hasStrayed, refusal }: AppRequest, answer: AppAnswer): unknown {
    const line = `${this.plan.method} ${this.plan.url.replace(/\?.*/s, '')}`;
    if (hasStrayed) {
      return new BadRequestException(
        `The arguments must not lead to another route, as ${line} does.`,
      );
    }
    for (const [name, value] of Object.entries(answer.headers)) {
      if (RATE_LIMIT_HEADER.test(name)) this.caller.exchange.channel.setHeader(name, String(value));
    }
    if (isOwnError(refusal)) return refusal;
    if (answer.redirect)
      return new UnauthorizedException(`The app answered with ${answer.redirect}.`);
    const fault = this.refusalIn?.(answer) ?? answer.exception();
    if (fault) return fault;
    if (refusal !== undefined && !clientFailure(refusal)) return refusal;
    // A filter has reworded the guard's refusal, and may have hidden its message.
    if (refusal !== undefined && answer.status < 300)
      return new ForbiddenException('Forbidden resource');
    const ending = answer.cutShort ? 'closed the connection' : `answered with ${answer.status}`;
    return new Error(`The app ${ending} before the handler of ${line}.`, { cause: refusal });
  }
}
