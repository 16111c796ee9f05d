/**
 * Bounds on what clients can make the server do. A refusal names the one that it met. On a heap of
 * less than 1.5 GiB, the defaults for what is held at once are lower.
 */
export interface McpLimits {
  /** A body after decompression, or a line over stdio. Default: 4 MiB. */
  bodyBytes: number;
  /** The time to send a body, to check a token, and to read a large result or backlog. Default: 30 s. */
  transferMs: number;
  /** Nesting of JSON. Default: 64. */
  depth: number;
  /** Items and members in one message's JSON. An empty array or object counts twice. Default: 100,000. */
  values: number;
  /** Members of a batch. Default: 100. */
  batch: number;
  /** Characters of a resource's URI. Default: 65,536. */
  uriLength: number;
  /** URIs, or task ids, of one subscriber. Default: 1,000. */
  subscriptions: number;
  /** Calls in flight in this process. Default: 10,000. */
  inFlight: number;
  /** Open notification streams in this process. Default: 10,000. */
  streams: number;
  /** Tasks that have not ended, over all replicas. Default: 10,000. */
  tasks: number;
  /** Stored tasks, ended ones too. Default: 256 MiB in a shared backplane, or half of `heldBytes`. */
  taskBytes: number;
  /** Each of calls, streams and tasks, for one known caller. Default: 1,000. */
  perCaller: number;
  /** As `perCaller`, for all callers of one tenant together. Default: half of each limit, at most. */
  perTenant: number;
  /** Bytes held for bodies, subscriptions, unsent results and events, and resumption. Default: 256 MiB. */
  heldBytes: number;
  /** Notifications waiting for one slow reader. Default: 1 MiB. */
  unsentBytes: number;
  /** Validation problems reported; the rest are counted. Default: 20. */
  problems: number;
  /** Sessions stored, for each of: ended, with a log level, with subscriptions. Default: 100,000. */
  sessionRecords: number;
  /** A call's time. Default: 5 minutes. */
  timeoutMs: number;
  /** A task's time, from its creation. Default: 24 hours. */
  taskMs: number;
  /** How often an open stream's token and guards are checked again. Default: 1 minute. */
  recheckMs: number;
  /** How long the app keeps listening after SIGTERM, while it says that it is not ready. Default: 0. */
  drainMs: number;
  /** What running calls get to finish when the app closes. Default: 10 s. */
  shutdownMs: number;
  /** Silence after which a stream gets a comment line. Default: 15 s. */
  keepAliveMs: number;
  /** A legacy session's life. Default: 30 days. */
  sessionMs: number;
  /** How long an unused legacy session keeps its log level and subscriptions. Default: 24 hours. */
  idleSessionMs: number;
  /** The time that a modern client has to answer a question. Default: 30 minutes. */
  requestStateMs: number;
  /** How long the result of a legacy call's stream is kept for resumption. Default: 5 minutes. */
  resumeMs: number;
  /** Silence after which the process that runs a task or a resumable call counts as dead. Default: 30 s. */
  leaseMs: number;
}
