import type { Type } from '@nestjs/common';
import type { McpPromptOptions } from '../../core/catalog/entry-options.js';
import { isDtoClass } from '../../core/schema/dto-class.js';
import { METHOD_NAME, type McpEventOptions } from '../../extensions/events/event-entry.js';
import { ROUTE_ARGS_METADATA } from '../internals/metadata.js';
import type { McpResourceOptions, McpToolOptions } from '../options/entry-options.js';
import { checkCalled, declare, methodLabel } from './declarations.js';
import { markedParameters } from './parameter.decorator.js';

/** Makes a provider's method, or a controller's route, a tool that a model can call. */
export function McpTool(options?: McpToolOptions): MethodDecorator;
export function McpTool(options: McpToolOptions = {}, key?: unknown): MethodDecorator {
  checkCalled('McpTool', options, key);
  return declare(options, (name) => ({ kind: 'tool', options: named(options, name) }));
}

/** Makes a method a resource. It returns text, bytes or data; `null` means not found. */
export function McpResource(options: McpResourceOptions): MethodDecorator;
export function McpResource(options: McpResourceOptions, key?: unknown): MethodDecorator {
  checkCalled('McpResource', options, key);
  return declare(options, (name) => ({ kind: 'resource', options: named(options, name) }));
}

/** Makes a method a prompt that a user can pick. It returns text or `{ messages }`. */
export function McpPrompt(options?: McpPromptOptions): MethodDecorator;
export function McpPrompt(options: McpPromptOptions = {}, key?: unknown): MethodDecorator {
  checkCalled('McpPrompt', options, key);
  return declare(options, (name) => ({ kind: 'prompt', options: named(options, name) }));
}

function named<Options extends { name?: string }>(
  options: Options,
  methodName: string,
): Options & { name: string } {
  return { ...options, name: options.name ?? methodName };
}

/**
 * Declares an event that agents can subscribe to, and that `McpServer.emit` sends. The method gets
 * `(input, payload, ctx)`, and says whether this subscriber gets this event.
 */
export function McpEvent(options: McpEventOptions): MethodDecorator;
export function McpEvent(options: McpEventOptions, key?: unknown): MethodDecorator {
  checkCalled('McpEvent', options, key);
  return (prototype, name, descriptor) =>
    declare(options, (methodName) => {
      checkParameters(prototype, methodName);
      const [first]: Type[] = Reflect.getMetadata('design:paramtypes', prototype, name) ?? [];
      const input = options.input ?? (isDtoClass(first) ? first : undefined);
      return { kind: 'extension:event', options: { ...options, input, [METHOD_NAME]: methodName } };
    })(prototype, name, descriptor);
}

/** A decorator that promised another value would leave a filter comparing the wrong things. */
function checkParameters(prototype: object, name: string): void {
  const fitting = ['input', undefined, 'context'];
  const isOdd = markedParameters(prototype, name).some(
    (marked, index) =>
      marked && (marked.kind !== fitting[index] || ('property' in marked && marked.property)),
  );
  if (!isOdd && !Reflect.hasOwnMetadata(ROUTE_ARGS_METADATA, prototype.constructor, name)) return;
  throw new Error(
    `${methodLabel(prototype, name)}: an event's method gets (input, payload, ctx), in that order. ` +
      'Remove its parameter decorators, and read the caller from ctx.principal.',
  );
}
