import { Refusal } from '../protocol/errors.js';
import { isObject, type JsonObject, type MaybePromise } from '../protocol/json.js';
import type { Headers } from '../protocol/mirrored-headers.js';
import { checkMethods } from '../protocol/rules.js';
import type { Call } from './call.js';
import { type Log, oneLine, throttledLog } from './log.js';
import type { Plan } from './plan.js';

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

const WARNING_INTERVAL_MS = 60_000;

/** A number that telemetry reads whenever it collects. */
export interface McpGauge {
  /** Such as `nest_mcp.limit.usage`. Gauges of one name differ in their attributes. */
  readonly name: string;
  readonly description: string;
  /** In UCUM, such as `s` or `By`. */
  readonly unit: string;
  readonly attributes?: Readonly<Record<string, string>>;
  /** Gives `undefined`, or rejects, while the number is unknown. */
  read(): MaybePromise<number | undefined>;
}

/** Shows an operator how much of each limit is in use, and which limits turn callers away. */
export class Usage {
  readonly gauges: McpGauge[] = [];
  readonly #warnings = new Map<string, { quietUntil: number; unlogged: number }>();

  constructor(
    private readonly log: Log,
    private readonly onRefused: (limit: string) => void,
  ) {}

  /** Gauges are handed to telemetry once every extension has started, so offer them by then. */
  offer(gauge: McpGauge): void {
    this.gauges.push(gauge);
  }

  /** Offers how much of a limit is in use, beside its value. `limit` is its key in `limits`. */
  offerLimit(limit: string, max: number, read: McpGauge['read']): void {
    const shared = { unit: '', attributes: { 'nest_mcp.limit': limit } };
    this.offer({ ...shared, name: 'nest_mcp.limit.usage', description: 'Use of a limit.', read });
    const description = 'Value of a limit.';
    this.offer({ ...shared, name: 'nest_mcp.limit.max', description, read: () => max });
  }

  /** Counts an error that a client is about to get, if it names a limit as `overLimit` does. */
  count(error: unknown): void {
    const limit = error instanceof Refusal && error.details.limit;
    if (limit) this.refused(limit, error.message);
  }

  /** Counts a refusal that is not a reply, such as a stream that is cut. */
  refused(limit: string, reason: string): void {
    this.onRefused(limit);
    const last = this.#warnings.get(limit);
    if (last && Date.now() < last.quietUntil) {
      last.unlogged++;
      return;
    }
    this.#warnings.set(limit, { quietUntil: Date.now() + WARNING_INTERVAL_MS, unlogged: 0 });
    const others = last?.unlogged ? `, and ${last.unlogged} more since its last warning` : '';
    this.log.warn(oneLine(`limits.${limit} turned a caller away${others}: ${reason}`));
  }
}
