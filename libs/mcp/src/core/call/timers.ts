/** A timer with a longer delay fires at once. */
export const MAX_DELAY_MS = 2 ** 31 - 1;

/** `setTimeout` for any delay. */
export function after(ms: number, action: () => void): NodeJS.Timeout {
  return setTimeout(action, Math.min(Math.max(ms, 0), MAX_DELAY_MS));
}

/** `setInterval` for any delay. */
export function every(ms: number, action: () => void): NodeJS.Timeout {
  return setInterval(action, Math.min(ms, MAX_DELAY_MS));
}

/** Rejects with what `onTimeout` gives, if `work` has not settled in time. */
export function withTimeout<T>(
  ms: number,
  work: Promise<T>,
  onTimeout = (): Error => new Error(`no answer within ${ms} ms`),
): Promise<T> {
  return new Promise((resolve, reject) => {
    let lastChance: NodeJS.Immediate | undefined;
    // The timeout waits one more turn of the event loop, because if this process was blocked, the
    // response may already be waiting to be read.
    const timer = after(ms, () => (lastChance = setImmediate(() => reject(onTimeout()))));
    void work.then(resolve, reject).then(() => {
      clearTimeout(timer);
      clearImmediate(lastChance);
    });
  });
}

/**
 * `clearTimeout` for a timer that each request sets. Node deletes its list for a delay with the
 * last timer in it, and builds it again for the next request, unless that timer is unreferenced.
 */
export function cancelTimer(timer: NodeJS.Timeout | undefined): void {
  clearTimeout(timer?.unref());
}
