import { STATUS_CODES } from 'node:http';
import { describeBody } from '../../core/call/failure.js';
import { asClientFault } from '../providers/response-view.js';
import type { AppAnswer } from './memory-http.js';

const JSON_TYPE = /^application\/(.+\+)?json$/;

export function headerIn({ headers }: AppAnswer, name: string): string | undefined {
  const value = headers[name];
  return (Array.isArray(value) ? value[0] : value)?.toString();
}

/** The media type, without its parameters. */
export function mediaTypeOf(answer: AppAnswer): string | undefined {
  return headerIn(answer, 'content-type')?.replace(/;.*/s, '').trim().toLowerCase();
}

export function isJson(answer: AppAnswer): boolean {
  return JSON_TYPE.test(mediaTypeOf(answer) ?? '');
}

export function isRedirect({ status }: AppAnswer): boolean {
  return status >= 300 && status < 400;
}

/** Such as `a redirect (302) to /login`. */
export function describeRedirect(answer: AppAnswer): string {
  const location = headerIn(answer, 'location');
  return `a redirect (${answer.status})${location === undefined ? '' : ` to ${location}`}`;
}

/** The exception that stands for a 4xx answer, with all that a REST client would be told. */
export function exceptionFor(answer: AppAnswer): Error | undefined {
  const { status } = answer;
  if (status < 400 || status > 499) return undefined;
  const text = answer.body.toString();
  try {
    return asClientFault({
      status,
      body: isJson(answer) ? describeBody(JSON.parse(text), status, STATUS_CODES[status]) : text,
    });
  } catch {
    // The body is not the JSON that its type says.
    return asClientFault({ status, body: text });
  }
}
