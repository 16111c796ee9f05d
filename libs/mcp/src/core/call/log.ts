import { inspect, types } from 'node:util';
import { orUndefined } from '../protocol/rules.js';
import { withoutSecrets } from './credentials.js';

const MAX_LINE_LENGTH = 2000;
const MAX_FRAMES = 50;
const INDESCRIBABLE = { text: 'something that cannot be described', frames: undefined };

export interface Log {
  error(message: string, stack?: string): void;
  warn(message: string): void;
  debug(message: string): void;
}

const warned = new WeakMap<Log, Set<unknown>>();

/** Warns once for each log and key. No client may choose the key, since all keys are kept. */
export function warnOnce(log: Log, message: string, key: unknown = message): void {
  const keys = warned.get(log) ?? new Set();
  if (keys.has(key)) return;
  warned.set(log, keys.add(key));
  log.warn(message);
}

/**
 * Logs anything that was thrown. Its text may repeat what a client sent, so it stays on one line
 * and loses the `secrets`, such as the request's token.
 */
export function logError(log: Log, summary: string, error: unknown, secrets?: string[]): void {
  const { text, frames } = orUndefined(() => describe(error)) ?? INDESCRIBABLE;
  const line = (raw: string): string =>
    oneLine(withoutSecrets(raw, secrets).slice(0, MAX_LINE_LENGTH));
  log.error(`${summary}: ${line(text)}`, frames?.map(line).join('\n'));
}

/** Escapes whatever a terminal or a log reader takes for a line break or a command. */
export function oneLine(text: string): string {
  return text.replaceAll(/[\p{Cc}\p{Zl}\p{Zp}\p{Bidi_Control}]/gu, (character) =>
    character === '\n' ? '\\n' : `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`,
  );
}

function describe(error: unknown): { text: string; frames?: string[] } {
  if (!isError(error)) return { text: inspect(error, { depth: 1, breakLength: Infinity }) };
  const stack = error.stack ?? '';
  const lines = stack.slice(stack.indexOf(error.message) + error.message.length).split('\n');
  const frames = lines.filter((line) => line.startsWith('    at ')).slice(0, MAX_FRAMES);
  const cause = isError(error.cause) ? ` (caused by ${String(error.cause)})` : '';
  return { text: `${error.name}: ${error.message}${cause}`, frames: [`${error.name}`, ...frames] };
}

/** Not `instanceof` alone: errors of Node's own come from another realm under jest. */
export function isError(value: unknown): value is Error {
  return value instanceof Error || types.isNativeError(value);
}

const INTERVAL_MS = 60_000;

/** Logs a failure that may recur with every request, at most once a minute. */
export function throttledLog(log: Log, summary: string): (error: unknown) => void {
  let quietUntil = 0;
  return (error) => {
    if (Date.now() < quietUntil) return;
    quietUntil = Date.now() + INTERVAL_MS;
    logError(log, summary, error);
  };
}
