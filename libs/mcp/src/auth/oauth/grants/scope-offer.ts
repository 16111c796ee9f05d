export interface ScopeOffer {
  /** What every request to the endpoint needs. */
  readonly base: readonly string[];
  /** What the endpoint and its entries ask for. */
  used(): readonly string[];
  /** Those, and the scopes that only `implies` or `consent.describe` names. */
  all(): readonly string[];
}

/** Scopes that we lack, such as `openid`, are dropped. A host that names none gets the default. */
export function chooseScopes(asked: readonly string[], offer: ScopeOffer): string[] {
  const ours = offer.all().filter((scope) => asked.includes(scope));
  const isDefault = ours.length === 0 && offer.base.length === 0;
  return [...new Set([...offer.base, ...(isDefault ? offer.used() : ours)])];
}
