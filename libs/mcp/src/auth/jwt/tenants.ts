// Microsoft Entra ID names the issuer of all its tenants with a placeholder for the tenant's id.
import type { JsonObject } from '../../core/protocol/json.js';

const PLACEHOLDER = '{tenantid}';
const GUID = /^[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}$/i;

export function isMultiTenant(issuer: string): boolean {
  return issuer.includes(PLACEHOLDER);
}

/** The address of an issuer's metadata. That of a multi-tenant issuer is under `common`. */
export function metadataBase(issuer: string): string {
  return issuer.replace(PLACEHOLDER, 'common');
}

/** The token's tenant, if its `iss` is the multi-tenant `issuer` filled in with its own `tid`. */
export function tenantUnder(issuer: string, { iss, tid }: JsonObject): string | undefined {
  if (typeof tid !== 'string' || !GUID.test(tid)) return undefined;
  return issuer.replace(PLACEHOLDER, tid) === iss ? tid : undefined;
}

export function isServed(tenant: string, tenants: readonly string[] | 'any' = []): boolean {
  return tenants === 'any' || tenants.some((each) => each.toLowerCase() === tenant.toLowerCase());
}

/**
 * Whether the key `kid` may sign for `tenant`. The shared key set also has keys of single tenants,
 * each with its own `issuer`, and such a key must not vouch for another tenant.
 */
export function maySignFor(keys: readonly JsonObject[], kid: unknown, tenant: string): boolean {
  return keys
    .filter((key) => kid === undefined || key.kid === kid)
    .every(
      ({ issuer }) =>
        typeof issuer !== 'string' ||
        issuer.split('/').some((segment) => segment === PLACEHOLDER || segment === tenant),
    );
}
