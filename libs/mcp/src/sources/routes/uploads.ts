// Finds the files that a route takes.
import { ParseFilePipe } from '@nestjs/common';
import { isObject, type JsonObject } from '../../core/protocol/json.js';
import { enforce } from '../../core/schema/json-schema/enforced.js';
import { arrayOrEmpty } from '../../core/schema/json-types.js';
import { CannotBeTool } from '../../nest/discovery/source.js';
import { ENHANCER_KEYS } from '../../nest/internals/metadata.js';
import type { McpToolOptions } from '../../nest/options/entry-options.js';
import { pipeField } from '../../nest/internals/changed-internal.js';
import type { Handler } from '../providers/nest-binding.js';
import type { Argument } from './argument-collector.js';
import { documentedMediaTypes, documentedParameters } from './documentation.js';
import { defined, describeDocumented } from './value-schema.js';

/** A field of a form that holds a file, or a list of files. */
interface FileField {
  readonly name: string;
  readonly isList: boolean;
  readonly maxCount?: number;
  readonly isRequired?: boolean;
  readonly description?: unknown;
}

const FILE = {
  type: 'object',
  description: 'A file. Give exactly one of text, base64 and download_url.',
  properties: {
    file_name: { type: 'string', description: 'With its extension' },
    mime_type: { type: 'string' },
    text: { type: 'string', description: 'The content, as it is' },
    base64: { type: 'string', description: 'The content in Base64' },
    download_url: { type: 'string', description: 'The public HTTPS URL of the content' },
    file_id: { type: 'string' },
  },
};

/** Nest's interceptors keep their fields in a closure, and show them only in this call. */
const CALLS_MULTER = /^async intercept\b.*\bthis\.multer\.(single|array|fields|any|none)\(/s;

/** From multer's interceptors, Swagger's binary properties and the option `args`. */
export function fileFieldsOf(handler: Handler, options: McpToolOptions['args'] = {}): Argument[] {
  const parameters = handler.parameters.filter(({ upload }) => upload);
  const pipes = parameters.flatMap((each) => each.pipes.map(({ instance }) => instance));
  const demands = pipes.flatMap((pipe) =>
    pipe instanceof ParseFilePipe ? pipeField(pipe, 'fileIsRequired') !== false : [],
  );
  const parsed = multerFieldsOf(handler);
  const isForm =
    parsed ||
    parameters.length > 0 ||
    documentedMediaTypes(handler).includes('multipart/form-data');
  const documented = isForm ? documentedFilesOf(handler) : [];
  const named = Object.entries(options).flatMap(([name, given]) =>
    given && given.file ? { name, isList: given.type === 'array' } : [],
  );
  const known: FileField[] = Array.isArray(parsed) ? parsed : [...named, ...documented];
  const stray = named.find(({ name }) => !known.some((each) => each.name === name));
  if (stray) throw new Error(`"args.${stray.name}": the route's interceptor takes no such file.`);
  if (known.length === 0 && parsed === 'any') known.push({ name: 'files', isList: true });
  if (known.length === 0 && parameters.length > 0 && !demands.includes(false)) {
    throw new CannotBeTool(
      "the name of its file's field is unknown. Name it, as in @McpTool({ args: { file: { file: true } } })",
    );
  }
  const fields = known.filter(
    ({ name }, at) => known.findIndex((each) => each.name === name) === at,
  );
  const hasOtherBody = handler.parameters.some(({ metadata }) => metadata?.type === 'body');
  return fields.map(({ name, isList, maxCount }) => {
    const listed = documented.find((each) => each.name === name);
    const isWhole = name === 'body' && parameters.length === 0;
    // A pipe knows best. With none, a route that takes nothing but one file has no use for a call without it.
    const isNeeded =
      demands.length > 0 ? demands.includes(true) : listed?.isRequired || isWhole || !hasOtherBody;
    const isRequired = fields.length === 1 ? isNeeded : listed?.isRequired === true;
    const shape = isList ? { type: 'array', items: FILE, maxItems: maxCount } : FILE;
    const about = [listed?.description, !isList && FILE.description].filter(Boolean).join('\n');
    const json = defined({ ...shape, description: about || undefined });
    const schema = enforce(json, { isRequired, keywords: {} });
    return { name, key: name, location: 'body', schema, isRequired, isWhole, isFile: true };
  });
}

/** Runs Nest's interceptor on a stand-in for multer, which stops it before it reads a request. */
function multerFieldsOf({ type, method }: Handler): FileField[] | 'any' | undefined {
  const intercept = [type, method]
    .flatMap((holder) => arrayOrEmpty(Reflect.getMetadata(ENHANCER_KEYS.interceptors, holder)))
    .map((each) => Object(typeof each === 'function' ? each.prototype : each).intercept)
    .find((each) => CALLS_MULTER.test(String(each)));
  let found: ReturnType<typeof multerFieldsOf>;
  const stop = (fields: typeof found): never => {
    found = fields;
    throw new Error('The fields are known.');
  };
  const multer = {
    single: (name: string) => stop([{ name, isList: false }]),
    array: (name: string, maxCount?: number) => stop([{ name, maxCount, isList: true }]),
    fields: (all: FileField[]) =>
      stop(all.map(({ name, maxCount }) => ({ name, maxCount, isList: maxCount !== 1 }))),
    any: () => stop('any'),
    none: () => stop([]),
  };
  intercept?.call({ multer }, { switchToHttp() {} }).catch(() => {});
  return found;
}

/** A pipe strips a DTO's file property, so the DTO is read without the route's pipes. */
function documentedFilesOf(handler: Handler): FileField[] {
  const types = handler.parameters.flatMap(({ metadata }) =>
    metadata?.type === 'body' && !metadata.data ? { type: metadata.metatype } : [],
  );
  const isBinary = (schema: unknown): boolean =>
    isObject(schema) && (schema.format === 'binary' || schema.type === 'file');
  return [...documentedParameters(handler, 'body'), ...types].flatMap((body) => {
    const { schema } = describeDocumented(body, new Set());
    return Object.entries<JsonObject>(Object(schema?.properties))
      .filter(([, member]) => isBinary(member) || isBinary(member.items))
      .map(([name, { type, description }]) => {
        const isRequired = arrayOrEmpty(schema?.required).includes(name);
        return { name, description, isRequired, isList: type === 'array' };
      });
  });
}
