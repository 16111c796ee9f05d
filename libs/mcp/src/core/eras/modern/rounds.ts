import type { Call } from '../../call/call.js';
import { isOwner } from '../../call/caller.js';
import { isInputRequired } from '../../call/interruption.js';
import type { MethodResult } from '../../call/plan.js';
import { invalidParams } from '../../protocol/errors.js';
import { canonicalJson } from '../../protocol/json.js';
import { type Message, objectParam } from '../../protocol/message.js';
import { nameOf } from '../../protocol/mirrored-headers.js';
import type { Seal } from '../../protocol/seal.js';
import type { Method } from '../../methods/method.js';
import type { Runtime } from '../../methods/runtime.js';
import { badAnswer } from '../era.js';
import { type GivenAnswer, Replay, type Transcript } from './replay.js';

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

/** Input in mid-call with no state on the server: the client retries with its answers. */
export class Rounds {
  readonly #seal: Seal;

  constructor(private readonly runtime: Pick<Runtime, 'limits' | 'sealFor'>) {
    this.#seal = runtime.sealFor('request state');
  }

  /** Lets a method's handler ask for input. */
  allow(method: Method): Method {
    return (call, view) => {
      const plan = method(call, view);
      // The state is opened before the guards run, since they see `ctx.callId` too. Its owner is
      // checked later, because the guards decide who the caller is.
      const state = this.#open(call.message);
      if (state) call.continueCall(state.callId);
      return {
        ...plan,
        run: (invocation) => this.#play(call, state, async () => plan.run(invocation)),
      };
    };
  }

  #open(message: Message): RequestState | undefined {
    const { requestState } = message.params;
    if (typeof requestState !== 'string') return undefined;
    const text = this.#seal.open(requestState, stateBoundTo(message));
    const state: RequestState | undefined = text === undefined ? text : JSON.parse(text);
    return state?.v === 1 && state.expiresAt > Date.now() ? state : undefined;
  }

  async #play(
    call: Call,
    state: RequestState | undefined,
    run: () => Promise<MethodResult | undefined>,
  ): Promise<MethodResult | undefined> {
    const { requestState, inputResponses } = call.message.params;
    const isRetry = (requestState ?? inputResponses ?? null) !== null;
    const replay = new Replay(call, isRetry ? transcriptOf(call, state) : {}, (key, problems) => {
      throw badAnswer(key, problems, this.runtime.limits.problems);
    });
    call.allowInput(replay);
    try {
      const result = await run();
      // An `around` or an interceptor may have swallowed the unwinding.
      if (replay.unfinished && !replay.detached) await replay.unfinished;
      // What depends on answers must not be cached: they are no part of the cache's key.
      const isUncacheable = isRetry && result?.cache;
      return isUncacheable ? { ...result, cache: { ttlMs: 0, cacheScope: 'private' } } : result;
    } catch (error) {
      if (!isInputRequired(error) || replay.questions.length === 0) throw error;
      return this.#askFor(call, replay);
    }
  }

  async #askFor(call: Call, replay: Replay): Promise<MethodResult> {
    const transcript = await replay.transcript();
    const { questions } = replay;
    const state: RequestState = {
      v: 1,
      owner: call.login.requireOwner(),
      anonymous: call.caller === undefined || undefined,
      expiresAt: Date.now() + this.runtime.limits.requestStateMs,
      asked: questions.map((question) => [question.key, question.digest]),
      ...transcript,
    };
    return {
      result: {
        resultType: 'input_required',
        inputRequests: Object.fromEntries(questions.map(({ key, request }) => [key, request])),
        requestState: this.#seal.seal(JSON.stringify(state), stateBoundTo(call.message)),
      },
    };
  }
}

/** What a retry brings: the earlier rounds from its state, and the answers to the last. */
function transcriptOf(call: Call, state: RequestState | undefined): Partial<Transcript> {
  const { params } = call.message;
  const responses = objectParam(params, 'inputResponses');
  if (params.requestState === undefined || params.requestState === null) {
    return { answers: Object.entries(responses).map(([key, value]) => [key, { value }]) };
  }
  if (!state || !mayContinue(call, state)) {
    throw invalidParams('"requestState" is altered, expired or not of this call. Start over.');
  }
  const fresh = state.asked
    .filter(([key]) => Object.hasOwn(responses, key))
    .map(([key, to]): [string, GivenAnswer] => [key, { to, value: responses[key] }]);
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
