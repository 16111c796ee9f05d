import type { ServerResponse } from 'node:http';
import type { ByteAccount } from '../../core/limits/byte-account.js';
import { after } from '../../core/call/timers.js';
import { unsentBytes } from './buffered-response.js';

/**
 * The unsent bytes of one response. A large backlog counts against `limits.heldBytes`, and the
 * response is destroyed unless it drains within `limits.transferMs`.
 */
export class Backlog {
  #counted = 0;
  #deadline: NodeJS.Timeout | undefined;

  constructor(
    private readonly response: ServerResponse,
    private readonly account: ByteAccount,
    private readonly transferMs: number,
    private readonly onCut: () => void,
  ) {
    const clear = (): void => this.#clear();
    response.on('drain', clear).on('close', clear);
  }

  /** Reserves room for `bytes` that are about to be written, and says whether they fit. */
  add(bytes: number): boolean {
    const waiting = unsentBytes(this.response);
    if (waiting === 0) this.#clear();
    const total = waiting + bytes;
    if (total <= this.#counted || this.account.isSmall(total)) return true;
    if (!this.account.take(total - this.#counted, this.#counted)) return false;
    this.#counted = total;
    this.#deadline ??= after(this.transferMs, () => {
      // The backlog may be gone by now, because Node emits no `drain` after a short write.
      if (unsentBytes(this.response) > 0) {
        this.onCut();
        this.response.destroy();
      }
      this.#clear();
    });
    return true;
  }

  #clear(): void {
    clearTimeout(this.#deadline);
    this.#deadline = undefined;
    this.account.give(this.#counted);
    this.#counted = 0;
  }
}
