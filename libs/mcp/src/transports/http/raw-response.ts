// What differs between the kinds of response. Adapters for AWS Lambda and its like make one up, with
// no server, and hand it to the platform only once it has ended.
import type { IncomingMessage, ServerResponse } from 'node:http';
import { isObject } from '../../core/protocol/json.js';

/** Whether the client gets nothing of this response until it has ended. */
export function isBuffered(response: ServerResponse): boolean {
  if (hasStubSocket(response)) return true;
  // Fastify's `inject`, on which @fastify/aws-lambda runs, collects chunks unless told to stream.
  const injected: unknown = Reflect.get(response, '_lightMyRequest');
  return (
    isObject(injected) && Array.isArray(injected.payloadChunks) && !isOwnInjection(response.req)
  );
}

/**
 * Whether the app itself called `inject`, as its tests do. Such a caller can end a stream and then
 * read it. An adapter passes on the headers of a real client and of the gateway, or adds its own.
 */
function isOwnInjection({ headers }: IncomingMessage): boolean {
  const isRelayed = 'x-forwarded-for' in headers || 'x-aws-lambda-fastify-request' in headers;
  return headers['user-agent'] === 'lightMyRequest' && !isRelayed;
}

/** Whether it is too late to wait for `close`. In HTTP/2, only the response's stream knows. */
export function isClosed(response: ServerResponse): boolean {
  return response.destroyed ?? Reflect.get(response, 'stream')?.destroyed;
}

/** The bytes that have been written and not yet sent. A stub socket takes all of them at once. */
export function unsentBytes(response: ServerResponse): number {
  return response.writableLength || 0;
}

/** Does for a response on a stub socket what Node's server does for a real one. */
export function completeStub(request: IncomingMessage, response: ServerResponse): void {
  if (!hasStubSocket(response)) return;
  Object.assign(response, { req: request });
  // The adapters read `getHeaders()`, which has those of `writeHead` only once a header was set.
  response.setHeader('X-Stub', '');
  response.removeHeader('X-Stub');
}

/** The socket of serverless-http and @codegenie/serverless-express has no length to add up. */
export function hasStubSocket(response: ServerResponse): boolean {
  return Number.isNaN(response.writableLength);
}
