// Reads what @nestjs/swagger and its CLI plugin leave on a route, without importing either.
import { isObject, type JsonObject } from '../../core/protocol/json.js';
import { lineageOf } from '../../core/schema/schema.js';
import { pluginMetadataOf } from '../../core/schema/dto/swagger.js';
import type { Target } from '../../nest/internals/execution.js';
import type { Handler } from '../providers/nest-binding.js';

/** Headers that prove who the caller is, or hold what a gateway says of the caller. */
const CREDENTIAL =
  /auth|cookie|token|jwt|bearer|secret|pass(word|code|phrase)|credential|session|signature|hmac|[cx]srf|cert|otp|(?<!idempoten(cy|ce|t)[-_]?)key|user|role|permission|scope|admin|email|impersonat|principal|identity/i;
/** Headers that describe the message, its connection or its way here. */
const OF_THE_TRANSPORT =
  /^(content-|mcp-|proxy-|sec-|cf-|x-(forwarded|real|original|client-ip|(http-)?method)|(forwarded|via|host|origin|referer|accept|accept-encoding|range|te|trailer|transfer-encoding|connection|keep-alive|expect|upgrade)$)/i;

/** The summary and the description of `@ApiOperation()`, or those that the plugin read in comments. */
export function documentedPurpose({ type, method, methodName }: Handler): string | undefined {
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

/** The required headers that a model may set. `fixed` has those that the tool sets itself. */
export function requiredHeaders(target: Target, fixed: object): JsonObject[] {
  return documentedParameters(target, 'header').filter(({ name, required }) => {
    if (required !== true || typeof name !== 'string' || name.toLowerCase() in fixed) return false;
    return !CREDENTIAL.test(name) && !OF_THE_TRANSPORT.test(name);
  });
}

/** The media types of `@ApiConsumes()`. */
export function documentedMediaTypes(target: Target): string[] {
  return recorded(target, 'apiConsumes').map(String);
}

/** The headers that any `@ApiResponse()` lists and a model may read, in lower case. */
export function documentedResponseHeaders(target: Target): string[] {
  return recorded(target, 'apiResponse')
    .flatMap((byStatus) => Object.values(Object(byStatus)))
    .flatMap((response) => Object.keys(Object(Object(response).headers)))
    .filter((name) => !CREDENTIAL.test(name))
    .map((name) => name.toLowerCase());
}

function recorded({ type, method }: Target, key: string): unknown[] {
  return [type, method].flatMap((holder) => Reflect.getMetadata(`swagger/${key}`, holder) ?? []);
}
