const USUAL_ACCEPT = 'application/json, text/event-stream';

/** The ranges of an `Accept` header that can admit a type, the most specific first. */
export const JSON_RANGES = ['application/json', 'application/*', '*/*'];
export const STREAM_RANGES = ['text/event-stream', 'text/*', '*/*'];
/** Accepting any type does not count here, because a plain HTTP library sends that and expects JSON. */
export const NAMED_STREAM_RANGES = ['text/event-stream', 'text/*'];

/** The first of the `ranges` that the header has decides. */
export function accepts(header: string | undefined, ranges: readonly string[]): boolean {
  if (header === USUAL_ACCEPT) return true;
  const admitted = new Map<string, boolean>();
  for (const range of (header?.trim() || '*/*').toLowerCase().split(',')) {
    const [type = '', ...params] = range.split(';').map((part) => part.trim());
    admitted.set(type, !params.some((param) => /^q=0(\.0*)?$/.test(param)));
  }
  const deciding = ranges.find((range) => admitted.has(range));
  return deciding !== undefined && admitted.get(deciding) === true;
}

/** The charset of a JSON body, or `undefined` if the media type is another. */
export function jsonCharset(contentType: string | undefined): string | undefined {
  if (contentType === 'application/json') return 'utf-8';
  const header = contentType?.toLowerCase() ?? '';
  if (!/^\s*application\/json\s*(;|$)/.test(header)) return undefined;
  return /;\s*charset="?([^";\s]+)/.exec(header)?.[1] ?? 'utf-8';
}
