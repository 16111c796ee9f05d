import type { ArgumentsHost, ExceptionFilter, Type } from '@nestjs/common';
import { isObservable, lastValueFrom } from 'rxjs';
import { clientFailure } from '../../core/call/failure.js';
import { Interruption } from '../../core/call/interruption.js';
import { McpProtocolError, McpToolError } from '../../core/protocol/errors.js';
import { FILTER_CATCH_EXCEPTIONS } from '../../nest/internals/metadata.js';
import { asClientFault, type ResponseView } from './response-view.js';

/**
 * Gives an error to the innermost filter that catches it. A 4xx that the filter writes becomes the
 * failure, and a 5xx hides the error. A value that it returns, or writes with a 2xx, becomes the
 * result, unless the filter is among the first `globalCount`: those word errors for REST clients.
 */
export async function applyFilters(
  error: unknown,
  filters: readonly ExceptionFilter[],
  globalCount: number,
  host: ArgumentsHost,
  response: ResponseView,
): Promise<unknown> {
  const at = isOwnError(error) ? -1 : filters.findLastIndex((each) => catches(each, error));
  const filter = filters[at];
  if (!filter) throw error;

  const returned: unknown = await filter.catch(error, host);
  const written = response.takeWritten();
  const isGlobal = at < globalCount;
  if (written) {
    if (written.status < 300 && !isGlobal) return written.body;
    const fault = clientFailure(error);
    // Some apps answer every error with a 200, and say in the body what went wrong.
    const status = written.status < 300 && fault ? fault.status : written.status;
    const hidden = new Error(`A filter answered with ${written.status}.`, { cause: error });
    throw asClientFault({ ...written, status }) ?? (fault ? hidden : error);
  }
  if (returned instanceof Error) throw returned;
  if (isGlobal || returned === undefined || returned === response.facade) throw error;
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
