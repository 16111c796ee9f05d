import { type CanActivate, type ExecutionContext, ForbiddenException } from '@nestjs/common';
import { isObservable, lastValueFrom, Observable, takeUntil } from 'rxjs';
import type { Binding, RequestFields, Invocation, Invoker } from '../../core/call/binding.js';
import type { McpContext } from '../../core/call/context.js';
import { clientFailure, isOwnError } from '../../core/call/failure.js';
import { isThenable } from '../../core/protocol/json.js';
import type { McpRequest } from '../../core/protocol/principal.js';
import { TransformerWatch } from '../../core/schema/output/serialized.js';
import type { InstanceRef } from '../../nest/internals/container.js';
import {
  activateGuards,
  executionContext,
  runInterceptors,
  type Target,
} from '../../nest/internals/execution.js';
import { FILTER_CATCH_EXCEPTIONS } from '../../nest/internals/metadata.js';
import { withFields } from '../../nest/internals/overlay.js';
import { InvocationScope } from '../../nest/internals/request-scope.js';
import { showCredentials, skipLogin } from './app-login.js';
import { type Enhancers, isThrottler, NO_ENHANCERS, type Pipeline } from './enhancers.service.js';
import { Interception } from './interception.js';
import type { HandlerParameter, ParameterSources } from './parameters.js';
import { pipeInput } from './pipes.js';
import { asClientFault, ResponseView } from './response-view.js';

/** A method, and how to call it. */
export interface Handler extends Target {
  readonly host: InstanceRef<object>;
  readonly methodName: string;
  readonly parameters: readonly HandlerParameter[];
}

/** A handler inside Nest's guards, interceptors, pipes, filters and request scope. */
export class NestBinding implements Binding {
  readonly guarded: boolean;
  /** Nothing stands between the input and the method. */
  readonly isPlain: boolean;

  constructor(
    readonly handler: Handler,
    readonly pipeline: Pipeline,
    readonly app: Enhancers,
    /** The endpoint's own guards run once for a request. The fallback has guards and no handler. */
    readonly role: 'entry' | 'endpoint' | 'fallback' = 'entry',
  ) {
    const { guards, interceptors, pipes, filters } = pipeline;
    // A handler, too, must see the app's credential in place of the caller's.
    this.guarded = guards.length > 0 || (role === 'entry' && app.auth.credentials !== undefined);
    this.isPlain =
      interceptors.length + pipes.length + filters.length === 0 &&
      handler.parameters.every((each) => each.kind !== 'other' && each.pipes.length === 0);
  }

  /** The same handler, under these guards and nothing else. */
  withOnly(guards: Pipeline['guards'], role = this.role): NestBinding {
    return new NestBinding(this.handler, { ...NO_ENHANCERS, guards }, this.app, role);
  }

  begin(invoker: Invoker, fields: RequestFields): NestInvocation {
    return new NestInvocation(this, invoker, fields);
  }
}

class NestInvocation implements Invocation, ParameterSources {
  #request: McpRequest | undefined;
  #response: ResponseView | undefined;
  #scope: InvocationScope | undefined;
  #next: object | undefined;
  #guards: CanActivate[] | undefined;
  /** What `prepare` failed with. The next step throws it, which for a queued task is not `guard`. */
  #failure: { error: unknown } | undefined;

  constructor(
    private readonly binding: NestBinding,
    private readonly invoker: Invoker,
    private readonly fields: RequestFields,
  ) {}

  get context(): McpContext {
    return this.invoker.context;
  }

  get request(): McpRequest {
    const { request } = this.invoker;
    return (this.#request ??= withFields(request, {
      body: this.fields.body,
      params: { ...Object(request.params), ...this.fields.params },
    }));
  }

  get executionContext(): ExecutionContext {
    return executionContext(this.binding.handler, this.#args);
  }

  async prepare(): Promise<void> {
    if (this.#guards) return;
    try {
      const { credentials } = this.invoker;
      if (credentials) await showCredentials(credentials, this.request);
      this.#guards = await this.#resolveAll<CanActivate>(this.binding.pipeline.guards);
    } catch (error) {
      this.#failure = { error };
    }
  }

  async guard(): Promise<void> {
    try {
      const all = this.#guards;
      if (!all) throw this.#failure?.error ?? new Error('The guards were not prepared.');
      // A stream that merely stays open must not use up its caller's rate limit.
      const { isRecheck, principal } = this.invoker.exchange;
      const asked = isRecheck ? all.filter((one) => !isThrottler(one)) : all;
      const guards = principal ? skipLogin(asked, this.binding.app.replacedGuards) : asked;
      const outer = this.binding.app.clsStore?.read();
      const verdict = activateGuards(guards, this.binding.handler, this.#args);
      this.#inheritCls(outer);
      if (!(await verdict)) {
        const written = this.#responseView.takeWritten();
        throw (written && asClientFault(written)) ?? new ForbiddenException('Forbidden resource');
      }
    } catch (error) {
      // A filter may reword a refusal, but can't overrule it.
      await this.#filter(error);
      throw error;
    }
    // Middleware and request loggers hold the request itself, and expect to find `user` there.
    if (!this.fields.isolation) Object.assign(this.invoker.request, this.request);
  }

  invoke(input: unknown): unknown {
    if (this.#failure) throw this.#failure.error;
    const { handler, isPlain } = this.binding;
    const { host, methodName, parameters } = handler;
    if (!isPlain || host.wrapper) return this.#invokeEnhanced(input);
    const args = parameters.map(({ extract }) => extract(input, this));
    const returned = callOn(host.instance, methodName, args);
    return isThenable(returned) || isObservable(returned)
      ? lastValue(returned, this.invoker)
      : returned;
  }

  async callMethod(name: string, args: readonly unknown[]): Promise<unknown> {
    if (this.#failure) throw this.#failure.error;
    const instance = await this.#resolve(this.binding.handler.host);
    return lastValue(callOn(instance, name, args), this.invoker);
  }

  async #invokeEnhanced(input: unknown): Promise<unknown> {
    const { handler, pipeline } = this.binding;
    let running: Promise<unknown> | undefined;
    let interception: Interception | undefined;
    let value: unknown;
    const watch = new TransformerWatch();
    try {
      const instance = await this.#resolve(handler.host);
      const interceptors = await this.#resolveAll(pipeline.interceptors);
      interception = new Interception(interceptors, watch, pipeline.globals?.interceptors.length);
      const outer = this.binding.app.clsStore?.read();
      const run = async (): Promise<unknown> => {
        this.#inheritCls(outer);
        return callOn(instance, handler.methodName, await this.#argumentsFor(input));
      };
      const next = (): Promise<unknown> => (running = run());
      const intercepted = runInterceptors(interception.interceptors, handler, this.#args, next);
      value = interception.unwrap(await lastValue(intercepted, this.invoker));
    } catch (error) {
      if (!this.context.signal.aborted) return await this.#filter(interception?.ownError ?? error);
      // The interceptors are unsubscribed, but the handler is in flight until it settles.
      await running?.catch(() => {});
      throw error;
    } finally {
      watch.end();
    }
    // An interceptor that has answered by itself is what a REST client would hear.
    const written = this.#responseView.takeWritten();
    if (!written) return value;
    if (written.status < 300) return written.body;
    throw asClientFault(written) ?? new Error(`An enhancer answered with ${written.status}.`);
  }

  /**
   * The guard and the interceptor of nestjs-cls look for an open store by the identity of the request.
   * They get a view of it, and so start an empty store, which here gets what the open one holds.
   */
  #inheritCls(outer: unknown): void {
    const inner = outer && this.binding.app.clsStore?.read();
    if (inner && inner !== outer) Object.assign(inner, Object.assign({}, outer, inner));
  }

  async #argumentsFor(input: unknown): Promise<unknown[]> {
    const { handler, pipeline } = this.binding;
    const args: unknown[] = [];
    for (const { kind, metadata, pipes, extract } of handler.parameters) {
      // The response is a thenable, so it must not be awaited.
      let value = kind === 'other' ? await extract(input, this) : extract(input, this);
      if (metadata) {
        for (const pipe of await this.#resolveAll([...pipeline.pipes, ...pipes])) {
          value = await (kind === 'input'
            ? pipeInput(pipe, value, extract(this.fields.body, this), metadata)
            : pipe.transform(value, metadata));
        }
      }
      args.push(value);
    }
    return args;
  }

  /**
   * Gives an error to the innermost filter that catches it. A 4xx that the filter writes becomes the
   * failure, and a 5xx hides the error. A value that it returns, or writes with a 2xx, becomes the
   * result, unless the filter is global: those word errors for REST clients.
   */
  async #filter(error: unknown): Promise<unknown> {
    if (isOwnError(error)) throw error;
    const { pipeline } = this.binding;
    const filters = await this.#resolveAll(pipeline.filters);
    const at = filters.findLastIndex((each) => catches(each, error));
    const filter = filters[at];
    if (!filter) throw error;

    const returned: unknown = await filter.catch(error, this.executionContext);
    const written = this.#responseView.takeWritten();
    const isGlobal = at < (pipeline.globals?.filters.length ?? 0);
    if (written) {
      if (written.status < 300 && !isGlobal) return written.body;
      const fault = clientFailure(error);
      // Some apps answer every error with a 200, and say in the body what went wrong.
      const status = written.status < 300 && fault ? fault.status : written.status;
      const hidden = new Error(`A filter answered with ${written.status}.`, { cause: error });
      throw asClientFault({ ...written, status }) ?? (fault ? hidden : error);
    }
    if (returned instanceof Error) throw returned;
    if (isGlobal || returned === undefined || returned === this.#responseView.facade) throw error;
    return isObservable(returned) ? lastValueFrom(returned) : returned;
  }

  /**
   * The arguments of an `'http'` execution context, and then the `McpContext`. A guard for GraphQL
   * takes the third for its context, so `next` has the request too.
   */
  get #args(): unknown[] {
    const [req, res] = [this.request, this.#responseView.facade];
    return [req, res, (this.#next ??= Object.assign(() => {}, { req, res })), this.context];
  }

  get #responseView(): ResponseView {
    return (this.#response ??= new ResponseView(this.invoker));
  }

  async #resolve<T>(ref: InstanceRef<T>): Promise<T> {
    if (!ref.wrapper) return ref.instance;
    const { request, exchange } = this.invoker;
    const { app, role } = this.binding;
    const isolation = exchange.inBatch ? 'one-of-many' : this.fields.isolation;
    const sharing = isolation ?? (role === 'endpoint' ? 'endpoint' : 'request');
    this.#scope ??= new InvocationScope(app.moduleRef, request, this.request, sharing);
    return this.#scope.resolve(ref.wrapper);
  }

  async #resolveAll<T>(refs: readonly InstanceRef<T>[]): Promise<T[]> {
    const instances: T[] = [];
    for (const ref of refs) instances.push(ref.wrapper ? await this.#resolve(ref) : ref.instance);
    return instances;
  }
}

/** Awaits a handler's result. An Observable gives its last value, and an abort unsubscribes. */
export async function lastValue(
  returned: unknown,
  invoker: Invoker,
  ifEmpty?: unknown,
): Promise<unknown> {
  const value: unknown = await returned;
  if (!isObservable(value)) return value;
  // The signal is made only on an abort, since that takes longer than the rest of this.
  const aborted = new Observable((subscriber) =>
    invoker.onAbort(() => subscriber.error(invoker.context.signal.reason)),
  );
  return lastValueFrom(value.pipe(takeUntil(aborted)), { defaultValue: ifEmpty });
}

function catches({ constructor }: object, error: unknown): boolean {
  const types: Function[] = Reflect.getMetadata(FILTER_CATCH_EXCEPTIONS, constructor) ?? [];
  return types.length === 0 || types.some((type) => error instanceof type);
}

/** Looks the method up on each call, so that a test's spy on it is used. */
function callOn(instance: object, name: string, args: readonly unknown[]): unknown {
  return Reflect.apply(Reflect.get(instance, name), instance, args);
}
