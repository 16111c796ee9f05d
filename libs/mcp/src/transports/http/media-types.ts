/** What an `Accept` header admits. */
interface Accepted {
  readonly json: boolean;
  readonly stream: boolean;
  /**
   * Whether the header names event streams. Accepting any type does not count, because a plain HTTP
   * library sends that and expects JSON.
   */
  readonly expectsStream: boolean;
}

const EVERYTHING: Accepted = { json: true, stream: true, expectsStream: true };
const USUAL_ACCEPT = 'application/json, text/event-stream';

export function readAccept(header: string | undefined): Accepted {
  if (header === USUAL_ACCEPT) return EVERYTHING;
  const ranges = new Map<string, boolean>();
  for (const range of (header?.trim() || '*/*').toLowerCase().split(',')) {
    const [type = '', ...params] = range.split(';').map((part) => part.trim());
    ranges.set(type, !params.some((param) => /^q=0(\.0*)?$/.test(param)));
  }
  const anything = ranges.get('*/*') ?? false;
  const stream = ranges.get('text/event-stream') ?? ranges.get('text/*');
  return {
    json: ranges.get('application/json') ?? ranges.get('application/*') ?? anything,
    stream: stream ?? anything,
    expectsStream: stream ?? false,
  };
}

/** The charset of a JSON body, or `undefined` if the media type is another. */
export function jsonCharset(contentType: string | undefined): string | undefined {
  if (contentType === 'application/json') return 'utf-8';
  const header = contentType?.toLowerCase() ?? '';
  if (!/^\s*application\/json\s*(;|$)/.test(header)) return undefined;
  return /;\s*charset="?([^";\s]+)/.exec(header)?.[1] ?? 'utf-8';
}
