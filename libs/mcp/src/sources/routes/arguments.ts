import { isHidden } from '../../core/catalog/argument-options.js';
import { isObject, type JsonObject } from '../../core/protocol/json.js';
import { compileInput, customInput } from '../../core/schema/compile/compile.js';
import type { Gaps } from '../../core/schema/dto/lenient.js';
import { converterOf } from '../../core/schema/json-schema/convert.js';
import { enforcedCheck } from '../../core/schema/json-schema/enforced.js';
import { statedTypes } from '../../core/schema/json-types.js';
import type { InputSchema, Loss, McpSchema, SchemaOptions } from '../../core/schema/schema.js';
import { CannotBeTool } from '../../nest/discovery/source.js';
import type { McpToolOptions } from '../../nest/options/entry-options.js';
import type { Handler } from '../providers/nest-binding.js';
import {
  type Argument,
  ArgumentCollector,
  type ArgumentLocation,
  UNKNOWN,
} from './argument-collector.js';
import { documentedMediaTypes } from './documentation.js';
import { headerArguments } from './headers.js';
import { fileFieldsOf } from './uploads.js';
import type { PathParam } from './path-forms.js';
import type { Route } from './route.js';
import type { Parameter } from './value-schema.js';

const WILDCARD = { type: 'string', description: 'One or more segments of a path, such as a/b' };

export interface Arguments {
  readonly list: readonly Argument[];
  /** Where arguments of any other name go, if the route does not say which it takes. */
  readonly others: 'query' | 'body' | undefined;
  readonly input: McpSchema;
  readonly gaps: Gaps;
  /** The option `args`, with what follows from it for this route. */
  readonly options: McpToolOptions['args'];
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
  { input: given, args: options }: McpToolOptions,
  pipes: Parameter['pipes'],
): Arguments {
  const collector = new ArgumentCollector(handler, pipes, Object.keys(options ?? {}));
  for (const { name } of route.params) collector.add({ ...UNKNOWN, name, location: 'param' });
  collector.read('param');
  collector.read('query');
  for (const header of headerArguments(handler, route))
    collector.add({ ...header, location: 'header' });
  const files = fileFieldsOf(handler, options);
  if (given && files.some(({ isRequired }) => isRequired)) {
    throw new CannotBeTool('"input" cannot describe its upload. Shape its arguments with "args"');
  }
  for (const file of given ? [] : files) collector.addFile(file);
  if (!files[0]?.isWhole) collector.read('body');
  const found = alongPath(collector, route);
  const derived = given ? undefined : collector.publish(found);
  const input = given ?? derived?.input ?? {};
  const json = derived?.input ?? compileInput(input).json;
  const list = derived?.list ?? narrowed(found, json, collector.rest);
  if (derived) checkFixedValues(list, options);
  // A PUT erases what it is not sent, so there `null` and `""` are never read as "not given".
  const keepsBlanks = route.verb === 'PUT';
  const convert = converterOf(() => json, { dropsUndeclared: true, keepsBlanks });
  const isSent = (each: Argument): boolean => each.location === 'body' && !each.defaultsToPath;
  const finalList = keepsBlanks
    ? list.map((each) => ({ ...each, dropsNull: !isSent(each) && !each.isRequired }))
    : list;
  const compile = (schemaOptions: SchemaOptions): InputSchema => ({
    ...compileInput(input, schemaOptions),
    ...(derived && { validate: enforcedCheck(json) }),
    convert: (args, maxDepth, maxValues, losses) =>
      adjusted(finalList, convert(args, maxDepth, maxValues, losses), losses),
  });
  // Multer sets `req.files` only for a form, and a handler reads it even if no file was sent.
  const readsFiles = !given && handler.parameters.some(({ upload }) => upload === 'files');
  return {
    list: finalList,
    others: derived?.others,
    input: customInput(json, compile),
    options: options && { ...hiddenDuplicates(list, options, json), ...withoutFileMarks(options) },
    mediaTypes: readsFiles ? ['multipart/form-data'] : documentedMediaTypes(handler),
    gaps: derived ? collector.gaps : new Set(),
  };
}

/**
 * Fits the arguments to the route's path, and gives each a name of its own. The path's come first,
 * then the query's, so that a filter by `status` stays apart from the new `body_status`.
 */
function alongPath(collector: ArgumentCollector, { params, verb }: Route): Argument[] {
  if (collector.hasOpenBody) {
    for (const { name } of params)
      collector.add({ ...UNKNOWN, name, location: 'body', schema: {} });
  }
  const paramOf = ({ name }: Argument): PathParam | undefined =>
    params.find((each) => each.name === name);
  const found = collector.all.filter((each) => each.location !== 'param' || paramOf(each));
  return found.map((argument): Argument => {
    const { name, location, isWhole } = argument;
    const param = paramOf(argument);
    if (param && location === 'param') {
      const text = param.isWildcard && { schema: WILDCARD, separator: '/' };
      return { ...argument, ...text, isRequired: !param.isOptional };
    }
    if (found.find((each) => each.name === name) === argument) return argument;
    let free = `${location}_${name}`;
    while (found.some((each) => each.name === free)) free = `${location}_${free}`;
    const renamed = { ...argument, name: free, key: name };
    const isDeclared = !collector.hasOpenBody || Object.keys(argument.schema ?? {}).length > 0;
    const namesRecord = ['PUT', 'PATCH'].includes(verb) && param?.isLastSegment;
    if (location !== 'body' || isWhole || !isDeclared || !namesRecord) return renamed;
    const about = argument.notes.description ?? argument.schema?.description;
    const description = [about, `Default: the value of "${name}".`].filter(Boolean).join('\n');
    const notes = { ...argument.notes, description };
    return { ...renamed, notes, isRequired: false, defaultsToPath: true };
  });
}

/** An undeclared name goes into the body, so a fixed filter that is meant for the query would be lost. */
function checkFixedValues(list: readonly Argument[], options: McpToolOptions['args'] = {}): void {
  if (!list.some(({ location, isWhole }) => isWhole && location === 'query')) return;
  for (const [key, given] of Object.entries(options)) {
    if (!given || !('value' in given) || list.some(({ name }) => name === key)) continue;
    throw new Error(
      `"args.${key}" may be meant for the body or for the query. Declare it, as with @ApiQuery() or in a DTO.`,
    );
  }
}

/** The catalogue refuses `file`, since no other source can send one. */
function withoutFileMarks(options: NonNullable<McpToolOptions['args']>): typeof options {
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
  options: NonNullable<McpToolOptions['args']>,
  { properties, additionalProperties }: JsonObject,
): Record<string, false> {
  const hidden: Record<string, false> = {};
  for (const { name, key, defaultsToPath, isRequired } of list) {
    if (key === undefined || !isHidden(options[key])) continue;
    if (name in options || !(name in Object(properties))) continue;
    if (isRequired || !(defaultsToPath || additionalProperties === true)) {
      throw new Error(
        `"args" hides "${key}", but the caller could send a value of that name as "${name}". Hide that too, or keep it with ${name}: {}.`,
      );
    }
    hidden[name] = false;
  }
  return hidden;
}

/** Only what the `input` option declares goes into the request. */
function narrowed(
  found: readonly Argument[],
  input: JsonObject,
  rest?: ArgumentLocation,
): Argument[] {
  const declared = isObject(input.properties) ? input.properties : {};
  const absent = found.find(
    ({ name, location, isRequired }) => location === 'param' && isRequired && !(name in declared),
  );
  if (absent) throw new Error(`its "input" lacks "${absent.name}", which is in the route's path.`);
  const list = Object.entries(declared).map(([name, given]) => {
    const schema = isObject(given) ? given : {};
    const known = found.find(
      (each) => each.name === name && !(each.isWhole && each.location === 'query'),
    );
    // Where `input` declares a string, the caller writes the JSON itself.
    const isText = schema.type === 'string';
    if (known) return { ...known, schema, isJsonText: known.isJsonText && !isText };
    if (!rest) throw new Error(`its "input" has "${name}", which the route does not take.`);
    return { ...UNKNOWN, name, location: rest, schema };
  });
  return [...list, ...found.filter((each) => each.defaultsToPath && !(each.name in declared))];
}

/**
 * Takes a number or a boolean for a string that goes into the URL. Also drops `null` for a value of
 * unknown type, as for any other that is not declared nullable.
 */
function adjusted(list: readonly Argument[], args: JsonObject, losses?: Loss[]): JsonObject {
  for (const { name, location, schema = { type: 'string' }, dropsNull } of list) {
    if (!Object.hasOwn(args, name)) continue;
    if (args[name] === null && dropsNull) {
      delete args[name];
      losses?.push({ kind: 'blank', keys: [name] });
    } else if (location !== 'body') args[name] = asUrlText(args[name], schema);
  }
  return args;
}

function asUrlText(value: unknown, schema: unknown): unknown {
  if (!isObject(schema)) return value;
  if (Array.isArray(value)) return value.map((item) => asUrlText(item, schema.items));
  const isText = statedTypes(schema)?.every((type) => type === 'string' || type === 'null');
  return isText && ['number', 'boolean'].includes(typeof value) ? String(value) : value;
}
