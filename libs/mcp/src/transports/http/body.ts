import type { ServerResponse } from 'node:http';
import { ByteAccount, type MemoryQuota } from '../../core/limits/byte-account.js';
import { growthOf, MAX_GROWTH } from '../../core/call/parsed-size.js';
import { isObject } from '../../core/protocol/json.js';

const MESSAGE_MEMBERS = new Set(['jsonrpc', 'id', 'method', 'params']);

/**
 * A request's JSON, or why there is none. The error is sent only after the origin and the token
 * have been checked.
 */
export interface Body {
  readonly value?: unknown;
  readonly error?: unknown;
  /** The body was left unread, because its token had been refused. */
  readonly isUnread?: boolean;
  /** The members from here on are present if the body counts against `heldBytes`. */
  readonly account?: ByteAccount;
  /** Keeps the body counted, and gives a function that releases it. Throws if there is no room. */
  readonly hold?: () => () => void;
  /** Counts only what is left of the message, after parts of it were deleted. */
  readonly recount?: () => void;
}

/** A heavy body stays counted until its response closes, or its calls settle if that is later. */
export function countedBody(
  value: unknown,
  size: number,
  budget: MemoryQuota,
  response: ServerResponse,
): Body {
  if (budget.isSmall(size * MAX_GROWTH)) return { value };
  let weight = size + growthOf(value);
  if (budget.isSmall(weight)) return { value };
  const account = new ByteAccount(budget);
  let holders = 0;
  const release = (): void => {
    if (--holders === 0) account.give(weight);
  };
  const hold = (): (() => void) => {
    if (holders === 0) account.resize(0, weight);
    holders++;
    return release;
  };
  const recount = (): void => {
    if (holders === 0 || !isObject(value)) return;
    for (const name of Object.keys(value)) if (!MESSAGE_MEMBERS.has(name)) delete value[name];
    const left = Buffer.byteLength(JSON.stringify(value)) + growthOf(value);
    weight = account.resize(weight, Math.min(weight, left));
  };
  if (!response.destroyed) response.once('close', hold());
  return { value, account, hold, recount };
}
