/** Reads a body to its end. As soon as it is over `maxBytes`, throws what `tooLarge` gives. */
export async function readBytes(
  body: AsyncIterable<Uint8Array> | Iterable<Uint8Array>,
  maxBytes: number,
  tooLarge: () => Error,
): Promise<Buffer> {
  const chunks: Uint8Array[] = [];
  let size = 0;
  for await (const chunk of body) {
    size += chunk.length;
    if (size > maxBytes) throw tooLarge();
    chunks.push(chunk);
  }
  return Buffer.concat(chunks, size);
}

const UTF_8 = new TextDecoder('utf-8', { fatal: true });

/** The text without its byte order mark. Undefined if the charset is unknown, or not the bytes'. */
export function decodeText(bytes: Uint8Array, charset = 'utf-8'): string | undefined {
  try {
    if (charset === 'utf-8') return UTF_8.decode(bytes);
    const decoder = new TextDecoder(charset, { fatal: true });
    // Unless it streams, some versions of Node read windows-1252 as Latin-1, which has no euro sign.
    return decoder.decode(bytes, { stream: decoder.encoding !== 'utf-8' }) + decoder.decode();
  } catch {
    return undefined;
  }
}
