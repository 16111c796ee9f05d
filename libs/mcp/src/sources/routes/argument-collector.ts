import { isDeepStrictEqual } from 'node:util';
import { isObject, isStringArray, type JsonObject } from '../../core/protocol/json.js';
import { messageOf } from '../../core/protocol/rules.js';
import { compileInput } from '../../core/schema/compile/compile.js';
import { isAnnotation } from '../../core/schema/dto/keywords.js';
import { ChangedInternal } from '../../nest/internals/changed-internal.js';
import type { Handler } from '../providers/nest-binding.js';
import { documentedParameters } from './documentation.js';
import { CannotBeTool } from '../../nest/discovery/source.js';
import { needsFalse, type TextEncoding, textEncodingOf } from './text-encoding.js';
import { type FileField, fileSchemaOf } from './uploads.js';
import {
  defined,
  describeValue,
  type Parameter,
  type RouteValue,
  type ValidationSetup,
  validatingOf,
} from './value-schema.js';

export type ArgumentLocation = 'param' | 'query' | 'body' | 'header';

/** One of a tool's arguments, and its location in the request. */
export interface Argument extends RouteValue, Omit<TextEncoding, 'separator'> {
  readonly name: string;
  /** Its name in the request, if that differs: `id` for `body_id`. */
  readonly key?: string;
  /** If the caller leaves it out, it has the value of the path's parameter `key`. */
  readonly defaultsToPath?: boolean;
  readonly location: ArgumentLocation;
  /** The argument is the body or the query itself, such as an array, and not one of its members. */
  readonly isWhole?: boolean;
  /** Whether the argument is a file or files. With `isWhole`, the file is the raw body. */
  readonly isFile?: boolean;
  /** `null` stands for no value, though the conversion of the arguments has kept it. */
  readonly dropsNull?: boolean;
  /** The handler expects a boolean, and no pipe may make one of the text `'false'`. */
  readonly needsFalse?: boolean;
}

type ReadLocation = keyof typeof OPENAPI_LOCATIONS;

const OPENAPI_LOCATIONS = { param: 'path', query: 'query', body: 'body' } as const;
const DECORATORS = { param: '@Param', query: '@Query', body: '@Body' } as const;
const LIST_OF_ANYTHING = { type: 'array', items: {} };
const NOT_VALIDATED: ValidationSetup = { metatype: undefined, pipes: [] };
export const UNKNOWN: RouteValue = {
  schema: undefined,
  notes: {},
  isRequired: false,
  separator: undefined,
};

/** Reads a route's arguments from its parameters and from Swagger. */
export class ArgumentCollector {
  readonly #found = new Map<string, Argument>();
  readonly gaps = new Set<string>();
  /** The query or the body, if the handler takes it whole. Other names in `input` go there. */
  rest: ArgumentLocation | undefined;
  /** The locations that take names which the route does not declare. */
  readonly #open = new Set<ArgumentLocation>();
  readonly #definitions: JsonObject = {};

  constructor(
    private readonly handler: Handler,
    private readonly pipes: Parameter['pipes'],
    /** The arguments that the option `args` describes. */
    private readonly described: readonly string[],
  ) {}

  get hasOpenBody(): boolean {
    return this.#open.has('body');
  }

  read(location: ReadLocation): void {
    const documented = documentedParameters(this.handler, OPENAPI_LOCATIONS[location]);
    const about = (name: string | undefined): JsonObject | undefined =>
      documented.findLast((each) => (each.name || undefined) === name);
    const parameters = this.handler.parameters.filter(
      ({ metadata }) => metadata?.type === location,
    );
    for (const parameter of parameters) {
      const { data: name, schema: given } = parameter.metadata ?? {};
      const validating = validatingOf(parameter, this.pipes);
      const value = this.#describeValue(parameter, validating, about(name));
      if (
        location === 'body' &&
        isDeepStrictEqual(value.schema, LIST_OF_ANYTHING) &&
        !this.described.includes(name ?? 'body')
      ) {
        this.#noteUnknown(name === undefined ? '@Body() items' : `@Body('${name}') items`);
      }
      // A DTO's transforms run only in a pipe.
      const hasPipe = this.pipes.length + parameter.pipes.length > 0;
      const source = { ...validating, metatype: given ?? (hasPipe && validating.metatype) };
      const isRaw = (member?: string): boolean => needsFalse(parameter, validating, member);
      if (name === undefined) this.#addWhole(value, location, documented.length > 0, source, isRaw);
      else this.add({ ...value, name, location, needsFalse: isRaw() });
    }
    // Swagger may document values that only a guard, or a handler with `@Req()`, reads.
    for (const each of documented) {
      const { name } = each;
      const isNamed = typeof name === 'string' && name !== '';
      if (!isNamed && parameters.length > 0) continue;
      const value = this.#describeValue(undefined, NOT_VALIDATED, each);
      if (isNamed) this.add({ ...value, name, location });
      else if (value.schema) this.#addWhole(value, location, true);
    }
  }

  add(argument: Argument): void {
    const key = `${argument.location} ${argument.name}`;
    const namesake = this.#found.get(key);
    if (namesake?.schema) return;
    const notes = { ...argument.notes, ...namesake?.notes };
    this.#found.set(key, { ...argument, notes, schema: this.#hoisted(argument.schema) });
  }

  /** Call it before the body is read, whose DTO may describe the same fields as text. */
  addFile(field: FileField): void {
    const { name, isRequired = false, isWhole } = field;
    const schema = fileSchemaOf(field, isRequired);
    this.add({ ...UNKNOWN, name, location: 'body', schema, isRequired, isWhole, isFile: true });
  }

  /** What the route takes. If neither the body nor the query has a class, the query is one value. */
  get all(): Argument[] {
    const found = [...this.#found.values()];
    if (!this.hasOpenBody || !this.#open.has('query')) return found;
    const schema = { type: 'object', description: "The URL's query parameters" };
    return [...found, { ...UNKNOWN, name: 'query', location: 'query', isWhole: true, schema }];
  }

  /** Gives the tool's input, and the arguments with the schemas that it has for them. */
  publish(found: readonly Argument[]): {
    list: Argument[];
    others?: 'query' | 'body';
    input: JsonObject;
  } {
    const others = (['body', 'query'] as const).find((location) => this.#open.has(location));
    const list = found.map((argument) => {
      const schema = this.#schemaOf(argument);
      const dropsNull = !argument.isRequired && Object.keys(schema).every(isAnnotation);
      return { ...argument, schema, dropsNull };
    });
    const required = list.filter(({ isRequired }) => isRequired).map(({ name }) => name);
    const input = defined({
      type: 'object',
      description: others && `Any other argument goes into the request's ${others}.`,
      properties: Object.fromEntries(list.map(({ name, schema }) => [name, schema])),
      required: required.length > 0 ? required : undefined,
      additionalProperties: others && true,
      $defs: Object.keys(this.#definitions).length > 0 ? this.#definitions : undefined,
    });
    return { list, others, input };
  }

  #schemaOf({ name, key = name, location, schema, notes }: Argument): JsonObject {
    if (schema && Object.keys(schema).length > 0) {
      const usable = this.#usable(name, schema);
      // A copy would lose what the schema's own identity says of `""`.
      return Object.keys(notes).length > 0 ? { ...usable, ...notes } : usable;
    }
    const isText = location === 'param' || (location === 'query' && !schema);
    if (!isText && !schema && !this.described.includes(name)) this.#noteUnknown(`@Body('${key}')`);
    return { ...(isText && { type: 'string' }), ...notes };
  }

  /** Swagger takes keywords that are no JSON Schema, and one of them must not cost the tool. */
  #usable(name: string, schema: JsonObject): JsonObject {
    try {
      compileInput({ type: 'object', properties: { [name]: schema }, $defs: this.#definitions });
      return schema;
    } catch (error) {
      this.#note(`its "${name}" has no valid schema. ${messageOf(error)}`);
      return {};
    }
  }

  #describeValue(
    parameter: Parameter | undefined,
    validating: ValidationSetup,
    documented?: JsonObject,
  ): RouteValue {
    try {
      return describeValue(parameter, validating, documented, this.gaps);
    } catch (error) {
      if (error instanceof ChangedInternal) throw error;
      this.#note(messageOf(error));
      return UNKNOWN;
    }
  }

  #addWhole(
    value: RouteValue,
    location: ReadLocation,
    isDocumented: boolean,
    source = NOT_VALIDATED,
    isRaw?: (member: string) => boolean,
  ): void {
    const schema = this.#hoisted(value.schema) ?? {};
    const { properties, required, additionalProperties } = schema;
    const isUnion = 'anyOf' in schema || 'oneOf' in schema;
    if (isObject(properties) && !(isUnion && location === 'body')) {
      for (const [name, member] of Object.entries(properties)) {
        const isRequired = isStringArray(required) && required.includes(name);
        const own = isObject(member) ? member : {};
        const encoding = textEncodingOf(source, name, own, location !== 'body');
        const part = { ...UNKNOWN, ...encoding, isRequired, schema: own };
        this.add({ ...part, name, location, needsFalse: isRaw?.(name) });
      }
      if (additionalProperties || isUnion) this.#open.add(location);
    } else if (location === 'body' && value.schema) {
      return this.add({ ...value, name: 'body', location, isRequired: true, isWhole: true });
    } else if (location === 'body' || (location === 'query' && !isDocumented)) {
      if (this.described.length === 0) this.#noteUnknown(`${DECORATORS[location]}()`);
      this.#open.add(location);
    }
    if (location !== 'param') this.rest = location;
  }

  #noteUnknown(parameter: string): void {
    this.#note(
      `the type of its ${parameter} is unknown at run time. Use a DTO class, or add @McpTool({ input }) or "args".`,
    );
  }

  #note(gap: string): void {
    this.gaps.add(`${this.handler.type.name}.${this.handler.methodName}: ${gap}`);
  }

  /** Moves a schema's `$defs` to the root of the input, which is where its references point. */
  #hoisted(schema: JsonObject | undefined): JsonObject | undefined {
    if (!schema?.$defs && !schema?.$schema) return schema;
    const { $defs, $schema: _dialect, ...rest } = schema;
    for (const [name, definition] of Object.entries(isObject($defs) ? $defs : {})) {
      if (!isDeepStrictEqual((this.#definitions[name] ??= definition), definition)) {
        throw new CannotBeTool(`two of its recursive types are named ${name}`);
      }
    }
    return rest;
  }
}
