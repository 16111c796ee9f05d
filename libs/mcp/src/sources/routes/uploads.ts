// Finds the files that a route takes, and writes those of a call into its request.
import { ParseFilePipe } from '@nestjs/common';
import { randomUUID } from 'node:crypto';
import { McpToolError } from '../../core/protocol/errors.js';
import { isObject, type JsonObject } from '../../core/protocol/json.js';
import { enforce } from '../../core/schema/json-schema/enforced.js';
import { arrayOrEmpty } from '../../core/schema/json-types.js';
import { CannotBeTool } from '../../nest/discovery/explorer.js';
import { pipeField } from '../../nest/internals/changed-internal.js';
import { enhancersOn } from '../../nest/internals/metadata.js';
import type { McpToolOptions } from '../../nest/options/module-options.js';
import type { Handler } from '../providers/nest-binding.js';
import type { Argument } from './arguments.js';
import { documentedMediaTypes, documentedParameters } from './documentation.js';
import { defined, documentedSchema } from './parameter-reader.js';
import { Unsendable } from './route.js';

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

/** Runs Nest's interceptor on a stand-in for multer. It names its fields, and fails for want of a request. */
function multerFieldsOf({ type, method }: Handler): FileField[] | 'any' | undefined {
  const intercept = enhancersOn<unknown>([type, method], 'interceptors')
    .map((each) => Object(typeof each === 'function' ? each.prototype : each).intercept)
    .find((each) => CALLS_MULTER.test(String(each)));
  let found: ReturnType<typeof multerFieldsOf>;
  const multer = {
    single: (name: string) => (found = [{ name, isList: false }]),
    array: (name: string, maxCount?: number) => (found = [{ name, maxCount, isList: true }]),
    fields: (all: FileField[]) =>
      (found = all.map(({ name, maxCount }) => ({ name, maxCount, isList: maxCount !== 1 }))),
    any: () => (found = 'any'),
    none: () => (found = []),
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
    const schema = documentedSchema(body, new Set());
    return Object.entries<JsonObject>(Object(schema?.properties))
      .filter(([, member]) => isBinary(member) || isBinary(member.items))
      .map(([name, { type, description }]) => {
        const isRequired = arrayOrEmpty(schema?.required).includes(name);
        return { name, description, isRequired, isList: type === 'array' };
      });
  });
}

/** A file argument. `bytes` is empty while the content is still at `url`. */
export interface Upload {
  readonly field: string;
  readonly name: string;
  readonly type: string;
  readonly url: string | undefined;
  bytes: Buffer;
}

export interface RequestBody {
  readonly type: string;
  readonly write: () => Buffer;
}

const MEDIA_TYPE = /^[\w.+-]+\/[\w.+-]+(;[ -~]*)?$/;
const DOWNLOAD_MS = 30_000;
const BINARY = 'application/octet-stream';

export function uploadOf({ name: path, key: field }: Argument, value: unknown): Upload {
  const refuse = (message: string): never => {
    throw new Unsendable(path, message);
  };
  const file: Partial<Record<string, string>> = {};
  for (const [key, each] of Object.entries(isObject(value) ? value : {})) {
    // A model that must fill in every property sends `null` or `""` for those that it has no use for.
    if (each === null || each === '') continue;
    file[key] = typeof each === 'string' ? each : refuse('each of its members must be a string');
  }
  const { text, base64, download_url: url, file_name: name = 'file' } = file;
  const { mime_type: type = text === undefined ? BINARY : 'text/plain' } = file;
  const sources = [text, base64, url].filter(Boolean).length;
  if (sources > 1 || (sources === 0 && Object(value).text !== ''))
    refuse('must be an object with exactly one of "text", "base64" and "download_url"');
  if (!MEDIA_TYPE.test(type)) refuse('"mime_type" must be a media type, such as image/png');
  if (/\p{Cc}|\p{Cs}/u.test(name)) refuse('"file_name" must have no control character');
  const digits = base64?.replaceAll(/\s/g, '').replace(/==?$/, '');
  if (digits !== undefined && (/[^\w+/-]/.test(digits) || digits.length % 4 === 1))
    refuse('"base64" is not Base64. Give only the encoded bytes, or give plain text as "text"');
  const bytes = digits === undefined ? Buffer.from(text ?? '') : Buffer.from(digits, 'base64');
  return { field, name, type, url, bytes };
}

/** The app's body parser chooses by the type, so the file's own is sent only if the route lists it. */
export function rawBody(file: Upload, consumed: readonly string[]): RequestBody {
  const isListed = consumed.some(
    (each) => each === file.type || each === file.type.replace(/\/.*/, '/*'),
  );
  const type = isListed ? file.type : (consumed.find((each) => !each.includes('*')) ?? BINARY);
  return { type, write: () => file.bytes };
}

/** The fields come first, since a parser that streams shows a handler only those before a file. */
export function formBody(fields: [string, string][], files: Upload[]): RequestBody {
  const boundary = randomUUID();
  const part = (name: string, rest: string, content: Buffer): Buffer[] => {
    const disposition = `form-data; name="${name.replaceAll(/["\\\r\n]/g, percent)}"${rest}`;
    const head = `--${boundary}\r\nContent-Disposition: ${disposition}\r\n\r\n`;
    return [Buffer.from(head), content, Buffer.from('\r\n')];
  };
  const filePart = (file: Upload): Buffer[] =>
    part(file.field, `; ${nameParameter(file.name)}\r\nContent-Type: ${file.type}`, file.bytes);
  const write = (): Buffer =>
    Buffer.concat([
      ...fields.flatMap(([name, text]) => part(name, '', Buffer.from(text))),
      ...files.flatMap(filePart),
      Buffer.from(`--${boundary}--\r\n`),
    ]);
  return { type: `multipart/form-data; boundary=${boundary}`, write };
}

/** Fetches the files that were given by URL. Together they may have `maxBytes`. */
export async function download(
  files: readonly Upload[],
  maxBytes: number,
  signal: AbortSignal,
): Promise<void> {
  const { FetchError, guardedFetch } = await import('../../outbound/guarded-fetch.js');
  const tooLarge = `the files of a call may have ${maxBytes} bytes (limits.bodyBytes)`;
  let room = maxBytes;
  for (const file of files) {
    if (file.url === undefined) continue;
    const failure = (why: string): Error =>
      new McpToolError(`The download_url of "${file.field}" was not fetched: ${why}.`);
    // With a limit of 0, the body would not be read at all.
    const limits = { maxBytes: room + 1, timeoutMs: DOWNLOAD_MS, signal };
    const { status, body } = await guardedFetch(file.url, limits).catch((error: unknown) => {
      if (!(error instanceof FetchError)) throw error;
      throw failure(error.failure === 'size' ? tooLarge : error.message);
    });
    if (status !== 200) throw failure(`it answered with ${status}`);
    if ((room -= body.length) < 0) throw failure(tooLarge);
    file.bytes = body;
  }
}

/** Multer reads a plain `filename` as Latin-1, so any name but a simple one is encoded (RFC 8187). */
function nameParameter(name: string): string {
  if (/^[\w .,()+-]+$/.test(name)) return `filename="${name}"`;
  return `filename*=UTF-8''${encodeURIComponent(name).replaceAll(/['()*]/g, percent)}`;
}

function percent(character: string): string {
  return `%${Buffer.from(character).toString('hex').toUpperCase()}`;
}
