import { isMap } from 'node:util/types';
import type { McpClient } from '../protocol/client.js';
import { ErrorCode, McpProtocolError } from '../protocol/errors.js';
import { isObject, type JsonObject } from '../protocol/json.js';
import type { Headers } from '../protocol/mirrored-headers.js';
import type { McpPrincipal, McpRequest } from '../protocol/principal.js';
import { MODERN } from '../protocol/versions.js';
import { type AsyncScope, type Binding, currentScope } from './binding.js';
import { type AppHooks, type AsyncStore, Call, type EraHooks } from './call.js';
import type { McpContext } from './context.js';
import { DISTINCTIVE_LENGTH, SECRET_NAME, tokenIn } from './credentials.js';
import { NO_CHANNEL, standInRequest, userOf } from './exchange.js';
import { type Mark, restore, Snapshot } from './snapshot.js';
import { after } from './timers.js';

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

/** What nestjs-cls itself keeps in its store: the request, the response and an id. */
const CLS_OWN_KEY = /^Symbol\(CLS_/;

/** Who asked for work that outlives the request, as JSON. It is stored only sealed. */
export interface Requester {
  readonly principal?: Omit<McpPrincipal, 'expiresAt'> & { readonly expiresAt?: string };
  /** `req.user`, where the app's guards set another than the principal's. */
  readonly user?: unknown;
  /** The headers, less credentials, and what guards and middleware put on the request. */
  readonly request?: JsonObject;
  readonly marks?: readonly Mark[];
  /** What the app's async stores held, as `storesOf` names it. */
  readonly stores?: readonly string[];
  readonly client: McpClient;
  readonly meta: JsonObject;
  readonly trace?: Record<string, string>;
}

/** What only the process that took the request has of it: the very objects, and the async context. */
interface LiveRequester {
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
export function requesterOf(call: Call, stores: string[], trace?: Requester['trace']): Requester {
  const { principal } = call.exchange;
  const { headers } = call.request;
  const [token] = tokenIn(call.request);
  const secrets = call.secrets.filter(({ length }) => length >= DISTINCTIVE_LENGTH);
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
    stores,
    ...Object(snapshot.take({ client, meta, trace }, [], Infinity)),
  };
  return JSON.parse(JSON.stringify(requester));
}

/** Keeps what can't be stored of the requesters of work, if that work runs in this process. */
export class LiveRequesters {
  readonly #kept = new Map<string, LiveRequester & { expiry: NodeJS.Timeout }>();

  constructor(private readonly runsInProcess: boolean) {}

  /** Keeps the requester until `forget`, or for `ttlMs` if the work ends elsewhere. */
  keep(id: string, call: Call, ttlMs: number): void {
    if (!this.runsInProcess) return;
    this.forget(id);
    const expiry = after(ttlMs, () => this.forget(id)).unref();
    this.#kept.set(id, { ...liveRequesterOf(call), expiry });
  }

  get(id: string): LiveRequester | undefined {
    return this.#kept.get(id);
  }

  forget(id: string): void {
    clearTimeout(this.#kept.get(id)?.expiry);
    this.#kept.delete(id);
  }
}

/** Copies the request's fields. Keeping the request itself would keep its body and its socket. */
function liveRequesterOf(call: Call): LiveRequester {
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

/** Names what the app's async stores hold where the call's handler would run: inside `around`. */
export async function storesOf(call: Call): Promise<string[]> {
  const { asyncStores } = call.hooks;
  let held = asyncStores.flatMap(heldIn);
  // An `around` that throws here throws again when the call goes on, and fails the call then.
  if (asyncStores.length > 0)
    await call.run(() => void (held = asyncStores.flatMap(heldIn))).catch(() => {});
  return held;
}

/** The name of a store that is open, and the name of each value in it, such as `ClsService.tenant`. */
function heldIn(store: AsyncStore): string[] {
  const held = store.read();
  if (held === undefined || held === null) return [];
  const fields = isObject(held) ? Reflect.ownKeys(held) : [];
  const entries = isMap(held) ? [...held] : fields.map((key) => [key, Reflect.get(held, key)]);
  const keys = entries
    .filter(([key, value]) => typeof key !== 'object' && value !== undefined && value !== null)
    .map(([key]) => String(key))
    .filter((key) => !CLS_OWN_KEY.test(key));
  return [store.name, ...keys.map((key) => `${store.name}.${key}`)];
}

/** The app's code would take a value that is missing for "no tenant", and so for "every tenant". */
export class MissingStore extends McpProtocolError {
  constructor(name: string) {
    super(
      ErrorCode.InternalError,
      `The request had a value in ${name}, which work in the background lacks. Open that async ` +
        'store in "around", and fill it from ctx.principal or ctx.request.',
    );
  }
}

/** A call that a worker makes in the name of a requester. Start it in `original.scope`. */
export class BackgroundCall extends Call {
  constructor(
    { method, params }: { method: string; params: JsonObject },
    private readonly requester: Requester,
    hooks: EraHooks,
    readonly original: LiveRequester | undefined,
  ) {
    const { principal, request } = original ?? standInFor(requester);
    const { client, meta } = requester;
    super(
      { kind: 'request', method, params },
      { transport: 'memory', channel: NO_CHANNEL, principal, request },
      { version: MODERN, client, meta },
      hooks,
    );
  }

  /** The app's code sees what it would have seen in the request, or it does not run. */
  override run(work: () => unknown, context?: McpContext): Promise<unknown> {
    return super.run(() => {
      const { asyncStores } = this.hooks;
      const held = new Set(asyncStores.flatMap(heldIn));
      // No code can read a store that this process does not have.
      const exists = (name: string): boolean =>
        asyncStores.some((store) => `${name}.`.startsWith(`${store.name}.`));
      const missing = this.requester.stores?.find((name) => !held.has(name) && exists(name));
      if (missing === undefined) return work();
      const error = new MissingStore(missing);
      this.report(`${this.name} did not run`, error);
      throw error;
    }, context);
  }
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
  runtime: { appHooks: AppHooks; preparesRequestFor?: (binding: Binding) => boolean },
): void {
  const store = runtime.appHooks.asyncStores.find(({ isTrace }) => !isTrace);
  if (runtime.appHooks.around || !(store || runtime.preparesRequestFor?.(binding))) return;
  const lost = store ? `in ${store.name}` : 'of any guard or middleware';
  throw new Error(
    `${work} runs apart from its request, where the async store ${lost} is empty, so a query ` +
      'could miss its tenant. Add "around" to McpModule, and open the store there from ' +
      'ctx.principal or ctx.request. With no such store, write "around: (_ctx, next) => next()".',
  );
}
