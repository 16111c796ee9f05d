// The decorators of methods: what they record on a class, and how discovery reads it back.
import type { Type } from '@nestjs/common';
import type { Declaration, McpPromptOptions } from '../../core/catalog/entry-options.js';
import type { McpToolProviderOptions } from '../../core/catalog/tool-provider.js';
import * as is from '../../core/protocol/rules.js';
import { isDtoClass } from '../../core/schema/schema.js';
import { METHOD_NAME, type McpEventOptions } from '../../extensions/events/event-entry.js';
import { ROUTE_ARGS_METADATA } from '../internals/metadata.js';
import type { McpResourceOptions, McpToolOptions } from '../options/module-options.js';
import { type MethodHistory, watchMethod } from './method-history.js';
import { markedParameters } from './parameter.decorator.js';

const DECLARATIONS = 'nest-mcp-server:declarations';
const TOOL_PROVIDER = 'extension:tool provider';

const PROVIDER_RULES: is.OptionRules<McpToolProviderOptions> = {
  by: is.required(is.oneOf('tenant', 'caller')),
  ttlMs: is.integerFrom(0),
};

export interface Declared {
  readonly methodName: string;
  readonly history?: MethodHistory;
  readonly declaration: Declaration;
  /** Whether the decorator was given a name. */
  readonly isNamed: boolean;
}

/** Makes a provider's method, or a controller's route, a tool that a model can call. */
export function McpTool(options?: McpToolOptions): MethodDecorator;
export function McpTool(options: McpToolOptions = {}, key?: unknown): MethodDecorator {
  checkCalled('McpTool', options, key);
  return declare(options, (name) => ({ kind: 'tool', options: { ...options, name } }));
}

/** Makes a method a resource. It returns text, bytes or data; `null` means not found. */
export function McpResource(options: McpResourceOptions): MethodDecorator;
export function McpResource(options: McpResourceOptions, key?: unknown): MethodDecorator {
  checkCalled('McpResource', options, key);
  return declare(options, (name) => ({ kind: 'resource', options: { ...options, name } }));
}

/** Makes a method a prompt that a user can pick. It returns text or `{ messages }`. */
export function McpPrompt(options?: McpPromptOptions): MethodDecorator;
export function McpPrompt(options: McpPromptOptions = {}, key?: unknown): MethodDecorator {
  checkCalled('McpPrompt', options, key);
  return declare(options, (name) => ({ kind: 'prompt', options: { ...options, name } }));
}

/**
 * Declares an event that agents can subscribe to, and that `McpServer.emit` sends. The method gets
 * `(input, payload, ctx)`, and says whether this subscriber gets this event.
 */
export function McpEvent(options: McpEventOptions): MethodDecorator;
export function McpEvent(options: McpEventOptions, key?: unknown): MethodDecorator {
  checkCalled('McpEvent', options, key);
  return declare(options, (_name, prototype, methodName) => {
    checkEventParameters(prototype, methodName);
    const [first]: Type[] = Reflect.getMetadata('design:paramtypes', prototype, methodName) ?? [];
    const input = options.input ?? (isDtoClass(first) ? first : undefined);
    return { kind: 'extension:event', options: { ...options, input, [METHOD_NAME]: methodName } };
  });
}

/**
 * Makes a method `(ctx) => McpProvidedTool[]` the source of a tenant's or a caller's own tools.
 * The method's guards decide who gets them, and run on each call of one.
 */
export function McpToolProvider(options: McpToolProviderOptions): MethodDecorator {
  return declare({}, (name) => {
    is.checkOptions(options, PROVIDER_RULES);
    return { kind: TOOL_PROVIDER, options: { ...options, name } };
  });
}

export function isToolProvider(
  declaration: Declaration,
): declaration is Declaration & { options: McpToolProviderOptions } {
  return declaration.kind === TOOL_PROVIDER;
}

/**
 * What a class declares. Inherited methods count too. As with a route, an override needs the
 * decorator again: it has lost the guards of the method that it replaces.
 */
export function declarationsOf(prototype: object | null): Declared[] {
  if (!prototype || prototype === Object.prototype) return [];
  return declarationsOf(Object.getPrototypeOf(prototype))
    .filter(({ methodName }) => !Object.hasOwn(prototype, methodName))
    .concat(Reflect.getOwnMetadata(DECLARATIONS, prototype) ?? []);
}

/** Makes a decorator that adds its method to what the class declares. */
function declare(
  options: { name?: string },
  declarationFor: (name: string, prototype: object, methodName: string) => Declaration,
): MethodDecorator {
  const track = watchMethod();
  return (prototype, methodName, descriptor) =>
    is.withErrorPrefix(methodLabel(prototype, methodName), () => {
      // A decorator on a static method is given the class in place of its prototype.
      const isStatic = typeof prototype === 'function';
      if (isStatic || typeof methodName !== 'string' || typeof descriptor?.value !== 'function') {
        throw new Error('only an instance method can be served over MCP.');
      }
      if (!is.object.test(options)) {
        throw new Error('its decorator takes an object, such as { name } or { uri }.');
      }
      const declaration = declarationFor(options.name ?? methodName, prototype, methodName);
      const history = track(prototype, methodName, descriptor);
      const all: Declared[] = Reflect.getOwnMetadata(DECLARATIONS, prototype) ?? [];
      all.push({ methodName, history, declaration, isNamed: options.name !== undefined });
      Reflect.defineMetadata(DECLARATIONS, all, prototype);
    });
}

/** A decorator that promised another value would leave a filter comparing the wrong things. */
function checkEventParameters(prototype: object, name: string): void {
  const fitting = ['input', undefined, 'context'];
  const isOdd = markedParameters(prototype, name).some(
    (marked, index) => marked && (marked.kind !== fitting[index] || marked.property),
  );
  if (!isOdd && !Reflect.hasOwnMetadata(ROUTE_ARGS_METADATA, prototype.constructor, name)) return;
  throw new Error(
    "an event's method gets (input, payload, ctx), in that order. " +
      'Remove its parameter decorators, and read the caller from ctx.principal.',
  );
}

/** With no parentheses, the factory itself is given the class's prototype and the method's name. */
function checkCalled(decorator: string, holder: object, key: unknown): void {
  if (typeof key !== 'string') return;
  throw new Error(
    `${methodLabel(holder, key)}: @${decorator} needs parentheses: @${decorator}(...).`,
  );
}

function methodLabel(holder: object, key: string | symbol): string {
  return `${typeof holder === 'function' ? holder.name : holder.constructor.name}.${String(key)}`;
}
