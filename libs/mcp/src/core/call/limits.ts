const SECOND = 1000;
const MINUTE = 60 * SECOND;
const HOUR = 60 * MINUTE;
const MIB = 1024 * 1024;

/** The limits that the core enforces. */
export const DEFAULT_LIMITS = {
  /** A body after decompression, or a line over stdio. Default: 4 MiB. */
  bodyBytes: 4 * MIB,
  /** The time to send a body, to check a token, and to read a large result or backlog. Default: 30 s. */
  transferMs: 30 * SECOND,
  /** Nesting of JSON. Default: 64. */
  depth: 64,
  /** Items and members in one message's JSON. An empty array or object counts twice. Default: 100,000. */
  values: 100_000,
  /** Members of a batch. Default: 100. */
  batch: 100,
  /** Characters of a resource's URI. Default: 65,536. */
  uriLength: 65_536,
  /** URIs, or ids of work in the background, of one subscriber. Default: 1,000. */
  subscriptions: 1000,
  /** Calls in flight in this process. Default: 10,000. */
  inFlight: 10_000,
  /** Open notification streams in this process. Default: 10,000. */
  streams: 10_000,
  /** Each of calls, streams and work in the background, for one known caller. Default: 1,000. */
  perCaller: 1000,
  /** As `perCaller`, for all callers of one tenant together. Default: half of each limit, at most. */
  perTenant: Infinity,
  /** Bytes held for bodies, subscriptions, unsent results and events, and resumption. Default: 256 MiB. */
  heldBytes: 256 * MIB,
  /** Notifications waiting for one slow reader. Default: 1 MiB. */
  unsentBytes: MIB,
  /** Validation problems reported; the rest are counted. Default: 20. */
  problems: 20,
  /** Sessions stored, for each of: ended, with a log level, with subscriptions. Default: 100,000. */
  sessionRecords: 100_000,
  /** A call's time. Default: 5 minutes. */
  timeoutMs: 5 * MINUTE,
  /** How often an open stream's token and guards are checked again. Default: 1 minute. */
  recheckMs: MINUTE,
  /** How long the app keeps listening after SIGTERM, while it says that it is not ready. Default: 0. */
  drainMs: 0,
  /** What running calls get to finish when the app closes. Default: 10 s. */
  shutdownMs: 10 * SECOND,
  /** Silence after which a stream gets a comment line. Default: 15 s. */
  keepAliveMs: 15 * SECOND,
  /** A legacy session's life. Default: 30 days. */
  sessionMs: 30 * 24 * HOUR,
  /** How long an unused legacy session keeps its log level and subscriptions. Default: 24 hours. */
  idleSessionMs: 24 * HOUR,
  /** The time that a modern client has to answer a question. Default: 30 minutes. */
  requestStateMs: 30 * MINUTE,
  /** How long the result of a legacy call's stream is kept for resumption. Default: 5 minutes. */
  resumeMs: 5 * MINUTE,
  /** Silence after which a worker, or the replica of a resumable call, counts as dead. Default: 30 s. */
  leaseMs: 30 * SECOND,
};

export type Limits = Readonly<typeof DEFAULT_LIMITS>;

/** The heap that the defaults take when all of them are reached at once. */
const FULL_HEAP_BYTES = 1536 * MIB;

/** The defaults for a process with this heap. `storesInProcess`: there is no shared backplane. */
export function defaultsFor(heapBytes: number, storesInProcess: boolean): Limits {
  const part = (full: number): number => Math.ceil(full * Math.min(heapBytes / FULL_HEAP_BYTES, 1));
  const { heldBytes, inFlight, streams, perCaller, sessionRecords } = DEFAULT_LIMITS;
  return {
    ...DEFAULT_LIMITS,
    heldBytes: part(heldBytes),
    inFlight: part(inFlight),
    streams: part(streams),
    perCaller: Math.min(perCaller, part(streams / 2)),
    sessionRecords: storesInProcess ? part(sessionRecords) : sessionRecords,
  };
}
