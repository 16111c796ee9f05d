import { setTimeout as sleep } from 'node:timers/promises';
import type { Refusal } from '../protocol/errors.js';
import { isObject } from '../protocol/json.js';
import { type Holder, type Level, LocalQuota, NOBODY, UNKNOWN_CALLERS } from './quota.js';

const SMALL_BYTES = 16_384;
const POLL_MS = 50;
const MAX_WAIT_MS = 5000;

/** The quota of `limits.heldBytes`. */
export class MemoryQuota extends LocalQuota {
  constructor(max: number) {
    super({ limit: 'heldBytes', unit: 'bytes in memory', max });
  }

  /** Small amounts always fit, so that a few huge bodies can't shut out ordinary calls. */
  override isSmall(bytes: number): boolean {
    return bytes <= SMALL_BYTES && bytes <= this.max / 4096;
  }
}

/** The bytes that one request or one job holds, such as a body, a download or an unsent result. */
export class ByteAccount {
  #held = 0;
  #shortage: Level = 'server';

  constructor(
    readonly quota: MemoryQuota,
    private holder = NOBODY,
  ) {}

  /** `alreadyHeld` is what was taken before for the same purpose. */
  take(bytes: number, alreadyHeld = 0): boolean {
    if (this.quota.isSmall(alreadyHeld + bytes)) {
      this.give(-bytes);
      return true;
    }
    const shortage = this.quota.take(bytes, this.holder, this.#held);
    if (shortage) this.#shortage = shortage;
    else this.#held += bytes;
    return !shortage;
  }

  /** By default it gives back all that it holds. */
  give(bytes = this.#held): void {
    this.#held -= bytes;
    this.quota.count(-bytes, this.holder);
  }

  /** Changes an amount that is held, and gives the new one. Throws a refusal if it does not fit. */
  resize(from: number, to: number): number {
    if (to <= from) this.give(from - to);
    else if (!this.take(to - from, from)) throw this.refusal();
    return to;
  }

  /** Holds `bytes` in all, if there is room. It is for data that was accepted earlier. */
  setSize(bytes: number): boolean {
    // However large the data is, it must fit when the server is calm.
    const growth = Math.min(bytes, Math.floor(this.quota.max / 2)) - this.#held;
    if (growth > 0) return this.take(growth, this.#held);
    this.give(-growth);
    return true;
  }

  /** As `setSize`, but it waits for room, and throws a refusal if there is none in time. */
  async waitForSize(bytes: number): Promise<void> {
    for (let waited = 0; !this.setSize(bytes); waited += POLL_MS) {
      if (waited >= MAX_WAIT_MS) throw this.refusal();
      await sleep(POLL_MS);
    }
  }

  /** Moves the account to a share, unless it has a known caller. Throws if it does not fit there. */
  assignTo(holder: Holder): void {
    if (this.holder !== NOBODY && this.holder !== UNKNOWN_CALLERS) return;
    const held = this.#held;
    if (!this.quota.isSmall(held)) this.quota.move(held, this.holder, holder);
    else if (held > 0) {
      this.quota.count(-held, this.holder);
      this.quota.count(held, holder);
    }
    this.holder = holder;
  }

  /** Says why the last amount did not fit. */
  refusal(): Refusal {
    return this.quota.refusal(this.#shortage, this.holder);
  }
}

/** Roughly the heap that parsing adds: for an object or an array, for an item of one, and for a key. */
const OBJECT_BYTES = 56;
const ITEM_BYTES = 24;
const KEY_BYTES = 64;
/** The most heap that one byte of JSON can take once it is parsed. The worst case is `[[[…]]]`. */
export const MAX_GROWTH = 1 + (OBJECT_BYTES + ITEM_BYTES) / 2;

/** The heap that a parsed value takes beyond its text. `limits.depth` bounds the recursion. */
export function growthOf(value: unknown): number {
  if (!Array.isArray(value) && !isObject(value)) return 0;
  let growth = OBJECT_BYTES;
  if (Array.isArray(value)) for (const item of value) growth += ITEM_BYTES + growthOf(item);
  // This is twice as fast as `Object.values()`.
  else for (const key in value) growth += ITEM_BYTES + KEY_BYTES + growthOf(value[key]);
  return growth;
}
