import { SingleFlight } from '../../../core/call/single-flight.js';
import type { MaybePromise } from '../../../core/protocol/json.js';
import type { McpPrincipal } from '../../../core/protocol/principal.js';
import { TokenCache } from '../../jwt/token-cache.js';
import type { Grants } from '../grants/grants.js';
import type { Account, Users } from '../grants/users.js';
import { scopesIn } from '../protocol/requests.js';
import type { TokenRecords } from './token-records.js';

const CACHE_SIZE = 10_000;
/** The longest that a revoked token works, on a replica that has missed the revocation's notice. */
const REMEMBER_MS = 500;

/** A valid token. It is its principal, but for what `findUser` says on each call. */
interface Known {
  readonly principal: McpPrincipal;
  readonly readAt: number;
  readonly generation: number;
}

/** Turns an access token into its principal. */
export class AccessTokens {
  readonly #cache: TokenCache<Known>;
  /** A busy token's calls share one read, when the cache has let it go. */
  #reading = new SingleFlight<Known | undefined>();
  #generation = 0;

  /** `mayRemember` says that every process which shares the store hears of a revocation. */
  constructor(
    private readonly issuer: string,
    private readonly records: TokenRecords['access'],
    private readonly grants: Grants,
    private readonly users: Users,
    private readonly mayRemember: boolean,
  ) {
    this.#cache = new TokenCache(mayRemember ? CACHE_SIZE : 0, ({ readAt, generation }) =>
      generation === this.#generation ? readAt + REMEMBER_MS : 0,
    );
  }

  verify(token: string): MaybePromise<McpPrincipal | undefined> {
    const known = this.#cache.get(token);
    if (known) return this.#withUser(known);
    const start = (): Promise<Known | undefined> => this.#read(token);
    const reading = this.mayRemember ? this.#reading.run(token, start) : start();
    return reading.then((read) => read && this.#withUser(read));
  }

  /** Whether a stored principal's grant lasts, and its user still has that tenant and those scopes. */
  async stillHasAccess({ subject, tenant, scopes, claims }: McpPrincipal): Promise<boolean> {
    const id = claims?.grant_id;
    const grant = typeof id === 'string' ? await this.grants.read(id) : undefined;
    const account = grant && (await this.users.find(subject));
    if (!account || account.tenant !== tenant) return false;
    const left = this.users.cap(scopes, account);
    return scopes.every((scope) => left.includes(scope));
  }

  /** Forgets every token, even one that is being read from the store at this moment. */
  forget(): void {
    this.#generation++;
    this.#reading = new SingleFlight();
  }

  async #read(token: string): Promise<Known | undefined> {
    const [readAt, generation] = [Date.now(), this.#generation];
    const record = await this.records.read(token);
    const grant = record?.payload.grantId && (await this.grants.read(record.payload.grantId));
    if (!record || !grant) return undefined;
    const principal: McpPrincipal = {
      issuer: this.issuer,
      subject: grant.subject,
      scopes: Object.freeze(scopesIn(record.payload.scope)),
      audience: record.payload.aud,
      expiresAt: new Date(Math.min(record.expiresAt, grant.expiresAt)),
      clientId: grant.clientId,
      claims: Object.freeze({ grant_id: grant.id }),
    };
    const known = { principal, readAt, generation };
    this.#cache.set(token, known);
    return known;
  }

  #withUser({ principal }: Known): MaybePromise<McpPrincipal | undefined> {
    // The members are named, because a spread that is then added to took 3% of a call's time.
    const { issuer, subject, audience, expiresAt, clientId, claims } = principal;
    const complete = (account: Account | undefined): McpPrincipal | undefined =>
      account && {
        issuer,
        subject,
        audience,
        expiresAt,
        clientId,
        claims,
        scopes: this.users.cap(principal.scopes, account),
        tenant: account.tenant,
        user: account.user,
      };
    const found = this.users.find(subject);
    return found && 'then' in found ? found.then(complete) : complete(found);
  }
}
