// Matches a normalized URI against a graph of matchers, without backtracking. A backward pass for
// each matcher marks the positions from which it and all later ones can match. One forward walk
// then picks among marked positions only, and so never meets a dead end.

/** `strict` accepts only what RFC 6570 expansion produces. `lenient` also accepts what people type. */
type Mode = 'strict' | 'lenient';

/** For each mode, marks the symbols that a value can't hold. */
type Stops = Record<Mode, Uint8Array>;

/**
 * A symbol for each position of the URI, its end included. An ASCII character's symbol is its code.
 * The symbol is 0 only inside an escape or a surrogate pair, where the URI may not be cut.
 */
type Symbols = Uint8Array;

/** One flag for each position of the URI, its end included. */
type Positions = Uint8Array;

/** Matches a fixed opening, and then a value, which may be empty unless the opening is. */
export interface Matcher<Found> {
  readonly opening: string;
  readonly stops: Stops;
  /** The most characters that the value may have. A literal has room for none. */
  readonly maxLength: number;
  /** Whether it starts as early as it can. Otherwise the previous matcher takes all that it can. */
  readonly eager: boolean;
  /** The matchers that may come next, the preferred one first. The end of the URI has none. */
  readonly next: readonly Matcher<Found>[];
  readonly read: (value: string) => Found[];
}

const RESERVED = ":/?#[]@!$&'()*+,;=";

/** The symbol of an escaped ASCII character is this plus its code. */
const ESCAPED = 128;
const OTHER = 1;

/** The tables are cached, because thousands of templates use the same few. */
const knownStops = new Map<string, Stops>();

/** What is read along the preferred path from one of `first`, or `undefined` if none matches. */
export function scan<Found>(
  uri: string,
  first: readonly Matcher<Found>[],
  mode: Mode,
): Found[] | undefined {
  const symbols = symbolsOf(uri);
  const marked = new Map<Matcher<Found>, Positions>();

  function startsOf(matcher: Matcher<Found>): Positions {
    let starts = marked.get(matcher);
    if (!starts) marked.set(matcher, (starts = markStarts(matcher)));
    return starts;
  }

  function markStarts({ opening, stops, maxLength, next }: Matcher<Found>): Positions {
    if (next.length === 0) return new Uint8Array(symbols.length).fill(1, uri.length);
    const ends = next.map(startsOf).reduce((all, more) => all.map((flag, at) => more[at] || flag));
    const filled = maxLength > 0 ? markValues(symbols, ends, stops[mode], maxLength) : ends;
    if (opening === '') return filled;
    const starts = new Uint8Array(symbols.length);
    for (let at = uri.indexOf(opening); at >= 0; at = uri.indexOf(opening, at + 1)) {
      const begin = at + opening.length;
      if (symbols[at] && (filled[begin] || ends[begin])) starts[at] = 1;
    }
    return starts;
  }

  /** The first of `matchers` that can start between two positions, and where it starts. */
  function choose(matchers: typeof first, from: number, to: number): [Matcher<Found>, number] | [] {
    for (const matcher of matchers) {
      const starts = startsOf(matcher);
      const start = matcher.eager ? starts.indexOf(1, from) : starts.lastIndexOf(1, to);
      if (start >= from && start <= to) return [matcher, start];
    }
    return [];
  }

  const found: Found[] = [];
  let [matcher, at = 0] = choose(first, 0, 0);
  while (matcher?.next.length) {
    const { opening, stops, maxLength, next, read } = matcher;
    const begin = at + opening.length;
    const limit = reach(symbols, begin, stops[mode], maxLength);
    [matcher, at = 0] = choose(next, opening ? begin : begin + 1, limit);
    found.push(...read(uri.slice(begin, at)));
  }
  return matcher && found;
}

/** Marks where a value of one character or more can begin, so as to finish at one of `ends`. */
function markValues(symbols: Symbols, ends: Positions, stop: Uint8Array, max: number): Positions {
  const begins = new Uint8Array(ends.length);
  // `room` is how many more characters the value may take. It is counted from the nearest end,
  // because a farther end never leaves more.
  for (let at = ends.length - 1, room = 0; at >= 0; at--) {
    const symbol = symbols[at];
    if (!symbol) continue;
    if (stop[symbol]) room = 0;
    if (room-- > 0) begins[at] = 1;
    if (ends[at]) room = max;
  }
  return begins;
}

/** The furthest position at which a value that begins at `begin` could end. */
function reach(symbols: Symbols, begin: number, stop: Uint8Array, maxLength: number): number {
  let at = begin;
  for (let length = 0; at < symbols.length - 1 && length < maxLength && !stop[symbols[at] ?? 0];) {
    if (symbols[++at]) length++;
  }
  return at;
}

function symbolsOf(uri: string): Symbols {
  const symbols = new Uint8Array(uri.length + 1);
  const hexAt = (at: number): number => parseInt(uri.charAt(at), 16);
  for (let at = 0; at < uri.length; at++) {
    const code = uri.codePointAt(at) ?? 0;
    const byte = code === 0x25 ? hexAt(at + 1) * 16 + hexAt(at + 2) : -1;
    if (byte >= 0) {
      symbols[at] = byte < 128 ? ESCAPED + byte : OTHER;
      at += 2;
    } else {
      symbols[at] = code > 0 && code < 128 ? code : OTHER;
      if (code > 0xffff) at++;
    }
  }
  symbols[uri.length] = OTHER;
  return symbols;
}

/**
 * @param delimiters end the value in either mode.
 * @param separators stand within the value, between its items or pairs.
 * @param reserved says that an expander leaves reserved characters as they are, as in `{+path}`.
 */
export function stopsOf(delimiters: string, separators: string, reserved = false): Stops {
  const key = `${delimiters} ${separators} ${reserved}`;
  const known = knownStops.get(key);
  if (known) return known;
  const [strict, lenient] = [new Uint8Array(2 * ESCAPED), new Uint8Array(2 * ESCAPED)];
  for (const code of Buffer.from(delimiters)) strict[code] = lenient[code] = 1;
  for (const code of Buffer.from(reserved ? `${RESERVED}%` : RESERVED)) {
    strict[reserved ? ESCAPED + code : code] = 1;
  }
  for (const code of Buffer.from(separators)) strict[code] = lenient[code] = 0;
  knownStops.set(key, { strict, lenient });
  return { strict, lenient };
}
