import { type ContextId, ContextIdFactory, type ModuleRef } from '@nestjs/core';
import { Refusal } from '../../core/protocol/errors.js';
import { instantiate } from '../../nest/internals/container.js';
import {
  forkScope,
  inheritDependencies,
  scopeOf,
  setScope,
} from '../../nest/internals/request-scope.js';
import type { InstanceRef } from './instance-ref.js';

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
    // Sharing the scope would show one call's arguments to another's guard, and a new scope would
    // lose what the middleware has put into this one.
    if (sharing === 'one-of-many' && scopeOf(request)) {
      throw new Refusal(
        400,
        'This server takes such calls and subscriptions one request at a time.',
      );
    }
    const shared = sharedScopes.get(request);
    if (sharing === 'check-only') {
      // Middleware and the endpoint's guards don't run again, so a check inherits what they built.
      this.#parent =
        scopeOf(request) ?? (shared?.openedBy === 'endpoint' ? shared.contextId : undefined);
    }
    const isShared = sharing === 'endpoint' || sharing === 'request';
    this.#contextId = this.#parent
      ? forkScope(this.#parent)
      : ((isShared ? shared?.contextId : undefined) ?? ContextIdFactory.getByRequest(view));
    if (isShared && !shared)
      sharedScopes.set(request, { contextId: this.#contextId, openedBy: sharing });
    setScope(view, this.#contextId);
  }

  async resolve<T>(ref: InstanceRef<T>): Promise<T> {
    if (!ref.wrapper) return ref.instance;
    const { payload } = this.#contextId;
    const isDurable = ref.wrapper.isDependencyTreeDurable();
    const request: unknown = isDurable ? payload : Object.assign(this.view, payload);
    this.moduleRef.registerRequestByContextId(request, this.#contextId);
    if (this.#parent) inheritDependencies(ref.wrapper, this.#parent, this.#contextId);
    return instantiate(ref.wrapper, this.#contextId);
  }
}
