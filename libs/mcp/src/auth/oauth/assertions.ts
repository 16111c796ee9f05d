import { createHash } from 'node:crypto';
import type { JWTPayload } from 'jose';
import { LRUCache } from 'lru-cache';
import type { Records } from '../../core/backplane/store.js';
import { discoveredKeys, type DownloadKeys, IssuerKeys, type Signed } from '../jwt/issuer-keys.js';
import { parseObject, requireSecureUrl, scopesIn, unverifiedClaims } from '../jwt/provider.js';
import { insideAround } from './around.js';
import type { Client } from './client-metadata.js';
import { invalidClient, invalidGrant, type OAuthError } from './http.js';
import type { OAuthServer } from './oauth-server.js';
import type { Expiring } from './vault.js';

const CLOCK_SKEW_MS = 15_000;
/** A used assertion is remembered while it could be used again, so that time must be bounded. */
const MAX_LIFE_MS = 3_600_000;
const ID_JAG = /^(?:application\/)?oauth-id-jag\+jwt$/i;

/** An identity provider's word that a client may act for one of its users. */
export interface Identity {
  readonly clientId: unknown;
  readonly issuerHost: string;
  /** The most that the provider allows, if it says. */
  readonly scopes?: readonly string[];
  /** Gives the app's id of the user. Throws if the assertion was used before. */
  use(): Promise<string>;
}

/** Verifies the JWTs of RFC 7523: those that authenticate a client, and those that are a grant. */
export class Assertions {
  readonly #used: Records<Expiring>;
  readonly #keys = new LRUCache<string, IssuerKeys>({ max: 1000 });

  constructor(private readonly server: OAuthServer) {
    this.#used = server.vault.records('assertion');
  }

  async checkClient(client: Client, assertion: string): Promise<void> {
    const refuse = (why: string): OAuthError =>
      invalidClient(`The client_assertion is refused: ${why}.`);
    if (!client.methods.includes('private_key_jwt')) throw refuse('the client has no keys');
    const verifying = this.#keysOfClient(client).verify(assertion, CLOCK_SKEW_MS);
    const signed = await verifying.catch(() => "the client's keys are unusable");
    const claims = checked(signed, refuse).payload;
    if (claims.iss !== client.clientId || claims.sub !== client.clientId) {
      throw refuse('its iss and sub must be the client_id');
    }
    const { site } = this.server;
    const ours = [site.issuer, `${site.issuer}/`, site.url('token'), site.url('revoke')];
    // Any other party that it names could present it here.
    const audiences = [claims.aud].flat();
    if (audiences.length === 0 || !audiences.every((each) => each && ours.includes(each))) {
      throw refuse(`its aud must be ${site.issuer} alone`);
    }
    await this.#useOnce(client.clientId, claims, refuse);
  }

  /** Reads an Identity Assertion JWT Authorization Grant. */
  async readIdentity(assertion: string): Promise<Identity> {
    const refuse = (why: string): OAuthError => invalidGrant(`The assertion is refused: ${why}.`);
    const { site, accounts, options } = this.server;
    const issuer = unverifiedClaims(assertion).iss;
    if (typeof issuer !== 'string' || !(await this.#accepts(issuer))) {
      throw refuse('it is no JWT of an issuer that this server accepts');
    }
    requireSecureUrl('An issuer that "enterprise.issuers" accepts', issuer);
    const keys = this.#keysOf(issuer, issuer, discoveredKeys(issuer, false));
    const signed = await keys.verify(assertion, CLOCK_SKEW_MS);
    const { payload: claims, protectedHeader } = checked(signed, refuse);
    const { aud, sub, iat, resource = site.resource, scope, cnf, authorization_details } = claims;
    if (!ID_JAG.test(String(protectedHeader.typ))) throw refuse('its typ must be oauth-id-jag+jwt');
    const [audience, ...others] = [aud].flat();
    if (others.length > 0 || (audience !== site.issuer && audience !== `${site.issuer}/`)) {
      throw refuse(`its aud must be ${site.issuer} alone`);
    }
    if (![resource].flat().some((each) => typeof each === 'string' && site.isResource(each))) {
      throw refuse(`its resource must be ${site.resource}`);
    }
    if (typeof sub !== 'string' || !sub) throw refuse('its sub is missing');
    if (iat === undefined || iat * 1000 > Date.now() + CLOCK_SKEW_MS) {
      throw refuse('its iat is missing, or in the future');
    }
    if (scope !== undefined && typeof scope !== 'string') throw refuse('its scope is no string');
    // Ignoring either would give more than the provider has allowed.
    if (cnf || authorization_details) throw refuse('cnf and authorization_details are unsupported');
    return {
      clientId: claims.client_id,
      issuerHost: new URL(issuer).host,
      scopes: scope === undefined ? undefined : scopesIn(scope),
      use: async () => {
        await this.#useOnce(`identity ${issuer} `, claims, refuse);
        const subject = await accounts.subjectFrom(() => options.enterprise?.subject(claims));
        if (subject === undefined) throw refuse('its user has no access to this server');
        return subject;
      },
    };
  }

  async #useOnce(issuer: string, claims: JWTPayload, refuse: Refuse): Promise<void> {
    const id = createHash('sha256').update(`${issuer}${claims.jti}`).digest('base64url');
    // The record outlasts the assertion on a replica whose clock is behind, too.
    const record = { expiresAt: endOf(claims) + 2 * CLOCK_SKEW_MS };
    if (await this.#used.update(id, (used) => (used ? undefined : record))) return;
    throw refuse('it was already used');
  }

  async #accepts(issuer: string): Promise<boolean> {
    const { issuers = [] } = this.server.options.enterprise ?? {};
    if (typeof issuers !== 'function') return issuers.includes(issuer);
    return (await insideAround(this.server.runtime, 'issuers', () => issuers(issuer))) === true;
  }

  /** A stranger chose the URL of a client's keys, so they are fetched as its document is. */
  #keysOfClient({ jwksUri, keys }: Client): IssuerKeys {
    return this.#keysOf(JSON.stringify([jwksUri, keys]), 'a client', async () => {
      if (jwksUri === undefined) return { keys };
      const { status, body } = await this.server.clients.fetchPublished(jwksUri);
      return status === 200 ? parseObject(body) : undefined;
    });
  }

  #keysOf(id: string, issuer: string, download: DownloadKeys): IssuerKeys {
    const keys = this.#keys.get(id) ?? new IssuerKeys(issuer, download);
    this.#keys.set(id, keys);
    return keys;
  }
}

type Refuse = (why: string) => OAuthError;

/** What both kinds of assertion need. `signed` is a string if the signature's check has failed. */
function checked(signed: Signed | string, refuse: Refuse): Signed {
  if (typeof signed === 'string') throw refuse(signed);
  const { jti } = signed.payload;
  if (typeof jti !== 'string' || !jti) throw refuse('its jti is missing');
  const leftMs = endOf(signed.payload) - Date.now();
  if (leftMs < -CLOCK_SKEW_MS || leftMs > MAX_LIFE_MS + CLOCK_SKEW_MS) {
    throw refuse('it must be used within an hour of its iat, or with none, of its exp');
  }
  return signed;
}

/** Until when an assertion is accepted. RFC 7523, 3 lets a server refuse an old one. */
function endOf({ exp = 0, iat = Infinity }: JWTPayload): number {
  return Math.min(exp * 1000, iat * 1000 + MAX_LIFE_MS);
}
