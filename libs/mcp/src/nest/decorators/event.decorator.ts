import type { Type } from '@nestjs/common';
import { isDtoClass } from '../../core/schema/dto-class.js';
import { type McpEventOptions, METHOD_NAME } from '../../extensions/events/event-entry.js';
import { ROUTE_ARGS_METADATA } from '../internals/metadata.js';
import { checkCalled, declare, methodLabel } from './declarations.js';
import { markedParameters } from './parameter.decorator.js';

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
