import { StreamableFile } from '@nestjs/common';
import { isUtf8 } from 'node:buffer';
import { UnusableResult } from '../../core/call/binding.js';
import { clientFailure, FailedAfterChange } from '../../core/call/failure.js';
import { decodeText } from '../../core/protocol/bytes.js';
import { isToolResult, type McpContent } from '../../core/protocol/content.js';
import { McpToolError } from '../../core/protocol/errors.js';
import { wellFormed } from '../../core/protocol/json.js';
import { parseLossless } from '../../core/schema/json-schema/lossless.js';
import { APP_COPIES } from '../../core/schema/output/copies.js';
import { trace } from '../../core/schema/output/trace.js';
import {
  describeRedirect,
  exceptionFor,
  headerIn,
  isJson,
  isRedirect,
  mediaTypeOf,
} from '../app-request/answer.js';
import type { AppAnswer } from '../app-request/memory-http.js';
import type { Outcome } from '../app-request/request-invocation.js';
import type { MaskedBody } from './masks.js';

/** How a route's answer becomes its tool's result. */
export interface AnswerRules {
  /** The most bytes that a file or a stream may have. */
  readonly maxBytes: number;
  readonly hasOutput: boolean;
  /** An empty answer becomes a sentence, since a model may take an empty result for a failure. */
  readonly confirmsEmpty: boolean;
  readonly isWrite: boolean;
}

const TEXT_TYPE = /^text\/|[/+](json|x-ndjson|xml|yaml|javascript)$/;
/** Model APIs refuse any other image, and with it the whole conversation. */
const IMAGE_TYPE = /^image\/(png|jpeg|gif|webp)$/;
/** The types that Express and Fastify give a string of their own accord. */
const PLAIN_TYPES = [undefined, 'text/html', 'text/plain'];

/** Gives the handler's value that stands for what a REST client would get, or throws its failure. */
export function resultOf(
  outcome: Outcome,
  body: MaskedBody,
  { verb, path }: { verb: string; path: string },
  rules: AnswerRules,
): unknown {
  const { answer, value, error, hasReturned } = outcome;
  const { status, cutShort } = answer;
  const isDownload = value instanceof StreamableFile;
  const unsent = body.error ?? (isDownload && value.getStream().errored);
  if (unsent && (error ?? unsent) === unsent) return new UnusableResult(unsent);
  if (error !== undefined && isRedirect(answer)) {
    throw new McpToolError(`${verb} ${path} failed, with ${describeRedirect(answer)}.`);
  }
  if (status >= 400 || (cutShort && error !== undefined)) {
    const fault = exceptionFor(answer);
    // A filter that makes a 5xx of a 4xx has hidden its message.
    const isLogged = error !== undefined && !clientFailure(error);
    const cause =
      fault ??
      (isLogged ? error : new Error(`The route answered with ${status}.`, { cause: error }));
    // A 4xx that the handler has written itself is its verdict.
    const isLate = rules.isWrite && hasReturned && (!fault || error !== undefined);
    throw isLate ? new FailedAfterChange(cause) : cause;
  }
  if (cutShort === 'closed') return new UnusableResult(new Error("The route's answer broke off."));
  const isText = typeof value === 'string' || PLAIN_TYPES.includes(mediaTypeOf(answer));
  // A string is sent in UTF-8, whatever the header says.
  const text =
    typeof value === 'string' && isUtf8(answer.body) ? answer.body.toString() : textIn(answer);
  const isData = !isDownload && (isJson(answer) || isText) && text !== undefined;
  if (cutShort || (!isData && answer.body.length > rules.maxBytes)) {
    const limit = `The answer is larger than ${rules.maxBytes} bytes (limits.bodyBytes).`;
    return new UnusableResult(new McpToolError(limit));
  }
  if (isRedirect(answer)) {
    const message = `${verb} ${path} answered with ${describeRedirect(answer)}.`;
    return rules.hasOutput ? new UnusableResult(new McpToolError(message)) : message;
  }
  if (!isData && answer.body.length > 0) return fileResult(answer, text, path);
  if (rules.hasOutput) return forOutput(answer, value, body);
  if (text) return isJson(answer) ? wellFormed(text) : text;
  return rules.confirmsEmpty ? `${verb} ${path} succeeded, and returned nothing.` : undefined;
}

/**
 * What `output` is to shape. That is the route's own value, with its classes and dates, unless the
 * app has sent something else.
 */
function forOutput(answer: AppAnswer, returned: unknown, body: MaskedBody): unknown {
  const text = answer.body.toString();
  const isScalar = ['number', 'boolean'].includes(typeof returned);
  if (text === '') return returned === null || returned === '' ? returned : undefined;
  if (!isJson(answer)) return isScalar && text === String(returned) ? returned : text;
  const data =
    text === body.text ? body.value : parseLossless(text, Infinity, { values: Infinity });
  trace(APP_COPIES, data, body.value, new Map());
  // What a route returns is data, even if it has the shape of a protocol result.
  return isToolResult(data) ? { content: [], structuredContent: data } : data;
}

/** The body as text, if it is valid in the charset that the answer names. */
function textIn(answer: AppAnswer): string | undefined {
  const [, charset] = /charset="?([^\s";]+)/i.exec(headerIn(answer, 'content-type') ?? '') ?? [];
  return decodeText(answer.body, charset);
}

function fileResult(
  answer: AppAnswer,
  text: string | undefined,
  path: string,
): { content: McpContent[] } {
  const mimeType =
    mediaTypeOf(answer)?.replace(/^image\/jpg$/, 'image/jpeg') ?? 'application/octet-stream';
  const resource = { uri: `route://${path}`, mimeType };
  if (TEXT_TYPE.test(mimeType) && text !== undefined) {
    return { content: [{ type: 'resource', resource: { ...resource, text } }] };
  }
  const data = answer.body.toString('base64');
  if (IMAGE_TYPE.test(mimeType)) return { content: [{ type: 'image', data, mimeType }] };
  if (mimeType.startsWith('audio/')) return { content: [{ type: 'audio', data, mimeType }] };
  return { content: [{ type: 'resource', resource: { ...resource, blob: data } }] };
}
