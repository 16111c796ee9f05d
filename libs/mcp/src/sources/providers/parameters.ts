// What each parameter of a handler gets, and what the parameters say of its input.
import type { ArgumentMetadata, ExecutionContext, PipeTransform, Type } from '@nestjs/common';
import { McpContext } from '../../core/call/context.js';
import { isObject } from '../../core/protocol/json.js';
import type { McpRequest } from '../../core/protocol/principal.js';
import { isDtoClass, type McpSchema } from '../../core/schema/schema.js';
import { markedParameters } from '../../nest/decorators/parameter.decorator.js';
import type { InstanceRef } from '../../nest/internals/container.js';
import {
  otherHandlerKind,
  ROUTE_ARGS_METADATA,
  RouteParamtypes,
} from '../../nest/internals/metadata.js';

/** What a parameter's value can come from. */
export interface ParameterSources {
  readonly context: McpContext;
  readonly request: McpRequest;
  readonly executionContext: ExecutionContext;
}

export interface HandlerParameter<Pipe = InstanceRef<PipeTransform>> {
  /**
   * Only the value of an `other` parameter may be a promise. An `unfilled` one is a route's
   * parameter with no decorator, which Nest leaves undefined.
   */
  readonly kind: 'input' | 'context' | 'other' | 'unfilled';
  readonly pipes: readonly Pipe[];
  /** The second argument of a pipe's `transform`. A parameter without it passes no pipe. */
  readonly metadata?: ArgumentMetadata;
  /** Set for a parameter with `@UploadedFile()` or `@UploadedFiles()`. */
  readonly upload?: 'file' | 'files';
  readonly extract: (input: unknown, sources: ParameterSources) => unknown;
}

/** Its pipes are classes or instances, as they were given to its decorator. */
type DeclaredParameter = HandlerParameter<PipeTransform | Type<PipeTransform>>;

/** What one of Nest's parameter decorators has recorded. A custom one has a `factory`. */
interface NestParameter {
  readonly index: number;
  readonly paramtype: RouteParamtypes;
  /** The decorator's argument. A custom decorator may take any value, which pipes get as it is. */
  readonly data?: string;
  readonly pipes?: DeclaredParameter['pipes'];
  /** From Nest 12 on, for `StandardSchemaValidationPipe`. */
  readonly schema?: ArgumentMetadata['schema'];
  readonly factory?: (data: unknown, context: ExecutionContext) => unknown;
}

/** The name under which Nest's router is told of a route's `McpContext`. */
export const CONTEXT_HOST_PARAM = 'nest-mcp-server:context';

const UNFILLED: HandlerParameter<never> = { kind: 'unfilled', pipes: [], extract() {} };
const CONTEXT: HandlerParameter<never> = {
  kind: 'context',
  pipes: [],
  extract: (_input, sources) => sources.context,
};

/** The parameters of a handler that is a plain function. */
export const INPUT_AND_CONTEXT = [inputParameter<never>([]), CONTEXT];

/** What Nest's own decorators give of the request, and the type by which pipes know that. */
const REQUEST_PARTS = new Map<RouteParamtypes, [field?: string, type?: ArgumentMetadata['type']]>([
  [RouteParamtypes.REQUEST, []],
  [RouteParamtypes.BODY, ['body', 'body']],
  [RouteParamtypes.PARAM, ['params', 'param']],
  [RouteParamtypes.QUERY, ['query', 'query']],
  [RouteParamtypes.HEADERS, ['headers']],
  [RouteParamtypes.IP, ['ip']],
  [RouteParamtypes.SESSION, ['session']],
]);

const UPLOADS = new Map<RouteParamtypes, 'file' | 'files'>([
  [RouteParamtypes.FILE, 'file'],
  [RouteParamtypes.FILES, 'files'],
]);

/** The parameters of a message's handler, such as `@Payload()`, have these numbers. */
const BORROWED_TYPES = [RouteParamtypes.RESPONSE, RouteParamtypes.NEXT, RouteParamtypes.BODY];

const JSON_TYPES = new Map<unknown, string>([
  [String, 'string'],
  [Number, 'number'],
  [Boolean, 'boolean'],
]);

export function parametersOf(
  prototype: object,
  name: string,
  method: Function,
  isRoute: boolean,
): DeclaredParameter[] {
  const owner = ownerOf(prototype, name);
  const types: (Type | undefined)[] =
    Reflect.getOwnMetadata('design:paramtypes', owner, name) ?? [];
  const ours = markedParameters(owner, name);
  const nests = nestParametersOf(owner, name, isRoute);
  const otherKind = isRoute ? undefined : otherHandlerKind(method);
  const foreign = otherKind && nests.find(({ paramtype }) => BORROWED_TYPES.includes(paramtype));
  if (foreign) {
    throw new Error(
      `it is ${otherKind}, and a call over MCP can't fill its parameter ${foreign.index + 1}. ` +
        'Decorate a method of its own that calls this one, and give it the same guards.',
    );
  }
  const indexes = nests.map(({ index }) => index + 1);
  const count = Math.max(types.length, ours.length, method.length, ...indexes);

  return Array.from({ length: count }, (_unused, index) => {
    const [type, marked] = [types[index], ours[index]];
    const nest = nests.find((each) => each.index === index);
    if (nest) return nest.data === CONTEXT_HOST_PARAM ? CONTEXT : fromNest(nest, type, isRoute);
    if (marked?.kind === 'input') return inputParameter(marked.pipes, type, marked.property);
    if (marked || Object.is(type, McpContext)) return CONTEXT;
    if (isRoute) return UNFILLED;
    if (index === 0) return inputParameter([], type);
    throw new Error(
      `nothing says what its parameter ${index + 1} gets. Declare it as McpContext (not with ` +
        '"import type"), or give it @McpCtx(), @McpInput() or a parameter decorator of your own.',
    );
  });
}

/** The prototype that has the method itself. */
export function ownerOf(prototype: object, name: string): object {
  return Object.hasOwn(prototype, name)
    ? prototype
    : ownerOf(Object.getPrototypeOf(prototype), name);
}

/** A route that overrides another has its parameter decorators, unless it brings its own. */
function nestParametersOf(prototype: object, name: string, isRoute: boolean): NestParameter[] {
  const read = isRoute ? Reflect.getMetadata : Reflect.getOwnMetadata;
  const recorded: Record<string, NestParameter> | undefined = read(
    ROUTE_ARGS_METADATA,
    prototype.constructor,
    name,
  );
  // The key of a custom decorator is random, and may begin with a digit.
  return Object.entries(recorded ?? {}).map(([key, each]) => ({
    ...each,
    paramtype: Number(key.split(':')[0]),
  }));
}

function inputParameter<Pipe>(
  pipes: readonly Pipe[],
  metatype?: Type,
  data?: string,
): HandlerParameter<Pipe> {
  const metadata: ArgumentMetadata = { type: 'body', metatype, data };
  return { kind: 'input', pipes, metadata, extract: (input) => fieldOf(input, data) };
}

function fromNest(
  { index, paramtype, data, pipes = [], schema, factory }: NestParameter,
  metatype: Type | undefined,
  isRoute: boolean,
): DeclaredParameter {
  if (factory) {
    const metadata: ArgumentMetadata = { type: 'custom', metatype, data, schema };
    const extract: DeclaredParameter['extract'] = (_input, sources) =>
      factory(data, sources.executionContext);
    return { kind: 'other', pipes, metadata, extract };
  }
  const part = REQUEST_PARTS.get(paramtype);
  if (part) {
    const [field, type] = part;
    const key = (field === 'headers' ? data?.toLowerCase() : data) || undefined;
    return {
      kind: 'other',
      pipes,
      metadata: type && { type, metatype, data: key, schema },
      extract: (_input, { request }) =>
        field ? fieldOf(Reflect.get(request, field), key) : request,
    };
  }
  // Nest's router fills a route's parameters.
  if (isRoute && paramtype !== RouteParamtypes.NEXT) {
    return { ...UNFILLED, kind: 'other', pipes, upload: UPLOADS.get(paramtype) };
  }
  throw new Error(
    `its parameter ${index + 1} takes the HTTP ${RouteParamtypes[paramtype].toLowerCase().replace('_', ' ')}, ` +
      'which a call over MCP does not have.',
  );
}

function fieldOf(value: unknown, name: string | undefined): unknown {
  if (name === undefined) return value;
  return isObject(value) ? value[name] : undefined;
}

/** The input that a handler's parameters show, for an entry of this kind. */
export function declaredInput(
  kind: string,
  parameters: readonly HandlerParameter[],
): McpSchema | undefined {
  if (parameters.some((each) => each.metadata?.type === 'body' && each.kind !== 'input')) {
    throw new Error('@Body() is for a route. Here use @McpInput(), or no decorator.');
  }
  const inputs = parameters.flatMap(({ metadata }) => (metadata?.type === 'body' ? metadata : []));
  if (inputs.length === 0) return undefined;
  const whole = inputs.find(({ data }) => data === undefined)?.metatype;
  if (isDtoClass(whole)) return whole;
  if (JSON_TYPES.has(whole)) {
    throw new Error(
      `its input is an object of named values, not a ${JSON_TYPES.get(whole)}. ` +
        "Use a DTO class, or name the value with @McpInput('name').",
    );
  }
  if (inputs.every(({ data, metatype }) => data !== undefined && JSON_TYPES.has(metatype))) {
    const properties = Object.fromEntries(
      inputs.map(({ data, metatype }) => [data, { type: JSON_TYPES.get(metatype) }]),
    );
    // A template itself says which of its variables may be absent.
    const required = kind === 'resource' ? [] : Object.keys(properties);
    return { type: 'object', properties, required };
  }
  if (kind === 'resource') return undefined;
  throw new Error('its input has no class at run time. Use a DTO class, or pass "input".');
}
