import { symbolsOf } from './escapes.js';
import type { Variable } from './syntax.js';

/** `strict` accepts only what RFC 6570 expansion produces. `lenient` also accepts what people type. */
type Mode = 'strict' | 'lenient';

/** A list, or the pairs of a query, for a variable that has `*`, and a string for any other. */
export type UriValue = string | string[] | Record<string, string | string[]>;

export type FoundValue = [Variable, UriValue];

/** Matches a stretch of a URI: one of some fixed openings, and then free text if it has a capture. */
export interface Matcher {
  openings: readonly string[];
  capture?: Capture;
  /** Whether it starts as early as it can. Otherwise the previous matcher takes all that it can. */
  eager?: boolean;
  /** The matchers that may come next, the preferred one first. */
  next: readonly Matcher[];
}

export interface Capture {
  /** For each mode, marks the symbols that a value can't hold. */
  stops: Record<Mode, Uint8Array>;
  mayBeEmpty: boolean;
  maxLength?: number;
  /** Decodes the whole text that the matcher took, its opening included. */
  read: (text: string) => FoundValue[];
}

export const END_OF_URI: Matcher = { openings: [], next: [] };

/** One flag for each position of the URI, its end included. */
type Positions = Uint8Array;

/**
 * Matches one normalized URI against a template's matchers, without backtracking. A backward pass
 * for each matcher marks the positions from which it and all later ones can match. One forward walk
 * then picks among marked positions only, and so never meets a dead end.
 */
export class Scan {
  private readonly starts = new Map<Matcher, Positions>();
  private readonly symbols: Uint8Array;

  constructor(
    private readonly uri: string,
    private readonly mode: Mode,
  ) {
    this.symbols = symbolsOf(uri);
  }

  /** The values along the preferred path through the matchers, or `undefined` if none matches. */
  values(first: readonly Matcher[]): FoundValue[] | undefined {
    const found: FoundValue[] = [];
    let position = this.choose(first, 0, 0);
    while (position && position.matcher !== END_OF_URI) {
      const { matcher, at } = position;
      const { capture } = matcher;
      const from =
        at + (matcher.openings.find((text) => this.uri.startsWith(text, at))?.length ?? 0);
      position = capture
        ? this.choose(matcher.next, capture.mayBeEmpty ? from : from + 1, this.reach(capture, from))
        : this.choose(matcher.next, from, from);
      if (position && capture) found.push(...capture.read(this.uri.slice(at, position.at)));
    }
    return position && found;
  }

  /** The first of the matchers that can start between two positions, and where it starts. */
  private choose(
    matchers: readonly Matcher[],
    from: number,
    to: number,
  ): { matcher: Matcher; at: number } | undefined {
    for (const matcher of matchers) {
      const starts = this.startsOf(matcher);
      const at = matcher.eager ? starts.indexOf(1, from) : starts.lastIndexOf(1, to);
      if (at >= from && at <= to) return { matcher, at };
    }
    return undefined;
  }

  /** The furthest position at which a capture could end. */
  private reach({ stops, maxLength = Infinity }: Capture, from: number): number {
    const { uri, symbols } = this;
    const stop = stops[this.mode];
    let at = from;
    for (let length = 0; at < uri.length && length < maxLength && !stop[symbols[at] ?? 0];) {
      if (symbols[++at]) length++;
    }
    return at;
  }

  private startsOf(matcher: Matcher): Positions {
    let starts = this.starts.get(matcher);
    if (!starts) this.starts.set(matcher, (starts = this.markStarts(matcher)));
    return starts;
  }

  private markStarts(matcher: Matcher): Positions {
    const { uri, symbols } = this;
    const starts = new Uint8Array(uri.length + 1);
    if (matcher === END_OF_URI) {
      starts[uri.length] = 1;
      return starts;
    }

    const ends = matcher.next.map((next) => this.startsOf(next)).reduce(union);
    const opened = matcher.capture ? this.markCaptures(matcher.capture, ends) : ends;
    for (const opening of matcher.openings) {
      if (opening === '') return opened;
      for (let at = uri.indexOf(opening); at >= 0; at = uri.indexOf(opening, at + 1)) {
        if (symbols[at] && opened[at + opening.length]) starts[at] = 1;
      }
    }
    return starts;
  }

  /** Marks where a capture can begin so as to finish at one of `ends`. */
  private markCaptures(capture: Capture, ends: Positions): Positions {
    const { uri, symbols } = this;
    const { stops, mayBeEmpty, maxLength = uri.length } = capture;
    const stop = stops[this.mode];
    const begins = mayBeEmpty ? ends.slice() : new Uint8Array(ends.length);
    // `room` is how many more characters the capture may take. It is counted from the nearest end,
    // because a farther end never leaves more.
    let room = ends[uri.length] ? maxLength : 0;
    for (let at = uri.length - 1; at >= 0; at--) {
      const symbol = symbols[at];
      if (!symbol) continue;
      if (stop[symbol]) room = 0;
      if (room > 0) {
        begins[at] = 1;
        room--;
      }
      if (ends[at]) room = maxLength;
    }
    return begins;
  }
}

function union(left: Positions, right: Positions): Positions {
  const both = left.slice();
  for (let at = 0; at < right.length; at++) if (right[at]) both[at] = 1;
  return both;
}
