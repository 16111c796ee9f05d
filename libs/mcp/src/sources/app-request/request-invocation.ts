import {
  BadRequestException,
  type CanActivate,
  ForbiddenException,
  type NestInterceptor,
  UnauthorizedException,
} from '@nestjs/common';
import { EMPTY, isObservable, tap } from 'rxjs';
import {
  currentScope,
  type AsyncScope,
  type Binding,
  type Invocation,
  type Invoker,
  type RequestFields,
} from '../../core/call/binding.js';
import type { McpContext } from '../../core/call/context.js';
import { clientFailure } from '../../core/call/failure.js';
import type { McpRequest } from '../../core/protocol/principal.js';
import type { HandlerCall, HandlerHooks, RunHandler } from '../../nest/internals/handler-hooks.js';
import { isOwnError } from '../providers/filters.js';
import { lastValue } from '../providers/last-value.js';
import type { NestBinding } from '../providers/nest-binding.js';
import type { ReplacedGuards } from '../providers/replaced-guards.js';
import { RATE_LIMIT_HEADER } from '../providers/response-view.js';
import { describeRedirect, exceptionFor, isRedirect } from './answer.js';
import type { AppRequest, AppRouter, RequestPlan } from './app-router.js';
import type { AppAnswer } from './memory-http.js';

/** What a server's requests to the app have in common. */
export interface AppAccess {
  readonly router: AppRouter;
  readonly replacedGuards: ReplacedGuards;
  /** The most bytes that a streamed answer may have. */
  readonly maxBytes: number;
}

/** A tool whose call is a request to the app. */
export abstract class RequestBinding implements Binding {
  /** Only the app's router knows what stands before a handler. */
  readonly guarded = true;

  /** `declared` is the handler with its guards, for `listGuards`. No call runs it. */
  constructor(readonly declared: NestBinding | undefined) {}

  abstract begin(invoker: Invoker, fields: RequestFields): Invocation;
}

/** What has happened between the guards and the end of the answer. */
export interface Outcome {
  readonly answer: AppAnswer;
  /** What the interceptors gave Nest to send. */
  readonly value?: unknown;
  /** What the interceptors, the pipes or the handler threw at the app's filters. */
  readonly error?: unknown;
  /** The handler itself has returned, whatever came of that. */
  readonly hasReturned: boolean;
}

/** One kind of request: what is sent, where it must arrive, and what its answer means. */
export interface RequestTarget {
  readonly plan: RequestPlan;
  /** An operation may have several handlers. None of them runs before the call does. */
  isHandler(call: HandlerCall): boolean;
  /** Whether the call adds to a handler's result, as a field's resolver does. */
  isNested?(call: HandlerCall): boolean;
  /** Readies the request for its handler, and gives the interceptors to run. */
  enter(call: HandlerCall, interceptors: NestInterceptor[]): NestInterceptor[];
  /** Gives the handler's value that stands for an outcome, or throws its failure. */
  resultOf(outcome: Outcome): unknown;
  /** Whether an answer that has come before any handler is a result all the same. */
  isCached?(answer: AppAnswer): boolean;
  /** Why such an answer is a refusal, if its body says more than its status. */
  refusalIn?(answer: AppAnswer): unknown;
}

/** A request that has passed its guards, and waits for the call to be run. */
interface HeldRequest {
  run(next: RunHandler): Promise<unknown>;
  readonly handler: RunHandler;
  resolve(value: unknown): void;
  reject(error: unknown): void;
  /** Lets the request's other handlers go on, in the present async context. */
  release(): void;
}

/**
 * A call that is served by a request to the app. `guard` sends the request, and ends when that has
 * passed the app's middleware and guards. The request waits there until `invoke` lets it go on.
 */
export class RequestInvocation implements Invocation {
  scope: AsyncScope | undefined;
  #sent: AppRequest | undefined;
  #held: HeldRequest | undefined;
  #cached: AppAnswer | undefined;
  /** The app is still to write an answer that nobody waits for. */
  #isDismissed = false;

  constructor(
    private readonly app: AppAccess,
    private readonly caller: Invoker,
    private readonly target: RequestTarget,
  ) {}

  get request(): McpRequest {
    return this.#sent?.request ?? this.caller.request;
  }

  get context(): McpContext {
    return this.caller.context;
  }

  prepare(): undefined {}

  async guard(): Promise<void> {
    const { app, caller, target } = this;
    const { principal, inBatch } = caller.exchange;
    let refusal: unknown;
    let released: Promise<AsyncScope> | undefined;
    let onArrival = (): void => {};
    const hooks: HandlerHooks = {
      guard: async (call, guards, run) => {
        if (!target.isHandler(call) && !target.isNested?.(call)) return run(guards, call.args);
        const chosen: CanActivate[] = principal ? app.replacedGuards.skipping(guards) : guards;
        try {
          if (await run(chosen, this.#argsOf(call))) return true;
          refusal = new ForbiddenException('Forbidden resource');
          return false;
        } catch (error) {
          throw forFilters((refusal = error));
        }
      },
      intercept: (call, interceptors, handler, run) => {
        const pass = (): Promise<unknown> =>
          request.isClosed || this.#isDismissed
            ? Promise.reject(notRun())
            : run(interceptors, call.args, handler);
        if (released) return released.then((scope) => scope(pass));
        if (target.isNested?.(call)) return pass();
        if (!target.isHandler(call)) request.closeAsStray();
        if (request.isClosed) return Promise.reject(notRun());
        let release = (): void => {};
        released = new Promise((resolve) => (release = () => resolve(currentScope())));
        this.scope = currentScope();
        const args = this.#argsOf(call);
        return new Promise((resolve, reject) => {
          const runHeld: HeldRequest['run'] = (next) =>
            run(target.enter(call, interceptors), args, next);
          this.#held = { run: runHeld, handler, resolve, reject, release };
          onArrival();
        });
      },
    };
    // With its own credential the app logs the caller in, and no route gets a user that REST lacks.
    const inheritsUser = !caller.credentials || !app.replacedGuards.isEmpty;
    const settings = { inheritsUser, maxBytes: app.maxBytes };
    const { request, send } = await app.router.open(target.plan, caller, hooks, settings);
    this.#sent = request;
    this.#isDismissed = false;
    if (caller.reason) throw caller.reason;
    const early = await new Promise<AppAnswer | void>((resolve) => {
      onArrival = resolve;
      void request.answer.then(resolve);
      send();
    });
    if (early && !target.isCached?.(early)) throw this.#refusalIn(early, refusal);
    if (early) this.#cached = early;
    // Request loggers hold the caller's own request, and expect to find `user` there.
    const { user } = this.request;
    if (user !== undefined && !inBatch) caller.request.user = user;
  }

  async invoke(): Promise<unknown> {
    // `around` may try again, which takes a new request.
    if (!this.#held && !this.#cached) await this.guard();
    if (this.#cached) return this.target.resultOf({ answer: this.#cached, hasReturned: false });
    const [held, sent] = [this.#held, this.#sent];
    if (!held || !sent) throw new Error('The request did not reach its handler.');
    this.#held = undefined;
    held.release();
    const { caller } = this;
    let running: Promise<unknown> | undefined;
    let hasReturned = false;
    let value: unknown;
    let error: unknown;
    const runHandler = async (): Promise<unknown> => {
      const returned = await held.handler();
      if (isObservable(returned)) return returned.pipe(tap(() => (hasReturned = true)));
      hasReturned = true;
      return returned;
    };
    try {
      const intercepted = held.run(() => (running = runHandler()));
      held.resolve((value = await lastValue(intercepted, this.context, EMPTY)));
    } catch (thrown) {
      held.reject(forFilters((error = thrown)));
      // The interceptors are unsubscribed, but the handler is in flight until it settles.
      if (caller.reason) await running?.catch(() => {});
      this.#isDismissed = isOwnError(error);
      if (this.#isDismissed) throw error;
    }
    // A handler with `@Res()` may never answer once it has been told to stop.
    caller.onAbort(() => sent.close());
    const answer = await sent.answer;
    if (caller.reason) throw caller.reason;
    return this.target.resultOf({ answer, value, error, hasReturned });
  }

  callMethod(): never {
    throw new Error('Only a provider has methods to call.');
  }

  /** A request whose call is not run ends with a 400, so that middleware sees an answer. */
  close(): void {
    this.#held?.release();
    if (this.#held) this.#held.reject(notRun());
    else if (!this.#isDismissed) this.#sent?.close();
    this.#isDismissed ||= this.#held !== undefined;
    this.#held = undefined;
  }

  /** A resolver's arguments are told apart by their number, so only a route's get one more. */
  #argsOf({ type, args }: HandlerCall): unknown[] {
    return type === 'http' ? [...args, this.context] : args;
  }

  /** Why a request has ended before its handler. `refusal` is what a guard threw. */
  #refusalIn(answer: AppAnswer, refusal: unknown): unknown {
    const { method, url } = this.target.plan;
    const line = `${method} ${url.replace(/\?.*/s, '')}`;
    if (this.#sent?.hasStrayed) {
      return new BadRequestException(
        `The arguments must not lead to another route, as ${line} does.`,
      );
    }
    for (const [name, value] of Object.entries(answer.headers)) {
      if (RATE_LIMIT_HEADER.test(name)) this.caller.exchange.channel.setHeader(name, String(value));
    }
    if (isOwnError(refusal)) return refusal;
    if (isRedirect(answer)) {
      return new UnauthorizedException(`The app answered with ${describeRedirect(answer)}.`);
    }
    const fault = this.target.refusalIn?.(answer) ?? exceptionFor(answer);
    if (fault) return fault;
    if (refusal !== undefined && !clientFailure(refusal)) return refusal;
    // A filter has reworded the guard's refusal, and may have hidden its message.
    if (refusal !== undefined && answer.status < 300)
      return new ForbiddenException('Forbidden resource');
    const ending = answer.cutShort ? 'closed the connection' : `answered with ${answer.status}`;
    return new Error(`The app ${ending} before the handler of ${line}.`, { cause: refusal });
  }
}

function notRun(): Error {
  return new BadRequestException('The tool call was not run.');
}

/** Our own errors already say what the client should get, and mean nothing to the app's filters. */
function forFilters(error: unknown): unknown {
  return isOwnError(error) ? new BadRequestException(error.message) : error;
}
