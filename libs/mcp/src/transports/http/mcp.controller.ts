import type { IncomingMessage, ServerResponse } from 'node:http';
import { BearerGuard, testCallerOf } from '../../auth/bearer.guard.js';
import { ProtectedResource } from '../../auth/protected-resource.js';
import { ByteAccount } from '../../core/limits/byte-account.js';
import { UNKNOWN_CALLERS } from '../../core/limits/quota.js';
import { type Exchange, type Reply, userOf } from '../../core/call/exchange.js';
import { withoutProxy } from '../../core/call/failure.js';
import { warnOnce } from '../../core/call/log.js';
import { notAllowed } from '../../core/eras/legacy/legacy.js';
import type { McpModuleOptions } from '../../nest/options/module-options.js';
import { Refusal } from '../../core/protocol/errors.js';
import { headerOf } from '../../core/protocol/mirrored-headers.js';
import type { McpPrincipal, McpRequest } from '../../core/protocol/principal.js';
import { ASSUMED_LEGACY, findVersion, MODERN, serves } from '../../core/protocol/versions.js';
import type { Engine } from '../../core/server/engine.js';
import { type Body, BodyReader, UNREAD } from './body-reader.js';
import type { Drain } from './drain.js';
import { HttpChannel } from './http-channel.js';
import { accepts, JSON_RANGES, NAMED_STREAM_RANGES, STREAM_RANGES } from './media-types.js';
import { allowsOrigin, checkOrigin, sendPreflight } from './origin.guard.js';

type HttpExchange = Exchange & { readonly channel: HttpChannel; readonly request: McpRequest };

/**
 * The Streamable HTTP endpoint. The module mounts it itself, so that the app's versioning, body
 * limit, response envelopes and exception filters can't bend the protocol.
 */
export class McpController {
  readonly bodies: BodyReader;
  readonly #bearer: BearerGuard | undefined;
  readonly #resource: ProtectedResource | undefined;
  #hasSeenPost = false;

  constructor(
    private readonly engine: Engine,
    private readonly options: McpModuleOptions,
    readonly drain: Drain,
    private readonly path: string,
    isSole: boolean,
  ) {
    const { auth } = options;
    this.#bearer = auth ? new BearerGuard(auth, engine.runtime) : undefined;
    this.bodies = new BodyReader(engine.runtime, this.#bearer);
    this.#resource = auth ? new ProtectedResource(auth, path, isSole) : undefined;
  }

  /** Sees a request ahead of the app's middleware. Only a CORS preflight is answered there. */
  admit({ method, headers }: IncomingMessage, response: ServerResponse): this | 'handled' {
    if (method === 'OPTIONS' && headers.origin && allowsOrigin(this.options, headers.origin)) {
      sendPreflight(response, headers.origin);
      return 'handled';
    }
    if (method === 'POST' && this.#bearer && !this.#hasSeenPost) this.#watchMiddleware(response);
    this.drain.track(response, this.engine.runtime);
    return this;
  }

  /** Serves the protected resource metadata, if the request is for it, and says whether it is. */
  serve({ method }: IncomingMessage, response: ServerResponse, path: string): boolean {
    if (!this.#resource?.isAt(path)) return false;
    if (method === 'OPTIONS') sendPreflight(response, '*');
    else if (method === 'GET' || method === 'HEAD') {
      const { supported } = this.engine.runtime.scopes;
      const headers = { 'Content-Type': 'application/json', 'Access-Control-Allow-Origin': '*' };
      response.writeHead(200, headers).end(this.#resource.metadata(this.options.name, supported));
    }
    return response.writableEnded;
  }

  /** `request` and `response` are Express's or Fastify's, and `raw` is Node's. Never rejects. */
  async handle(
    request: McpRequest,
    response: object,
    raw: ServerResponse,
    body: Body,
  ): Promise<void> {
    const { runtime } = this.engine;
    this.#hasSeenPost ||= request.method === 'POST';
    // `admit` has not seen a request whose URL the app's middleware has rewritten.
    this.drain.track(raw, runtime);
    const channel = new HttpChannel(raw, runtime, body.account ?? new ByteAccount(runtime.budget));
    const version = findVersion(headerOf(request.headers, 'mcp-protocol-version'));
    const assumed = serves(this.options, 'legacy') ? ASSUMED_LEGACY : MODERN;
    channel.setHeader('MCP-Protocol-Version', (version ?? assumed).id);
    let release: (() => void) | undefined;
    let reply: Reply;
    try {
      release = body.hold?.();
      checkOrigin(this.options, request.headers, channel);
      const principal = this.#bearer ? await this.#bearer.verify(request) : testCallerOf(request);
      const exchange: HttpExchange = {
        transport: 'http',
        channel,
        principal: logIn(request, principal),
        reverify: principal && (async () => logIn(request, await this.#bearer?.verify(request))),
        reverifyMs: principal && this.#bearer?.reverifyMs,
        headers: request.headers,
        request,
        response,
        account: channel.account,
        hold: body.hold,
      };
      reply = await this.#dispatch(exchange, body);
    } catch (error) {
      reply = this.engine.errorReply(withoutProxy(error), { request }, body.value);
    }
    release?.();
    try {
      if (channel.isOpen) this.#send(channel, reply, body.value);
    } catch (error) {
      channel.fail(error);
    }
  }

  #dispatch(exchange: HttpExchange, body: Body): Promise<Reply> {
    const { channel, principal, request } = exchange;
    const { headers, method } = request;
    if (body.error) throw body.error === UNREAD ? this.bodies.overruled() : body.error;
    if (this.#bearer && !principal) channel.account.assignTo(UNKNOWN_CALLERS);
    const accept = headerOf(headers, 'accept');
    const listens = method === 'GET' || Object(body.value).method === 'subscriptions/listen';
    const takesStream = accepts(accept, listens ? STREAM_RANGES : NAMED_STREAM_RANGES);
    channel.canStream = takesStream && !this.options.serverless;
    if (method === 'DELETE') return this.engine.endSession(exchange);
    if (method === 'GET') return this.engine.openStream(exchange);
    if (method !== 'POST') throw notAllowed();
    if (!listens && !accepts(accept, JSON_RANGES)) {
      throw new Refusal(406, 'The Accept header must admit application/json.');
    }
    return this.engine.receive(body.value, exchange);
  }

  /** Sends the reply to `message`, or a refusal if the reply does not fit in `limits.heldBytes`. */
  #send(channel: HttpChannel, wanted: Reply, message: unknown): void {
    const size = Buffer.byteLength(wanted.text ?? '');
    const fits = channel.reserve(size);
    const reply = fits ? wanted : this.#inPlaceOf(wanted, channel, message);
    if (reply.error instanceof Refusal) this.#addRefusalHeaders(channel, reply.error);
    channel.end(reply, fits ? size : undefined);
  }

  #inPlaceOf(wanted: Reply, channel: HttpChannel, message: unknown): Reply {
    const { status, message: reason, details } = channel.account.refusal();
    if (wanted.standIn) return wanted.standIn(reason);
    const served = `${reason} Only the answer is refused, so any change has been made.`;
    return this.engine.errorReply(new Refusal(status, served, details), {}, message);
  }

  /**
   * Adds a refusal's headers. A `Retry-After` or a challenge that one of the app's guards has set
   * takes precedence.
   */
  #addRefusalHeaders(channel: HttpChannel, { status, details }: Refusal): void {
    const { challenge, headers = {} } = details;
    // A named throttler calls its header `Retry-After-{name}`.
    const wait =
      channel.headerLike('retry-after') ??
      headers['Retry-After'] ??
      (status === 429 ? '1' : undefined);
    for (const [name, value] of Object.entries(headers)) channel.setHeader(name, value);
    if (wait) channel.setHeader('Retry-After', wait);
    if (challenge && !channel.headerLike('www-authenticate')) {
      channel.setHeader('WWW-Authenticate', this.#resource?.challenge(challenge) ?? 'Bearer');
    }
  }

  /** Hosts would fail to connect, with nothing to show why. */
  #watchMiddleware(response: ServerResponse): void {
    response.once('finish', () => {
      const status = response.statusCode;
      if (this.#hasSeenPost || (status !== 401 && status !== 403)) return;
      const message =
        `Middleware answered ${status} to POST ${this.path} before "auth" saw the request. Hosts send only a bearer ` +
        'token, so exclude this path from a CSRF check or a login, or name it in "auth.replacesMiddleware".';
      warnOnce(this.engine.runtime.log, message, this);
    });
  }
}

function logIn(request: McpRequest, principal?: McpPrincipal): McpPrincipal | undefined {
  if (principal) request.user = userOf(principal);
  return principal;
}
