import { StreamableFile } from '@nestjs/common';
import {
  type Binding,
  inScope,
  type Invoker,
  type RequestFields,
  UnusableResult,
} from '../../core/call/binding.js';
import { clientFailure, FailedAfterChange } from '../../core/call/failure.js';
import { isToolResult, type McpContent } from '../../core/protocol/content.js';
import { McpToolError } from '../../core/protocol/errors.js';
import { type JsonObject, wellFormed } from '../../core/protocol/json.js';
import { parseLossless } from '../../core/schema/json-schema/convert.js';
import { TransformerWatch } from '../../core/schema/output/serialized.js';
import { traceCopy } from '../../core/schema/output/trace.js';
import type { Problem } from '../../core/schema/schema.js';
import type { HandlerCall, RunHandler } from '../../nest/internals/handler-hooks.js';
import type { McpToolOptions } from '../../nest/options/module-options.js';
import type { AppRouter } from '../app-request/app-request.js';
import type { AppAnswer } from '../app-request/memory-http.js';
import { type Outcome, RequestInvocation } from '../app-request/request-invocation.js';
import { Interception } from '../providers/interception.js';
import type { NestBinding } from '../providers/nest-binding.js';
import { CONTEXT_HOST_PARAM } from '../providers/parameters.js';
import type { Arguments } from './arguments.js';
import { documentedResponseHeaders } from './documentation.js';
import { type MaskedBody, maskResponse } from './masks.js';
import { type RequestParts, requestPartsOf } from './request-parts.js';
import { type Route, Unsendable } from './route.js';
import { download } from './uploads.js';

const TEXT_TYPE = /^text\/|[/+](json|x-ndjson|xml|yaml|javascript)$/;
/** Model APIs refuse any other image, and with it the whole conversation. */
const IMAGE_TYPE = /^image\/(png|jpeg|gif|webp)$/;
/** The types that Express and Fastify give a string of their own accord. */
const PLAIN_TYPES = [undefined, 'text/html', 'text/plain'];
const FOLLOWS_RESULT =
  /^(location|link|content-range|(x-)?(total.*|pagination.*|page(s|-.+)?|per-page|has-more|(next|prev|previous)-(page|cursor|token|page-token)|cursor|continuation-token))$/;

/** A tool whose call is a request to a route. */
export class RouteBinding implements Binding {
  /** Only the app's router knows what stands before a handler. */
  readonly guarded = true;
  /** The documented headers of the answer, which follow the result. */
  readonly responseHeaders: readonly string[];
  /** What `problemWith` has built last, which `begin` usually asks for next. */
  #checked: { args: JsonObject; parts: RequestParts } | undefined;

  constructor(
    /** The handler with its guards, for `listGuards`. No call runs it. */
    readonly declared: NestBinding,
    readonly router: AppRouter,
    readonly route: Route,
    readonly args: Arguments,
    readonly tool: McpToolOptions,
    /** An empty answer becomes a sentence, since a model may take an empty result for a failure. */
    readonly confirmsEmpty: boolean,
  ) {
    this.responseHeaders = documentedResponseHeaders(declared.handler);
  }

  get headerArguments(): [name: string, header: string][] {
    const headers = this.args.list.filter(({ location }) => location === 'headers');
    return headers.map(({ name, key }) => [name, key.toLowerCase()]);
  }

  problemWith(args: JsonObject): Problem | undefined {
    try {
      this.#checked = { args, parts: requestPartsOf(this, args) };
      return undefined;
    } catch (error) {
      if (error instanceof Unsendable) return { path: error.path, message: error.message };
      throw error;
    }
  }

  begin(caller: Invoker, { body }: RequestFields): RouteInvocation {
    const checked = this.#checked?.args === body ? this.#checked.parts : undefined;
    this.#checked = undefined;
    return new RouteInvocation(this, caller, checked ?? requestPartsOf(this, body));
  }
}

class RouteInvocation extends RequestInvocation<RouteBinding, RequestParts> {
  #hasFiles = false;
  #watch = new TransformerWatch();
  #masked: MaskedBody = {};

  /** Puts into words the headers that belong to the answer's data. */
  get note(): string | undefined {
    const { headers = {}, redirect } = this.sent?.answer ?? {};
    let lines = '';
    for (const name in headers) {
      if (!FOLLOWS_RESULT.test(name) && !this.binding.responseHeaders.includes(name)) continue;
      // The result of a redirect names its target already.
      if (name !== 'location' || !redirect)
        lines += `\n${name}: ${[headers[name]].flat().join(', ')}`;
    }
    return lines ? `Response headers:${lines}` : undefined;
  }

  override async invoke(): Promise<unknown> {
    const awaitsFiles = this.plan.downloads.length > 0 && !this.#hasFiles;
    const account = awaitsFiles ? this.caller.exchange.account : undefined;
    const reserved = account?.resize(0, this.binding.router.maxBytes);
    const watch = (this.#watch = new TransformerWatch());
    try {
      return await (awaitsFiles ? this.#invokeWithFiles() : super.invoke());
    } finally {
      watch.end();
      account?.give(reserved);
    }
  }

  /** Files are downloaded only here, for a call that has passed its guards and its validation. */
  async #invokeWithFiles(): Promise<unknown> {
    await download(this.plan.downloads, this.binding.router.maxBytes, this.context.signal);
    this.#hasFiles = true;
    if (!this.sent?.raw.complete) return super.invoke();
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

  protected override run(call: HandlerCall, handler: RunHandler): Promise<unknown> {
    const [request, response] = call.args.map(Object);
    const { declared, tool } = this.binding;
    if (declared.handler.parameters.some(({ kind }) => kind === 'context')) {
      const value = this.context;
      request.hosts = Object.defineProperty({ ...request.hosts }, CONTEXT_HOST_PARAM, { value });
    }
    this.#masked = maskResponse(response, this.#watch, !!tool.output);
    const all = new Interception(call.enhancers, this.#watch, 0, !!tool.output).interceptors;
    return call.run(all, [...call.args, this.context], () => {
      // This comes after the interceptors, since one of them may parse a form.
      restoreValues(request, this.plan);
      return handler();
    });
  }

  protected resultOf(answer: AppAnswer, { value, error, hasReturned }: Outcome): unknown {
    const { tool, router, confirmsEmpty } = this.binding;
    const { method: verb, path } = this.plan;
    const { status, cutShort, redirect, isJson, text } = answer;
    const isDownload = value instanceof StreamableFile;
    const unsent = this.#masked.error ?? (isDownload && value.getStream().errored);
    if (unsent && (error ?? unsent) === unsent) return new UnusableResult(unsent);
    if (error !== undefined && redirect)
      throw new McpToolError(`${verb} ${path} failed, with ${redirect}.`);
    if (status >= 400 || (cutShort && error !== undefined)) {
      const fault = answer.exception();
      // A filter that makes a 5xx of a 4xx has hidden its message.
      const isLogged = error !== undefined && !clientFailure(error);
      const cause =
        fault ??
        (isLogged ? error : new Error(`The route answered with ${status}.`, { cause: error }));
      // A 4xx that the handler has written itself is its verdict.
      const isLate =
        !tool.annotations?.readOnlyHint && hasReturned && (!fault || error !== undefined);
      throw isLate ? new FailedAfterChange(cause) : cause;
    }
    if (cutShort === 'closed')
      return new UnusableResult(new Error("The route's answer broke off."));
    const isText = typeof value === 'string' || PLAIN_TYPES.includes(answer.mediaType);
    const isData = !isDownload && (isJson || isText) && text !== undefined;
    if (cutShort || (!isData && Buffer.byteLength(answer.body) > router.maxBytes)) {
      const limit = `The answer is larger than ${router.maxBytes} bytes (limits.bodyBytes).`;
      return new UnusableResult(new McpToolError(limit));
    }
    if (redirect) {
      const message = `${verb} ${path} answered with ${redirect}.`;
      return tool.output ? new UnusableResult(new McpToolError(message)) : message;
    }
    if (!isData && answer.body.length > 0) return { content: [fileContent(answer, path)] };
    if (tool.output) return forOutput(answer, value, this.#masked);
    if (text) return isJson ? wellFormed(text) : text;
    return confirmsEmpty ? `${verb} ${path} succeeded, and returned nothing.` : undefined;
  }
}

/** The text `'false'` is truthy, and `includes` finds any part in the text of a list's only item. */
function restoreValues(request: object, { ambiguous }: RequestParts): void {
  for (const [{ location, key }, meant] of ambiguous) {
    const part: JsonObject | undefined = Reflect.get(request, location);
    if (part?.[key] !== String(meant)) continue;
    // The part is defined anew, since Express parses the query in a getter.
    const value = { ...part, [key]: meant };
    Object.defineProperty(request, location, { value, configurable: true, writable: true });
  }
}

/**
 * What `output` is to shape. That is the route's own value, with its classes and dates, unless the
 * app has sent something else.
 */
function forOutput({ text, isJson }: AppAnswer, returned: unknown, body: MaskedBody): unknown {
  const isScalar = ['number', 'boolean'].includes(typeof returned);
  if (!text) return returned === null || returned === '' ? returned : undefined;
  if (!isJson) return isScalar && text === String(returned) ? returned : text;
  const data = text === body.text ? body.value : parseLossless(text);
  traceCopy(data, body.value);
  // What a route returns is data, even if it has the shape of a protocol result.
  return isToolResult(data) ? { content: [], structuredContent: data } : data;
}

function fileContent({ mediaType, text, body }: AppAnswer, path: string): McpContent {
  const mimeType = mediaType?.replace(/^image\/jpg$/, 'image/jpeg') ?? 'application/octet-stream';
  const resource = { uri: `route://${path}`, mimeType };
  if (TEXT_TYPE.test(mimeType) && text !== undefined)
    return { type: 'resource', resource: { ...resource, text } };
  const data = Buffer.from(body).toString('base64');
  if (IMAGE_TYPE.test(mimeType)) return { type: 'image', data, mimeType };
  if (mimeType.startsWith('audio/')) return { type: 'audio', data, mimeType };
  return { type: 'resource', resource: { ...resource, blob: data } };
}
