import type { Call } from '../../call/call.js';
import type { InputStrategy, Memo, Question } from '../../call/questions.js';
import type { StreamEvent } from '../../call/exchange.js';
import { EMPTY } from '../../call/plan.js';
import type { Holder } from '../../limits/quota.js';
import { SharedQuota } from '../../limits/shared-quota.js';
import { McpToolError, Refusal } from '../../protocol/errors.js';
import { isObject, type JsonObject, quote } from '../../protocol/json.js';
import { notificationText, requestText } from '../../protocol/message.js';
import { randomId } from '../../protocol/seal.js';
import type { Method } from '../../methods/method.js';
import type { Runtime } from '../../methods/runtime.js';
import { paramsFor } from './older-questions.js';
import type { SessionRecords } from './session-records.js';
import { badAnswer } from '../era.js';
import { Records } from '../../backplane/store.js';

const QUESTION_ID = /^[\w-]{22}$/;
/** Any client can send answers, so only those of a form's size are stored. */
const MAX_STORED_LENGTH = 16_384;

const CALL_ENDED = new Error('The call ended before the client answered.');
const INPUT_ENDED = 'This call needs input, and the client can send no more.';

interface Waiter {
  readonly session: string | undefined;
  settle(response: JsonObject): void;
}

/** Input in mid-call over a stream: a request goes down, and the handler waits for the response. */
export class LiveQuestions {
  readonly #waiters = new Map<string, Waiter>();
  /** Answers that are stored for a replica that may be missing events just then. */
  readonly #answers: Records<{ response: JsonObject }>;
  readonly #slots: SharedQuota;
  readonly #ttlMs: number;

  constructor(
    private readonly runtime: Pick<Runtime, 'limits' | 'store' | 'bus'>,
    private readonly records: SessionRecords,
  ) {
    const quota = { limit: 'inFlight', unit: 'stored answers', max: runtime.limits.inFlight };
    this.#slots = new SharedQuota(runtime.store, 'answer', quota);
    this.#ttlMs = 2 * runtime.limits.leaseMs;
    this.#answers = new Records(runtime.store, 'answer', () => this.#ttlMs);
    runtime.bus.on('answered', ({ session, response }) => this.#settle(session, response));
    runtime.bus.on('gap', () => {
      for (const [id, { session }] of this.#waiters) {
        if (!session) continue;
        this.#answers.read(`${session}.${id}`).then(
          (found) => found && this.#settle(session, found.response),
          () => {},
        );
      }
    });
  }

  /** Lets a method's handler ask for input. */
  allow(method: Method): Method {
    return (call, view) => {
      const plan = method(call, view);
      return {
        ...plan,
        run: async (invocation) => {
          const input = new LiveInput(call, this.#waiters, this.runtime.limits.problems);
          call.allowInput(input);
          try {
            return await plan.run(invocation);
          } finally {
            input.end(CALL_ENDED);
          }
        },
      };
    };
  }

  /** Takes a client's response to whichever replica waits for it. */
  readonly receive: Method = (call) => ({
    run: async () => {
      const [session, response] = [call.negotiated.session, call.message.params];
      if (session && !this.#settle(session.id, response))
        await this.#relay(session.id, response, this.records.holderOf(call, session));
      return EMPTY;
    },
  });

  async #relay(session: string, response: JsonObject, holder: Holder): Promise<void> {
    const { store, bus } = this.runtime;
    const { id } = response;
    if (!store.backplane.shared || typeof id !== 'string' || !QUESTION_ID.test(id)) return;
    const key = `${session}.${id}`;
    try {
      if (JSON.stringify(response).length <= MAX_STORED_LENGTH) {
        await this.#slots.acquireSlot(holder, key, this.#ttlMs);
        await this.#answers.write(key, { response });
      }
    } catch (error) {
      // An answer beyond its sender's share is passed on all the same, but with no stored copy.
      if (!(error instanceof Refusal && error.details.limit)) throw error;
    }
    await bus.emit('answered', { session, response });
  }

  #settle(session: string, response: JsonObject): boolean {
    const waiter = typeof response.id === 'string' ? this.#waiters.get(response.id) : undefined;
    if (waiter?.session !== session) return false;
    waiter.settle(response);
    return true;
  }
}

class LiveInput implements InputStrategy {
  #memos: Map<string, Promise<Memo>> | undefined;
  /** For each open question, how to give up on it. */
  #open: Set<(reason: Error) => void> | undefined;
  #ended: Error | undefined;

  constructor(
    private readonly call: Call,
    private readonly waiters: Map<string, Waiter>,
    private readonly maxProblems: number,
  ) {}

  async ask<T>(key: string, question: Question<T>): Promise<T> {
    const { error, result } = await this.#request(question);
    if (isObject(error)) {
      const reason = typeof error.message === 'string' ? error.message : '';
      throw new McpToolError(`The client could not answer ${quote(key)}: ${quote(reason)}`);
    }
    const verdict = await question.read(result);
    if (!verdict.ok) throw badAnswer(key, verdict.problems, this.maxProblems);
    return verdict.value;
  }

  memo(key: string, work: () => Promise<Memo>): Promise<Memo> {
    const memos = (this.#memos ??= new Map<string, Promise<Memo>>());
    const known = memos.get(key);
    if (known) return known;
    const memo = work();
    memos.set(key, memo);
    memo.catch(() => memos.delete(key));
    return memo;
  }

  async detach(): Promise<void> {}

  end(reason: Error): void {
    this.#ended ??= reason;
    for (const giveUp of this.#open ?? []) giveUp(reason);
  }

  #request(question: Question<unknown>): Promise<JsonObject> {
    const { call, waiters } = this;
    const { stream } = call;
    if (!this.#open) call.onStop((reason) => this.end(reason));
    const open = (this.#open ??= new Set());
    if (this.#ended) throw this.#ended;
    if (!stream.reachable || call.exchange.channel.isBuffered) {
      throw new McpToolError('This call needs input, and has no event stream to ask for it on.');
    }
    const inputEnded = call.exchange.connection?.inputEnded;
    if (inputEnded?.aborted) throw new McpToolError(INPUT_ENDED);
    const { method } = question;
    const params = paramsFor(call.negotiated.version, question);
    const id = randomId();
    const identity = params.mode === 'url' ? { elicitationId: id } : undefined;
    const text = requestText(id, method, { ...params, ...identity });
    const event: StreamEvent = { kind: 'message', text };

    return new Promise((resolve, reject) => {
      const close = (): void => {
        waiters.delete(id);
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
      waiters.set(id, {
        session: call.negotiated.session?.id,
        settle(response) {
          close();
          resolve(response);
        },
      });
      stream.send(event);
    });
  }
}
