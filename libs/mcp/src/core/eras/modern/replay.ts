// An app's tests may have faked the global `setImmediate`.
import { setImmediate } from 'node:timers';
import type { Call } from '../../call/call.js';
import { Interruption } from '../../call/interruption.js';
import { InputStrategy, type Question } from '../../call/questions.js';
import type { JsonObject } from '../../protocol/json.js';
import { digest } from '../../protocol/seal.js';
import type { Problem } from '../../schema/schema.js';

/** A client's answer. `to` is the digest of the question as it was asked, where that is known. */
export type GivenAnswer = readonly [key: string, { readonly to?: string; readonly value: unknown }];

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
  #mayDetach = false;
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

  /** Makes `ctx.detach()` end the round, so that the rest of the call can run in the background. */
  allowDetach(): void {
    this.#mayDetach = true;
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
    if (!this.#mayDetach) return;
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
