// The two ways by which a verified caller gets past the app's own login: with the app's credential,
// or by skipping its login guards.
import { unescape } from 'node:querystring';
import { isSet } from 'node:util/types';
import type { CanActivate, ExecutionContext } from '@nestjs/common';
import { cookiesIn, type Credentials } from '../../core/call/credentials.js';
import { headerOf, type Headers } from '../../core/protocol/mirrored-headers.js';
import type { McpRequest } from '../../core/protocol/principal.js';
import { isLiteral } from '../../core/schema/schema.js';
import { rawOf, withFields } from '../../nest/internals/overlay.js';

/** The methods that a subclass may override, while its login is still skipped. */
const OWN_CHECKS = new Set(['constructor', 'canActivate', 'handleRequest']);

/** The execution contexts of verified callers, each with the guards that its server replaces. */
const skipped = new WeakMap<ExecutionContext, readonly Function[]>();
const wrapped = new WeakSet<object>();

/**
 * Puts the app's credential on one invocation's view of the request. The app's middleware has seen
 * only the caller's own, so the cookies that it parsed are replaced too.
 */
export async function showCredentials(credentials: Credentials, view: McpRequest): Promise<void> {
  const headers = await credentials.replaceIn(view.headers);
  const cookies = cookiesIn(headerOf(headers, 'cookie') ?? '');
  const raw = rawOf(view);
  const distinct = Object.entries(headers).map(([name, value = []]) => [name, [value].flat()]);
  const views = {
    headers,
    rawHeaders: headerLines(headers),
    headersDistinct: Object.fromEntries(distinct),
  };
  const fields = {
    ...views,
    cookies: Object.fromEntries(cookies.map(([name, value]) => [name, unescape(value)])),
    signedCookies: {},
    ...(raw !== view && { raw: withFields(raw, views) }),
  };
  // They are not enumerable, so they are not copied to the request itself with what guards add.
  for (const [name, value] of Object.entries(fields)) {
    Object.defineProperty(view, name, { value, writable: true, configurable: true });
  }
}

/** Names and values in turn, as in `rawHeaders`. */
export function headerLines(headers: Headers): string[] {
  const lines: string[] = [];
  for (const name in headers) {
    const value = headers[name] ?? [];
    if (Array.isArray(value)) for (const each of value) lines.push(name, each);
    else lines.push(name, String(value));
  }
  return lines;
}

/** The guards to run for a verified caller, who skips the login guards of these classes. */
export function skipLogin(guards: CanActivate[], types: readonly Function[]): CanActivate[] {
  if (types.length === 0) return guards;
  const marker: CanActivate = { canActivate: (context) => Boolean(skipped.set(context, types)) };
  return [marker, ...guards.filter((guard) => !types.includes(guard.constructor))];
}

/**
 * Replaces a login guard at its class's `canActivate`, for a verified caller alone. So a subclass
 * that calls `super` keeps its own checks.
 */
export function replaceGuard(type: Function): void {
  const prototype: Partial<CanActivate> | undefined = type.prototype;
  if (!prototype?.canActivate || wrapped.has(prototype)) return;
  wrapped.add(prototype);
  const login: Function = Object(prototype).canActivate;
  function canActivate(this: object, context: ExecutionContext, ...rest: unknown[]): unknown {
    const own = skipped.get(context)?.includes(type) ? overridesOf(this, type) : undefined;
    // A subclass that configures the login, or overrides a step of it, would lose that check.
    const addsChecks = own?.some((name) => name !== 'constructor') && !hasSettings(this);
    const isSkipped = addsChecks || this.constructor === type;
    if (!own || !isSkipped || !own.every((name) => OWN_CHECKS.has(name))) {
      return login.call(this, context, ...rest);
    }
    if (!own.includes('handleRequest')) return true;
    // Passport's guard shows this method the user that it has found, and keeps what it returns.
    const guard = Object(this);
    const request = guard.getRequest?.(context) ?? context.switchToHttp().getRequest();
    const judged = guard.handleRequest(null, request.user, undefined, context);
    return Promise.resolve(judged).then((user) => Boolean((request.user = user)));
  }
  Object.assign(prototype, { canActivate });
}

/** The methods of `type` that the class of `guard` overrides. */
function overridesOf(guard: object, type: Function): string[] {
  const names: string[] = [];
  let holder: object | null = Object.getPrototypeOf(guard);
  for (; holder && holder !== type.prototype; holder = Object.getPrototypeOf(holder)) {
    names.push(...Object.getOwnPropertyNames(holder).filter((name) => name in type.prototype));
  }
  return names;
}

/** Passport's guard has `options`, which configure only the login. */
function hasSettings(guard: object): boolean {
  return Object.entries(guard).some(([name, value]) => name !== 'options' && isSetting(value));
}

/** Whether a guard's field is a setting, such as a role, and not a provider that it injects. */
function isSetting(value: unknown): boolean {
  if (typeof value !== 'object') return value !== undefined;
  if (Array.isArray(value) || isSet(value)) return true;
  return value !== null && isLiteral(value) && Object.keys(value).length > 0;
}
