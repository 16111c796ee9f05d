import { type McpClient, supports } from '../protocol/client.js';
import type {
  McpElicitResult,
  McpProgress,
  McpRoot,
  McpSampleParams,
  McpSampleResult,
} from '../protocol/input.js';
import type { JsonObject } from '../protocol/json.js';
import { type McpLogLevel, reaches } from '../protocol/log-level.js';
import { notificationText } from '../protocol/message.js';
import type { McpPrincipal, McpRequest } from '../protocol/principal.js';
import type { McpEra } from '../protocol/versions.js';
import type { McpInfer, McpSchema } from '../schema/schema.js';
import { toJson } from '../schema/output/to-json.js';
import type { Invocation } from './binding.js';
import type { Call } from './call.js';
import { McpContext } from './context.js';
import {
  elicitationQuestion,
  ROOTS_QUESTION,
  samplingQuestion,
  type ElicitRequest,
  type InputStrategy,
  type Question,
} from './questions.js';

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
