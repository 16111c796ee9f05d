import {
  type ArgumentMetadata,
  type ExecutionContext,
  ParseFilePipe,
  type PipeTransform,
  type Type,
} from '@nestjs/common';
import { McpContext } from '../../core/call/context.js';
import {
  type MarkedParameter,
  markedParameters,
} from '../../nest/decorators/parameter.decorator.js';
import { isObject } from '../../core/protocol/json.js';
import { pipeField } from '../../nest/internals/pipes.js';
import type { McpRequest } from '../../core/protocol/principal.js';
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

export interface HandlerParameter {
  /**
   * Only the value of an `other` parameter may be a promise. An `unfilled` one is a route's
   * parameter with no decorator, which Nest leaves undefined.
   */
  readonly kind: 'input' | 'context' | 'other' | 'unfilled';
  readonly pipes: readonly (PipeTransform | Type<PipeTransform>)[];
  /** The second argument of a pipe's `transform`. A parameter without it passes no pipe. */
  readonly metadata?: ArgumentMetadata;
  /** Set for a route's parameter with `@UploadedFile()` or `@UploadedFiles()`. */
  readonly upload?: 'file' | 'files';
  extract(input: unknown, sources: ParameterSources): unknown;
}

/** What one of Nest's parameter decorators has recorded. A custom one has a `factory`. */
interface NestParameter {
  readonly index: number;
  readonly paramtype: RouteParamtypes;
  /** The decorator's argument. A custom decorator may take any value, which pipes get as it is. */
  readonly data?: string;
  readonly pipes?: HandlerParameter['pipes'];
  /** From Nest 12 on, for `StandardSchemaValidationPipe`. */
  readonly schema?: ArgumentMetadata['schema'];
  readonly factory?: (data: unknown, context: ExecutionContext) => unknown;
}

const CONTEXT_PARAMETER: HandlerParameter = {
  kind: 'context',
  pipes: [],
  extract: (_input, sources) => sources.context,
};

/** The name under which Nest's router is told of a route's `McpContext`. */
export const CONTEXT_HOST_PARAM = 'nest-mcp-server:context';

/** What Nest's router fills on a route, from the request as a whole. */
const ROUTER_PARAMETER: HandlerParameter = { kind: 'other', pipes: [], extract: () => undefined };

const UPLOADS = new Map<number, 'file' | 'files'>([
  [RouteParamtypes.FILE, 'file'],
  [RouteParamtypes.FILES, 'files'],
]);

const UNFILLED_PARAMETER: HandlerParameter = {
  kind: 'unfilled',
  pipes: [],
  extract: () => undefined,
};

/** The parameters of a message's handler, such as `@Payload()`, have these numbers. */
const BORROWED_TYPES = [RouteParamtypes.RESPONSE, RouteParamtypes.NEXT, RouteParamtypes.BODY];

/** The parameters of a handler that is a plain function. */
export const INPUT_AND_CONTEXT = [inputParameter({ pipes: [] }), CONTEXT_PARAMETER].map(
  (parameter) => ({
    ...parameter,
    pipes: [],
  }),
);

/** The fields of the request that Nest's own decorators give. */
const REQUEST_FIELDS = new Map<RouteParamtypes, [field: string, type?: ArgumentMetadata['type']]>([
  [RouteParamtypes.BODY, ['body', 'body']],
  [RouteParamtypes.PARAM, ['params', 'param']],
  [RouteParamtypes.QUERY, ['query', 'query']],
  [RouteParamtypes.HEADERS, ['headers']],
  [RouteParamtypes.IP, ['ip']],
  [RouteParamtypes.SESSION, ['session']],
]);

/** `prototype` is that of the class that declares the method. */
export function parametersOf(
  prototype: object,
  name: string,
  method: Function,
  isRoute: boolean,
): HandlerParameter[] {
  const types: (Type | undefined)[] =
    Reflect.getOwnMetadata('design:paramtypes', prototype, name) ?? [];
  const ours = markedParameters(prototype, name);
  const nests = nestParametersOf(prototype, name, isRoute);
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
    const type = types[index];
    const nest = nests.find((each) => each.index === index);
    if (nest?.data === CONTEXT_HOST_PARAM) return CONTEXT_PARAMETER;
    if (nest) return fromNest(nest, type, isRoute);
    if (isRoute && !ours[index] && !Object.is(type, McpContext)) return UNFILLED_PARAMETER;
    const marked = ours[index] ?? bareParameter(type, index);
    return marked.kind === 'context' ? CONTEXT_PARAMETER : inputParameter(marked, type);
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
  const recorded: Record<string, Omit<NestParameter, 'paramtype'>> = read(
    ROUTE_ARGS_METADATA,
    prototype.constructor,
    name,
  ) ?? {};
  return Object.entries(recorded).map(([key, each]) => ({ ...each, paramtype: parseInt(key, 10) }));
}

function inputParameter(
  { property, pipes }: Omit<Extract<MarkedParameter, { kind: 'input' }>, 'kind'>,
  metatype?: Type,
): HandlerParameter {
  return {
    kind: 'input',
    pipes,
    metadata: { type: 'body', metatype, data: property },
    extract: (input) => fieldOf(input, property),
  };
}

function bareParameter(type: Type | undefined, index: number): MarkedParameter {
  if (Object.is(type, McpContext)) return { kind: 'context' };
  if (index === 0) return { kind: 'input', pipes: [] };
  throw new Error(
    `nothing says what its parameter ${index + 1} gets. Declare it as McpContext (not with ` +
      '"import type"), or give it @McpCtx(), @McpInput() or a parameter decorator of your own.',
  );
}

function fromNest(
  { index, paramtype, data, pipes = [], schema, factory }: NestParameter,
  metatype: Type | undefined,
  isRoute: boolean,
): HandlerParameter {
  const key = data || undefined;
  if (factory) {
    const metadata: ArgumentMetadata = { type: 'custom', metatype, data, schema };
    return {
      kind: 'other',
      pipes,
      metadata,
      extract: (_input, sources) => factory(data, sources.executionContext),
    };
  }
  if (paramtype === RouteParamtypes.REQUEST) {
    return { kind: 'other', pipes, extract: (_input, sources) => sources.request };
  }
  const upload = UPLOADS.get(paramtype);
  if (isRoute && upload) return { ...ROUTER_PARAMETER, pipes, upload };
  if (pipes.some(allowsNoFile)) return { kind: 'other', pipes: [], extract: () => undefined };
  const [field, type] = REQUEST_FIELDS.get(paramtype) ?? [];
  if (!field && isRoute && paramtype !== RouteParamtypes.NEXT) return ROUTER_PARAMETER;
  if (!field) {
    throw new Error(
      `its parameter ${index + 1} takes the HTTP ${RouteParamtypes[paramtype].toLowerCase().replace('_', ' ')}, ` +
        'which a call over MCP does not have.',
    );
  }
  const name = field === 'headers' ? key?.toLowerCase() : key;
  return {
    kind: 'other',
    pipes,
    metadata: type && { type, metatype, data: key, schema },
    extract: (_input, sources) => fieldOf(Reflect.get(sources.request, field), name),
  };
}

/** A provider's method gets no upload, so its file must be optional. */
function allowsNoFile(pipe: object): boolean {
  return pipe instanceof ParseFilePipe && pipeField(pipe, 'fileIsRequired') === false;
}

function fieldOf(value: unknown, name: string | undefined): unknown {
  if (name === undefined) return value;
  return isObject(value) ? value[name] : undefined;
}
