// Nest's request scope, whose id it keeps on the request, under a symbol.
import { type ContextId, ContextIdFactory, type ModuleRef, REQUEST } from '@nestjs/core';
import { REQUEST_CONTEXT_ID } from '@nestjs/core/router/request/request-constants.js';
import { Refusal } from '../../core/protocol/errors.js';
import { dependenciesOf, type InstanceWrapper, instantiate } from './container.js';
import { rawOf } from './overlay.js';

/**
 * Whom an invocation shares its request-scoped instances with. `endpoint` and `request` share them
 * with the rest of the request; for the other two, see `RequestFields.isolation`.
 */
type Sharing = 'endpoint' | 'request' | 'one-of-many' | 'check-only';

/**
 * The scope that a request's invocations share. It is not kept on the request, where isolated
 * invocations would inherit it.
 */
const sharedScopes = new WeakMap<object, { contextId: ContextId; openedBy: Sharing }>();

/** Nest's request scope for one invocation. */
export class InvocationScope {
  readonly #contextId: ContextId;
  readonly #parent: ContextId | undefined;

  /** `view` is the invocation's own view of `request`, and what `REQUEST` gives. */
  constructor(
    private readonly moduleRef: ModuleRef,
    request: object,
    private readonly view: object,
    sharing: Sharing,
  ) {
    // On Fastify, middleware opens its scope on the raw request.
    const ofMiddleware: ContextId | undefined =
      Reflect.get(request, REQUEST_CONTEXT_ID) ?? Reflect.get(rawOf(request), REQUEST_CONTEXT_ID);
    let shared = sharedScopes.get(request);
    if (sharing === 'endpoint' || sharing === 'request') {
      shared ??= { contextId: ContextIdFactory.getByRequest(view), openedBy: sharing };
      sharedScopes.set(request, shared);
      this.#contextId = shared.contextId;
    } else if (sharing === 'check-only') {
      // Middleware and the endpoint's guards don't run again, so a check inherits what they built.
      this.#parent =
        ofMiddleware ?? (shared?.openedBy === 'endpoint' ? shared.contextId : undefined);
      this.#contextId = this.#parent
        ? forkScope(this.#parent)
        : ContextIdFactory.getByRequest(view);
    } else if (ofMiddleware) {
      // Sharing the scope would show one call's arguments to another's guard, and a new scope would
      // lose what the middleware has put into this one.
      throw new Refusal(
        400,
        'This server takes such calls and subscriptions one request at a time.',
      );
    } else {
      this.#contextId = ContextIdFactory.getByRequest(view);
    }
    Object.defineProperty(view, REQUEST_CONTEXT_ID, { value: this.#contextId, configurable: true });
  }

  resolve<T>(wrapper: InstanceWrapper<T>): Promise<T> {
    const { payload } = this.#contextId;
    const isDurable = wrapper.isDependencyTreeDurable();
    const request: unknown = isDurable ? payload : Object.assign(this.view, payload);
    this.moduleRef.registerRequestByContextId(request, this.#contextId);
    if (this.#parent) inheritDependencies(wrapper, this.#parent, this.#contextId);
    return instantiate(wrapper, this.#contextId);
  }
}

/** A new scope that has the same durable sub-tree as `parent`. */
function forkScope(parent: ContextId): ContextId {
  const fork: ContextId = { ...parent, id: ContextIdFactory.create().id };
  if (!parent.getParent) return fork;
  fork.getParent = (info) => {
    const chosen = parent.getParent?.(info) ?? parent;
    return chosen === parent ? fork : chosen;
  };
  return fork;
}

/** Gives `fork` those of `wrapper`'s dependencies that `parent` has already built. */
function inheritDependencies(wrapper: InstanceWrapper, parent: ContextId, fork: ContextId): void {
  for (const each of scopedBelow([wrapper])) {
    if (each.token === REQUEST || each.isTransient) continue;
    const built = each.getInstanceByContextId(parent);
    if (built.isResolved) each.setInstanceByContextId(fork, built);
  }
}

/**
 * A request-scoped provider that `host` shares with one of `others`, and that they may fill for it.
 * One that injects `REQUEST` is taken to fill itself.
 */
export function sharedScopedProvider(
  host: InstanceWrapper,
  others: readonly InstanceWrapper[],
): InstanceWrapper | undefined {
  const theirs = scopedBelow(others);
  return [...scopedBelow([host])].find(
    (each) => theirs.has(each) && each.token !== REQUEST && scopedBelow([each]).size === 0,
  );
}

/** The request-scoped providers that these depend on, at any depth. */
function scopedBelow(roots: readonly InstanceWrapper[]): Set<InstanceWrapper> {
  const isScoped = (wrapper: InstanceWrapper): boolean => !wrapper.isDependencyTreeStatic();
  const found = new Set(roots.flatMap(dependenciesOf).filter(isScoped));
  // A set's iteration also reaches what is added during it.
  for (const each of found) {
    for (const next of dependenciesOf(each).filter(isScoped)) found.add(next);
  }
  return found;
}
