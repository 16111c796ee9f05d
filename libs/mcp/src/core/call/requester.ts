import type { McpClient } from '../protocol/client.js';
import { isObject, type JsonObject } from '../protocol/json.js';
import type { Headers } from '../protocol/mirrored-headers.js';
import type { McpPrincipal, McpRequest } from '../protocol/principal.js';
import { MODERN } from '../protocol/versions.js';
import { type AsyncScope, type Binding, currentScope } from './binding.js';
import { type AppHooks, type AsyncStore, Call, type EraHooks } from './call.js';
import type { McpContext } from './context.js';
import { DISTINCTIVE_LENGTH, SECRET_NAME } from './credentials.js';
import { NO_CHANNEL, standInRequest, userOf } from './exchange.js';
import { credentialsIn } from './log.js';
import { type Mark, restore, Snapshot } from './snapshot.js';

const MAX_USER_VALUES = 100_000;
const MAX_FIELD_VALUES = 5000;

/** What Node, Express, Fastify and their usual plugins keep on a request. The rest is the app's. */
const FRAMEWORK_FIELD = new RegExp(
  '^(_.*|socket|client|res|next|raw|route|body|rawBody|user|headers|rawHeaders|rawTrailers|' +
    'http.*|complete|aborted|upgrade|status(Code|Message)|joinDuplicateHeaders|stream)$',
);

/** Fields that are not stored: they hold credentials or a logger, or describe the connection. */
const UNSTORED_FIELD = /^(cookies|signedCookies|secret|sessionID|sessionStore|log|allLogs)$/;
const UNSTORED_HEADER =
  /authorization|cookie|api.?key|token|jwt|secret|password|session|^(mcp-|sec-|content-|connection$|accept$|accept-encoding$)/;

/** Who asked for work that outlives the request, as JSON. It is stored only sealed. */
export interface Requester {
  readonly principal?: Omit<McpPrincipal, 'expiresAt'> & { readonly expiresAt?: string };
  /** `req.user`, where the app's guards set another than the principal's. */
  readonly user?: unknown;
  /** The headers, less credentials, and what guards and middleware put on the request. */
  readonly request?: JsonObject;
  readonly marks?: readonly Mark[];
  /** The names of the app's async stores that were open. */
  readonly stores?: readonly string[];
  readonly client: McpClient;
  readonly meta: JsonObject;
  readonly trace?: Record<string, string>;
}

/** What only the process that took the request has of it: the very objects, and the async context. */
export interface LiveRequester {
  readonly principal: McpPrincipal | undefined;
  readonly request: McpRequest;
  readonly scope: AsyncScope;
}

/** A symbol survives a spread of the `auth` option, and the check for unknown options passes over it. */
export const STILL_HAS_ACCESS = Symbol.for('nest-mcp-server:still-has-access');

/** An `auth` option that issues its own tokens can judge a stored principal without its token. */
export interface AccessCheck {
  [STILL_HAS_ACCESS]?: (principal: McpPrincipal) => Promise<boolean>;
}

/**
 * Leaves out every text that holds the token or the app's credential: apps often keep one on their
 * user, for other services. Call it in the async context of the call's guards.
 */
export function requesterOf(call: Call, trace: Record<string, string> | undefined): Requester {
  const { principal } = call.exchange;
  const { headers } = call.request;
  const token = credentialsIn(headers);
  const secrets = [token ?? '', ...(call.credentials?.secrets ?? [])].filter(
    ({ length }) => length >= DISTINCTIVE_LENGTH,
  );
  // A short token could be a name or a role, so the field's name decides.
  const isSecret = (text: string, key: string): boolean =>
    (text === token && SECRET_NAME.test(key)) || secrets.some((secret) => text.includes(secret));
  if (principal && isSecret(principal.subject, '')) {
    throw new Error(
      "Work in the background stores its caller's subject, and this one holds the token. " +
        'Have the verifier give a subject that is no secret.',
    );
  }
  const snapshot = new Snapshot(isSecret);
  const stored = (fields: object, path: string[]): JsonObject => {
    const kept = Object.entries(fields).filter(([key]) => !UNSTORED_FIELD.test(key));
    return Object.fromEntries(
      kept.map(([key, value]) => [key, snapshot.take(value, [...path, key], MAX_FIELD_VALUES)]),
    );
  };
  const { user, raw, ...fields } = appFieldsOf(call);
  const shown = Object.entries(headers).filter(([name]) => !UNSTORED_HEADER.test(name));
  const { client, meta } = call.negotiated;
  const requester = {
    principal: snapshot.take(principal, ['principal'], MAX_USER_VALUES),
    user: user === userOf(principal) ? undefined : snapshot.take(user, ['user'], MAX_USER_VALUES),
    request: {
      ...stored({ ...fields, headers: Object.fromEntries(shown) }, ['request']),
      raw: raw && stored(raw, ['request', 'raw']),
    },
    marks: snapshot.marks,
    stores: call.hooks.asyncStores.filter(isOpen).map(({ name }) => name),
    ...Object(snapshot.take({ client, meta, trace }, [], Infinity)),
  };
  return JSON.parse(JSON.stringify(requester));
}

/** Copies the request's fields. Keeping the request itself would keep its body and its socket. */
export function liveRequesterOf(call: Call): LiveRequester {
  const request = Object.assign(standInRequest(call.request.headers), appFieldsOf(call));
  // Nest finds the request-scoped providers that guards and middleware have filled by a symbol.
  for (const holder of [Reflect.get(call.request, 'raw'), call.request, call.context.request]) {
    for (const key of Object.getOwnPropertySymbols(holder ?? {})) {
      Object.defineProperty(request, key, {
        value: holder[key],
        configurable: true,
        writable: true,
      });
    }
  }
  return { principal: call.exchange.principal, request, scope: currentScope() };
}

/** On Fastify, middleware has put its fields on `raw`. */
function appFieldsOf({ request, context, login }: Call): JsonObject & { raw?: JsonObject } {
  const fieldsOf = (holder: object): JsonObject =>
    Object.fromEntries(Object.entries(holder).filter(([key]) => !FRAMEWORK_FIELD.test(key)));
  const view = context.request ?? request;
  const known = ['ip', 'url', 'hostname', 'protocol', 'query'].map((key) => [
    key,
    Reflect.get(view, key),
  ]);
  const raw: unknown = Reflect.get(request, 'raw');
  return {
    ...fieldsOf(request),
    ...fieldsOf(view),
    ...Object.fromEntries(known),
    user: login.request?.user,
    raw: isObject(raw) ? { ...fieldsOf(raw), user: raw.user } : undefined,
  };
}

/** A call that a worker makes in the name of a requester. */
export class BackgroundCall extends Call {
  readonly #stores: readonly string[];

  constructor(
    { method, params }: { method: string; params: JsonObject },
    requester: Requester,
    hooks: EraHooks,
    live?: LiveRequester,
  ) {
    const { principal, request } = live ?? standInFor(requester);
    const { client, meta } = requester;
    super(
      { kind: 'request', method, params },
      { transport: 'memory', channel: NO_CHANNEL, principal, request },
      { version: MODERN, client, meta },
      hooks,
    );
    this.#stores = requester.stores ?? [];
  }

  /** The app's code would take a store that is missing for "no tenant", and so for "every tenant". */
  override run(work: () => unknown, context?: McpContext): Promise<unknown> {
    return super.run(() => {
      const { asyncStores } = this.hooks;
      const closed = asyncStores.find((each) => this.#stores.includes(each.name) && !isOpen(each));
      if (!closed) return work();
      throw new Error(
        `The request had an async store in ${closed.name}, which work in the background lacks. ` +
          'Open it in "around", from ctx.principal or ctx.request.',
      );
    }, context);
  }
}

function isOpen(store: AsyncStore): boolean {
  return store.read() !== undefined;
}

function standInFor(requester: Requester): Omit<LiveRequester, 'scope'> {
  const copy: Requester = JSON.parse(JSON.stringify(requester));
  restore(copy, copy.marks ?? []);
  const { principal: stored, user, request: fields = {} } = copy;
  const principal = stored && {
    ...stored,
    expiresAt: stored.expiresAt === undefined ? undefined : new Date(stored.expiresAt),
  };
  const headers: Headers = Object(fields.headers);
  const request = standInRequest(headers, user ?? userOf(principal));
  Object.defineProperties(request, Object.getOwnPropertyDescriptors(fields));
  return { principal, request };
}

/**
 * Throws if `work` would run in the background without a store that its request may have had. Node
 * can't list the stores, so any guard or middleware is taken to open one.
 */
export function checkStoresCarried(
  work: string,
  binding: Binding,
  { appHooks: { asyncStores, around }, preparesRequestFor }: StoreOpeners,
): void {
  const [store] = asyncStores;
  if (around || !(store || preparesRequestFor?.(binding))) return;
  const lost = store ? `in ${store.name}` : 'of any guard or middleware';
  throw new Error(
    `${work} runs apart from its request, where the async store ${lost} is empty, so a query ` +
      'could miss its tenant. Add "around" to McpModule, and open the store there from ' +
      'ctx.principal or ctx.request. With no such store, write "around: (_ctx, next) => next()".',
  );
}

interface StoreOpeners {
  readonly appHooks: AppHooks;
  readonly preparesRequestFor?: (binding: Binding) => boolean;
}
