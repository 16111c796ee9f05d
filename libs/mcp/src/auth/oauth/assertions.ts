import { hash } from 'node:crypto';
import type { JWTPayload } from 'jose';
import { LRUCache } from 'lru-cache';
import * as is from '../../core/protocol/rules.js';
import { IssuerKeys, type KeyOptions, type Signed } from '../jwt/issuer-keys.js';
import { parseObject, requireSecureUrl, unverifiedClaims } from '../jwt/provider.js';
import type { Client } from './clients.js';
import { invalidClient, invalidGrant, type OAuthError } from './http.js';
import type { OAuthServer } from './oauth-server.js';

const CLOCK_SKEW_MS = 15_000;
/** A used assertion is remembered while it could be used again, so that time must be bounded. */
const MAX_LIFE_MS = 3_600_000;
const ID_JAG = 'oauth-id-jag+jwt';

/** An identity provider's word that a client may act for a user, with `scope` at most. */
type Identity = JWTPayload & { readonly iss: string; readonly scope?: string };
export type Assertions = ReturnType<typeof assertionsOf>;
type Refuse = (why: string) => OAuthError;

const refuseClient: Refuse = (why) => invalidClient(`The client_assertion is refused: ${why}.`);
const refuseGrant: Refuse = (why) => invalidGrant(`The assertion is refused: ${why}.`);

/** Verifies the JWTs of RFC 7523: those that authenticate a client, and those that are a grant. */
export function assertionsOf({ options, site, vault, accounts, clients }: OAuthServer) {
  const usedIds = vault('assertion');
  const keysById = new LRUCache<string, IssuerKeys>({ max: 1000 });

  async function checkClient(client: Client, assertion: string): Promise<void> {
    if (!client.methods.includes('private_key_jwt')) throw refuseClient('the client has no keys');
    const verifying = keysOfClient(client).verify(assertion);
    const signed = await verifying.catch(() => "the client's keys are unusable");
    const claims = checked(signed, refuseClient, [site.url('token'), site.url('revoke')]);
    if (claims.iss !== client.clientId || claims.sub !== client.clientId) {
      throw refuseClient('its iss and sub must be the client_id');
    }
    await useOnce(client.clientId, claims, refuseClient);
  }

  /** Reads an Identity Assertion JWT Authorization Grant. */
  async function readIdentity(assertion: string, clientId: string): Promise<Identity> {
    const { iss } = unverifiedClaims(assertion);
    if (typeof iss !== 'string' || !(await accepts(iss))) {
      throw refuseGrant('it is no JWT of an issuer that this server accepts');
    }
    requireSecureUrl('An issuer that "enterprise.issuers" accepts', iss);
    const claims = checked(await keysOf(iss).verify(assertion, ID_JAG), refuseGrant);
    const { aud, sub, iat, resource = site.resource, scope } = claims;
    if ([aud].flat().length > 1) throw refuseGrant('its aud must have one item');
    if (![resource].flat().some((each) => typeof each === 'string' && site.isResource(each))) {
      throw refuseGrant(`its resource must be ${site.resource}`);
    }
    if (typeof sub !== 'string' || !sub) throw refuseGrant('its sub is missing');
    if (iat === undefined || iat * 1000 > Date.now() + CLOCK_SKEW_MS) {
      throw refuseGrant('its iat is missing, or in the future');
    }
    if (scope !== undefined && !is.text.test(scope)) throw refuseGrant('its scope is no string');
    // Ignoring either would give more than the provider has allowed.
    const unsupported = ['cnf', 'authorization_details'].find((name) => claims[name]);
    if (unsupported) throw refuseGrant(`its ${unsupported} is unsupported`);
    if (claims.client_id !== clientId) throw refuseGrant('it was issued to another client');
    return { ...claims, iss };
  }

  /** Gives the app's id of the user. Throws if the assertion was used before. */
  async function useIdentity(claims: Identity): Promise<string> {
    await useOnce(`identity ${claims.iss} `, claims, refuseGrant);
    const subject = await accounts.subjectFrom(() => options.enterprise?.subject(claims));
    if (subject === undefined) throw refuseGrant('its user has no access to this server');
    return subject;
  }

  /** What both kinds of assertion need. `signed` is a string if the signature's check has failed. */
  function checked(signed: Signed | string, refuse: Refuse, endpoints: string[] = []): JWTPayload {
    if (typeof signed === 'string') throw refuse(signed);
    const { jti, aud } = signed.payload;
    if (typeof jti !== 'string' || !jti) throw refuse('its jti is missing');
    const leftMs = endOf(signed.payload) - Date.now();
    if (leftMs < -CLOCK_SKEW_MS || leftMs > MAX_LIFE_MS + CLOCK_SKEW_MS) {
      throw refuse('it must be used within an hour of its iat, or with none, of its exp');
    }
    const { issuer } = site;
    const [named, ours] = [[aud].flat(), [issuer, `${issuer}/`, ...endpoints]];
    // Any other party that it names could present it here.
    const isOursAlone = named.length > 0 && named.every((each) => each && ours.includes(each));
    if (!isOursAlone) throw refuse(`its aud must be ${issuer} alone`);
    return signed.payload;
  }

  async function useOnce(issuer: string, claims: JWTPayload, refuse: Refuse): Promise<void> {
    const id = hash('sha256', `${issuer}${claims.jti}`, 'base64url');
    // The record outlasts the assertion on a replica whose clock is behind, too.
    const record = { expiresAt: endOf(claims) + 2 * CLOCK_SKEW_MS };
    if (await usedIds.update(id, (used) => (used ? undefined : record))) return;
    throw refuse('it was already used');
  }

  async function accepts(issuer: string): Promise<boolean> {
    const { issuers = [] } = options.enterprise ?? {};
    if (typeof issuers !== 'function') return issuers.includes(issuer);
    return (await accounts.ask('issuers', () => issuers(issuer))) === true;
  }

  /** A stranger chose the URL of a client's keys, so they are fetched as its document is. */
  function keysOfClient({ jwksUri, keys }: Client): IssuerKeys {
    return keysOf(JSON.stringify([jwksUri, keys]), async () => {
      if (jwksUri === undefined) return { keys };
      const { status, body } = await clients.fetchPublished(jwksUri);
      return status === 200 ? parseObject(body) : undefined;
    });
  }

  function keysOf(id: string, download?: KeyOptions['download']): IssuerKeys {
    const keys = keysById.get(id) ?? new IssuerKeys(id, { clockSkewMs: CLOCK_SKEW_MS, download });
    keysById.set(id, keys);
    return keys;
  }

  return { checkClient, readIdentity, useIdentity };
}

/** Until when an assertion is accepted. RFC 7523, 3 lets a server refuse an old one. */
function endOf({ exp = 0, iat = Infinity }: JWTPayload): number {
  return Math.min(exp * 1000, iat * 1000 + MAX_LIFE_MS);
}
