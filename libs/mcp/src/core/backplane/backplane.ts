/** What one member of a ledger weighs. `dueAt` is in milliseconds since the epoch. */
export type LedgerEntry = Parameters<McpBackplane['weigh']>[1];

/**
 * All that replicas share: messages, and keys that expire. A method rejects, promptly, when it
 * can't do its work; the client then gets 503.
 */
export interface McpBackplane {
  /** Whether other processes see it, in which case the server needs a `secret`. */
  readonly shared: boolean;

  /**
   * Called at boot by each server that uses it. A rejection fails the boot, so it is for what
   * waiting can't cure, such as a wrong password. For the rest there is `warn`.
   */
  open?(warn: (message: string) => void): Promise<void>;

  /** Delivers at most once to each subscriber of `topic`, in every process. */
  publish(topic: string, message: string): Promise<void>;
  /**
   * Resolves once subscribed or, during an outage, once it is noted for later. `onGap` tells that
   * the backplane is back after a time in which messages may have been missed or refused.
   */
  subscribe(topic: string, onMessage: (message: string) => void, onGap: () => void): Promise<void>;

  /** Sees every write that has resolved, in any process. */
  get(key: string): Promise<string | undefined>;
  /** Every `ttlMs` is a whole number from 1. */
  set(key: string, value: string, ttlMs: number): Promise<void>;
  /** Sets the key, atomically, if it still holds `expected` (`undefined`: nothing). */
  swap(key: string, expected: string | undefined, value: string, ttlMs: number): Promise<boolean>;
  delete(key: string): Promise<void>;

  /** Takes or renews one of a pool's `size` places for `member`. False if all are taken. */
  claim(pool: string, member: string, size: number, ttlMs: number): Promise<boolean>;
  /** Frees the member's place, if it has one. */
  release(pool: string, member: string): Promise<void>;
  /** How many of a pool's places are taken, for a gauge. */
  count(pool: string): Promise<number>;

  /**
   * Sets what a member weighs in a ledger, and gives the ledger's total. A weight of 0 removes the
   * member, and one that has been due for `keptMs` may be forgotten.
   */
  weigh(
    ledger: string,
    entry: { readonly member: string; readonly bytes: number; readonly dueAt: number },
    keptMs: number,
  ): Promise<number>;
  /** A ledger's total, and the `count` members that are due first, in that order. */
  readLedger(
    ledger: string,
    count: number,
  ): Promise<{ bytes: number; first: { member: string; bytes: number; dueAt: number }[] }>;

  /** Called by each server that uses it, when the app closes. The others may still be at work. */
  close(): Promise<void>;
}
