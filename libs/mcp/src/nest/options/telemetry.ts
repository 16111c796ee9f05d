import type { McpOutcome } from '../../core/call/telemetry.js';
import type { McpGauge } from '../../core/call/usage.js';
import type { JsonObject } from '../../core/protocol/json.js';

/** A message that the server is about to serve, or a round of a task. */
export interface McpOperation {
  readonly method: string;
  readonly requestId?: string | number;
  readonly params: JsonObject;
  readonly meta: JsonObject;
  readonly headers?: Readonly<Record<string, string | string[] | undefined>>;
  /** The name or URI template of the entry that it uses. Never a client's own text. */
  readonly entry?: string;
  /** Whether the server has this method. If not, `method` is a client's own text. */
  readonly known: boolean;
  readonly protocolVersion: string;
  /** Names a legacy session, but is not the id that opens it. */
  readonly session?: string;
  readonly transport: 'http' | 'stdio' | 'memory';
  /** The peer, over HTTP. Behind a proxy it is what the framework makes of `req.ip`. */
  readonly clientAddress?: string;
  /** Over HTTP, such as `1.1`. */
  readonly httpVersion?: string;
  /** Set in a task's round, where `meta` is what `carrier()` gave when the task was created. */
  readonly inTask?: boolean;
}

/** Watches what the server does. */
export interface McpTelemetry {
  /** Calls `serve`, which never rejects, before its own first `await`, and gives what it gave. */
  observe<T extends McpOutcome>(operation: McpOperation, serve: () => Promise<T>): Promise<T>;
  /** The active trace context, which a task takes along. */
  carrier(): Record<string, string>;
  /** Called by each server once it has started. The result is called when that server closes. */
  measure(server: string, gauges: readonly McpGauge[]): () => void;
  /** A caller was turned away by the limit that has this key in `limits`. */
  refused(server: string, limit: string): void;
}
