import type { IncomingMessage, OutgoingHttpHeaders, ServerResponse } from 'node:http';
import type { Readable } from 'node:stream';
import type { McpRequest } from '../../core/protocol/principal.js';
import type { Body } from './body.js';
import { notJson } from './body-reader.js';
import type { McpController } from './mcp.controller.js';
import type { Platform } from './platform.js';

const BODY = Symbol('MCP body');
const RESPONSE = Symbol('MCP response');

interface FastifyRequest extends McpRequest {
  readonly raw: IncomingMessage;
  [BODY]?: Body;
  [RESPONSE]?: ServerResponse;
}

interface FastifyReply {
  readonly raw: ServerResponse;
  hijack(): unknown;
  getHeaders(): OutgoingHttpHeaders;
}

type Done = (error?: null, body?: unknown) => void;
type Parser = (request: FastifyRequest, payload: Readable, done: Done) => void;

interface Fastify {
  addHook(
    name: 'onRequest',
    hook: (request: FastifyRequest, reply: FastifyReply, done: Done) => void,
  ): unknown;
  addHook(
    name: 'onSend',
    hook: (request: FastifyRequest, reply: FastifyReply, payload: unknown, done: Done) => void,
  ): unknown;
  register(plugin: (scope: Fastify) => Promise<void>): unknown;
  removeAllContentTypeParsers(): void;
  addContentTypeParser(type: string, parse: Parser): void;
  setErrorHandler(
    handle: (
      error: Error & { code?: string },
      request: FastifyRequest,
      reply: FastifyReply,
    ) => void,
  ): unknown;
  all(path: string, handle: (request: FastifyRequest, reply: FastifyReply) => void): unknown;
}

export function fastifyPlatform(app: Fastify): Platform {
  return {
    beforeMiddleware(hook) {
      app.addHook('onRequest', (request, reply, done) => {
        const controller = hook(request.raw, reply.raw);
        if (controller === 'handled') return void reply.hijack();
        if (controller) request[RESPONSE] = reply.raw;
        done();
      });
      // Nest runs the hook of `enableCors()` before all others, and that one answers every
      // preflight itself. Its answer is replaced on the way out, where the preflight is for us.
      app.addHook('onSend', (request, reply, _payload, done) => {
        const isOurs = request.method === 'OPTIONS' && hook(request.raw, reply.raw) === 'handled';
        if (isOurs) reply.hijack();
        else done();
      });
    },

    route(path, controller) {
      // The route gets its own plugin, so that its parser and error handler apply to no other
      // route.
      app.register(async (scope) => {
        scope.removeAllContentTypeParsers();
        const parse: Parser = (request, payload, done) => {
          const response = request[RESPONSE];
          if (request.method !== 'POST' || !response) return done(null);
          if (request.raw.readableEnded && payload === request.raw) return done(null);
          controller.bodies.read(request, request.raw, response, payload, (body) => {
            request[BODY] = body;
            done(null, body.value);
          });
        };
        // Fastify caches the parser of a type that is named, and looks for the other each time.
        scope.addContentTypeParser('application/json', parse);
        scope.addContentTypeParser('*', parse);
        scope.setErrorHandler((error, request, reply) => {
          // An error from one of the app's hooks is left to the app's own error handler.
          if (!String(error.code).startsWith('FST_ERR_CTP')) throw error;
          // Fastify rejects a malformed Content-Type before the app's later hooks have run. Since
          // the request has skipped them, it must be refused and not served.
          passToController(controller, request, reply, { error: notJson() });
        });

        const handle = (request: FastifyRequest, reply: FastifyReply): void =>
          passToController(
            controller,
            request,
            reply,
            request[BODY] ?? unparsedBody(controller, request, reply),
          );
        scope.all(path, handle);
        try {
          if (path !== '/') scope.all(`${path}/`, handle);
        } catch {
          // With `ignoreTrailingSlash` the two paths are one route, and Fastify throws on the
          // second.
        }
      });
    },
  };
}

/**
 * Gives the body when no parser ran, because there is none or Express-style middleware has read it.
 */
function unparsedBody(
  { bodies }: McpController,
  { method, raw }: FastifyRequest,
  reply: FastifyReply,
): Body {
  if (method !== 'POST') return {};
  return bodies.adopt(raw.headers, Reflect.get(raw, 'body') ?? '', reply.raw);
}

/** Takes the response over from Fastify, with the headers that the app's hooks have set. */
function passToController(
  controller: McpController,
  request: FastifyRequest,
  reply: FastifyReply,
  body: Body,
): void {
  const { raw } = reply;
  for (const [name, value] of Object.entries(reply.getHeaders())) {
    if (value !== undefined) raw.setHeader(name, value);
  }
  reply.hijack();
  void controller.handle({ request, response: reply, raw, body });
}
