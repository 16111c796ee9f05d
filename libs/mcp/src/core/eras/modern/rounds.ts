// An app's tests may have faked the global `setImmediate`.
import { setImmediate } from 'node:timers';
import type { Call } from '../../call/call.js';
import { isOwner } from '../../call/login.js';
import { Interruption, isInputRequired } from '../../call/failure.js';
import type { MethodResult } from '../../call/plan.js';
import { badAnswer, InputStrategy, type Question } from '../../call/questions.js';
import type { Runtime } from '../../methods/runtime.js';
import { invalidParams } from '../../protocol/errors.js';
import { canonicalJson, type JsonObject } from '../../protocol/json.js';
import { type Message, objectParam } from '../../protocol/message.js';
import { nameOf } from '../../protocol/mirrored-headers.js';
import { digest } from '../../protocol/seal.js';
import type { Problem } from '../../schema/schema.js';
import type { WithInput } from '../era.js';

/** What `requestState` holds. */
interface RequestState extends Transcript {
  readonly v: 1;
  /** The digest of the caller, if one was known. */
  readonly owner?: string;
  /** No caller was known. State with neither this nor an owner is of 0.1, which knew fewer callers. */
  readonly anonymous?: true;
  readonly expiresAt: number;
  /** The digest of each question that this state went out with. */
  readonly asked: readonly (readonly [key: string, digest: string])[];
}

/** Lets a handler ask for input with no state on the server: the client retries with its answers. */
export function inRounds({ limits, sealFor }: Runtime): WithInput {
  const seal = sealFor('request state');

  function openState(message: Message): RequestState | undefined {
    const { requestState } = message.params;
    if (typeof requestState !== 'string') return undefined;
    const text = seal.open(requestState, stateBoundTo(message));
    const state: RequestState | undefined = text === undefined ? text : JSON.parse(text);
    return state?.v === 1 && state.expiresAt > Date.now() ? state : undefined;
  }

  function refuseAnswer(key: string, problems: readonly Problem[]): never {
    throw badAnswer(key, problems, limits.problems);
  }

  async function askFor(call: Call, replay: Replay): Promise<MethodResult> {
    const { questions } = replay;
    const state = await replay.transcriptJson({
      v: 1,
      owner: call.login.requireOwner(),
      anonymous: call.caller === undefined || undefined,
      expiresAt: Date.now() + limits.requestStateMs,
      asked: questions.map((question) => [question.key, question.digest]),
    } satisfies Omit<RequestState, keyof Transcript>);
    const inputRequests = Object.fromEntries(questions.map(({ key, request }) => [key, request]));
    const requestState = seal.seal(state, stateBoundTo(call.message));
    return { result: { resultType: 'input_required', inputRequests, requestState } };
  }

  return (call, run) => {
    // The state is opened before the guards run, since they see `ctx.callId` too. Its owner is
    // checked later, because the guards decide who the caller is.
    const state = openState(call.message);
    if (state) call.continueCall(state.callId);
    return async (invocation) => {
      const past = transcriptOf(call, state);
      const replay = (call.input = new Replay(call, past, refuseAnswer));
      try {
        const result = await run(invocation);
        // An `around` or an interceptor may have swallowed the unwinding.
        if (replay.unfinished && !replay.detached) await replay.unfinished;
        if (!past || !result?.cache) return result;
        // What depends on answers must not be cached: they are no part of the cache's key.
        return { ...result, cache: { ttlMs: 0, scope: 'private' } };
      } catch (error) {
        if (!isInputRequired(error) || replay.questions.length === 0) throw error;
        return askFor(call, replay);
      }
    };
  };
}

/** What a retry brings: the earlier rounds from its state, and the answers to the last. */
function transcriptOf(call: Call, state?: RequestState): Partial<Transcript> | undefined {
  const { params } = call.message;
  if ((params.requestState ?? params.inputResponses ?? null) === null) return undefined;
  const responses = objectParam(params, 'inputResponses');
  if ((params.requestState ?? null) === null) {
    return { answers: Object.entries(responses).map(([key, value]) => [key, { value }]) };
  }
  if (!state || !mayContinue(call, state)) {
    throw invalidParams('"requestState" is altered, expired or not of this call. Start over.');
  }
  const fresh = state.asked
    .filter(([key]) => Object.hasOwn(responses, key))
    .map(([key, to]): GivenAnswer => [key, { to, value: responses[key] }]);
  return { ...state, answers: [...state.answers, ...fresh] };
}

function mayContinue(call: Call, { owner, anonymous }: RequestState): boolean {
  if (owner !== undefined) return isOwner(call.login.caller, owner);
  return anonymous ? call.caller === undefined : call.exchange.principal === undefined;
}

/** State opens only for the same method, entry and arguments. */
function stateBoundTo(message: Message): string {
  return canonicalJson([message.method, nameOf(message), message.params.arguments ?? {}]);
}

/** A client's answer. `to` is the digest of the question as it was asked, where that is known. */
type GivenAnswer = readonly [key: string, { readonly to?: string; readonly value: unknown }];

/** What the rounds of a call have gathered. Lists, since a key may be any text. */
export interface Transcript {
  readonly callId: string;
  readonly answers: readonly GivenAnswer[];
  readonly memos: readonly (readonly [key: string, { readonly value?: unknown }])[];
}

export interface OpenQuestion {
  readonly key: string;
  readonly digest: string;
  readonly request: { readonly method: string; readonly params: JsonObject };
}

/**
 * One round of a handler that runs again from the top for each round of questions. A question that
 * has its answer returns at once; any other is noted, and unwinds the handler.
 */
export class Replay extends InputStrategy {
  readonly questions: OpenQuestion[] = [];
  /** Makes `ctx.detach()` end the round, so that the rest of the call can run in the background. */
  mayDetach = false;
  #detached = false;
  #answers: Map<string, GivenAnswer[1]> | undefined;
  #usedKeys: Set<string> | undefined;

  constructor(
    private readonly call: Call,
    past: Partial<Transcript> | undefined,
    /** Throws, or returns to have the question asked again. */
    private readonly onBadAnswer: (key: string, problems: readonly Problem[]) => void,
  ) {
    super();
    if (!past) return;
    const { callId, answers, memos = [] } = past;
    if (callId) call.continueCall(callId);
    this.#answers = new Map(answers);
    this.memos = new Map(memos.map(([key, memo]) => [key, Promise.resolve(JSON.stringify(memo))]));
  }

  get detached(): boolean {
    return this.#detached && this.questions.length === 0;
  }

  async ask<T>(name: string, question: Question<T>): Promise<T> {
    const key = this.#freshKey(name);
    const request = { method: question.method, params: question.params };
    const asked = digest(JSON.stringify(request));
    const answer = this.#answers?.get(key);
    if (answer && (answer.to ?? asked) === asked) {
      this.#answers?.set(key, { to: asked, value: answer.value });
      const verdict = await question.read(answer.value);
      if (verdict.ok) return verdict.value;
      this.onBadAnswer(key, verdict.problems);
    }
    this.#answers?.delete(key);
    this.questions.push({ key, digest: asked, request });
    return this.#unwind('The call needs input, and will run again with it.');
  }

  override async detach(): Promise<void> {
    if (!this.mayDetach) return;
    this.#detached = true;
    await this.#unwind('The call goes on in the background.');
  }

  async transcript(): Promise<Transcript> {
    return JSON.parse(await this.transcriptJson());
  }

  /** The transcript, with `more` members. The memos are spliced in, since they may be large. */
  async transcriptJson(more?: object): Promise<string> {
    // Memos that were running beside a question are waited for, so that their work is not lost.
    const settled = await Promise.allSettled(
      [...(this.memos ?? [])].map(async ([key, json]) => `[${JSON.stringify(key)},${await json}]`),
    );
    const memos = settled.flatMap((each) => (each.status === 'fulfilled' ? each.value : []));
    const answers = [...(this.#answers ?? [])].filter(([, answer]) => answer.to !== undefined);
    const head = JSON.stringify({ ...more, callId: this.call.callId, answers });
    return `${head.slice(0, -1)},"memos":[${memos.join(',')}]}`;
  }

  /** A key that is used again is a new question, or a loop would spin on its first answer. */
  #freshKey(name: string): string {
    const used = (this.#usedKeys ??= new Set());
    let key = name;
    for (let use = 2; used.has(key); use++) key = `${name}#${use}`;
    used.add(key);
    return key;
  }

  /** Waits a turn of the event loop, so that questions asked together go out together. */
  #unwind(message: string): Promise<never> {
    return (this.unfinished ??= new Promise((_resolve, reject) => {
      setImmediate(() => {
        this.call.unwind(new Interruption('InputRequiredError', message));
        reject(this.call.reason);
      });
    }));
  }
}
