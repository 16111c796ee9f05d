// An app's tests may have faked the global `setImmediate`.
import { setImmediate } from 'node:timers';
import type { Call } from '../../call/call.js';
import type { InputStrategy, Memo, Question } from '../../call/questions.js';
import { Interruption } from '../../call/interruption.js';
import type { JsonObject } from '../../protocol/json.js';
import { digest } from '../../protocol/seal.js';
import type { Problem } from '../../schema/schema.js';

/** A client's answer. `to` is the digest of the question as it was asked, where that is known. */
export interface GivenAnswer {
  readonly to?: string;
  readonly value: unknown;
}

/** What the rounds of a call have gathered. Lists, since a key may be any text. */
export interface Transcript {
  readonly callId: string;
  readonly answers: readonly (readonly [key: string, GivenAnswer])[];
  readonly memos: readonly (readonly [key: string, Memo])[];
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
export class Replay implements InputStrategy {
  #mayDetach = false;
  #detached = false;
  readonly #answers: Map<string, GivenAnswer>;
  readonly #memos: Map<string, Memo>;
  readonly #open = new Map<string, OpenQuestion>();
  readonly #working = new Map<string, Promise<Memo>>();
  #usedKeys: Set<string> | undefined;
  #unwinding: Promise<never> | undefined;

  constructor(
    private readonly call: Call,
    past: Partial<Transcript>,
    /** Throws, or returns to have the question asked again. */
    private readonly onBadAnswer: (key: string, problems: readonly Problem[]) => void,
  ) {
    if (past.callId) call.continueCall(past.callId);
    this.#answers = new Map(past.answers);
    this.#memos = new Map(past.memos);
  }

  /** Makes `ctx.detach()` end the round, so that the rest of the call can run in the background. */
  allowDetach(): void {
    this.#mayDetach = true;
  }

  get detached(): boolean {
    return this.#detached && this.#open.size === 0;
  }

  get questions(): OpenQuestion[] {
    return [...this.#open.values()];
  }

  async ask<T>(name: string, question: Question<T>): Promise<T> {
    const key = this.#freshKey(name);
    const request = { method: question.method, params: question.params };
    const asked = digest(JSON.stringify(request));
    const answer = this.#answers.get(key);
    if (answer && (answer.to ?? asked) === asked) {
      this.#answers.set(key, { to: asked, value: answer.value });
      const verdict = await question.read(answer.value);
      if (verdict.ok) return verdict.value;
      this.onBadAnswer(key, verdict.problems);
    }
    this.#answers.delete(key);
    this.#open.set(key, { key, digest: asked, request });
    return this.#unwind('The call needs input, and will run again with it.');
  }

  async memo(key: string, work: () => Promise<Memo>): Promise<Memo> {
    const known = this.#memos.get(key) ?? this.#working.get(key);
    if (known) return known;
    const working = work().then((memo) => {
      const copy: Memo = JSON.parse(JSON.stringify(memo));
      this.#memos.set(key, copy);
      return copy;
    });
    this.#working.set(key, working);
    return working.finally(() => this.#working.delete(key));
  }

  async detach(): Promise<void> {
    if (!this.#mayDetach) return;
    this.#detached = true;
    await this.#unwind('The call goes on in the background.');
  }

  get unfinished(): Promise<never> | undefined {
    return this.#unwinding;
  }

  /** Waits for memos that were running beside a question, so that their work is not lost. */
  async transcript(): Promise<Transcript> {
    await Promise.allSettled(this.#working.values());
    const answers = [...this.#answers].filter(([, answer]) => answer.to !== undefined);
    return { callId: this.call.callId, answers, memos: [...this.#memos] };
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
    return (this.#unwinding ??= new Promise((_resolve, reject) => {
      setImmediate(() => {
        this.call.unwind(new Interruption('InputRequiredError', message));
        reject(this.call.reason);
      });
    }));
  }
}
