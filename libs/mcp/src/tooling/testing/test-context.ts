import { McpContext } from '../../core/call/context.js';
import {
  elicitationQuestion,
  ROOTS_QUESTION,
  samplingQuestion,
  type ElicitRequest,
  type Question,
} from '../../core/call/questions.js';
import { DEFAULT_LIMITS } from '../../core/call/limits.js';
import { badAnswer } from '../../core/eras/era.js';
import type { McpClient } from '../../core/protocol/client.js';
import type {
  McpElicitResult,
  McpRoot,
  McpSampleParams,
  McpSampleResult,
} from '../../core/protocol/input.js';
import { type JsonObject, quote } from '../../core/protocol/json.js';
import type { McpPrincipal, McpRequest } from '../../core/protocol/principal.js';
import { randomId } from '../../core/protocol/seal.js';
import { type McpEra, MODERN, NEWEST_LEGACY } from '../../core/protocol/versions.js';
import type { McpInfer, McpSchema } from '../../core/schema/schema.js';
import { CLIENT_INFO, principalOf, sampleOf } from './create-test-client.js';

/** Any member of `McpContext`, such as `signal`, or a spy as `progress`. */
export interface McpTestContextOverrides extends Partial<Omit<McpContext, 'principal'>> {
  /** The caller. Its subject defaults to `'test'`, and its scopes to none. */
  principal?: Partial<McpPrincipal>;
  /**
   * The answers, by each question's key. For `elicit`, give the user's answer, which is validated
   * as a client's would be. For `sample`, give the model's text or the whole result. For `roots`,
   * give the list.
   */
  answers?: Readonly<Record<string, unknown>>;
}

/** An `McpContext` for calling a handler directly, with no server, guards or validation. */
export function createTestContext(overrides: McpTestContextOverrides = {}): McpContext {
  const { answers = {}, principal, ...members } = overrides;
  const given = Object.entries(members).filter(([, value]) => value !== undefined);
  const context = new TestContext(answers, principalOf(principal), members.era ?? 'modern');
  return Object.assign(context, Object.fromEntries(given));
}

class TestContext extends McpContext {
  readonly signal = new AbortController().signal;
  readonly request: McpRequest | undefined;
  readonly protocolVersion: string;
  readonly client: McpClient = {
    ...CLIENT_INFO,
    capabilities: { elicitation: { form: {}, url: {} }, sampling: {}, roots: {} },
  };
  readonly meta: JsonObject = {};
  readonly method = 'tools/call';
  readonly name: string | undefined;
  readonly callId = randomId();
  readonly #answers: Readonly<JsonObject>;
  readonly #memos = new Map<string, Promise<string>>();

  constructor(
    answers: Readonly<JsonObject>,
    readonly principal: McpPrincipal | undefined,
    readonly era: McpEra,
  ) {
    super();
    this.#answers = answers;
    this.protocolVersion = (era === 'modern' ? MODERN : NEWEST_LEGACY).id;
  }

  progress(): void {}

  log(): void {}

  elicit<const Schema extends McpSchema>(
    key: string,
    form: { message: string; schema: Schema },
  ): Promise<McpElicitResult<McpInfer<Schema>>>;
  elicit(key: string, link: { message: string; url: string }): Promise<McpElicitResult<undefined>>;
  async elicit(key: string, request: ElicitRequest): Promise<McpElicitResult<unknown>> {
    return read(key, elicitationQuestion(request), this.#answerTo(key));
  }

  async sample(key: string, params: McpSampleParams): Promise<McpSampleResult> {
    return read(key, samplingQuestion(params), sampleOf(this.#answerTo(key)));
  }

  async roots(key: string): Promise<McpRoot[]> {
    return read(key, ROOTS_QUESTION, { roots: this.#answerTo(key) });
  }

  async memo<T>(key: string, work: () => T | Promise<T>): Promise<T> {
    const run = async (): Promise<string> => JSON.stringify({ value: await work() });
    const memo = this.#memos.get(key) ?? run();
    this.#memos.set(key, memo);
    memo.catch(() => this.#memos.delete(key));
    return JSON.parse(await memo).value;
  }

  async detach(): Promise<void> {}

  disconnect(): void {}

  #answerTo(key: string): unknown {
    if (Object.hasOwn(this.#answers, key)) return this.#answers[key];
    throw new Error(
      `The handler asks ${quote(key)}. Give createTestContext its reply in "answers".`,
    );
  }
}

async function read<T>(key: string, question: Question<T>, answer: unknown): Promise<T> {
  const verdict = await question.read(answer);
  if (verdict.ok) return verdict.value;
  throw badAnswer(key, verdict.problems, DEFAULT_LIMITS.problems);
}
