// Nest keeps the id of a request's scope on the request, under a symbol.
import { type ContextId, ContextIdFactory, REQUEST } from '@nestjs/core';
import { REQUEST_CONTEXT_ID } from '@nestjs/core/router/request/request-constants.js';
import { dependenciesOf, type InstanceWrapper } from './container.js';
import { rawOf } from './overlay.js';

/** The request scope that middleware has opened. On Fastify it is on the raw request. */
export function scopeOf(request: object): ContextId | undefined {
  return (
    Reflect.get(request, REQUEST_CONTEXT_ID) ?? Reflect.get(rawOf(request), REQUEST_CONTEXT_ID)
  );
}

export function setScope(request: object, contextId: ContextId): void {
  Object.defineProperty(request, REQUEST_CONTEXT_ID, { value: contextId, configurable: true });
}

/** A new scope that has the same durable sub-tree as `parent`. */
export function forkScope(parent: ContextId): ContextId {
  const fork: ContextId = { ...parent, id: ContextIdFactory.create().id };
  if (!parent.getParent) return fork;
  fork.getParent = (info) => {
    const chosen = parent.getParent?.(info) ?? parent;
    return chosen === parent ? fork : chosen;
  };
  return fork;
}

/** Gives `fork` those of `wrapper`'s dependencies that `parent` has already built. */
export function inheritDependencies(
  wrapper: InstanceWrapper,
  parent: ContextId,
  fork: ContextId,
): void {
  const pending = new Set(dependenciesOf(wrapper));
  // A set's iteration also reaches what is added during it.
  for (const each of pending) {
    if (each.token === REQUEST || each.isDependencyTreeStatic()) continue;
    const built = each.isTransient ? undefined : each.getInstanceByContextId(parent);
    if (built?.isResolved) each.setInstanceByContextId(fork, built);
    else for (const further of dependenciesOf(each)) pending.add(further);
  }
}
