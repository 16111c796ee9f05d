import { Call, type EraHooks } from '../../core/call/call.js';
import type { McpContext } from '../../core/call/context.js';
import { directStream, NO_CHANNEL } from '../../core/call/exchange.js';
import { DEFAULT_LIMITS } from '../../core/call/limits.js';
import { badAnswer, InputStrategy, type Question } from '../../core/call/questions.js';
import { type JsonObject, quote } from '../../core/protocol/json.js';
import type { McpPrincipal } from '../../core/protocol/principal.js';
import { MODERN, NEWEST_LEGACY } from '../../core/protocol/versions.js';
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

const HOOKS: EraHooks = {
  log: console,
  limits: DEFAULT_LIMITS,
  schemaOptions: {},
  asyncStores: [],
  nameParams: new Map(),
  streamFor: () => directStream(NO_CHANNEL),
  lacks: ({ name }) => new Error(`A test context has no ${name}.`),
};

/** An `McpContext` for calling a handler directly, with no server, guards or validation. */
export function createTestContext(overrides: McpTestContextOverrides = {}): McpContext {
  const { answers = {}, principal, ...members } = overrides;
  const version = members.era === 'legacy' ? NEWEST_LEGACY : MODERN;
  const sampling = { tools: {}, context: {} };
  const capabilities = { elicitation: { form: {}, url: {} }, sampling, roots: {} };
  const call = new Call(
    { kind: 'request', id: 1, method: 'tools/call', params: {} },
    { transport: 'memory', channel: NO_CHANNEL, principal: principalOf(principal) },
    { version, client: { ...CLIENT_INFO, capabilities }, meta: {} },
    HOOKS,
  );
  call.input = new GivenAnswers(answers);
  for (const [key, value] of Object.entries(members)) {
    if (value === undefined) continue;
    Object.defineProperty(call.context, key, { value, writable: true, configurable: true });
  }
  return call.context;
}

class GivenAnswers extends InputStrategy {
  constructor(private readonly answers: Readonly<JsonObject>) {
    super();
  }

  async ask<T>(key: string, question: Question<T>): Promise<T> {
    if (!Object.hasOwn(this.answers, key)) {
      throw new Error(
        `The handler asks ${quote(key)}. Give createTestContext its reply in "answers".`,
      );
    }
    const given = this.answers[key];
    const answer = question.method === 'roots/list' ? { roots: given } : sampleOf(given);
    const verdict = await question.read(answer);
    if (verdict.ok) return verdict.value;
    throw badAnswer(key, verdict.problems, DEFAULT_LIMITS.problems);
  }
}
