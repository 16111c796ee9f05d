import { isDeepStrictEqual } from 'node:util';
import { isHidden } from '../../core/catalog/argument-options.js';
import { isObject, isStringArray, type JsonObject } from '../../core/protocol/json.js';
import { messageOf } from '../../core/protocol/rules.js';
import { compileInput, customInputs } from '../../core/schema/compile/compile.js';
import type { Gaps } from '../../core/schema/dto/lenient.js';
import { enforcedCheck } from '../../core/schema/json-schema/enforced.js';
import type { InputSchema, McpSchema, SchemaOptions } from '../../core/schema/schema.js';
import { CannotBeTool } from '../../nest/discovery/explorer.js';
import { ChangedInternal } from '../../nest/internals/changed-internal.js';
import type { McpToolOptions } from '../../nest/options/module-options.js';
import type { NestBinding } from '../providers/nest-binding.js';
import { documentedMediaTypes, documentedParameters, requiredHeaders } from './documentation.js';
import { routeConverterOf } from './request-parts.js';
import type { Route } from './route.js';
import { fileFieldsOf } from './uploads.js';
import { defined, type Parameter, ParameterReader, type RouteValue } from './parameter-reader.js';

/** A part of the request, by its name there. */
export type ArgumentLocation = 'params' | 'query' | 'body' | 'headers';

/** One of a tool's arguments, and its location in the request. */
export interface Argument extends RouteValue {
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

type ArgumentOptions = NonNullable<McpToolOptions['args']>;

type Published = Pick<Arguments, 'list' | 'others'> & { json: JsonObject };

/** The type by which Nest knows the parameters of each location. Those of a header have none. */
const PARAMETER_TYPES = { params: 'param', query: 'query', body: 'body', headers: 'none' };
const LIST_OF_ANYTHING = { type: 'array', items: {} };
const WILDCARD = { type: 'string', description: 'One or more segments of a path, such as a/b' };
/** If neither the body nor the query has a class, the query is one value. */
const WHOLE_QUERY: Argument = {
  name: 'query',
  key: 'query',
  location: 'query',
  isWhole: true,
  schema: { type: 'object', description: "The URL's query parameters" },
};

/** A route's path parameters, query and body as one flat object, read from its parameters and Swagger. */
export class Arguments {
  readonly list: readonly Argument[];
  /** Where arguments of any other name go, if the route does not say which it takes. */
  readonly others?: 'query' | 'body';
  readonly input: McpSchema;
  /** The option `args`, with what follows from it for this route. */
  readonly options: ArgumentOptions | undefined;
  /** The types of body that the route takes, if they are known. */
  readonly mediaTypes: readonly string[];
  readonly gaps: Gaps = new Set();
  readonly #found = new Map<string, Argument>();
  /** The query or the body, if the handler takes it whole. Other names in `input` go there. */
  #rest: ArgumentLocation | undefined;
  /** The locations that take names which the route does not declare. */
  readonly #open = new Set<ArgumentLocation>();
  /** The `$defs` of all arguments. */
  readonly #definitions: JsonObject = {};

  /** The arguments that the option `args` describes. */
  readonly #described: readonly string[];

  constructor(
    private readonly declared: NestBinding,
    route: Route,
    { input: given, args }: McpToolOptions,
  ) {
    const { handler } = declared;
    this.#described = Object.keys(args ?? {});
    for (const { name } of route.params) this.#add('params', name);
    this.#read('params', documentedParameters(handler, 'path'));
    this.#read('query', documentedParameters(handler, 'query'));
    this.#read('headers', requiredHeaders(handler, route.address.versionHeader));
    const files = fileFieldsOf(handler, args);
    if (given && files.some(({ isRequired }) => isRequired)) {
      throw new CannotBeTool('"input" cannot describe its upload. Shape its arguments with "args"');
    }
    // Files come before the body, whose DTO may describe the same fields as text.
    for (const file of given ? [] : files) this.#add('body', file.name, file);
    if (!files[0]?.isWhole) this.#read('body', documentedParameters(handler, 'body'));

    const found = this.#named(route);
    const { list, others, json } = given ? this.#narrowed(found, given) : this.#published(found);
    // A PUT erases what it is not sent, so there `null` and `""` are never read as "not given".
    const convert = routeConverterOf(json, list, route.verb === 'PUT', !given);
    const compile = (options: SchemaOptions): InputSchema => ({
      ...compileInput(given ?? json, options),
      ...(!given && { validate: enforcedCheck(json) }),
      convert,
    });
    // Multer sets `req.files` only for a form, and a handler reads it even if no file was sent.
    const readsFiles = !given && handler.parameters.some(({ upload }) => upload === 'files');
    this.list = list;
    this.others = others;
    this.input = { ...json };
    customInputs.set(this.input, compile);
    this.options = args && optionsFor(list, args, json);
    this.mediaTypes = readsFiles ? ['multipart/form-data'] : documentedMediaTypes(handler);
    if (given) this.gaps.clear();
  }

  #read(location: ArgumentLocation, documented: readonly JsonObject[]): void {
    const { handler, pipeline } = this.declared;
    const read = (name: string | undefined, parameter: Parameter, about: JsonObject = {}): void => {
      const reader = new ParameterReader(parameter, pipeline.pipes);
      const value = this.#orNoted('', () => reader.describe(about, this.gaps)) ?? {};
      const isUntypedList =
        location === 'body' && isDeepStrictEqual(value.schema, LIST_OF_ANYTHING);
      if (isUntypedList && !this.#described.includes(name ?? 'body'))
        this.#noteUnknown(name === undefined ? '@Body() items' : `@Body('${name}') items`);
      if (name !== undefined) this.#add(location, name, value);
      else if (value.schema || parameter.metadata)
        this.#addWhole(location, value, documented.length > 0, reader);
    };
    const nameOf = ({ name }: JsonObject): string | undefined =>
      typeof name === 'string' && name !== '' ? name : undefined;
    const type = PARAMETER_TYPES[location];
    const parameters = handler.parameters.filter(({ metadata }) => metadata?.type === type);
    for (const parameter of parameters) {
      const name = parameter.metadata?.data;
      const about = documented.findLast((each) => nameOf(each) === name);
      read(name, parameter, about);
    }
    // Swagger may document values that only a guard, or a handler with `@Req()`, reads.
    for (const each of documented) {
      if (nameOf(each) || parameters.length === 0) read(nameOf(each), { pipes: [] }, each);
    }
  }

  /** Of two values with one name and location, the first that has a schema counts. */
  #add(location: ArgumentLocation, name: string, value: Partial<Argument> = {}): void {
    const namesake = this.#found.get(`${location} ${name}`);
    if (namesake?.schema) return;
    const notes = { ...value.notes, ...namesake?.notes };
    const schema = value.schema && this.#hoisted(value.schema);
    this.#found.set(`${location} ${name}`, { ...value, name, key: name, location, notes, schema });
  }

  /**
   * Fits the arguments to the route's path, and gives each a name of its own. The path's come first,
   * then the query's, so that a filter by `status` stays apart from the new `body_status`.
   */
  #named({ params, verb }: Route): Argument[] {
    const hasOpenBody = this.#open.has('body');
    for (const { name } of hasOpenBody ? params : []) this.#add('body', name, { schema: {} });
    const found = [...this.#found.values()].filter(
      ({ name, location }) => location !== 'params' || params.some((each) => each.name === name),
    );
    if (hasOpenBody && this.#open.has('query')) found.push(WHOLE_QUERY);
    return found.map((argument): Argument => {
      const { name, location, isWhole, schema = {}, notes } = argument;
      const param = params.find((each) => each.name === name);
      if (param && location === 'params') {
        const text = param.isWildcard && { schema: WILDCARD, separator: '/' };
        return { ...argument, ...text, isRequired: !param.isOptional };
      }
      if (found.find((each) => each.name === name) === argument) return argument;
      const prefix = location === 'headers' ? 'header_' : `${location}_`;
      let free = prefix + name;
      while (found.some((each) => each.name === free)) free = prefix + free;
      const renamed = { ...argument, name: free };
      const isDeclared = !hasOpenBody || Object.keys(schema).length > 0;
      const namesRecord = ['PUT', 'PATCH'].includes(verb) && param?.isLastSegment;
      if (location !== 'body' || isWhole || !isDeclared || !namesRecord) return renamed;
      const about = notes?.description ?? schema.description;
      const description = [about, `Default: the value of "${name}".`].filter(Boolean).join('\n');
      return {
        ...renamed,
        notes: { ...notes, description },
        isRequired: false,
        defaultsToPath: true,
      };
    });
  }

  /** Derives the tool's input, and gives each argument the schema that it has there. */
  #published(found: readonly Argument[]): Published {
    const others = (['body', 'query'] as const).find((location) => this.#open.has(location));
    const list = found.map((argument) => ({ ...argument, schema: this.#schemaOf(argument) }));
    const required = list.filter(({ isRequired }) => isRequired).map(({ name }) => name);
    const json = defined({
      type: 'object',
      description: others && `Any other argument goes into the request's ${others}.`,
      properties: Object.fromEntries(list.map(({ name, schema }) => [name, schema])),
      required: required.length > 0 ? required : undefined,
      additionalProperties: others && true,
      $defs: Object.keys(this.#definitions).length > 0 ? this.#definitions : undefined,
    });
    return { list, others, json };
  }

  /** Only what the `input` option declares goes into the request. */
  #narrowed(found: Argument[], input: McpSchema): Published {
    const { json } = compileInput(input);
    const declared = isObject(json.properties) ? json.properties : {};
    const omitted = found.filter(({ name }) => !(name in declared));
    const absent = omitted.find(({ location, isRequired }) => location === 'params' && isRequired);
    if (absent)
      throw new Error(`its "input" lacks "${absent.name}", which is in the route's path.`);
    const list = Object.entries(declared).map(([name, given]): Argument => {
      const schema = isObject(given) ? given : {};
      const known = found.find(
        (each) => each.name === name && !(each.isWhole && each.location === 'query'),
      );
      // Where `input` declares a string, the caller writes the JSON itself.
      if (known)
        return { ...known, schema, isJsonText: known.isJsonText && schema.type !== 'string' };
      if (!this.#rest) throw new Error(`its "input" has "${name}", which the route does not take.`);
      return { name, key: name, location: this.#rest, schema };
    });
    return { list: [...list, ...omitted.filter((each) => each.defaultsToPath)], json };
  }

  #schemaOf({ name, key, location, schema, notes = {} }: Argument): JsonObject {
    if (schema && Object.keys(schema).length > 0) {
      // Swagger takes keywords that are no JSON Schema, and one of them must not cost the tool.
      const alone = { type: 'object', properties: { [name]: schema }, $defs: this.#definitions };
      if (!this.#orNoted(`its "${name}" has no valid schema. `, () => compileInput(alone)))
        return notes;
      // A copy would lose what the schema's own identity says of `""`.
      return Object.keys(notes).length > 0 ? { ...schema, ...notes } : schema;
    }
    const isText = location === 'params' || (location !== 'body' && !schema);
    if (!isText && !schema && !this.#described.includes(name)) this.#noteUnknown(`@Body('${key}')`);
    return { ...(isText && { type: 'string' }), ...notes };
  }

  #addWhole(
    location: ArgumentLocation,
    value: RouteValue,
    isDocumented: boolean,
    reader: ParameterReader,
  ): void {
    const schema = this.#hoisted(value.schema ?? {});
    const { properties, required, additionalProperties } = schema;
    const isUnion = 'anyOf' in schema || 'oneOf' in schema;
    if (isObject(properties) && !(isUnion && location === 'body')) {
      for (const [name, member] of Object.entries(properties)) {
        const isRequired = isStringArray(required) && required.includes(name);
        const own = isObject(member) ? member : {};
        this.#add(location, name, { ...reader.encodingOf(name, own), isRequired, schema: own });
      }
      if (additionalProperties || isUnion) this.#open.add(location);
    } else if (location === 'body' && value.schema) {
      return this.#add(location, 'body', { ...value, isRequired: true, isWhole: true });
    } else if (location === 'body' || (location === 'query' && !isDocumented)) {
      if (this.#described.length === 0)
        this.#noteUnknown(location === 'body' ? '@Body()' : '@Query()');
      this.#open.add(location);
    }
    if (location !== 'params') this.#rest = location;
  }

  /** What `step` throws becomes a gap. */
  #orNoted<T>(prefix: string, step: () => T): T | undefined {
    try {
      return step();
    } catch (error) {
      if (error instanceof ChangedInternal) throw error;
      this.#note(prefix + messageOf(error));
      return undefined;
    }
  }

  #noteUnknown(parameter: string): void {
    this.#note(
      `the type of its ${parameter} is unknown at run time. Use a DTO class, or add @McpTool({ input }) or "args".`,
    );
  }

  #note(gap: string): void {
    const { type, methodName } = this.declared.handler;
    this.gaps.add(`${type.name}.${methodName}: ${gap}`);
  }

  /** Moves a schema's `$defs` to the root of the input, which is where its references point. */
  #hoisted(schema: JsonObject): JsonObject {
    if (!schema.$defs && !schema.$schema) return schema;
    const { $defs, $schema: _dialect, ...rest } = schema;
    for (const [name, definition] of Object.entries(isObject($defs) ? $defs : {})) {
      if (!isDeepStrictEqual((this.#definitions[name] ??= definition), definition)) {
        throw new CannotBeTool(`two of its recursive types are named ${name}`);
      }
    }
    return rest;
  }
}

function optionsFor(
  list: readonly Argument[],
  options: ArgumentOptions,
  { properties, additionalProperties }: JsonObject,
): ArgumentOptions {
  const result: Record<string, ArgumentOptions[string]> = {};
  const hasWholeQuery = list.some(({ location, isWhole }) => isWhole && location === 'query');
  for (const [key, given] of Object.entries(options)) {
    // An undeclared name goes into the body, so a fixed filter that is meant for the query would be lost.
    if (hasWholeQuery && given && 'value' in given && !list.some(({ name }) => name === key)) {
      throw new Error(
        `"args.${key}" may be meant for the body or for the query. Declare it, as with @ApiQuery() or in a DTO.`,
      );
    }
    // The catalogue refuses `file`, since no other source can send one.
    const { file: _file, ...rest } = given || {};
    result[key] = given && rest;
  }
  // Where `body_id` stands for the same record as a hidden `id`, the caller can't set it either.
  // Where it may stand for another, only the developer knows.
  for (const { name, key, defaultsToPath, isRequired } of list) {
    if (!isHidden(options[key]) || name in options || !(name in Object(properties))) continue;
    if (isRequired || !(defaultsToPath || additionalProperties === true)) {
      throw new Error(
        `"args" hides "${key}", but the caller could send a value of that name as "${name}". Hide that too, or keep it with ${name}: {}.`,
      );
    }
    result[name] = false;
  }
  return result;
}
