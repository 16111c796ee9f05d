import type { Capability, McpClient, McpLogLevel } from '../protocol/client.js';
import { McpProtocolError } from '../protocol/errors.js';
import type { McpProgress } from '../protocol/input.js';
import type { JsonObject } from '../protocol/json.js';
import { isRequestId, type Message, notificationText } from '../protocol/message.js';
import { nameOf, type NameParams } from '../protocol/mirrored-headers.js';
import type { McpRequest } from '../protocol/principal.js';
import { randomId } from '../protocol/seal.js';
import type { Version } from '../protocol/versions.js';
import type { SchemaOptions } from '../schema/schema.js';
import type { AsyncScope, Binding, Invocation, Invoker, Permit, RequestFields } from './binding.js';
import { type CallerOption, Login } from './login.js';
import { CallContext, type McpContext } from './context.js';
import { Credentials, type McpCredentials, tokenIn, withoutSecrets } from './credentials.js';
import type { InputStrategy } from './questions.js';
import {
  standInRequest,
  userOf,
  type CallStream,
  type Exchange,
  type Reply,
  type Session,
} from './exchange.js';
import { withoutProxy, explain, type Failure } from './failure.js';
import { safeController, type Interruption } from './failure.js';
import type { Limits } from './limits.js';
import { type Log, logError } from './log.js';

/** What an era reads from a request. */
export interface Negotiated {
  readonly version: Version;
  readonly client: McpClient;
  readonly meta: JsonObject;
  readonly session?: Session;
  readonly logLevel?: McpLogLevel;
}

/** One of the app's `AsyncLocalStorage` objects. `name` is that of its provider. */
export interface AsyncStore {
  readonly name: string;
  /** A tracer opens it for every request, so it is no sign that the app's code needs one. */
  readonly isTrace?: boolean;
  /** What it holds in the current async context. */
  read(): unknown;
}

/** What a call needs from the app, in either era. */
export interface AppHooks {
  readonly log: Log;
  readonly limits: Limits;
  readonly schemaOptions: SchemaOptions;
  readonly around?: (ctx: McpContext, next: () => Promise<unknown>) => unknown;
  readonly asyncStores: readonly AsyncStore[];
  readonly callerOf?: CallerOption;
  readonly credentials?: McpCredentials;
}

/** What a call needs from its era. */
export interface EraHooks extends AppHooks {
  readonly nameParams: NameParams;
  streamFor(call: Call): CallStream;
  /** The error for a capability that the client has not declared. */
  lacks(capability: Capability): Error;
}

/** One message being served. Whatever a plain call doesn't use is built on first use. */
export class Call implements Invoker {
  readonly login: Login;
  readonly credentials: Credentials | undefined;
  /** The async context from which the guards of the entries that are used have started. */
  scopeBeforeEntries: AsyncScope | undefined;
  /** The async context that the last guards left behind, with the stores that they entered. */
  scope: AsyncScope | undefined;
  /** How the handler gets input in mid-call, if it may ask for any. */
  input: InputStrategy | undefined;
  logLevel: McpLogLevel | undefined;
  /** Whether the call has opened as a stream of notices, and so has no timeout. */
  listening = false;
  /** Drops progress and log messages, because the stream is for notices alone. */
  muted = false;
  /** Its caller was disconnected while it ran, so it must leave nothing behind that lasts. */
  isDisconnected = false;
  #over = false;
  #reason: Interruption | undefined;
  #stopped: Interruption | undefined;
  #stopListeners: ((reason: Interruption) => void)[] = [];
  #abortListeners: (() => void)[] | undefined;
  #lastProgress = -Infinity;
  #callId: string | undefined;
  #name: string | undefined;
  #controller: AbortController | undefined;
  #context: McpContext | undefined;
  #stream: CallStream | undefined;
  #request: McpRequest | undefined;
  #invocation: Invocation | undefined;

  constructor(
    readonly message: Message,
    readonly exchange: Exchange,
    readonly negotiated: Negotiated,
    readonly hooks: EraHooks,
  ) {
    this.login = new Login(this);
    const { principal } = exchange;
    this.credentials =
      principal && hooks.credentials && new Credentials(hooks.credentials, principal);
    this.logLevel = negotiated.logLevel;
  }

  get callId(): string {
    return (this.#callId ??= randomId());
  }

  /** Makes this call a later round of the call with that id. */
  continueCall(callId: string): void {
    this.#callId = callId;
  }

  /** The name of the tool or prompt, or the URI of the resource, that is asked for. */
  get name(): string | undefined {
    return this.#name ?? nameOf(this.message, this.hooks.nameParams);
  }

  /** A guard that goes by the name must not be passed with an alias, so it is told the real one. */
  nameAs(name: string | undefined): void {
    this.#name = name;
  }

  get context(): McpContext {
    return (this.#context ??= new CallContext(this, () => this.#invocation));
  }

  /** Why the signal aborted. */
  get reason(): Interruption | undefined {
    return this.#reason;
  }

  /**
   * Starts an invocation of a binding. From now on `context` shows that invocation's view of the
   * request, unless the invocation is `check-only`, which gets a context of its own.
   */
  begin(binding: Binding, fields: RequestFields): Invocation {
    if (fields.isolation !== 'check-only') {
      this.login.rememberUser();
      this.#invocation?.close?.();
      return (this.#invocation = binding.begin(this, fields));
    }
    const context = new CallContext(this, () => isolated);
    const { exchange, request, credentials, reason } = this;
    const methods = { explain: this.explain.bind(this), onAbort: this.onAbort.bind(this) };
    const isolated: Invocation = binding.begin(
      { exchange, request, context, credentials, reason, ...methods },
      fields,
    );
    return isolated;
  }

  /** Goes on in the permit's async scope, and as the caller whom its guards logged in. */
  enter(permit: Permit): void {
    if (!permit.scope) return;
    this.scope = permit.scope;
    this.login.identifyBy(permit);
  }

  /** The caller's key. Without a token, it is known once the guards have run. */
  get caller(): string | undefined {
    return this.login.caller?.key;
  }

  /** The caller's tenant, from its token or from `req.user`. It is known when the caller is. */
  get tenant(): string | undefined {
    return this.login.caller?.tenant;
  }

  get request(): McpRequest {
    const { request, principal } = this.exchange;
    return request ?? (this.#request ??= standInRequest({}, userOf(principal)));
  }

  get stream(): CallStream {
    return (this.#stream ??= this.hooks.streamFor(this));
  }

  get signal(): AbortSignal {
    this.#controller ??= safeController((error) => this.report('An abort listener failed', error));
    if (this.reason) this.#controller.abort(this.reason);
    return this.#controller.signal;
  }

  /** The session or connection within which the request's id is unique, and can be cancelled. */
  get idScope(): string | undefined {
    return this.exchange.connection?.id ?? this.negotiated.session?.id;
  }

  /** Aborts the signal, and leaves it to the handler's end to decide the reply. */
  unwind(reason: Interruption): void {
    this.#reason ??= reason;
    this.#controller?.abort(this.reason);
    for (const listener of this.#abortListeners?.splice(0) ?? []) listener();
  }

  onAbort(listener: () => void): void {
    if (this.#reason) listener();
    else (this.#abortListeners ??= []).push(listener);
  }

  /** Aborts the signal, and ends the call whether or not the handler takes notice. */
  stop(reason: Interruption): void {
    if (this.#stopped || this.#over) return;
    this.#stopped = reason;
    for (const listener of this.#stopListeners) listener(reason);
    this.#over = true;
    this.unwind(reason);
  }

  onStop(listener: (reason: Interruption) => void): void {
    if (this.#stopped) listener(this.#stopped);
    else this.#stopListeners.push(listener);
  }

  finish<R extends Reply>(given: R): R {
    this.#over = true;
    this.input?.end();
    this.#invocation?.close?.();
    const reply =
      this.credentials && given.text ? { ...given, text: this.redact(given.text) } : given;
    return this.#stream ? { ...reply, eventId: this.#stream.finish(reply.text) } : reply;
  }

  /** What no log and no store may get: the caller's token, and the app's credential. */
  get secrets(): string[] {
    return [...tokenIn(this.exchange.request), ...(this.credentials?.secrets ?? [])];
  }

  /** Takes the app's credential out of a text for the client or a log. */
  redact(text: string): string {
    return withoutSecrets(text, this.credentials?.secrets);
  }

  /** Runs some of the app's code inside `around`. */
  run(work: () => unknown, context?: McpContext): Promise<unknown> {
    const { around } = this.hooks;
    if (!around) return this.#runUnlessStopped(work);
    const next = (): Promise<unknown> => this.#runUnlessStopped(work);
    return new Promise((resolve) => resolve(around(context ?? this.context, next)));
  }

  async #runUnlessStopped(work: () => unknown): Promise<unknown> {
    if (this.reason) throw this.reason;
    const value = await work();
    // A handler that is being unwound fails here, so that a transaction in `around` rolls back.
    return this.input?.unfinished ?? value;
  }

  /** Says what a client may know of a throw by the app. Rethrows interruptions and protocol errors. */
  explain(thrown: unknown, label: string): Failure {
    // Once the signal has aborted, the abort is the likely cause of whatever is thrown.
    if (this.reason) throw this.reason;
    const error = withoutProxy(thrown);
    if (error instanceof McpProtocolError) throw error;
    return explain(error, label, this.hooks.log, this.secrets);
  }

  report(summary: string, error: unknown): void {
    logError(this.hooks.log, summary, error, this.secrets);
  }

  /** Whether a notification sent now would belong to a call that is still running. */
  get live(): boolean {
    return !this.#over && !this.reason && !this.muted && this.message.kind === 'request';
  }

  progress({ progress, total, message }: McpProgress): void {
    const { progressToken } = this.negotiated.meta;
    if (!isRequestId(progressToken) || !this.live) return;
    if (!Number.isFinite(progress) || progress <= this.#lastProgress) return;
    this.#lastProgress = progress;
    const text = notificationText('notifications/progress', {
      progressToken,
      progress,
      total: Number.isFinite(total) ? total : undefined,
      message: typeof message === 'string' ? message : undefined,
    });
    this.stream.send({ kind: 'progress', text });
  }
}
