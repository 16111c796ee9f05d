import type { Type } from '@nestjs/common';
import type { Binding } from '../../core/call/binding.js';
import type { Declaration } from '../../core/catalog/entry-options.js';
import type { Framework } from '../../core/methods/runtime.js';
import { ENHANCER_KEYS } from '../../nest/internals/metadata.js';
import type { McpHandler } from '../../nest/mcp-server.js';
import { type Enhancers, NO_ENHANCERS, type Pipeline } from './enhancers.service.js';
import { callbackNames } from './provider-source.js';
import { type Handler, NestBinding } from './nest-binding.js';
import { INPUT_AND_CONTEXT } from './parameters.js';
import { isThrottler } from './throttlers.js';

/** What a throttler or Swagger keeps on a handler says nothing of who may use it. */
const NOT_ABOUT_ACCESS = /^(THROTTLER:|swagger\/)/;

/** Binds what `decorators` put on the endpoint. `Framework` says what each binding is for. */
export async function endpointBindings(
  decorators: readonly MethodDecorator[],
  enhancers: Enhancers,
): Promise<Pick<Framework, 'endpoint' | 'fallback' | 'endpointRules'>> {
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
  const globals = enhancers.withGlobals(NO_ENHANCERS);
  // A throttler counts the entry's own pass.
  const guards = globals.guards.filter((ref) => !isThrottler(ref.instance ?? ref.wrapper.metatype));
  const rule = Reflect.getOwnMetadataKeys(method).find(
    (key) => !Object.values(ENHANCER_KEYS).includes(key) && !NOT_ABOUT_ACCESS.test(String(key)),
  );
  if (rule && guards.length + own.guards.length === 0 && enhancers.replacedGuards.isEmpty) {
    throw new Error(
      `McpModule: "decorators" set the metadata "${String(rule)}", but no guard on the endpoint ` +
        'reads it, so it would protect nothing. Add UseGuards() with that guard to "decorators".',
    );
  }
  const bind = (pipeline: Pipeline, role: NestBinding['role']): Binding =>
    new NestBinding(handler, () => pipeline, enhancers, role);
  return {
    endpoint: bind(own, 'endpoint'),
    fallback: bind(globals, 'fallback'),
    endpointRules: rule && guards.length > 0 ? bind({ ...globals, guards }, 'fallback') : undefined,
  };
}

/** An entry that was added at run time has the global enhancers, and no metadata. */
export function functionBinding(
  declaredAt: string,
  declaration: Declaration,
  run: McpHandler<never>,
  enhancers: Enhancers,
): Binding {
  if (typeof run !== 'function') throw new Error(`${declaredAt}: its handler must be a function.`);
  if (callbackNames(declaration).length > 0) {
    throw new Error(
      `${declaredAt}: it has no provider, so "complete" and "list" must be functions.`,
    );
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
