// Writes the body of a route's request: JSON, a multipart form, or one file as it is.
import { randomUUID } from 'node:crypto';
import { McpToolError } from '../../core/protocol/errors.js';
import { isObject } from '../../core/protocol/json.js';
import type { Argument } from './argument-collector.js';
import { Unsendable } from './text-values.js';

/** A file argument. `bytes` gives nothing while the content is still at `url`. */
export interface Upload {
  readonly field: string;
  readonly name: string;
  readonly type: string;
  readonly url: string | undefined;
  bytes(): Buffer;
}

export interface RequestBody {
  readonly type: string;
  readonly files: readonly Upload[];
  write(): Buffer;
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
  const bytes = (): Buffer =>
    digits === undefined ? Buffer.from(text ?? '') : Buffer.from(digits, 'base64');
  return { field, name, type, url, bytes };
}

export function jsonBody(value: unknown): RequestBody {
  return { type: 'application/json', files: [], write: () => Buffer.from(JSON.stringify(value)) };
}

/** The app's body parser chooses by the type, so the file's own is sent only if the route lists it. */
export function rawBody(file: Upload, consumed: readonly string[]): RequestBody {
  const isListed = consumed.some(
    (each) => each === file.type || each === file.type.replace(/\/.*/, '/*'),
  );
  const type = isListed ? file.type : (consumed.find((each) => !each.includes('*')) ?? BINARY);
  return { type, files: [file], write: () => file.bytes() };
}

/** The fields come first, since a parser that streams shows a handler only those before a file. */
export function formBody(
  fields: readonly [string, string][],
  files: readonly Upload[],
): RequestBody {
  const boundary = randomUUID();
  const part = (name: string, rest: string, content: Buffer): Buffer[] => {
    const disposition = `form-data; name="${name.replaceAll(/["\\\r\n]/g, percent)}"${rest}`;
    const head = `--${boundary}\r\nContent-Disposition: ${disposition}\r\n\r\n`;
    return [Buffer.from(head), content, Buffer.from('\r\n')];
  };
  const filePart = (file: Upload): Buffer[] =>
    part(file.field, `; ${nameParameter(file.name)}\r\nContent-Type: ${file.type}`, file.bytes());
  const write = (): Buffer =>
    Buffer.concat([
      ...fields.flatMap(([name, text]) => part(name, '', Buffer.from(text))),
      ...files.flatMap(filePart),
      Buffer.from(`--${boundary}--\r\n`),
    ]);
  return { type: `multipart/form-data; boundary=${boundary}`, files, write };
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
    file.bytes = () => body;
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
