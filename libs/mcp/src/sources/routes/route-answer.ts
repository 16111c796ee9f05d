import { StreamableFile } from '@nestjs/common';
import { isUtf8 } from 'node:buffer';
import { UnusableResult } from '../../core/call/binding.js';
import { clientFailure, FailedAfterChange } from '../../core/call/failure.js';
import { decodeText } from '../../core/protocol/bytes.js';
import { isToolResult, type McpContent } from '../../core/protocol/content.js';
import { McpToolError } from '../../core/protocol/errors.js';
import { wellFormed } from '../../core/protocol/json.js';
import { parseLossless } from '../../core/schema/json-schema/convert.js';
import { traceCopy } from '../../core/schema/output/trace.js';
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
  /** The documented headers of the answer, which follow the result. */
  readonly headers: readonly string[];
}

const TEXT_TYPE = /^text\/|[/+](json|x-ndjson|xml|yaml|javascript)$/;
/** Model APIs refuse any other image, and with it the whole conversation. */
const IMAGE_TYPE = /^image\/(png|jpeg|gif|webp)$/;
/** The types that Express and Fastify give a string of their own accord. */
const PLAIN_TYPES = [undefined, 'text/html', 'text/plain'];
const FOLLOWS_RESULT =
  /^(location|link|content-range|(x-)?(total.*|pagination.*|page(s|-.+)?|per-page|has-more|(next|prev|previous)-(page|cursor|token|page-token)|cursor|continuation-token))$/;

/** Puts into words the headers that belong to an answer's data. */
export function headersNote(
  { headers, status }: AppAnswer,
  rules: AnswerRules,
): string | undefined {
  let lines = '';
  for (const name in headers) {
    if (!FOLLOWS_RESULT.test(name) && !rules.headers.includes(name)) continue;
    // The result of a redirect names its target already.
    if (name !== 'location' || status < 300)
      lines += `\n${name}: ${[headers[name]].flat().join(', ')}`;
  }
  return lines ? `Response headers:${lines}` : undefined;
}

/** Gives the handler's value that stands for what a REST client would get, or throws its failure. */
export function resultOf(
  answer: AppAnswer,
  { value, error, hasReturned }: Outcome,
  body: MaskedBody,
  { verb, path }: { verb: string; path: string },
  rules: AnswerRules,
): unknown {
  const { status, cutShort, redirect, isJson } = answer;
  const isDownload = value instanceof StreamableFile;
  const unsent = body.error ?? (isDownload && value.getStream().errored);
  if (unsent && (error ?? unsent) === unsent) return new UnusableResult(unsent);
  if (error !== undefined && redirect)
    throw new McpToolError(`${verb} ${path} failed, with ${redirect}.`);
  if (status >= 400 || (cutShort && error !== undefined)) {
    const fault = answer.exception();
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
  const isText = typeof value === 'string' || PLAIN_TYPES.includes(answer.mediaType);
  const text = textIn(answer, typeof value === 'string');
  const isData = !isDownload && (isJson || isText) && text !== undefined;
  if (cutShort || (!isData && Buffer.byteLength(answer.body) > rules.maxBytes)) {
    const limit = `The answer is larger than ${rules.maxBytes} bytes (limits.bodyBytes).`;
    return new UnusableResult(new McpToolError(limit));
  }
  if (redirect) {
    const message = `${verb} ${path} answered with ${redirect}.`;
    return rules.hasOutput ? new UnusableResult(new McpToolError(message)) : message;
  }
  if (!isData && answer.body.length > 0) return fileResult(answer, text, path);
  if (rules.hasOutput) return forOutput(answer, value, body);
  if (text) return isJson ? wellFormed(text) : text;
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
  if (!answer.isJson) return isScalar && text === String(returned) ? returned : text;
  const data =
    text === body.text ? body.value : parseLossless(text, Infinity, { values: Infinity });
  traceCopy(data, body.value);
  // What a route returns is data, even if it has the shape of a protocol result.
  return isToolResult(data) ? { content: [], structuredContent: data } : data;
}

/** The body as text, if it is valid in the charset that the answer names. */
function textIn({ body, headers }: AppAnswer, wasString: boolean): string | undefined {
  if (typeof body === 'string') return body.replace(/^\uFEFF/, '');
  // A string is sent in UTF-8, whatever the header says.
  if (wasString && isUtf8(body)) return decodeText(body);
  return decodeText(body, /charset="?([^\s";]+)/i.exec(String(headers['content-type']))?.[1]);
}

function fileResult(
  answer: AppAnswer,
  text: string | undefined,
  path: string,
): { content: McpContent[] } {
  const mimeType =
    answer.mediaType?.replace(/^image\/jpg$/, 'image/jpeg') ?? 'application/octet-stream';
  const resource = { uri: `route://${path}`, mimeType };
  if (TEXT_TYPE.test(mimeType) && text !== undefined) {
    return { content: [{ type: 'resource', resource: { ...resource, text } }] };
  }
  const data = Buffer.from(answer.body).toString('base64');
  if (IMAGE_TYPE.test(mimeType)) return { content: [{ type: 'image', data, mimeType }] };
  if (mimeType.startsWith('audio/')) return { content: [{ type: 'audio', data, mimeType }] };
  return { content: [{ type: 'resource', resource: { ...resource, blob: data } }] };
}
