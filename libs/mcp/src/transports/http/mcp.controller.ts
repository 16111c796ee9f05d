import type { IncomingMessage, ServerResponse } from 'node:http';
import { type Admission, BearerGuard, testCallerOf } from '../../auth/bearer.guard.js';
import { ProtectedResource } from '../../auth/protected-resource.js';
import { ByteAccount } from '../../core/limits/byte-account.js';
import { UNKNOWN_CALLERS } from '../../core/limits/quota.js';
import { type Exchange, type Reply, userOf } from '../../core/call/exchange.js';
import { withoutProxy } from '../../core/call/failure.js';
import { warnOnce } from '../../core/call/log.js';
import { executionContext } from '../../nest/internals/execution.js';
import { notAllowed } from '../../core/eras/legacy/legacy.js';
import type { McpModuleOptions } from '../../nest/options/module-options.js';
import { Refusal } from '../../core/protocol/errors.js';
import { isObject } from '../../core/protocol/json.js';
import { headerOf } from '../../core/protocol/mirrored-headers.js';
import type { McpPrincipal, McpRequest } from '../../core/protocol/principal.js';
import { ASSUMED_LEGACY, findVersion, MODERN, serves } from '../../core/protocol/versions.js';
import type { Engine } from '../../core/server/engine.js';
import { BodyGate, type Body } from './body.js';
import { BodyReader } from './body-reader.js';
import { corsHeaders, OriginGuard, sendPreflight } from './origin.guard.js';
import type { HttpChannel } from './http-channel.js';
import { readAccept } from './media-types.js';
import { Responses } from './responses.js';

/** A request to the endpoint: Express's or Fastify's objects, and Node's own response. */
interface HttpRequest {
  readonly request: McpRequest;
  readonly response: object;
  readonly raw: ServerResponse;
  readonly body: Body;
}

/**
 * The Streamable HTTP endpoint. The module mounts it itself, so that the app's versioning, body
 * limit, response envelopes and exception filters can't bend the protocol.
 */
export class McpController {
  readonly bodies: BodyReader;
  readonly #origins: OriginGuard;
  readonly #bearer: BearerGuard | undefined;
  readonly #gate: BodyGate | undefined;
  readonly #resource: ProtectedResource | undefined;
  readonly #responses: Responses;
  readonly #assumedVersion: string;
  #hasSeenPost = false;

  constructor(
    private readonly engine: Engine,
    private readonly options: McpModuleOptions,
    path: string,
    isSole: boolean,
  ) {
    const { auth } = options;
    this.#origins = new OriginGuard(options);
    this.#bearer = auth ? new BearerGuard(auth, engine.runtime) : undefined;
    this.#gate = this.#bearer && new BodyGate(this.#bearer, engine.runtime.log);
    this.bodies = new BodyReader(engine.runtime, this.#gate);
    this.#resource = auth ? new ProtectedResource(auth, path, isSole) : undefined;
    this.#responses = new Responses(engine, this.#resource);
    this.#assumedVersion = (serves(options, 'legacy') ? ASSUMED_LEGACY : MODERN).id;
  }

  /** Serves one request to the endpoint. Never rejects. */
  async handle(http: HttpRequest): Promise<void> {
    const { request, raw, body } = http;
    this.#hasSeenPost ||= request.method === 'POST';
    const account = body.account ?? new ByteAccount(this.engine.runtime.budget);
    const channel = this.#responses.start(raw, account);
    let release: (() => void) | undefined;
    let reply: Reply;
    try {
      release = body.hold?.();
      this.#checkOrigin(request, channel);
      const principal = this.#bearer ? await this.#authenticate(http) : testUserOf(request);
      reply = await this.#serve(http, channel, principal);
    } catch (error) {
      reply = this.engine.errorReply(withoutProxy(error), { request }, body.value);
    }
    release?.();
    try {
      this.#responses.end(channel, reply, body.value);
    } catch (error) {
      channel.fail(error);
    }
  }

  /**
   * Serves CORS preflights and the protected resource metadata, which need no login, ahead of the
   * app's middleware. Returns whether it has responded.
   */
  serveWithoutLogin(
    request: IncomingMessage,
    response: ServerResponse,
    path: string,
    isEndpoint: boolean,
  ): boolean {
    const { method, headers } = request;
    if (isEndpoint) {
      if (this.#bearer && !this.#hasSeenPost) this.#watchMiddleware(response, path);
      const { origin } = headers;
      if (method !== 'OPTIONS' || !origin || !this.#origins.allows(origin)) return false;
      sendPreflight(request, response, origin);
    } else if (!this.#resource?.isAt(path)) {
      return false;
    } else if (method === 'OPTIONS') {
      sendPreflight(request, response, '*');
    } else if (method === 'GET' || method === 'HEAD') {
      response.writeHead(200, {
        'Content-Type': 'application/json',
        'Access-Control-Allow-Origin': '*',
      });
      response.end(
        this.#resource.metadata(this.options.name, this.engine.runtime.scopes.supported),
      );
    }
    return response.writableEnded;
  }

  async close(): Promise<void> {
    this.bodies.close();
    await this.#responses.close();
  }

  /** Sets the headers that a refusal has too. */
  #checkOrigin({ headers }: McpRequest, channel: HttpChannel): void {
    const version = findVersion(headerOf(headers, 'mcp-protocol-version'))?.id;
    channel.setHeader('MCP-Protocol-Version', version ?? this.#assumedVersion);
    const origin = headerOf(headers, 'origin');
    if (origin && this.#origins.allows(origin)) {
      for (const [name, value] of Object.entries(corsHeaders(origin)))
        channel.setHeader(name, value);
    }
    this.#origins.check(headers);
  }

  #serve(http: HttpRequest, channel: HttpChannel, principal?: McpPrincipal): Promise<Reply> {
    const { request, response, body } = http;
    const { headers, method } = request;
    const { account } = channel;
    if (body.isUnread) throw this.#gate?.overruled();
    if (this.#bearer && !principal) account.assignTo(UNKNOWN_CALLERS);
    const exchange: Exchange = {
      transport: 'http',
      channel,
      principal,
      reverify: principal && (() => this.#authenticate(http)),
      reverifyMs: principal && this.#bearer?.reverifyMs,
      headers,
      request,
      response,
      account,
      hold: body.hold,
    };
    const accepted = readAccept(headerOf(headers, 'accept'));
    if (body.error) throw body.error;
    if (method === 'DELETE') return this.engine.endSession(exchange);
    if (method !== 'GET' && method !== 'POST') throw notAllowed();
    const listens =
      method === 'GET' || (isObject(body.value) && body.value.method === 'subscriptions/listen');
    if (!listens && !accepted.json)
      throw new Refusal(406, 'The Accept header must admit application/json.');
    channel.canStream = listens ? accepted.stream : accepted.expectsStream;
    return method === 'GET'
      ? this.engine.openStream(exchange)
      : this.engine.receive(body.value, exchange);
  }

  /** Hosts would fail to connect, with nothing to show why. */
  #watchMiddleware(response: ServerResponse, path: string): void {
    response.once('finish', () => {
      const { statusCode: status, req } = response;
      if (this.#hasSeenPost || req.method !== 'POST' || (status !== 401 && status !== 403)) return;
      const message =
        `Middleware answered ${status} to POST ${path} before "auth" saw the request. Hosts send only a bearer ` +
        'token, so exclude this path from a CSRF check or a login, or name it in "auth.replacesMiddleware".';
      warnOnce(this.engine.runtime.log, message, this);
    });
  }

  async #authenticate({ request, response }: HttpRequest): Promise<McpPrincipal | undefined> {
    const admission: Admission = { principal: testCallerOf(request) };
    await this.#bearer?.canActivate(executionContext(TARGET, [request, response, admission]));
    return admission.principal;
  }
}

const TARGET = { type: McpController, method: (): void => {} };

function testUserOf(request: McpRequest): McpPrincipal | undefined {
  const principal = testCallerOf(request);
  if (principal) request.user = userOf(principal);
  return principal;
}
