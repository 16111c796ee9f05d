import { constants } from 'node:buffer';
import { brotliDecompressSync, gunzipSync, inflateSync } from 'node:zlib';
import { decodeText } from '../../core/protocol/bytes.js';
import { ErrorCode, Refusal } from '../../core/protocol/errors.js';
import { isObject, quote } from '../../core/protocol/json.js';

type Decompressor = (bytes: Buffer, options: { maxOutputLength: number }) => Buffer;

/**
 * Decompression is synchronous, like the parsing that follows it and costs more. Concurrent
 * decoders would each hold a window, and a few bytes of Brotli can ask for one of 16 MiB.
 */
const DECOMPRESSORS = new Map<string, Decompressor>([
  ['gzip', gunzipSync],
  ['deflate', inflateSync],
  ['br', brotliDecompressSync],
]);

export function unsupportedEncoding(encoding: string): Refusal | undefined {
  if (encoding === 'identity' || DECOMPRESSORS.has(encoding)) return undefined;
  return new Refusal(415, `Content-Encoding ${quote(encoding)} is not supported.`);
}

export function decompress(bytes: Buffer, encoding: string, max: number): Buffer {
  const decompressor = DECOMPRESSORS.get(encoding);
  if (!decompressor) return bytes;
  try {
    return decompressor(bytes, { maxOutputLength: Math.min(max, constants.MAX_LENGTH) });
  } catch (error) {
    if (isObject(error) && error.code === 'ERR_BUFFER_TOO_LARGE') throw tooLarge(max);
    throw unreadable('The body is cut short, or not in its Content-Encoding.');
  }
}

export function decode(bytes: Buffer, charset: string): string {
  const text = decodeText(bytes, charset);
  if (text !== undefined) return text;
  if (decodeText(Buffer.of(), charset) === undefined) {
    throw new Refusal(415, `The charset ${quote(charset)} is not supported. Send UTF-8.`);
  }
  throw unreadable(`The body is not valid ${charset} text.`);
}

export function tooLarge(max: number): Refusal {
  return new Refusal(413, `The body is larger than ${max} bytes (limits.bodyBytes).`, {
    limit: 'bodyBytes',
  });
}

export function unreadable(message: string): Refusal {
  return new Refusal(400, message, { code: ErrorCode.ParseError });
}
