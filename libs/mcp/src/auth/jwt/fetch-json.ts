import { readBytes } from '../../core/protocol/bytes.js';
import { isObject } from '../../core/protocol/json.js';
import type { JsonObject } from '../../core/protocol/json.js';

const MAX_BYTES = 2 ** 20;
const tooLarge = (): Error => new Error('its answer is over 1 MiB');

/**
 * Fetches a JSON object from an authorization server, following no redirect. A failure is a plain
 * `Error` that quotes neither the request's body nor the response's, since both may hold a token.
 */
export async function fetchJson(
  url: URL,
  init: { signal: AbortSignal; method?: string; headers?: Record<string, string>; body?: string },
): Promise<JsonObject> {
  try {
    const headers = { accept: 'application/json, application/jwk-set+json', ...init.headers };
    const response = await fetch(url, { ...init, headers, redirect: 'manual' });
    if (response.status === 200) {
      return parseObject(await readBytes(response.body ?? [], MAX_BYTES, tooLarge));
    }
    await response.body?.cancel();
    throw new Error(`it answered with status ${response.status}`);
  } catch (error) {
    const reason = init.signal.aborted ? 'it did not answer within "timeoutMs"' : reasonOf(error);
    throw new Error(`${url.origin}${url.pathname}: ${reason}`);
  }
}

/** Node's `fetch` says only "fetch failed", and keeps the reason in `cause`. */
export function reasonOf(error: unknown): string {
  if (!isObject(error)) return String(error);
  return error.cause ? reasonOf(error.cause) : String(error.message || error.code);
}

function parseObject(bytes: Buffer): JsonObject {
  try {
    const value: unknown = JSON.parse(new TextDecoder().decode(bytes));
    if (isObject(value)) return value;
  } catch {
    // The parser's error is dropped, because its message quotes the text, which may hold a token.
  }
  throw new Error('its answer is not a JSON object');
}
