import { isDeepStrictEqual } from 'node:util';
import { isObject, isStringArray, type JsonObject } from '../../core/protocol/json.js';
import { messageOf } from '../../core/protocol/rules.js';
import { compileInput } from '../../core/schema/compile/compile.js';
import { CannotBeTool } from '../../nest/discovery/source.js';
import { ChangedInternal } from '../../nest/internals/changed-internal.js';
import type { Handler } from '../providers/nest-binding.js';
import { documentedParameters } from './documentation.js';
import {
  describeDocumented,
  describeParameter,
  type Parameter,
  type Reader,
  readerOf,
  type RouteValue,
  type TextEncoding,
  textEncodingOf,
} from './parameter-reader.js';

/** A part of the request, by its name there. */
export type ArgumentLocation = 'params' | 'query' | 'body' | 'headers';

/** One of a tool's arguments, and its location in the request. */
export interface Argument extends RouteValue, TextEncoding {
  readonly name: string;
  /** Its name in the request: `id` for `body_id`. */
  readonly key: string;
  readonly location: ArgumentLocation;
  /** If the caller leaves it out, it has the value of the path's parameter `key`. */
  readonly defaultsToPath?: boolean;
  /** The argument is the body or the query itself, such as an array, and not one of its members. */
  readonly isWhole?: boolean;
  /** Whether the argument is a file or files. With `isWhole`, the file is the raw body. */
  readonly isFile?: boolean;
}

/** Each location, as Nest and Swagger name it. */
const NAMES = {
  params: { type: 'param', in: 'path' },
  query: { type: 'query', in: 'query' },
  body: { type: 'body', in: 'body' },
} as const;
const LIST_OF_ANYTHING = { type: 'array', items: {} };

/** Reads a route's arguments from its parameters and from Swagger. */
export class ArgumentCollector {
  readonly found: Argument[] = [];
  readonly gaps = new Set<string>();
  /** The query or the body, if the handler takes it whole. Other names in `input` go there. */
  rest: ArgumentLocation | undefined;
  /** The locations that take names which the route does not declare. */
  readonly open = new Set<ArgumentLocation>();
  /** The `$defs` of all arguments. */
  readonly definitions: JsonObject = {};

  constructor(
    private readonly handler: Handler,
    private readonly pipes: Parameter['pipes'],
    /** The arguments that the option `args` describes. */
    private readonly described: readonly string[],
  ) {}

  read(location: keyof typeof NAMES): void {
    const { type, in: documentedIn } = NAMES[location];
    const documented = documentedParameters(this.handler, documentedIn);
    const parameters = this.handler.parameters.filter(({ metadata }) => metadata?.type === type);
    for (const parameter of parameters) {
      const name = parameter.metadata?.data;
      const reader = readerOf(parameter, this.pipes);
      const about = documented.findLast((each) => (each.name || undefined) === name) ?? {};
      const value = this.#orUnknown(() => describeParameter(parameter, reader, about, this.gaps));
      const isUntypedList =
        location === 'body' && isDeepStrictEqual(value.schema, LIST_OF_ANYTHING);
      if (isUntypedList && !this.described.includes(name ?? 'body'))
        this.#noteUnknown(name === undefined ? '@Body() items' : `@Body('${name}') items`);
      const needsFalse = !reader.hasOwnParser && reader.metatype !== String;
      if (name === undefined) this.#addWhole(location, value, documented.length > 0, reader);
      else this.add(location, name, { ...value, needsFalse });
    }
    // Swagger may document values that only a guard, or a handler with `@Req()`, reads.
    for (const each of documented) {
      const name = typeof each.name === 'string' ? each.name : '';
      if (!name && parameters.length > 0) continue;
      const value = this.#orUnknown(() => describeDocumented(each, this.gaps));
      if (name) this.add(location, name, value);
      else if (value.schema) this.#addWhole(location, value, true);
    }
  }

  /** Of two values with one name and location, the first that has a schema counts. */
  add(location: ArgumentLocation, name: string, value: Partial<Argument> = {}): void {
    const at = this.found.findIndex((each) => each.location === location && each.name === name);
    const namesake = this.found[at];
    if (namesake?.schema) return;
    const notes = { ...value.notes, ...namesake?.notes };
    const schema = value.schema && this.#hoisted(value.schema);
    this.found[namesake ? at : this.found.length] = {
      ...value,
      name,
      key: name,
      location,
      notes,
      schema,
    };
  }

  /** The schema to publish for an argument. */
  schemaOf({ name, key, location, schema, notes = {} }: Argument): JsonObject {
    if (schema && Object.keys(schema).length > 0) {
      const usable = this.#usable(name, schema);
      // A copy would lose what the schema's own identity says of `""`.
      return Object.keys(notes).length > 0 ? { ...usable, ...notes } : usable;
    }
    const isText = location === 'params' || (location !== 'body' && !schema);
    if (!isText && !schema && !this.described.includes(name)) this.#noteUnknown(`@Body('${key}')`);
    return { ...(isText && { type: 'string' }), ...notes };
  }

  /** Swagger takes keywords that are no JSON Schema, and one of them must not cost the tool. */
  #usable(name: string, schema: JsonObject): JsonObject {
    try {
      compileInput({ type: 'object', properties: { [name]: schema }, $defs: this.definitions });
      return schema;
    } catch (error) {
      this.#note(`its "${name}" has no valid schema. ${messageOf(error)}`);
      return {};
    }
  }

  #orUnknown(describe: () => RouteValue): RouteValue {
    try {
      return describe();
    } catch (error) {
      if (error instanceof ChangedInternal) throw error;
      this.#note(messageOf(error));
      return {};
    }
  }

  #addWhole(
    location: ArgumentLocation,
    value: RouteValue,
    isDocumented: boolean,
    reader?: Reader,
  ): void {
    const schema = this.#hoisted(value.schema ?? {});
    const { properties, required, additionalProperties } = schema;
    const isUnion = 'anyOf' in schema || 'oneOf' in schema;
    if (isObject(properties) && !(isUnion && location === 'body')) {
      for (const [name, member] of Object.entries(properties)) {
        const isRequired = isStringArray(required) && required.includes(name);
        const own = isObject(member) ? member : {};
        const encoding = reader && textEncodingOf(reader, name, own, location !== 'body');
        this.add(location, name, { ...encoding, isRequired, schema: own });
      }
      if (additionalProperties || isUnion) this.open.add(location);
    } else if (location === 'body' && value.schema) {
      return this.add(location, 'body', { ...value, isRequired: true, isWhole: true });
    } else if (location === 'body' || (location === 'query' && !isDocumented)) {
      if (this.described.length === 0)
        this.#noteUnknown(location === 'body' ? '@Body()' : '@Query()');
      this.open.add(location);
    }
    if (location !== 'params') this.rest = location;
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
  #hoisted(schema: JsonObject): JsonObject {
    if (!schema.$defs && !schema.$schema) return schema;
    const { $defs, $schema: _dialect, ...rest } = schema;
    for (const [name, definition] of Object.entries(isObject($defs) ? $defs : {})) {
      if (!isDeepStrictEqual((this.definitions[name] ??= definition), definition)) {
        throw new CannotBeTool(`two of its recursive types are named ${name}`);
      }
    }
    return rest;
  }
}
