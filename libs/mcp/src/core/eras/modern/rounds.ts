import type { Call } from '../../call/call.js';
import { isOwner } from '../../call/caller.js';
import { isInputRequired } from '../../call/interruption.js';
import type { MethodResult } from '../../call/plan.js';
import { badAnswer } from '../../call/questions.js';
import type { Method } from '../../methods/method.js';
import type { Runtime } from '../../methods/runtime.js';
import { invalidParams } from '../../protocol/errors.js';
import { canonicalJson } from '../../protocol/json.js';
import { type Message, objectParam } from '../../protocol/message.js';
import { nameOf } from '../../protocol/mirrored-headers.js';
import type { Problem } from '../../schema/schema.js';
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

/** Lets a method's handler ask for input with no state on the server: the client retries with its answers. */
export function inRounds({ limits, sealFor }: Runtime, method: Method): Method {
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

  return (call, view) => {
    const plan = method(call, view);
    // The state is opened before the guards run, since they see `ctx.callId` too. Its owner is
    // checked later, because the guards decide who the caller is.
    const state = openState(call.message);
    if (state) call.continueCall(state.callId);
    return {
      ...plan,
      async run(invocation) {
        const past = transcriptOf(call, state);
        const replay = new Replay(call, past, refuseAnswer);
        call.input = replay;
        try {
          const result = await plan.run(invocation);
          // An `around` or an interceptor may have swallowed the unwinding.
          if (replay.unfinished && !replay.detached) await replay.unfinished;
          if (!past || !result?.cache) return result;
          // What depends on answers must not be cached: they are no part of the cache's key.
          return { ...result, cache: { ttlMs: 0, cacheScope: 'private' } };
        } catch (error) {
          if (!isInputRequired(error) || replay.questions.length === 0) throw error;
          return askFor(call, replay);
        }
      },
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
