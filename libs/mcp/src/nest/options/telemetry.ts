import type { McpOutcome, Operation, Telemetry } from '../../core/call/telemetry.js';

/** A message that the server is about to serve, or a round of a task. */
export interface McpOperation extends Operation {
  /** Set in a task's round, where `meta` is what `carrier()` gave when the task was created. */
  readonly inTask?: boolean;
}

/** Watches what the server does. */
export interface McpTelemetry extends Telemetry {
  /** Calls `serve`, which never rejects, before its own first `await`, and gives what it gave. */
  observe<T extends McpOutcome>(operation: McpOperation, serve: () => Promise<T>): Promise<T>;
}
