import { throttledLog } from './throttled-log.js';
import type { Log } from './log.js';
import { isObject, type JsonObject } from '../protocol/json.js';
import { checkMethods } from '../protocol/rules.js';
import type { Call } from './call.js';
import type { Headers } from '../protocol/mirrored-headers.js';
import type { Plan } from './plan.js';
import type { McpGauge } from './usage.js';

/** What telemetry is told about a call. */
export interface Operation {
  readonly method: string;
  readonly requestId?: string | number;
  readonly params: JsonObject;
  readonly meta: JsonObject;
  readonly headers?: Headers;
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
}

/** How an operation ended. With neither field, it was cancelled or had nothing to say. */
export interface McpOutcome {
  /** An object, or the JSON text of a list. */
  readonly result?: JsonObject | string;
  readonly error?: { readonly code: number; readonly message: string };
}

/** The core's side of `McpTelemetry`. */
export interface Telemetry {
  observe<T extends McpOutcome>(operation: Operation, serve: () => Promise<T>): Promise<T>;
  /** The active trace context, which work in the background takes along. */
  carrier(): Record<string, string>;
  /** Called by each server once it has started. The result is called when that server closes. */
  measure(server: string, gauges: readonly McpGauge[]): () => void;
  /** A caller was turned away by the limit that has this key in `limits`. */
  refused(server: string, limit: string): void;
}

/** Whatever `telemetry` throws, gives or leaves undone, each operation is served once. */
export function failSafe(telemetry: Telemetry, log: Log): Telemetry {
  checkMethods(telemetry, 'McpTelemetry', ['observe', 'carrier', 'measure', 'refused']);
  const report = throttledLog(log, 'Telemetry failed, and requests go on without it');
  const attempt = <T>(action: () => T): T | undefined => {
    try {
      return action();
    } catch (error) {
      report(error);
      return undefined;
    }
  };

  return {
    observe<T extends McpOutcome>(operation: Operation, serve: () => Promise<T>): Promise<T> {
      let served: Promise<T> | undefined;
      const serveOnce = (): Promise<T> => (served ??= serve());
      const watch = async (): Promise<T> => telemetry.observe(operation, serveOnce);
      watch().catch(report);
      return serveOnce();
    },
    carrier: () => attempt(() => telemetry.carrier()) ?? {},
    measure(server, gauges) {
      const stop = attempt(() => telemetry.measure(server, gauges));
      return () => attempt(() => stop?.());
    },
    refused: (server, limit) => attempt(() => telemetry.refused(server, limit)),
  };
}

/** `known` says whether the server has the call's method. */
export function operationOf(
  { message, negotiated, exchange }: Call,
  plan: Plan,
  known: boolean,
): Operation {
  const request: unknown = exchange.transport === 'http' && exchange.request;
  // Fastify keeps Node's own request in `raw`.
  const raw = isObject(request) && (request.raw ?? request);
  return {
    method: message.method,
    requestId: message.id,
    params: message.params,
    meta: negotiated.meta,
    headers: exchange.request?.headers,
    entry: plan.listens ? undefined : plan.uses?.[0]?.entry.label,
    known: known || message.method === 'notifications/initialized',
    protocolVersion: negotiated.version.id,
    session: negotiated.session?.id,
    transport: exchange.transport,
    clientAddress: textIn(request, 'ip'),
    httpVersion: textIn(raw, 'httpVersion'),
  };
}

function textIn(holder: unknown, key: string): string | undefined {
  const value = isObject(holder) && holder[key];
  return typeof value === 'string' ? value : undefined;
}
