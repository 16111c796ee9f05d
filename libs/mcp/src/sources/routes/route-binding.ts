import type { NestInterceptor } from '@nestjs/common';
import type { Binding, Invocation, Invoker, RequestFields } from '../../core/call/binding.js';
import type { JsonObject } from '../../core/protocol/json.js';
import type { Problem } from '../../core/schema/schema.js';
import type { HandlerCall } from '../../nest/internals/handler-hooks.js';
import type { RequestPlan } from '../app-request/app-router.js';
import {
  type AppAccess,
  type Outcome,
  RequestBinding,
  RequestInvocation,
  type RequestTarget,
} from '../app-request/request-invocation.js';
import type { NestBinding } from '../providers/nest-binding.js';
import { watchSerializers } from '../providers/serializers.js';
import type { Arguments } from './arguments.js';
import { supplyContext } from './context-parameter.js';
import { type MaskedBody, maskResponse } from './masks.js';
import { type RequestParts, requestPartsOf, unreachable } from './request-parts.js';
import { type AnswerRules, resultOf } from './route-answer.js';
import type { Route } from './route.js';

export interface BoundRoute {
  readonly route: Route;
  readonly rivals: readonly RegExp[];
  readonly args: Arguments;
  readonly rules: AnswerRules;
  readonly app: AppAccess;
}

/** A tool whose call is a request to a route. */
export class RouteBinding extends RequestBinding {
  constructor(
    override readonly declared: NestBinding,
    readonly bound: BoundRoute,
  ) {
    super(declared);
  }

  problemWith(args: JsonObject): Problem | undefined {
    return unreachable(this.bound.route, this.bound.rivals, this.#partsOf(args));
  }

  begin(invoker: Invoker, { body }: RequestFields): Invocation {
    const target = new RouteTarget(this, invoker, this.#partsOf(body));
    return new RequestInvocation(this.bound.app, invoker, target);
  }

  #partsOf(values: JsonObject): RequestParts {
    const { route, args } = this.bound;
    return requestPartsOf(route, args, args.declared(values));
  }
}

export function isRoute({ binding }: { binding: Binding }): boolean {
  return binding instanceof RequestBinding;
}

class RouteTarget implements RequestTarget {
  readonly plan: RequestPlan;
  #masked: MaskedBody = {};

  constructor(
    private readonly binding: RouteBinding,
    private readonly caller: Invoker,
    private readonly parts: RequestParts,
  ) {
    const { verb: method, versionHeader } = binding.bound.route;
    const { url, params } = parts;
    const body = parts.body === undefined ? undefined : Buffer.from(JSON.stringify(parts.body));
    const headers = { ...versionHeader, 'content-type': body && 'application/json' };
    this.plan = { method, url, params, headers, body };
  }

  isHandler({ instance, method }: HandlerCall): boolean {
    const { type, method: declared, methodName } = this.binding.declared.handler;
    // A subclass may serve the same function at another path, under other guards.
    if (Object.getPrototypeOf(instance) !== type.prototype) return false;
    return (
      method === declared ||
      method === Reflect.get(instance, methodName) ||
      method.name === methodName
    );
  }

  enter({ args: [request, response] }: HandlerCall, all: NestInterceptor[]): NestInterceptor[] {
    const { declared, bound } = this.binding;
    restoreLists(Object(request), this.parts.query);
    supplyContext(declared.handler, Object(request), this.caller.context);
    this.#masked = maskResponse(Object(response), bound.rules.hasOutput);
    return bound.rules.hasOutput ? watchSerializers(all) : all;
  }

  resultOf(outcome: Outcome): unknown {
    const line = { verb: this.plan.method, path: this.parts.path };
    return resultOf(outcome, this.#masked, line, this.binding.bound.rules);
  }
}

/** A flat query parser reads a list of one item as a text, in which `includes` finds any part. */
function restoreLists(request: { query?: JsonObject }, sent: JsonObject): void {
  for (const [name, list] of Object.entries(sent)) {
    if (!Array.isArray(list) || list.length !== 1) continue;
    const { query } = request;
    if (typeof query?.[name] !== 'string') continue;
    // Express parses the query anew in a getter.
    const value = { ...query, [name]: [query[name]] };
    Object.defineProperty(request, 'query', { value, configurable: true, writable: true });
  }
}
