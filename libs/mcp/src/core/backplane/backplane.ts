import type { SharedCounter } from '../limits/quota.js';

/**
 * All that replicas share: messages, keys that expire, and counters. A method rejects, promptly,
 * when it can't do its work; the client then gets 503.
 */
export interface McpBackplane extends SharedCounter {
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

  /** Called by each server that uses it, when the app closes. The others may still be at work. */
  close(): Promise<void>;
}
