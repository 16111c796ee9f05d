import { fromEvent, isObservable, lastValueFrom, takeUntil } from 'rxjs';
import type { McpContext } from '../../core/call/context.js';

/** Awaits a handler's result. An Observable gives its last value, and an abort unsubscribes. */
export async function lastValue(
  returned: unknown,
  context: McpContext,
  ifEmpty?: unknown,
): Promise<unknown> {
  const value: unknown = await returned;
  if (!isObservable(value)) return value;
  const { signal } = context;
  signal.throwIfAborted();
  const untilAbort = value.pipe(takeUntil(fromEvent(signal, 'abort')));
  const last = await lastValueFrom(untilAbort, { defaultValue: ifEmpty });
  signal.throwIfAborted();
  return last;
}
