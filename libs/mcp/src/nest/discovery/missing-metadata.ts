// esbuild and tsx compile decorators, but emit no types for them. An entry that states its `input`
// and marks its parameters needs none, so their absence is no error in itself.
import type { Log } from '../../core/call/log.js';
import { markedParameters } from '../decorators/parameter.decorator.js';
import type { Module } from '../internals/container.js';
import { requestMethodOf } from '../internals/metadata.js';
import { type DeclaredMethod, declaredMethods } from './declared-methods.js';
import type { DiscoveredEntry } from './explorer.service.js';

/** Adds the likely cause to a boot error about a method that has no decorator metadata. */
export function explainMissingMetadata(error: unknown, modules: Iterable<Module>): unknown {
  if (!(error instanceof Error)) return error;
  const untyped = declaredMethods(modules).filter(
    (method) => error.message.includes(`${method.declaredAt}: `) && lacksMetadata(method),
  );
  if (untyped.length === 0) return error;
  return new Error(`${error.message}\n${explanation(untyped)}`, { cause: error });
}

/** Warns of the entries that boot with less than their types would have said. */
export function warnOfUntypedEntries(found: readonly DiscoveredEntry[], log: Log): void {
  const untyped = found.flatMap(({ declaredAt, type: { prototype }, methodName, declaration }) => {
    const method = { declaredAt, prototype, methodName };
    if (!lacksMetadata(method) || prototype[methodName].length === 0) return [];
    const takesInput = markedParameters(prototype, methodName)[0]?.kind !== 'context';
    const isRoute = requestMethodOf(prototype[methodName]) !== undefined;
    return isRoute || (takesInput && !declaration.options.input) ? [method] : [];
  });
  if (untyped.length > 0) log.warn(explanation(untyped));
}

function explanation(methods: readonly DeclaredMethod[]): string {
  return (
    'Built without decorator metadata, so the types of their parameters are unknown: ' +
    `${methods.map(({ declaredAt }) => declaredAt).join(', ')}. Compile with tsc or SWC and ` +
    '"emitDecoratorMetadata", and bundle their output, since esbuild and tsx do not emit it.'
  );
}

export function lacksMetadata({
  prototype,
  methodName,
}: Omit<DeclaredMethod, 'declaredAt'>): boolean {
  return !Reflect.hasMetadata('design:paramtypes', prototype, methodName);
}
