import type { INestApplication } from '@nestjs/common';
import { createServer, type IncomingMessage, request as httpRequest, type Server } from 'node:http';
import { type Duplex, duplexPair } from 'node:stream';
import { testCallers } from '../../auth/bearer.guard.js';
import { type Exchange, standInRequest, userOf } from '../../core/call/exchange.js';
import { parseJson } from '../../core/protocol/parse-json.js';
import type { McpPrincipal } from '../../core/protocol/principal.js';
import type { Engine } from '../../core/server/engine.js';
import { MemoryChannel } from '../../core/server/memory-channel.js';
import { readBody, type Transport } from '../client/request.js';

/** Sends requests straight to the engine, bypassing the app's middleware and the verifier. */
export function memoryTransport(engine: Engine, principal: McpPrincipal | undefined): Transport {
  return async ({ verb, headers, body = '', signal, onOpen, onStreamEvent }) => {
    // Events are delivered in a microtask, so that, as over a network, the client's callbacks never
    // run in the middle of a handler's statement.
    const channel = new MemoryChannel(
      (event) => void Promise.resolve(event).then(onStreamEvent),
      () => void Promise.resolve().then(onOpen),
    );
    const request = standInRequest(headers, userOf(principal));
    const exchange: Exchange = {
      transport: 'memory',
      channel,
      principal,
      request,
      headers: request.headers,
    };
    const serve = async (): ReturnType<Engine['receive']> => {
      if (verb === 'GET') return engine.openStream(exchange);
      if (verb === 'DELETE') return engine.endSession(exchange);
      const { depth, values } = engine.runtime.limits;
      return engine.receive(parseJson(body, depth, values), exchange);
    };
    const drop = (): void => channel.drop();
    signal?.addEventListener('abort', drop);
    const { status, text } = await serve().catch((error: unknown) =>
      engine.errorReply(error, exchange),
    );
    signal?.removeEventListener('abort', drop);
    return { status, text, headers: channel.headers };
  };
}

/** Sends real HTTP through the app's middleware, over a pair of streams in place of a port. */
export async function httpTransport(
  app: INestApplication<Server>,
  path: string,
  principal?: McpPrincipal,
): Promise<Transport> {
  const adapter = app.getHttpAdapter();
  if (adapter.getType() === 'fastify') await adapter.getInstance().ready();
  const appServer = app.getHttpServer();
  // A plain server parses the requests, because the app's own server may expect TLS.
  const server = createServer((request, response) => appServer.emit('request', request, response));

  return async (request) => {
    const { verb, headers, body, signal } = request;
    const [near, far] = socketPair();
    const closed = new Promise((resolve) => far.once('close', resolve));
    const drop = (): void => void near.destroy();
    if (principal) testCallers.set(far, principal);
    server.emit('connection', far);
    signal?.addEventListener('abort', drop);
    try {
      const response = await new Promise<IncomingMessage>((resolve, reject) => {
        const options = {
          method: verb,
          path,
          headers: { host: 'localhost', ...headers },
          createConnection: () => near,
        };
        httpRequest(options, resolve).on('error', reject).end(body);
      });
      const type = response.headers['content-type'];
      const text = await readBody(type, response.setEncoding('utf8'), request);
      return { status: response.statusCode ?? 0, headers: response.headers, text };
    } finally {
      signal?.removeEventListener('abort', drop);
      drop();
      await closed;
    }
  };
}

function socketPair(): [Duplex, Duplex] {
  const [near, far] = duplexPair();
  near.once('close', () => far.destroy());
  // The client's side is ended, not destroyed, so that it can still read what the server wrote.
  far.once('close', () => near.readableEnded || near.destroyed || near.push(null));
  // Middleware expects a socket to have these members.
  const socket = { remoteAddress: '127.0.0.1', remoteFamily: 'IPv4' };
  const same = (): Duplex => far;
  return [
    near,
    Object.assign(far, socket, { setTimeout: same, setNoDelay: same, setKeepAlive: same }),
  ];
}
