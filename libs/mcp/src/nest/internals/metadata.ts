// The keys under which Nest's decorators record what they were given.
import type { RequestMethod, Type } from '@nestjs/common';
// A named import of a key that is gone would fail before `check.ts` could say what to do.
import * as keys from '@nestjs/common/constants.js';
import { MetadataScanner } from '@nestjs/core';

export { RouteParamtypes } from '@nestjs/common/enums/route-paramtypes.enum.js';

export const { FILTER_CATCH_EXCEPTIONS, PATH_METADATA, ROUTE_ARGS_METADATA } = keys;

/** Each of these keys holds a list, to which `@UseGuards()` and its like append. */
export const ENHANCER_KEYS = {
  guards: keys.GUARDS_METADATA,
  interceptors: keys.INTERCEPTORS_METADATA,
  pipes: keys.PIPES_METADATA,
  filters: keys.EXCEPTION_FILTERS_METADATA,
} as const;

/** The classes and instances that `@UseGuards()` or its like has put on these classes and methods. */
export function enhancersOn<T>(holders: readonly object[], kind: keyof typeof ENHANCER_KEYS): T[] {
  return holders.flatMap((holder) => Reflect.getMetadata(ENHANCER_KEYS[kind], holder) ?? []);
}

/** The keys that tell Nest's router where to serve a method. */
export const ADDRESS_KEYS = [
  keys.METHOD_METADATA,
  keys.PATH_METADATA,
  keys.VERSION_METADATA,
] as const;

/** The keys of `@Header()` and `@HttpCode()`, which shape only a REST response. */
export const RESPONSE_KEYS = [keys.HEADERS_METADATA, keys.HTTP_CODE_METADATA] as const;

/** The metadata of the decorators that make a route more than a request and a value. */
export const ROUTE_EXTRAS = { render: keys.RENDER_METADATA, sse: keys.SSE_METADATA } as const;

/** These packages record their parameters under the same key and numbers as a route's. */
const OTHER_HANDLERS = [
  ['microservices:pattern', "a microservice's handler"],
  ['websockets:message_mapping', "a gateway's handler"],
] as const;

/** What a method is, in words, if Nest serves it by other means than a route. */
export function otherHandlerKind(method: object): string | undefined {
  return OTHER_HANDLERS.find(([key]) => Reflect.hasMetadata(key, method))?.[1];
}

/** The path that `RouterModule` has given a module in the app with this id. */
export function modulePathOf(module: object, applicationId: string): string | undefined {
  return (
    Reflect.getMetadata(keys.MODULE_PATH + applicationId, module) ??
    Reflect.getMetadata(keys.MODULE_PATH, module)
  );
}

/** What `@Get()` and its like have recorded. */
export function requestMethodOf(method: object): RequestMethod | undefined {
  return Reflect.getMetadata(keys.METHOD_METADATA, method);
}

export function routeMethodsOf({ prototype }: Type): string[] {
  const names = new MetadataScanner().getAllMethodNames(prototype);
  return names.filter((name) => requestMethodOf(Reflect.get(prototype, name)) !== undefined);
}

/** Whether the compiler has emitted no types for the method's parameters. */
export function lacksMetadata(method: { prototype: object; methodName: string }): boolean {
  return !Reflect.hasMetadata('design:paramtypes', method.prototype, method.methodName);
}
