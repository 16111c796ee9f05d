import { ErrorCode, McpProtocolError } from '../protocol/errors.js';
import type { McpRequest } from '../protocol/principal.js';
import { type Binding, inScope, type Permit, type RequestFields } from './binding.js';
import type { Call } from './call.js';
import {
  type Caller,
  callerOfRequest,
  callerOfToken,
  isOwner,
  ownerOf,
  whyUnidentified,
} from './caller.js';
import { tryGuards } from './guards.js';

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
