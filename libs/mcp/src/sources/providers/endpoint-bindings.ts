import type { Type } from '@nestjs/common';
import type { Binding } from '../../core/call/binding.js';
import type { Declaration } from '../../core/catalog/entry-options.js';
import type { McpHandler } from '../../nest/mcp-server.js';
import { type Enhancers, NO_ENHANCERS } from './enhancers.service.js';
import { callbackNames } from './provider-source.js';
import { type Handler, NestBinding } from './nest-binding.js';
import { INPUT_AND_CONTEXT } from './parameters.js';

/**
 * `endpoint` has the guards from `decorators`, which run on every request. `fallback` has the app's
 * global guards with the endpoint's metadata, for a request that uses no entry.
 */
export async function endpointBindings(
  decorators: readonly MethodDecorator[],
  enhancers: Enhancers,
): Promise<{ endpoint: Binding; fallback: Binding }> {
  // Each server gets a class of its own, because decorators write to it.
  const handler = standInHandler(class McpController {}, 'handle', () => {});
  const { type, method } = handler;
  const descriptor = { value: method, writable: true, configurable: true };
  Object.defineProperty(type.prototype, 'handle', descriptor);
  for (const decorate of decorators) decorate(type.prototype, 'handle', descriptor);
  // A guard may look for its metadata on the class alone.
  for (const key of Reflect.getOwnMetadataKeys(method)) {
    Reflect.defineMetadata(key, Reflect.getOwnMetadata(key, method), type);
  }
  const own = await enhancers.declaredOn([method], enhancers.importer);
  if (own.interceptors.length + own.pipes.length > 0) {
    throw new Error('McpModule: "decorators" can\'t add interceptors or pipes. Use "around".');
  }
  return {
    endpoint: new NestBinding(handler, () => own, enhancers, 'endpoint'),
    fallback: new NestBinding(
      handler,
      () => enhancers.withGlobals(NO_ENHANCERS),
      enhancers,
      'fallback',
    ),
  };
}

/** An entry that was added at run time has the global enhancers, and no metadata. */
export function functionBinding(
  place: string,
  declaration: Declaration,
  run: McpHandler<never>,
  enhancers: Enhancers,
): Binding {
  if (typeof run !== 'function') throw new Error(`${place}: its handler must be a function.`);
  if (callbackNames(declaration).length > 0) {
    throw new Error(`${place}: it has no provider, so "complete" and "list" must be functions.`);
  }
  const handler = standInHandler(AddedAtRunTime, declaration.options.name, run);
  return new NestBinding(handler, () => enhancers.withGlobals(NO_ENHANCERS), enhancers);
}

class AddedAtRunTime {}

/** The method is named, since a throttler counts by the names of class and method. */
function standInHandler(type: Type, name: string, run: McpHandler<never>): Handler {
  const method = Object.defineProperty((): void => {}, 'name', { value: name });
  return {
    type,
    method,
    host: { instance: { run } },
    methodName: 'run',
    parameters: INPUT_AND_CONTEXT,
  };
}
