import type { NestInterceptor } from '@nestjs/common';
import type { Invocation, Invoker, RequestFields } from '../../core/call/binding.js';
import { inScope } from '../../core/call/binding.js';
import type { JsonObject } from '../../core/protocol/json.js';
import { TransformerWatch } from '../../core/schema/output/serialized.js';
import type { Problem } from '../../core/schema/schema.js';
import type { HandlerCall } from '../../nest/internals/handler-hooks.js';
import type { AppAnswer } from '../app-request/memory-http.js';
import type { RequestPlan } from '../app-request/app-router.js';
import {
  type AppAccess,
  type Outcome,
  RequestBinding,
  RequestInvocation,
  type RequestTarget,
} from '../app-request/request-invocation.js';
import type { NestBinding } from '../providers/nest-binding.js';
import { Interception } from '../providers/interception.js';
import type { Argument } from './argument-collector.js';
import type { Arguments } from './arguments.js';
import { supplyContext } from './context-parameter.js';
import { type MaskedBody, maskResponse } from './masks.js';
import { download, type Upload } from './request-body.js';
import { type RequestParts, requestPartsOf, unreachable } from './request-parts.js';
import { type AnswerRules, resultOf } from './route-answer.js';
import type { Route } from './route.js';

const DOWNLOAD_MS = 30_000;

export interface BoundRoute {
  readonly route: Route;
  readonly rivals: readonly RegExp[];
  readonly args: Arguments;
  readonly rules: AnswerRules;
  readonly app: AppAccess;
  /** What follows the result of an answer. */
  noteOn(answer: AppAnswer): string | undefined;
}

/** A tool whose call is a request to a route. */
export class RouteBinding extends RequestBinding {
  constructor(
    override readonly declared: NestBinding,
    readonly bound: BoundRoute,
  ) {
    super(declared);
  }

  get headerArguments(): [name: string, header: string][] {
    const headers = this.bound.args.list.filter(({ location }) => location === 'header');
    return headers.map(({ name, key = name }) => [name, key.toLowerCase()]);
  }

  problemWith(args: JsonObject): Problem | undefined {
    return unreachable(this.bound.route, this.bound.rivals, this.#partsOf(args));
  }

  begin(invoker: Invoker, { body }: RequestFields): Invocation {
    const target = new RouteTarget(this, invoker, this.#partsOf(body));
    return new RouteInvocation(this.bound.app, invoker, target);
  }

  #partsOf(args: JsonObject): RequestParts {
    return requestPartsOf(this.bound.route, this.bound.args, args);
  }
}

class RouteInvocation extends RequestInvocation {
  constructor(
    private readonly access: AppAccess,
    private readonly invoker: Invoker,
    private readonly route: RouteTarget,
  ) {
    super(access, invoker, route);
  }

  get note(): string | undefined {
    return this.route.note;
  }

  /** Files are downloaded only here, for a call that has passed its guards and its validation. */
  override async invoke(): Promise<unknown> {
    const account = this.route.awaitsFiles ? this.invoker.exchange.account : undefined;
    const reserved = account?.resize(0, this.access.maxBytes);
    const watch = (this.route.watch = new TransformerWatch());
    try {
      return await (this.route.awaitsFiles ? this.#invokeWithFiles() : super.invoke());
    } finally {
      watch.end();
      account?.give(reserved);
    }
  }

  async #invokeWithFiles(): Promise<unknown> {
    const { route, access, context } = this;
    await download(route.files, {
      maxBytes: access.maxBytes,
      timeoutMs: DOWNLOAD_MS,
      signal: context.signal,
    });
    route.awaitsFiles = false;
    if (!route.isBodyRead) return super.invoke();
    // The app has read the body ahead of its guards, with empty files, so it gets a second request.
    this.close();
    await this.guard();
    return inScope(this.scope, () => super.invoke());
  }
}

class RouteTarget implements RequestTarget {
  readonly plan: RequestPlan;
  readonly files: readonly Upload[];
  awaitsFiles: boolean;
  isBodyRead = false;
  note: string | undefined;
  watch = new TransformerWatch();
  #masked: MaskedBody = {};

  constructor(
    private readonly binding: RouteBinding,
    private readonly caller: Invoker,
    private readonly parts: RequestParts,
  ) {
    const { verb: method, versionHeader } = binding.bound.route;
    const { url, params, body, headers: chosenHeaders } = parts;
    this.files = body?.files ?? [];
    this.awaitsFiles = this.files.some((file) => file.url !== undefined);
    const writeLater = (): Buffer | undefined => {
      this.isBodyRead = true;
      return body?.write();
    };
    const headers = { ...versionHeader, 'content-type': body?.type };
    this.plan = {
      method,
      url,
      params,
      headers,
      chosenHeaders,
      body: this.awaitsFiles ? writeLater : body?.write(),
    };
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
    this.#masked = maskResponse(Object(response), this.watch, bound.rules.hasOutput);
    const interceptors = bound.rules.hasOutput
      ? new Interception(all, this.watch).interceptors
      : all;
    const { falseFlags } = this.parts;
    if (falseFlags.length === 0) return interceptors;
    // This interceptor comes last, since a form is parsed by an interceptor.
    const last: NestInterceptor = {
      intercept(_context, next) {
        restoreFalse(Object(request), falseFlags);
        return next.handle();
      },
    };
    return [...interceptors, last];
  }

  resultOf(outcome: Outcome): unknown {
    this.note = this.binding.bound.noteOn(outcome.answer);
    const line = { verb: this.plan.method, path: this.parts.path };
    return resultOf(outcome, this.#masked, line, this.binding.bound.rules);
  }
}

type ParsedRequest = Partial<Record<'query' | 'params' | 'body', JsonObject>>;

/** A flat query parser reads a list of one item as a text, in which `includes` finds any part. */
function restoreLists(request: ParsedRequest, sent: JsonObject): void {
  for (const [name, list] of Object.entries(sent)) {
    const read = Array.isArray(list) && list.length === 1 && request.query?.[name];
    if (typeof read === 'string') replace(request, 'query', name, [read]);
  }
}

function restoreFalse(request: ParsedRequest, flags: readonly Argument[]): void {
  for (const { name, key = name, location } of flags) {
    const part = location === 'param' ? 'params' : location;
    if (part !== 'header' && request[part]?.[key] === 'false') replace(request, part, key, false);
  }
}

/** The part is defined anew, since Express parses the query in a getter. */
function replace(
  request: ParsedRequest,
  part: keyof ParsedRequest,
  key: string,
  member: unknown,
): void {
  const value = { ...request[part], [key]: member };
  Object.defineProperty(request, part, { value, configurable: true, writable: true });
}
