import type { NestInterceptor } from '@nestjs/common';
import { inScope, type Invoker, type RequestFields } from '../../core/call/binding.js';
import type { JsonObject } from '../../core/protocol/json.js';
import { TransformerWatch } from '../../core/schema/output/serialized.js';
import type { Problem } from '../../core/schema/schema.js';
import type { HandlerCall } from '../../nest/internals/handler-hooks.js';
import type { AppRouter } from '../app-request/app-router.js';
import type { AppAnswer } from '../app-request/memory-http.js';
import {
  type Outcome,
  RequestBinding,
  RequestInvocation,
  type RequestPlan,
} from '../app-request/request-invocation.js';
import { Interception } from '../providers/interception.js';
import type { NestBinding } from '../providers/nest-binding.js';
import type { Argument } from './argument-collector.js';
import type { Arguments } from './arguments.js';
import { supplyContext } from './context-parameter.js';
import { type MaskedBody, maskResponse } from './masks.js';
import { download } from './request-body.js';
import { type RequestParts, requestPartsOf } from './request-parts.js';
import { type AnswerRules, headersNote, resultOf } from './route-answer.js';
import type { Route } from './route.js';
import { Unsendable } from './text-values.js';

/** A tool whose call is a request to a route. */
export class RouteBinding extends RequestBinding {
  /** What `problemWith` has built last, which `begin` usually asks for next. */
  #checked: { args: JsonObject; parts: RequestParts } | undefined;

  constructor(
    override readonly declared: NestBinding,
    readonly router: AppRouter,
    readonly route: Route,
    readonly args: Arguments,
    readonly rules: AnswerRules,
  ) {
    super(declared);
  }

  get headerArguments(): [name: string, header: string][] {
    const headers = this.args.list.filter(({ location }) => location === 'headers');
    return headers.map(({ name, key }) => [name, key.toLowerCase()]);
  }

  problemWith(args: JsonObject): Problem | undefined {
    try {
      this.#checked = { args, parts: requestPartsOf(this.route, this.args, args) };
      return undefined;
    } catch (error) {
      if (error instanceof Unsendable) return { path: error.path, message: error.message };
      throw error;
    }
  }

  begin(caller: Invoker, { body }: RequestFields): RouteInvocation {
    const checked = this.#checked?.args === body ? this.#checked.parts : undefined;
    this.#checked = undefined;
    return new RouteInvocation(
      this,
      caller,
      checked ?? requestPartsOf(this.route, this.args, body),
    );
  }
}

class RouteInvocation extends RequestInvocation {
  readonly plan: RequestPlan;
  note: string | undefined;
  #awaitsFiles: boolean;
  #isBodyRead = false;
  #watch = new TransformerWatch();
  #masked: MaskedBody = {};

  constructor(
    private readonly binding: RouteBinding,
    caller: Invoker,
    private readonly parts: RequestParts,
  ) {
    super(binding.router, caller);
    const { verb: method, versionHeader } = binding.route;
    const { url, params, body: content, headers: chosenHeaders } = parts;
    this.#awaitsFiles = content?.files.some((file) => file.url !== undefined) === true;
    const writeLater = (): Buffer | undefined => {
      this.#isBodyRead = true;
      return content?.write();
    };
    const body = this.#awaitsFiles ? writeLater : content?.write();
    const headers = { ...versionHeader, 'content-type': content?.type };
    this.plan = { method, url, params, headers, chosenHeaders, body };
  }

  override async invoke(): Promise<unknown> {
    const account = this.#awaitsFiles ? this.caller.exchange.account : undefined;
    const reserved = account?.resize(0, this.router.maxBytes);
    const watch = (this.#watch = new TransformerWatch());
    try {
      return await (this.#awaitsFiles ? this.#invokeWithFiles() : super.invoke());
    } finally {
      watch.end();
      account?.give(reserved);
    }
  }

  /** Files are downloaded only here, for a call that has passed its guards and its validation. */
  async #invokeWithFiles(): Promise<unknown> {
    await download(this.parts.body?.files ?? [], this.router.maxBytes, this.context.signal);
    this.#awaitsFiles = false;
    if (!this.#isBodyRead) return super.invoke();
    // The app has read the body ahead of its guards, with empty files, so it gets a second request.
    this.close();
    await this.guard();
    return inScope(this.scope, () => super.invoke());
  }

  roleOf({ instance, method }: HandlerCall<unknown>): 'handler' | undefined {
    const { type, method: declared, methodName } = this.binding.declared.handler;
    // A subclass may serve the same function at another path, under other guards.
    if (Object.getPrototypeOf(instance) !== type.prototype) return undefined;
    const isNamed = method === Reflect.get(instance, methodName) || method.name === methodName;
    return method === declared || isNamed ? 'handler' : undefined;
  }

  protected override enter({ args, enhancers }: HandlerCall<NestInterceptor>): NestInterceptor[] {
    const [request, response] = args.map(Object);
    const { declared, rules } = this.binding;
    const { query, falseFlags } = this.parts;
    // A flat query parser reads a list of one item as a text, in which `includes` finds any part.
    for (const [argument, sent] of query) {
      const read = Array.isArray(sent) && sent.length === 1 && request.query?.[argument.key];
      if (typeof read === 'string') replace(request, argument, [read]);
    }
    supplyContext(declared.handler, request, this.context);
    this.#masked = maskResponse(response, this.#watch, rules.hasOutput);
    const all = rules.hasOutput ? new Interception(enhancers, this.#watch).interceptors : enhancers;
    if (falseFlags.length === 0) return all;
    // This interceptor comes last, since a form is parsed by an interceptor.
    const last: NestInterceptor = {
      intercept(_context, next) {
        for (const flag of falseFlags)
          if (request[flag.location]?.[flag.key] === 'false') replace(request, flag, false);
        return next.handle();
      },
    };
    return [...all, last];
  }

  protected resultOf(answer: AppAnswer, outcome: Outcome): unknown {
    const { rules } = this.binding;
    this.note = headersNote(answer, rules);
    const line = { verb: this.plan.method, path: this.parts.path };
    return resultOf(answer, outcome, this.#masked, line, rules);
  }
}

/** The part is defined anew, since Express parses the query in a getter. */
function replace(request: object, { location, key }: Argument, member: unknown): void {
  const value = { ...Reflect.get(request, location), [key]: member };
  Object.defineProperty(request, location, { value, configurable: true, writable: true });
}
