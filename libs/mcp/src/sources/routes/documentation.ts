// Reads what @nestjs/swagger and its CLI plugin leave on a route, without importing either.
import { isObject, type JsonObject } from '../../core/protocol/json.js';
import { lineageOf } from '../../core/schema/dto-class.js';
import { pluginMetadataOf } from '../../core/schema/dto/swagger.js';
import type { Target } from '../../nest/internals/execution.js';

/** The summary and the description of `@ApiOperation()`, or those that the plugin read in comments. */
export function documentedPurpose(
  { type, method }: Target,
  methodName: string,
): string | undefined {
  const operation: unknown = Reflect.getMetadata('swagger/apiOperation', method);
  // With SWC, `loadPluginMetadata()` leaves them here, until `createDocument()` applies them.
  const loaded = lineageOf(type).map((owner) => pluginMetadataOf(owner)[methodName]);
  const { summary, description }: JsonObject = Object.assign({}, ...loaded, operation);
  const texts = [summary, description].filter((text) => typeof text === 'string' && text !== '');
  return [...new Set(texts)].join('\n\n') || undefined;
}

/** Whether `@ApiExcludeEndpoint()` or `@ApiExcludeController()` hides the route. */
export function isExcluded({ type, method }: Target): boolean {
  return (
    Reflect.getMetadata('swagger/apiExcludeEndpoint', method)?.disable === true ||
    Reflect.getMetadata('swagger/apiExcludeController', type)?.[0] === true
  );
}

/** The options of each `@ApiParam()`, `@ApiQuery()`, `@ApiBody()` or `@ApiHeader()`, the class's first. */
export function documentedParameters(
  target: Target,
  location: 'path' | 'query' | 'body' | 'header',
): JsonObject[] {
  return [...recorded(target, 'apiHeaders'), ...recorded(target, 'apiParameters')]
    .filter(isObject)
    .filter((parameter) => parameter.in === location);
}

/** The media types of `@ApiConsumes()`. */
export function documentedMediaTypes(target: Target): string[] {
  return recorded(target, 'apiConsumes').map(String);
}

/** The names of the headers that any `@ApiResponse()` lists. */
export function documentedResponseHeaders(target: Target): string[] {
  return recorded(target, 'apiResponse')
    .flatMap((byStatus) => Object.values(Object(byStatus)))
    .flatMap((response) => Object.keys(Object(Object(response).headers)));
}

function recorded({ type, method }: Target, key: string): unknown[] {
  return [type, method].flatMap((holder) => Reflect.getMetadata(`swagger/${key}`, holder) ?? []);
}

/** A type may be given lazily, and as `[Type]`. */
export function documentedType({ type, isArray }: JsonObject): { type: unknown; isArray: boolean } {
  const isLazy = typeof type === 'function' && (!type.prototype || type.name === 'type');
  const given: unknown = isLazy ? Reflect.apply(type, undefined, []) : type;
  return { type: [given].flat()[0], isArray: isArray === true || Array.isArray(given) };
}
