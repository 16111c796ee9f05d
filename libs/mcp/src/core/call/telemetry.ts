import { throttledLog } from './throttled-log.js';
import type { Log } from './log.js';
import { isObject, type JsonObject } from '../protocol/json.js';
import { checkMethods } from '../protocol/rules.js';
import type { Call } from './call.js';
import type { Headers } from '../protocol/mirrored-headers.js';
import type { Exchange } from './exchange.js';
import type { Plan } from './plan.js';
import type { McpGauge } from './usage.js';

/** What telemetry is told about a call. `McpOperation` says what each field means. */
export interface Operation {
  readonly method: string;
  readonly requestId?: string | number;
  readonly params: JsonObject;
  readonly meta: JsonObject;
  readonly headers?: Headers;
  readonly entry?: string;
  readonly known: boolean;
  readonly protocolVersion: string;
  readonly session?: string;
  readonly transport: Exchange['transport'];
  readonly clientAddress?: string;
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
  carrier(): Record<string, string>;
  measure(server: string, gauges: readonly McpGauge[]): () => void;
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
