import type { CanActivate } from '@nestjs/common';

/**
 * Whether a guard only counts requests. `@nestjs/throttler` is no dependency, so its guard is known
 * by name. A subclass with a `canActivate` of its own may decide more, and is not taken for one.
 */
export function isThrottler(guard: CanActivate): boolean {
  let owner: object | null = guard;
  while (owner && !Object.hasOwn(owner, 'canActivate')) owner = Object.getPrototypeOf(owner);
  return owner?.constructor?.name === 'ThrottlerGuard';
}
