// What differs between Express and Fastify.
import type { AbstractHttpAdapter } from '@nestjs/core';
import type { Express } from 'express';
import type { FastifyInstance, FastifyReply, FastifyRequest } from 'fastify';
import type { IncomingMessage, ServerResponse } from 'node:http';
import { currentScope } from '../../core/call/binding.js';
import type { McpRequest } from '../../core/protocol/principal.js';
import { PATH_METADATA } from '../../nest/internals/metadata.js';
import { appRequestOf } from '../../sources/app-request/app-request.js';
import { type Body, notJson } from './body-reader.js';
import type { McpController } from './mcp.controller.js';

const BODY = Symbol('MCP body');
const RESPONSE = Symbol('MCP response');

/** Gives the controller if the request is for the endpoint, or `'handled'` if it has responded. */
export type EarlyHook = (
  request: IncomingMessage,
  response: ServerResponse,
) => McpController | 'handled' | undefined;

/** Serves `path`, with or without a final slash, behind the app's middleware. */
export type Mount = (path: string, controller: McpController) => void;

/** Runs `hook` on every request, before the app's own middleware. Other platforms give nothing. */
export function hookPlatform(adapter: AbstractHttpAdapter, hook: EarlyHook): Mount | undefined {
  if (adapter.getType() === 'express') return hookExpress(adapter.getInstance(), hook);
  return adapter.getType() === 'fastify' ? hookFastify(adapter.getInstance(), hook) : undefined;
}

type ExpressRequest = IncomingMessage & McpRequest & { [BODY]?: Body; _body?: boolean };

function hookExpress(app: Express, hook: EarlyHook): Mount {
  app.use((request, response, next) => {
    const controller = hook(request, response);
    if (controller === 'handled') return;
    // The body is read here, so that the app's parsers skip it and their limits don't apply.
    if (controller) withBody(request, response, controller, () => next());
    else next();
  });
  return (path, controller) => {
    app.all([path, `${path}/`], (request, response) =>
      withBody(request, response, controller, (body) => {
        void controller.handle(request, response, response, body);
      }),
    );
    // Express takes routes in order, so a catch-all such as `@Get(':slug')` would shadow ours.
    const { stack } = app.router;
    const firstOfApp = stack.findIndex(({ route }) =>
      route?.stack.some(({ handle }) => Reflect.hasMetadata(PATH_METADATA, handle)),
    );
    if (firstOfApp !== -1) stack.splice(firstOfApp, 0, ...stack.splice(-1));
  };
}

function withBody(
  request: ExpressRequest,
  response: ServerResponse,
  { bodies }: McpController,
  use: (body: Body) => void,
): void {
  const known = request[BODY];
  if (known ?? request.method !== 'POST') return use(known ?? {});
  // A stream's events lose the async context that a tracer has opened ahead of our hook.
  const scope = currentScope();
  bodies.read(request, response, request, (body) => {
    request[BODY] = body;
    request.body = body.value;
    // body-parser 1 skips a request that has this flag.
    request._body = true;
    // The content type is removed, or the app's parsers would read the refused body again and
    // respond with an error page of their own.
    if (body.error && !request.readableEnded) delete request.headers['content-type'];
    scope(() => use(body));
  });
}

type HookedRequest = FastifyRequest & { [BODY]?: Body; [RESPONSE]?: ServerResponse };
type Done = (error: null, body?: unknown) => void;

function hookFastify(app: FastifyInstance, hook: EarlyHook): Mount {
  app.addHook('onRequest', (request: HookedRequest, reply, done) => {
    const controller = hook(request.raw, reply.raw);
    if (controller === 'handled') return void reply.hijack();
    if (controller) request[RESPONSE] = reply.raw;
    if (appRequestOf(request.raw)?.enterFastifyRoute(request) !== false) done();
  });
  // Nest runs the hook of `enableCors()` before all others, and that one answers every
  // preflight itself. Its answer is replaced on the way out, where the preflight is for us.
  app.addHook('onSend', (request, reply, _payload, done) => {
    const isOurs = request.method === 'OPTIONS' && hook(request.raw, reply.raw) === 'handled';
    if (isOurs) reply.hijack();
    else done();
  });
  // The route gets its own plugin, so that its parser and error handler apply to no other route.
  return (path, controller) => app.register(async (scope) => mountIn(scope, path, controller));
}

function mountIn(scope: FastifyInstance, path: string, controller: McpController): void {
  const parse = (request: HookedRequest, payload: IncomingMessage, done: Done): void => {
    const response = request[RESPONSE];
    if (request.method !== 'POST' || !response) return done(null);
    controller.bodies.read(request, response, payload, (body) => {
      request[BODY] = body;
      done(null, body.value);
    });
  };
  /** Takes the response over from Fastify, with the headers that the app's hooks have set. */
  const handle = (request: HookedRequest, reply: FastifyReply): void => {
    const { raw } = reply;
    for (const [name, value] of Object.entries(reply.getHeaders())) {
      if (value !== undefined) raw.setHeader(name, value);
    }
    // The parser is skipped for a request that has no body.
    const body = request[BODY] ?? (request.method === 'POST' ? { error: notJson() } : {});
    void controller.handle(request, reply.hijack(), raw, body);
  };

  scope.removeAllContentTypeParsers();
  // Fastify caches the parser of a type that is named, and looks for the other each time.
  scope.addContentTypeParser('application/json', parse);
  scope.addContentTypeParser('*', parse);
  scope.setErrorHandler((error, request: HookedRequest, reply) => {
    // An error from one of the app's hooks is left to the app's own error handler.
    if (!String(Object(error).code).startsWith('FST_ERR_CTP')) throw error;
    // Fastify rejects a malformed Content-Type before the app's later hooks have run. Since the
    // request has skipped them, it must be refused and not served.
    request[BODY] = { error: notJson() };
    handle(request, reply);
  });
  scope.all(path, handle);
  try {
    if (path !== '/') scope.all(`${path}/`, handle);
  } catch {
    // With `ignoreTrailingSlash` the two paths are one route, and Fastify throws on the second.
  }
}
