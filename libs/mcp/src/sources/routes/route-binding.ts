import type { NestInterceptor } from '@nestjs/common';
import type {
  ArgumentReading,
  Binding,
  Invocation,
  Invoker,
  RequestFields,
} from '../../core/call/binding.js';
import type { JsonObject } from '../../core/protocol/json.js';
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
import { adjusted, remarkOnUnsent } from './argument-reading.js';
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

  readArguments(sent: JsonObject, converted: JsonObject): ArgumentReading {
    const { route, rivals, args, rules } = this.bound;
    const values = adjusted(args.list, converted);
    return {
      args: values,
      problem: unreachable(route, rivals, this.#partsOf(values)),
      remark: rules.isWrite ? remarkOnUnsent(args.list, sent, values) : undefined,
    };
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
    supplyContext(declared.handler, Object(request), this.caller.context);
    this.#masked = maskResponse(Object(response), bound.rules.hasOutput);
    return bound.rules.hasOutput ? watchSerializers(all) : all;
  }

  resultOf(outcome: Outcome): unknown {
    const line = { verb: this.plan.method, path: this.parts.path };
    return resultOf(outcome, this.#masked, line, this.binding.bound.rules);
  }
}
