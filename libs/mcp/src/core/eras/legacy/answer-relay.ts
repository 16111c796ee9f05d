import { Records } from '../../backplane/store.js';
import type { JsonObject } from '../../protocol/json.js';
import type { Runtime } from '../../methods/runtime.js';

const QUESTION_ID = /^[\w-]{22}$/;
/** Any client can send answers, so only those of a form's size are stored. */
const MAX_STORED_LENGTH = 16_384;

/** Takes an answer to the replica that waits for it, even if that one is missing events just then. */
export class AnswerRelay {
  readonly #records: Records<{ response: JsonObject }>;
  readonly #ttlMs: number;

  constructor(private readonly runtime: Pick<Runtime, 'limits' | 'store' | 'bus'>) {
    this.#ttlMs = 2 * runtime.limits.leaseMs;
    this.#records = new Records(runtime.store, 'answer', () => this.#ttlMs);
  }

  async send(session: string, response: JsonObject): Promise<void> {
    const { store, bus, limits } = this.runtime;
    const { id } = response;
    if (!store.backplane.shared || typeof id !== 'string' || !QUESTION_ID.test(id)) return;
    const key = `${session}.${id}`;
    const isSmall = JSON.stringify(response).length <= MAX_STORED_LENGTH;
    if (isSmall && (await store.acquireSlot('answer', key, limits.inFlight, this.#ttlMs))) {
      await this.#records.write(key, { response });
    }
    await bus.emit('answered', { session, response });
  }

  /** The answer that another replica took, if there is one and the store can tell. */
  async missed(session: string, id: string): Promise<JsonObject | undefined> {
    return (await this.#records.read(`${session}.${id}`).catch(() => undefined))?.response;
  }
}
