// Nest's router fills only the parameters that it knows. So a route's `McpContext` is declared to it
// as one of `@HostParam()`, which no pipe sees and no client can set, and is undefined over REST.
import type { Type } from '@nestjs/common';
import { McpContext } from '../../core/call/context.js';
import { markedParameters } from '../../nest/decorators/parameter.decorator.js';
import { ROUTE_ARGS_METADATA, RouteParamtypes } from '../../nest/internals/metadata.js';
import type { Handler } from '../providers/nest-binding.js';
import { CONTEXT_HOST_PARAM, ownerOf } from '../providers/parameters.js';

/** Call it before Nest registers the route. A resolver names another of Nest's parameters. */
export function declareContextParameters(
  type: Type,
  methodName: string,
  paramtype: number = RouteParamtypes.HOST,
  data: PropertyKey = CONTEXT_HOST_PARAM,
): void {
  const owner = ownerOf(type.prototype, methodName);
  const types: unknown[] = Reflect.getOwnMetadata('design:paramtypes', owner, methodName) ?? [];
  const marked = markedParameters(owner, methodName);
  for (let index = 0; index < Math.max(types.length, marked.length); index++) {
    if (types[index] !== McpContext && marked[index]?.kind !== 'context') continue;
    const recorded: Record<string, { index: number }> =
      Reflect.getMetadata(ROUTE_ARGS_METADATA, type, methodName) ?? {};
    if (Object.values(recorded).some((each) => each.index === index)) continue;
    const parameter = { index, data, pipes: [] };
    const all = { ...recorded, [`${paramtype}:${index}`]: parameter };
    Reflect.defineMetadata(ROUTE_ARGS_METADATA, all, type, methodName);
  }
}

export function supplyContext(
  { parameters }: Handler,
  request: { hosts?: object },
  value: McpContext,
): void {
  if (!parameters.some(({ kind }) => kind === 'context')) return;
  request.hosts = Object.defineProperty({ ...request.hosts }, CONTEXT_HOST_PARAM, { value });
}
