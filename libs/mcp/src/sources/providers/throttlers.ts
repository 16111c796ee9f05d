/**
 * Whether a guard, or its class, only counts requests. `@nestjs/throttler` is no dependency, so its guard is known
 * by name. A subclass with a `canActivate` of its own may decide more, and is not taken for one.
 */
export function isThrottler(guard: object | null): boolean {
  let owner: object | null = typeof guard === 'function' ? guard.prototype : guard;
  while (owner && !Object.hasOwn(owner, 'canActivate')) owner = Object.getPrototypeOf(owner);
  return owner?.constructor?.name === 'ThrottlerGuard';
}
