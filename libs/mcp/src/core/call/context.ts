import { type McpClient, type McpLogLevel, reaches, supports } from '../protocol/client.js';
import type {
  McpElicitResult,
  McpProgress,
  McpRoot,
  McpSampleParams,
  McpSampleResult,
} from '../protocol/input.js';
import type { JsonObject } from '../protocol/json.js';
import { notificationText } from '../protocol/message.js';
import type { McpPrincipal, McpRequest } from '../protocol/principal.js';
import type { McpEra } from '../protocol/versions.js';
import { toJson } from '../schema/output/to-json.js';
import type { McpInfer, McpSchema } from '../schema/schema.js';
import type { Invocation } from './binding.js';
import type { Call } from './call.js';
import {
  elicitationQuestion,
  ROOTS_QUESTION,
  samplingQuestion,
  type ElicitRequest,
  type InputStrategy,
  type Question,
} from './questions.js';

/**
 * One call, as its handler sees it. Declare a parameter of this type to get it.
 *
 * A handler that asks for input may run again from the top with the answers: ask first, and act
 * afterwards.
 */
export abstract class McpContext {
  /**
   * Aborts when the work should stop. `reason.name` says why: `AbortError` (cancelled),
   * `TimeoutError`, `ShutdownError`, or `InputRequiredError` (the handler will run again).
   */
  abstract readonly signal: AbortSignal;
  /** The verified caller, if there is one. */
  abstract readonly principal: McpPrincipal | undefined;
  /** The HTTP request, with the call's arguments as its `body`. Over stdio there is none. */
  abstract readonly request: McpRequest | undefined;
  abstract readonly era: McpEra;
  abstract readonly protocolVersion: string;
  abstract readonly client: McpClient;
  /** The request's `_meta`. */
  abstract readonly meta: Readonly<JsonObject>;
  /** The JSON-RPC method, such as `tools/call`. */
  abstract readonly method: string;
  /** The name of the tool or prompt, or the URI of the resource, that is called or read. */
  abstract readonly name: string | undefined;
  /** The same in every round of one call, resent rounds included: an idempotency key. */
  abstract readonly callId: string;

  /** Reports progress, if the client asked for it. In the background it sets the status message. */
  abstract progress(progress: McpProgress): void;

  /** Sends a log message, if the server has the `logging` capability and the client asked. */
  abstract log(level: McpLogLevel, data: unknown): void;

  /** Asks the user to fill in a flat form. `key` names the question within this call. */
  abstract elicit<const Schema extends McpSchema>(
    key: string,
    form: { message: string; schema: Schema },
  ): Promise<McpElicitResult<McpInfer<Schema>>>;
  /** Asks the user to open a URL. `accept` means that they agreed to, not that they are done. */
  abstract elicit(
    key: string,
    link: { message: string; url: string },
  ): Promise<McpElicitResult<undefined>>;

  /** Asks the client's model. */
  abstract sample(key: string, params: McpSampleParams): Promise<McpSampleResult>;

  /** Asks for the client's roots. */
  abstract roots(key: string): Promise<McpRoot[]>;

  /**
   * Runs `work` once, and gives its value, as JSON, to the later rounds of this call. A client
   * that resends a round runs it again, so work that can't be undone also needs `callId`.
   */
  abstract memo<T>(key: string, work: () => T | Promise<T>): Promise<T>;

  /** In a tool with `detach: 'manual'`, goes on in the background if the client can follow. */
  abstract detach(): Promise<void>;

  /** Closes the connection and lets the client poll for the rest, where it can (2025-11-25). */
  abstract disconnect(): void;
}

/** A call, as the app's code sees it. */
export class CallContext extends McpContext {
  readonly #call: Call;
  readonly #invocation: () => Invocation | undefined;

  /** `invocation` gives the one whose view of the request this context shows. */
  constructor(call: Call, invocation: () => Invocation | undefined) {
    super();
    this.#call = call;
    this.#invocation = invocation;
  }

  get signal(): AbortSignal {
    return this.#call.signal;
  }

  get principal(): McpPrincipal | undefined {
    return this.#call.exchange.principal;
  }

  get request(): McpRequest | undefined {
    const { request } = this.#call.exchange;
    return request && (this.#invocation()?.request ?? request);
  }

  get era(): McpEra {
    return this.#call.negotiated.version.era;
  }

  get protocolVersion(): string {
    return this.#call.negotiated.version.id;
  }

  get client(): McpClient {
    return this.#call.negotiated.client;
  }

  get meta(): JsonObject {
    return this.#call.negotiated.meta;
  }

  get method(): string {
    return this.#call.message.method;
  }

  get name(): string | undefined {
    return this.#call.name;
  }

  get callId(): string {
    return this.#call.callId;
  }

  progress(progress: McpProgress): void {
    this.#call.progress(progress);
  }

  log(level: McpLogLevel, data: unknown): void {
    const call = this.#call;
    const { logLevel } = call;
    if (!logLevel || !reaches(level, logLevel) || !call.live) return;
    try {
      const text = notificationText('notifications/message', { level, data: toJson(data) ?? null });
      call.stream.send({ kind: 'log', text });
    } catch (error) {
      call.report('ctx.log() dropped data that is not JSON', error);
    }
  }

  elicit<const Schema extends McpSchema>(
    key: string,
    form: { message: string; schema: Schema },
  ): Promise<McpElicitResult<McpInfer<Schema>>>;
  elicit(key: string, link: { message: string; url: string }): Promise<McpElicitResult<undefined>>;
  elicit(key: string, request: ElicitRequest): Promise<McpElicitResult<unknown>> {
    const { schemaOptions } = this.#call.hooks;
    return this.#ask(key, () => elicitationQuestion(request, schemaOptions));
  }

  sample(key: string, params: McpSampleParams): Promise<McpSampleResult> {
    return this.#ask(key, () => samplingQuestion(params));
  }

  roots(key: string): Promise<McpRoot[]> {
    return this.#ask(key, () => ROOTS_QUESTION);
  }

  memo<T>(key: string, work: () => T | Promise<T>): Promise<T> {
    return this.#withInput((input) => {
      if (this.#call.reason) throw this.#call.reason;
      return input.memo(key, work, this.#call);
    });
  }

  detach(): Promise<void> {
    return this.#withInput((input) => input.detach());
  }

  disconnect(): void {
    if (this.#call.live) this.#call.stream.disconnect();
  }

  #ask<T>(key: string, makeQuestion: () => Question<T>): Promise<T> {
    return this.#withInput((input) => {
      const question = makeQuestion();
      this.#call.login.requireOwner();
      const missing = question.needs.find((need) => !supports(this.#call.negotiated.client, need));
      if (missing) throw this.#call.hooks.lacks(missing);
      return input.ask(key, question);
    });
  }

  #withInput<T>(action: (input: InputStrategy) => Promise<T>): Promise<T> {
    const start = async (): Promise<T> => {
      const { input } = this.#call;
      if (!input) throw new Error('Only a tool, a resource or a prompt can ask for input.');
      return await action(input);
    };
    const promise = start();
    // Unwinding rejects every open question, also one that the handler has yet to await.
    promise.catch(() => {});
    return promise;
  }
}
