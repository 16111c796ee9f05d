// Binds what is called as a plain method: a provider's entries, entries that were added at run time,
// and the endpoint itself.
import type { Type } from '@nestjs/common';
import type { Declaration } from '../../core/catalog/entry-options.js';
import type { McpToolProviderOptions, ToolProvider } from '../../core/catalog/tool-provider.js';
import { withLostMetadata } from '../../nest/decorators/method-history.js';
import type { BoundEntry, Candidate, Host } from '../../nest/discovery/explorer.js';
import { hostRef } from '../../nest/internals/container.js';
import { ENHANCER_KEYS } from '../../nest/internals/metadata.js';
import { decidesAccess, type Enhancers, NO_ENHANCERS, type Pipeline } from './enhancers.service.js';
import { type Handler, NestBinding } from './nest-binding.js';
import {
  declaredInput,
  type HandlerParameter,
  INPUT_AND_CONTEXT,
  parametersOf,
} from './parameters.js';

/** What @rekog/mcp-nest's decorators record, which an app may keep when it moves from there. */
const OTHER_MODULES_RULES = ['mcp:scopes-match', 'mcp:roles-match'];

/** What a throttler or Swagger keeps on a handler says nothing of who may use it. */
const NOT_ABOUT_ACCESS = /^(THROTTLER:|swagger\/)/;

class AddedAtRunTime {}

/** A method with its parameters, inside its own enhancers, its class's and the global ones. */
export async function bindHandler(
  { methodName, history, declaration }: Partial<Candidate> & { methodName: string },
  { wrapper, module, prototype, type }: Host,
  enhancers: Enhancers,
  isRoute = false,
): Promise<NestBinding> {
  const method = withLostMetadata(Reflect.get(prototype, methodName), isRoute, history);
  if (OTHER_MODULES_RULES.some((key) => Reflect.hasMetadata(key, method))) {
    throw new Error(
      'its @ToolScopes() or @ToolRoles() would protect nothing. Use "scopes", or a guard.',
    );
  }
  const parameters: HandlerParameter[] = [];
  // The method of a tool provider, or of an extension's entry, is called with fixed arguments.
  if (declaration && !declaration.kind.startsWith('extension:')) {
    for (const parameter of parametersOf(prototype, methodName, method, isRoute)) {
      parameters.push({ ...parameter, pipes: await enhancers.resolve(parameter.pipes, module) });
    }
  }
  const own = await enhancers.declaredOn([type, method], module);
  const handler = { type, method, methodName, host: hostRef(wrapper), parameters };
  return new NestBinding(handler, enhancers.withGlobals(own, isRoute), enhancers);
}

/** Checks a provider's entry, and gives it the input that its parameters show. */
export function providerEntry(
  declaration: Declaration,
  binding: NestBinding,
  host: Host,
): BoundEntry {
  const instance: object = host.wrapper.instance ?? host.prototype;
  const missing = callbackNames(declaration).find(
    (name) => typeof Reflect.get(instance, name) !== 'function',
  );
  if (missing) {
    throw new Error(`it names "${missing}" as a callback, but its class has no such method.`);
  }
  const { kind, options } = declaration;
  const input = options.input ?? declaredInput(kind, binding.handler.parameters);
  return { declaration: withOptions(declaration, { input }), binding };
}

/** The tools of a method with `@McpToolProvider` get its enhancers, which read its metadata. */
export function toolProvider(
  { by, ttlMs }: McpToolProviderOptions,
  binding: NestBinding,
  { wrapper }: Host,
): ToolProvider {
  const isPerRequest = !wrapper.isDependencyTreeStatic() && !wrapper.isDependencyTreeDurable();
  if (isPerRequest && by === 'tenant') {
    throw new Error(
      "its class is request-scoped, so its tools would keep one caller's request for " +
        "the whole tenant. Make the class a singleton or durable, or use by: 'caller'.",
    );
  }
  const { handler, pipeline, app } = binding;
  const { type, method, methodName } = handler;
  const bind = (run: Function): NestBinding =>
    new NestBinding(functionHandler(type, method, run), pipeline, app);
  const declaredAt = `${type.name}.${methodName}`;
  return { by, ttlMs, declaredAt, methodName, schemaOptions: app.schemaOptions, binding, bind };
}

/** An entry that was added at run time has the global enhancers, and no metadata. */
export function bindFunction(
  declaration: Declaration,
  run: Function,
  enhancers: Enhancers,
): NestBinding {
  if (typeof run !== 'function') throw new Error('its handler must be a function.');
  if (callbackNames(declaration).length > 0) {
    throw new Error('it has no provider, so "complete" and "list" must be functions.');
  }
  // The method is named, since a throttler counts by the names of class and method.
  const method = Object.defineProperty((): void => {}, 'name', { value: declaration.options.name });
  const handler = functionHandler(AddedAtRunTime, method, run);
  return new NestBinding(handler, enhancers.withGlobals(NO_ENHANCERS), enhancers);
}

/** Binds what `decorators` put on the endpoint. `Framework` says what each binding is for. */
export async function bindEndpoint(
  decorators: readonly MethodDecorator[],
  enhancers: Enhancers,
): Promise<{ endpoint: NestBinding; fallback: NestBinding; endpointRules?: NestBinding }> {
  // Each server gets a class of its own, because decorators write to it.
  const type = class McpController {};
  const method = Object.defineProperty((): void => {}, 'name', { value: 'handle' });
  const descriptor = { value: method, writable: true, configurable: true };
  Object.defineProperty(type.prototype, 'handle', descriptor);
  for (const decorate of decorators) decorate(type.prototype, 'handle', descriptor);
  const keys = Reflect.getOwnMetadataKeys(method);
  // A guard may look for its metadata on the class alone.
  for (const key of keys) Reflect.defineMetadata(key, Reflect.getOwnMetadata(key, method), type);
  const own = await enhancers.declaredOn([method], enhancers.importer);
  if (own.interceptors.length + own.pipes.length > 0) {
    throw new Error('McpModule: "decorators" can\'t add interceptors or pipes. Use "around".');
  }
  const globals = enhancers.withGlobals(NO_ENHANCERS);
  // A throttler counts the entry's own pass.
  const guards = globals.guards.filter(decidesAccess);
  const rule = keys.find(
    (key) => !Object.values(ENHANCER_KEYS).includes(key) && !NOT_ABOUT_ACCESS.test(String(key)),
  );
  if (rule && guards.length + own.guards.length + enhancers.replacedGuards.length === 0) {
    throw new Error(
      `McpModule: "decorators" set the metadata "${String(rule)}", but no guard on the endpoint ` +
        'reads it, so it would protect nothing. Add UseGuards() with that guard to "decorators".',
    );
  }
  const bind = (pipeline: Pipeline, role: NestBinding['role']): NestBinding =>
    new NestBinding(functionHandler(type, method, method), pipeline, enhancers, role);
  return {
    endpoint: bind(own, 'endpoint'),
    fallback: bind(globals, 'fallback'),
    endpointRules: rule && guards.length > 0 ? bind({ ...globals, guards }, 'fallback') : undefined,
  };
}

/** A handler that calls `run`, while its enhancers read the metadata of `type` and `method`. */
function functionHandler(type: Type, method: Handler['method'], run: Function): Handler {
  const host = { instance: { run } };
  return { type, method, host, methodName: 'run', parameters: INPUT_AND_CONTEXT };
}

/** The names of the methods that an entry gives as its `complete` and `list` callbacks. */
function callbackNames({ options }: Declaration): string[] {
  const complete = 'complete' in options ? Object.values(options.complete ?? {}) : [];
  const callbacks = [...complete, 'list' in options ? options.list : undefined];
  return callbacks.filter((callback) => typeof callback === 'string');
}

function withOptions<D extends Declaration>(declaration: D, options: Partial<D['options']>): D {
  return { ...declaration, options: { ...declaration.options, ...options } };
}
