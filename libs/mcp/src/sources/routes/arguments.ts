import { isHidden } from '../../core/catalog/argument-options.js';
import { isObject, type JsonObject } from '../../core/protocol/json.js';
import { compileInput, customInput } from '../../core/schema/compile/compile.js';
import type { Gaps } from '../../core/schema/dto/lenient.js';
import { converterOf } from '../../core/schema/json-schema/convert.js';
import { enforcedCheck } from '../../core/schema/json-schema/enforced.js';
import { isAnnotation, statedTypes } from '../../core/schema/json-types.js';
import type { InputSchema, McpSchema, SchemaOptions } from '../../core/schema/schema.js';
import { CannotBeTool } from '../../nest/discovery/source.js';
import type { McpToolOptions } from '../../nest/options/entry-options.js';
import type { Handler } from '../providers/nest-binding.js';
import { type Argument, ArgumentCollector } from './argument-collector.js';
import { documentedMediaTypes, requiredHeaders } from './documentation.js';
import type { Route } from './route.js';
import { fileFieldsOf } from './uploads.js';
import { defined, describeDocumented, type Parameter } from './parameter-reader.js';

const WILDCARD = { type: 'string', description: 'One or more segments of a path, such as a/b' };
/** If neither the body nor the query has a class, the query is one value. */
const WHOLE_QUERY: Argument = {
  name: 'query',
  key: 'query',
  location: 'query',
  isWhole: true,
  schema: { type: 'object', description: "The URL's query parameters" },
};

type ArgumentOptions = NonNullable<McpToolOptions['args']>;

export interface Arguments {
  readonly list: readonly Argument[];
  /** Where arguments of any other name go, if the route does not say which it takes. */
  readonly others?: 'query' | 'body';
  readonly input: McpSchema;
  readonly gaps: Gaps;
  /** The option `args`, with what follows from it for this route. */
  readonly options: ArgumentOptions | undefined;
  /** The types of body that the route takes, if they are known. */
  readonly mediaTypes: readonly string[];
}

/**
 * The route's path parameters, query and body as one flat object. `pipes` are those of the app,
 * the controller and the method.
 */
export function argumentsOf(
  handler: Handler,
  route: Route,
  { input: given, args }: McpToolOptions,
  pipes: Parameter['pipes'],
): Arguments {
  const collector = new ArgumentCollector(handler, pipes, Object.keys(args ?? {}));
  for (const { name } of route.params) collector.add('params', name);
  collector.read('params');
  collector.read('query');
  for (const header of requiredHeaders(handler, route.address.versionHeader))
    collector.add('headers', String(header.name), describeDocumented(header, collector.gaps));
  const files = fileFieldsOf(handler, args);
  if (given && files.some(({ isRequired }) => isRequired)) {
    throw new CannotBeTool('"input" cannot describe its upload. Shape its arguments with "args"');
  }
  // Files come before the body, whose DTO may describe the same fields as text.
  for (const file of given ? [] : files) collector.add('body', file.name, file);
  if (!files[0]?.isWhole) collector.read('body');

  const found = named(collector, route);
  const { list, others, json } = given
    ? narrowed(found, given, collector)
    : published(found, collector);
  if (!given) checkFixedValues(list, args);
  // A PUT erases what it is not sent, so there `null` and `""` are never read as "not given".
  const convert = routeConverterOf(json, list, route.verb === 'PUT', !given);
  const compile = (options: SchemaOptions): InputSchema => ({
    ...compileInput(given ?? json, options),
    ...(!given && { validate: enforcedCheck(json) }),
    convert,
  });
  // Multer sets `req.files` only for a form, and a handler reads it even if no file was sent.
  const readsFiles = !given && handler.parameters.some(({ upload }) => upload === 'files');
  return {
    list,
    others,
    input: customInput(json, compile),
    options: args && { ...hiddenDuplicates(list, args, json), ...withoutFileMarks(args) },
    mediaTypes: readsFiles ? ['multipart/form-data'] : documentedMediaTypes(handler),
    gaps: given ? new Set() : collector.gaps,
  };
}

/**
 * Fits the arguments to the route's path, and gives each a name of its own. The path's come first,
 * then the query's, so that a filter by `status` stays apart from the new `body_status`.
 */
function named(collector: ArgumentCollector, { params, verb }: Route): Argument[] {
  const hasOpenBody = collector.open.has('body');
  for (const { name } of hasOpenBody ? params : []) collector.add('body', name, { schema: {} });
  const found = collector.found.filter(
    ({ name, location }) => location !== 'params' || params.some((each) => each.name === name),
  );
  if (hasOpenBody && collector.open.has('query')) found.push(WHOLE_QUERY);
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

type Published = Pick<Arguments, 'list' | 'others'> & { json: JsonObject };

/** Derives the tool's input, and gives each argument the schema that it has there. */
function published(found: readonly Argument[], collector: ArgumentCollector): Published {
  const { open, definitions } = collector;
  const others = (['body', 'query'] as const).find((location) => open.has(location));
  const list = found.map((argument) => ({ ...argument, schema: collector.schemaOf(argument) }));
  const required = list.filter(({ isRequired }) => isRequired).map(({ name }) => name);
  const json = defined({
    type: 'object',
    description: others && `Any other argument goes into the request's ${others}.`,
    properties: Object.fromEntries(list.map(({ name, schema }) => [name, schema])),
    required: required.length > 0 ? required : undefined,
    additionalProperties: others && true,
    $defs: Object.keys(definitions).length > 0 ? definitions : undefined,
  });
  return { list, others, json };
}

/** Only what the `input` option declares goes into the request. */
function narrowed(found: Argument[], input: McpSchema, { rest }: ArgumentCollector): Published {
  const { json } = compileInput(input);
  const declared = isObject(json.properties) ? json.properties : {};
  const omitted = found.filter(({ name }) => !(name in declared));
  const absent = omitted.find(({ location, isRequired }) => location === 'params' && isRequired);
  if (absent) throw new Error(`its "input" lacks "${absent.name}", which is in the route's path.`);
  const list = Object.entries(declared).map(([name, given]): Argument => {
    const schema = isObject(given) ? given : {};
    const known = found.find(
      (each) => each.name === name && !(each.isWhole && each.location === 'query'),
    );
    // Where `input` declares a string, the caller writes the JSON itself.
    if (known)
      return { ...known, schema, isJsonText: known.isJsonText && schema.type !== 'string' };
    if (!rest) throw new Error(`its "input" has "${name}", which the route does not take.`);
    return { name, key: name, location: rest, schema };
  });
  return { list: [...list, ...omitted.filter((each) => each.defaultsToPath)], json };
}

/**
 * Converts as for any tool, and also takes a number or a boolean for a string in the URL. `null`
 * stands for no value where a derived argument has no type, and outside the body of a PUT.
 */
function routeConverterOf(
  json: JsonObject,
  list: readonly Argument[],
  keepsBlanks: boolean,
  isDerived: boolean,
): InputSchema['convert'] {
  const convert = converterOf(() => json, { dropsUndeclared: true, keepsBlanks });
  const dropsNull = ({ location, defaultsToPath, schema = {} }: Argument): boolean | undefined =>
    keepsBlanks
      ? location !== 'body' || defaultsToPath
      : isDerived && Object.keys(schema).every(isAnnotation);
  return (sent, maxDepth, maxValues, losses) => {
    const args = convert(sent, maxDepth, maxValues, losses);
    for (const argument of list) {
      const { name, location, schema, isRequired } = argument;
      if (!Object.hasOwn(args, name)) continue;
      if (args[name] === null && !isRequired && dropsNull(argument)) {
        delete args[name];
        losses?.push({ kind: 'blank', keys: [name] });
      } else if (location !== 'body') args[name] = asUrlText(args[name], schema);
    }
    return args;
  };
}

function asUrlText(value: unknown, schema: unknown): unknown {
  if (!isObject(schema)) return value;
  if (Array.isArray(value)) return value.map((item) => asUrlText(item, schema.items));
  if (typeof value !== 'number' && typeof value !== 'boolean') return value;
  const isText = statedTypes(schema)?.every((type) => type === 'string' || type === 'null');
  return isText ? String(value) : value;
}

/** An undeclared name goes into the body, so a fixed filter that is meant for the query would be lost. */
function checkFixedValues(list: readonly Argument[], options: ArgumentOptions = {}): void {
  if (!list.some(({ location, isWhole }) => isWhole && location === 'query')) return;
  for (const [key, given] of Object.entries(options)) {
    if (!given || !('value' in given) || list.some(({ name }) => name === key)) continue;
    throw new Error(
      `"args.${key}" may be meant for the body or for the query. Declare it, as with @ApiQuery() or in a DTO.`,
    );
  }
}

/** The catalogue refuses `file`, since no other source can send one. */
function withoutFileMarks(options: ArgumentOptions): ArgumentOptions {
  const entries = Object.entries(options).map(([name, given]) => {
    const { file: _file, ...rest } = given || {};
    return [name, given && rest];
  });
  return Object.fromEntries(entries);
}

/**
 * Where `body_id` stands for the same record as a hidden `id`, the caller can't set it either. Where
 * it may stand for another, only the developer knows.
 */
function hiddenDuplicates(
  list: readonly Argument[],
  options: ArgumentOptions,
  { properties, additionalProperties }: JsonObject,
): ArgumentOptions {
  const hidden: Record<string, false> = {};
  for (const { name, key, defaultsToPath, isRequired } of list) {
    if (!isHidden(options[key]) || name in options || !(name in Object(properties))) continue;
    if (isRequired || !(defaultsToPath || additionalProperties === true)) {
      throw new Error(
        `"args" hides "${key}", but the caller could send a value of that name as "${name}". Hide that too, or keep it with ${name}: {}.`,
      );
    }
    hidden[name] = false;
  }
  return hidden;
}
