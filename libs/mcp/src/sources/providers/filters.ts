import type { ArgumentsHost, ExceptionFilter, Type } from '@nestjs/common';
import { isObservable, lastValueFrom } from 'rxjs';
import { Interruption } from '../../core/call/interruption.js';
import { McpProtocolError, McpToolError } from '../../core/protocol/errors.js';
import { FILTER_CATCH_EXCEPTIONS } from '../../nest/internals/metadata.js';
import { asClientFault, type ResponseView } from './response-view.js';

/**
 * Gives an error to the innermost filter that catches it. A 4xx that the filter writes becomes the
 * failure, and a value that it returns, or writes with a 2xx, becomes the result.
 */
export async function applyFilters(
  error: unknown,
  filters: readonly ExceptionFilter[],
  host: ArgumentsHost,
  response: ResponseView,
): Promise<unknown> {
  const filter = isOwnError(error) ? undefined : filters.findLast((each) => catches(each, error));
  if (!filter) throw error;

  const returned: unknown = await filter.catch(error, host);
  const written = response.takeWritten();
  if (written && written.status < 300) return written.body;
  if (written) throw asClientFault(written) ?? error;
  if (returned instanceof Error) throw returned;
  if (returned === undefined || returned === response.facade) throw error;
  return isObservable(returned) ? lastValueFrom(returned) : returned;
}

/** Our own errors already say what the client should get, so no filter sees them. */
export function isOwnError(error: unknown): error is Error {
  return [McpToolError, McpProtocolError, Interruption].some((type) => error instanceof type);
}

function catches(filter: ExceptionFilter, error: unknown): boolean {
  const types: Type[] = Reflect.getMetadata(FILTER_CATCH_EXCEPTIONS, filter.constructor) ?? [];
  return types.length === 0 || types.some((type) => error instanceof type);
}
