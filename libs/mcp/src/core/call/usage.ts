import { Refusal } from '../protocol/errors.js';
import type { MaybePromise } from '../protocol/json.js';
import { type Log, oneLine } from './log.js';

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
