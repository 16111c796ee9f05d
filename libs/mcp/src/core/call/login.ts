import { ErrorCode, McpProtocolError } from '../protocol/errors.js';
import { isObject } from '../protocol/json.js';
import type { McpPrincipal, McpRequest } from '../protocol/principal.js';
import { digest } from '../protocol/seal.js';
import { type Binding, inScope, type Permit, type RequestFields, tryGuards } from './binding.js';
import type { Call } from './call.js';

/** Where apps keep a user's id. The order is fixed, because stored owners were derived by it. */
const ID_FIELDS = ['id', 'sub', 'userId', '_id'];

/** Where apps keep a user's tenant: its id, or an entity that has one. This order is fixed too. */
const TENANT_FIELDS = [
  ['tenantId', 'tenant_id', 'tenant', 'tid'],
  ['organizationId', 'organization_id', 'organization'],
  ['organisationId', 'organisation_id', 'organisation'],
  ['orgId', 'org_id', 'org'],
  ['workspaceId', 'workspace_id', 'workspace'],
  ['companyId', 'company_id'],
].flat();

/** The identity behind a call. Ownership, quotas, provided tools and audiences are keyed by it. */
export interface Caller {
  /** Differs between any two callers, also between namesakes in two tenants. */
  readonly key: string;
  /** The key under which 0.2 stored what this caller owns, if that was another. */
  readonly formerKey: string | undefined;
  readonly subject: string;
  readonly tenant: string | undefined;
}

/** The option `callerOf`. */
export type CallerOption = (request: McpRequest) => unknown;

type StoredPrincipal = Omit<McpPrincipal, 'expiresAt'>;

export function callerOfToken(principal: StoredPrincipal): Caller {
  const { issuer, subject } = principal;
  const tenant = principal.tenant ?? tenantOf(principal.user);
  const keyIn = (within: string | undefined): string => JSON.stringify([issuer, within, subject]);
  const formerKey = tenant === principal.tenant ? undefined : keyIn(undefined);
  return { key: keyIn(tenant), formerKey, subject, tenant };
}

/** The caller whom the app's own guards or middleware have logged in, if it has an id. */
export function callerOfRequest(request: McpRequest, callerOf?: CallerOption): Caller | undefined {
  const { user } = request;
  const { id, tenant } = callerOf
    ? chosenBy(callerOf, request)
    : { id: isObject(user) ? idOf(user) : nameIn(user), tenant: tenantOf(user) };
  if (id === undefined) return undefined;
  const key = `{"user":${id},"tenant":${JSON.stringify(tenant ?? null)}}`;
  return { key, formerKey: `{"user":${id}}`, subject: textOf(id), tenant };
}

/** The verifiers whose options show that none of their principals has a tenant. */
export const TENANTLESS_VERIFIERS = new WeakSet<object>();

/** Whether a login has a field for a tenant, be it an empty one. */
export function hasTenantField(
  principal: McpPrincipal | undefined,
  request: McpRequest | undefined,
  callerOf: CallerOption | undefined,
): boolean {
  const chosen = principal ?? (request && callerOf?.(request));
  const isPair = isObject(chosen) && Object.hasOwn(chosen, 'id');
  const holders = principal ? [principal, principal.user] : [isPair ? chosen : request?.user];
  return holders.some((each) => isObject(each) && TENANT_FIELDS.some((field) => field in each));
}

/** A caller's key as it is stored with what it owns, such as a session: a digest hides the id. */
export function ownerOf(key: string | undefined): string | undefined {
  return key && digest(key);
}

export function isOwner(caller: Caller | undefined, owner: string): boolean {
  return owner === ownerOf(caller?.key) || owner === ownerOf(caller?.formerKey);
}

/** Callers as the app names them. With no `tenant`, it means this subject in every tenant. */
export interface NamedCaller {
  readonly subject: string;
  readonly tenant?: string;
  /** Spares those of the subject's principals whose claim `grant_id` names another grant. */
  readonly grant?: string;
}

export function matchesCaller(
  { subject, tenant, grant }: NamedCaller,
  caller: Partial<Pick<Caller, 'subject' | 'tenant'>> | undefined,
  principal: Pick<McpPrincipal, 'claims'> | undefined,
): boolean {
  if (caller?.subject !== subject) return false;
  if (grant !== undefined && (principal?.claims?.grant_id ?? grant) !== grant) return false;
  // The app may know the tenant of a user whose `req.user` does not show it.
  return tenant === undefined || caller.tenant === tenant || (!principal && !caller.tenant);
}

/** Why a user who is logged in has no caller, and what to do about it. */
export function whyUnidentified(callerOf: CallerOption | undefined): string {
  const cause = callerOf
    ? '"callerOf" gave nothing for a request that has a user'
    : `req.user has none of ${ID_FIELDS.join(', ')}`;
  return (
    `A caller could not be identified: ${cause}. Such a caller can have no session, question ` +
    'or work in the background. Have the option "callerOf" give the id of the user.'
  );
}

/** The `id` is JSON, as `nameIn` gives it. */
function chosenBy(callerOf: CallerOption, request: McpRequest): { id?: string; tenant?: string } {
  let chosen: unknown;
  try {
    chosen = callerOf(request);
  } catch (cause) {
    throw new Error('"callerOf" threw. For a request with no login, it must return undefined.', {
      cause,
    });
  }
  if (chosen instanceof Promise) chosen.catch(() => {});
  const pair = isObject(chosen) && Object.hasOwn(chosen, 'id') ? chosen : undefined;
  const given = pair ? pair.id : chosen;
  if (given === undefined || given === null || given === '') return {};
  const id = jsonOf(given);
  if (id) return { id, tenant: tenantOf(pair ? { tenant: pair.tenant } : request.user) };
  throw new Error('"callerOf" must return an id, { id, tenant } or undefined, at once.');
}

function idOf(holder: Record<string, unknown>): string | undefined {
  for (const field of ID_FIELDS) {
    const id = jsonOf(holder[field]);
    if (id) return id;
  }
  return undefined;
}

function tenantOf(user: unknown): string | undefined {
  if (!isObject(user)) return undefined;
  for (const field of TENANT_FIELDS) {
    const value = user[field];
    if (value === undefined || value === null) continue;
    // An ObjectId has an `id` too, but its JSON is the name by which the app knows it.
    const name = nameIn(value) ?? (isObject(value) ? idOf(value) : undefined);
    if (name) return textOf(name);
  }
  return undefined;
}

/** The JSON of a text, a number, or an object that stands for a text, such as an ObjectId. */
function nameIn(value: unknown): string | undefined {
  const plain = isObject(value) && typeof value.toJSON === 'function' ? value.toJSON() : value;
  const isName =
    typeof plain === 'string' || typeof plain === 'number' || typeof plain === 'bigint';
  return isName && plain !== '' ? jsonOf(plain) : undefined;
}

/** An id with no JSON of its own, such as a method or NaN, would make all users one caller. */
function jsonOf(id: unknown): string | undefined {
  const json: string | undefined = JSON.stringify(typeof id === 'bigint' ? String(id) : id);
  return json === 'null' || json === '{}' ? undefined : json;
}

function textOf(json: string): string {
  return json.startsWith('"') ? JSON.parse(json) : json;
}

interface OwnersGuards {
  readonly binding: Binding | undefined;
  readonly bodyOf?: () => Promise<RequestFields['body']>;
  readonly logsIn?: boolean;
}

/**
 * Decides who is making one call: by its verified token, or else by the app's guards and
 * middleware. Nothing else reads an id or a tenant from a principal or from `req.user`.
 */
export class Login {
  /** The permit whose request says who is calling. */
  #permit: Permit | undefined;
  #caller: Caller | undefined;
  #userBeforeEntry: unknown;

  constructor(private readonly call: Call) {}

  /** The request as the guards that logged the caller in have left it. */
  get request(): McpRequest | undefined {
    return (this.#permit?.invocation ?? this.call.exchange).request;
  }

  get caller(): Caller | undefined {
    return (this.#caller ??= this.callerUnder(this.#permit));
  }

  /** A user is logged in, but has no id that tells them from the other users. */
  get isUnidentified(): boolean {
    return Boolean(this.request?.user) && !this.caller;
  }

  /** Who is calling, as far as the guards had found before one of them refused. */
  get refusedCaller(): Caller | undefined {
    const { context, hooks } = this.call;
    return this.caller ?? (context.request && callerOfRequest(context.request, hooks.callerOf));
  }

  /** Who is calling, by the verified token or else by what this permit's guards found. */
  callerUnder(permit: Permit | undefined): Caller | undefined {
    const { exchange, hooks } = this.call;
    if (exchange.principal) return callerOfToken(exchange.principal);
    const { request } = permit?.invocation ?? exchange;
    if (!request || (request.user === undefined && !hooks.callerOf)) return undefined;
    return inScope(permit?.scope, () => callerOfRequest(request, hooks.callerOf));
  }

  /**
   * The owner to store with what the call leaves behind. An anonymous caller has none. A user with
   * no id is refused, since what that user left behind would be open to everyone.
   */
  requireOwner(): string | undefined {
    const { hooks, exchange } = this.call;
    if (!this.isUnidentified || exchange.connection) return ownerOf(this.caller?.key);
    throw new McpProtocolError(ErrorCode.InternalError, whyUnidentified(hooks.callerOf));
  }

  /**
   * Whether the caller is that owner, now or under the guards of `binding`, which named the owner.
   * Since then a public entry may have skipped the login, or an entry's guard changed the user.
   * With `logsIn`, a call that has no caller goes on as the one whom those guards found.
   */
  async owns(owner: string, { binding, bodyOf, logsIn }: OwnersGuards): Promise<boolean> {
    if (isOwner(this.caller, owner)) return true;
    if (this.call.exchange.principal) return false;
    if (isOwner(this.#callerBeforeEntry, owner)) return true;
    if (!binding?.guarded) return false;
    const permit = await tryGuards(this.call, binding, { body: (await bodyOf?.()) ?? {} });
    if (!permit || !isOwner(this.callerUnder(permit), owner)) return false;
    if (logsIn && !this.caller) this.identifyBy(permit);
    return true;
  }

  /** Call it before an entry's guards run, since they may change the user. */
  rememberUser(): void {
    this.#userBeforeEntry = this.request?.user;
  }

  /** Takes the caller from a permit. Guards that set no user don't undo an earlier login. */
  identifyBy(permit: Permit): void {
    if (this.#permit?.invocation.request.user && !permit.invocation.request.user) return;
    this.#permit = permit;
    // No guard changes who a token stands for.
    if (!this.call.exchange.principal) this.#caller = undefined;
  }

  get #callerBeforeEntry(): Caller | undefined {
    const user = this.#userBeforeEntry;
    if (!user || user === this.request?.user) return undefined;
    const { request, hooks } = this.call;
    return callerOfRequest(Object.create(request, { user: { value: user } }), hooks.callerOf);
  }
}
