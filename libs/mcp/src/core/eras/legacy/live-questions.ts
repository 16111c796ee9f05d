import { Records } from '../../backplane/store.js';
import type { Call } from '../../call/call.js';
import type { StreamEvent } from '../../call/exchange.js';
import { EMPTY } from '../../call/plan.js';
import { badAnswer, InputStrategy, type Question } from '../../call/questions.js';
import { SharedQuota } from '../../limits/shared-quota.js';
import type { Method } from '../../methods/method.js';
import type { Runtime } from '../../methods/runtime.js';
import { McpToolError } from '../../protocol/errors.js';
import { isObject, type JsonObject, quote } from '../../protocol/json.js';
import { notificationText, requestText } from '../../protocol/message.js';
import { randomId } from '../../protocol/seal.js';
import { listProblems } from '../../schema/problems.js';
import { formAgain, paramsFor } from './question-params.js';
import { isOverLimit, type SessionRecords } from './session-records.js';

const QUESTION_ID = /^[\w-]{22}$/;
/** Any client can send answers, so only those of a form's size are stored. */
const MAX_STORED_LENGTH = 16_384;
/** A client that fills in forms by itself may repeat its mistake for ever. */
const MAX_TRIES = 3;

const CALL_ENDED = new Error('The call ended before the client answered.');
const INPUT_ENDED = 'This call needs input, and the client can send no more.';

/** For each open question, by `<session>.<question>`, what takes the client's response. */
type Waiters = Map<string, (response: JsonObject) => void>;

/** Input in mid-call over a stream: a request goes down, and the handler waits for the response. */
export function liveQuestions(
  { limits, store, bus }: Runtime,
  records: SessionRecords,
): { asking: (method: Method) => Method; takeResponse: Method } {
  const waiters: Waiters = new Map();
  const ttlMs = 2 * limits.leaseMs;
  // An answer is stored too, for a replica that may be missing events just then.
  const answers = new Records<{ response: JsonObject }>(store, 'answer', () => ttlMs);
  const quota = { limit: 'inFlight', unit: 'stored answers', max: limits.inFlight };
  const slots = new SharedQuota(store, 'answer', quota);

  bus.on('answered', ({ session, response }) => {
    waiters.get(`${session}.${String(response.id)}`)?.(response);
  });
  bus.on('gap', () => {
    for (const [key, settle] of waiters) {
      const stored = answers.read(key).catch(() => undefined);
      void stored.then((found) => found && settle(found.response));
    }
  });

  const asking =
    (method: Method): Method =>
    (call, view) => {
      const plan = method(call, view);
      return {
        ...plan,
        async run(invocation) {
          const input = new LiveInput(call, waiters, limits.problems);
          call.input = input;
          try {
            return await plan.run(invocation);
          } finally {
            input.end(CALL_ENDED);
          }
        },
      };
    };

  /** Takes a client's response to whichever replica waits for it. */
  const takeResponse: Method = (call) => ({
    async run() {
      const [{ session }, response] = [call.negotiated, call.message.params];
      if (!session || typeof response.id !== 'string' || !QUESTION_ID.test(response.id)) {
        return EMPTY;
      }
      const key = `${session.id}.${response.id}`;
      const settle = waiters.get(key);
      settle?.(response);
      if (settle || !store.backplane.shared) return EMPTY;
      try {
        if (JSON.stringify(response).length <= MAX_STORED_LENGTH) {
          await slots.acquireSlot(records.holderOf(call, session), key, ttlMs);
          await answers.write(key, { response });
        }
      } catch (error) {
        // An answer beyond its sender's share is passed on all the same, but with no stored copy.
        if (!isOverLimit(error)) throw error;
      }
      await bus.emit('answered', { session: session.id, response });
      return EMPTY;
    },
  });

  return { asking, takeResponse };
}

class LiveInput extends InputStrategy {
  /** For each open question, how to give up on it. */
  #open: Set<(reason: Error) => void> | undefined;
  #ended: Error | undefined;

  constructor(
    private readonly call: Call,
    private readonly waiters: Waiters,
    private readonly maxProblems: number,
  ) {
    super();
  }

  /** The client can't check every rule of a form, nor resend an answer, so its user is asked again. */
  async ask<T>(key: string, question: Question<T>): Promise<T> {
    for (let tries = 1, { params } = question; ; tries++) {
      const { error, result } = await this.#request({ ...question, params });
      if (isObject(error)) {
        const reason = typeof error.message === 'string' ? error.message : '';
        throw new McpToolError(`The client could not answer ${quote(key)}: ${quote(reason)}`);
      }
      const verdict = await question.read(result);
      if (verdict.ok) return verdict.value;
      const content = isObject(result) && result.action === 'accept' && (result.content ?? {});
      if (params.mode !== 'form' || !isObject(content) || tries === MAX_TRIES) {
        throw badAnswer(key, verdict.problems, this.maxProblems);
      }
      const problems = listProblems(verdict.problems, this.maxProblems);
      params = formAgain(question.params, content, problems);
    }
  }

  end(reason: Error): void {
    this.#ended ??= reason;
    this.#open?.forEach((giveUp) => giveUp(reason));
  }

  #request(question: Question<unknown>): Promise<JsonObject> {
    const { call, waiters } = this;
    const { stream, exchange, negotiated } = call;
    if (!this.#open) call.onStop((reason) => this.end(reason));
    const open = (this.#open ??= new Set());
    if (this.#ended) throw this.#ended;
    if (!stream.reachable || exchange.channel.isBuffered) {
      throw new McpToolError('This call needs input, and has no event stream to ask for it on.');
    }
    const inputEnded = exchange.connection?.inputEnded;
    if (inputEnded?.aborted) throw new McpToolError(INPUT_ENDED);
    const params = paramsFor(negotiated.version, question);
    const id = randomId();
    const key = `${negotiated.session?.id}.${id}`;
    const identity = params.mode === 'url' ? { elicitationId: id } : undefined;
    const text = requestText(id, question.method, { ...params, ...identity });
    const event: StreamEvent = { kind: 'message', text };

    return new Promise((resolve, reject) => {
      const close = (): void => {
        waiters.delete(key);
        open.delete(giveUp);
        inputEnded?.removeEventListener('abort', onInputEnded);
        stream.withdraw(event);
      };
      const giveUp = (reason: Error): void => {
        close();
        // This notice makes the client take its form down.
        const cancelled = notificationText('notifications/cancelled', { requestId: id });
        stream.send({ kind: 'notice', text: cancelled });
        reject(reason);
      };
      const onInputEnded = (): void => giveUp(new McpToolError(INPUT_ENDED));
      inputEnded?.addEventListener('abort', onInputEnded);
      open.add(giveUp);
      waiters.set(key, (response) => {
        close();
        resolve(response);
      });
      stream.send(event);
    });
  }
}
