import {
  context,
  type Counter,
  type Histogram,
  type Meter,
  type MeterProvider,
  metrics,
  type ObservableResult,
  propagation,
  type Span,
  SpanKind,
  SpanStatusCode,
  trace,
  type TracerProvider,
} from '@opentelemetry/api';
import type { McpOutcome } from '../../core/call/telemetry.js';
import type { McpGauge } from '../../core/call/usage.js';
import type { McpOperation, McpTelemetry } from '../../nest/options/telemetry.js';
import * as is from '../../core/protocol/rules.js';
import {
  boundedAttributes,
  cut,
  outcomeAttributes,
  requestAttributes,
  spanName,
} from './attributes.js';
import { parentOf } from './parent.js';

const SCOPE = 'nest-mcp-server';
const BUCKETS = [0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 30, 60, 120, 300];

/** What to record, and where. */
export interface OpenTelemetryOptions {
  /** Puts a tool's arguments on its span. They may be sensitive. Default: `false`. */
  recordArguments?: boolean;
  /** Puts a tool's successful result on its span. It may be sensitive. Default: `false`. */
  recordResults?: boolean;
  /** Characters of JSON recorded, for each of arguments and result. Default: 8,192. */
  maxRecordedLength?: number;
  /** Default: the global one. */
  tracerProvider?: TracerProvider;
  /** Default: the global one. */
  meterProvider?: MeterProvider;
}

const RULES: is.OptionRules<OpenTelemetryOptions> = {
  recordArguments: is.flag,
  recordResults: is.flag,
  maxRecordedLength: is.integerFrom(1),
  tracerProvider: is.object,
  meterProvider: is.object,
};

/** The module's `telemetry` option: spans by OpenTelemetry's conventions for MCP, and metrics. */
export function openTelemetry(options: OpenTelemetryOptions = {}): McpTelemetry {
  is.withErrorPrefix('openTelemetry()', () => is.checkOptions(options, RULES));
  return new OpenTelemetry(options);
}

interface Instruments {
  readonly provider: MeterProvider;
  readonly operation: Histogram;
  readonly task: Histogram;
  readonly limits: LimitMetrics;
}

class OpenTelemetry implements McpTelemetry {
  readonly #servers = new Set<{ server: string; gauges: readonly McpGauge[] }>();
  #made: Instruments | undefined;

  constructor(private readonly options: OpenTelemetryOptions) {}

  async observe<T extends McpOutcome>(
    operation: McpOperation,
    serve: () => Promise<T>,
  ): Promise<T> {
    const start = performance.now();
    const attributes = boundedAttributes(operation);
    const { parent, links } = parentOf(operation);
    const span = (this.options.tracerProvider ?? trace).getTracer(SCOPE).startSpan(
      spanName(operation),
      {
        kind: operation.inTask ? SpanKind.CONSUMER : SpanKind.SERVER,
        attributes: { ...attributes, ...requestAttributes(operation) },
        links,
      },
      parent,
    );
    const isRecordedTool = operation.method === 'tools/call' && span.isRecording();
    if (isRecordedTool && this.options.recordArguments) {
      this.#record(span, 'gen_ai.tool.call.arguments', operation.params.arguments ?? {});
    }

    const outcome = await context.with(trace.setSpan(parent, span), serve);

    const ending = outcomeAttributes(outcome);
    try {
      span.setAttributes(ending);
      if (ending['error.type']) {
        const message = outcome.error && cut(outcome.error.message);
        span.setStatus({ code: SpanStatusCode.ERROR, message });
      } else if (isRecordedTool && this.options.recordResults) {
        this.#record(span, 'gen_ai.tool.call.result', outputOf(outcome));
      }
      const seconds = (performance.now() - start) / 1000;
      this.#instruments[operation.inTask ? 'task' : 'operation'].record(seconds, {
        ...attributes,
        ...ending,
      });
    } finally {
      span.end();
    }
    return outcome;
  }

  carrier(): Record<string, string> {
    const carrier = {};
    propagation.inject(context.active(), carrier);
    return carrier;
  }

  measure(server: string, gauges: readonly McpGauge[]): () => void {
    const measured = { server, gauges };
    this.#servers.add(measured);
    this.#instruments.limits.observeNew();
    return () => this.#servers.delete(measured);
  }

  refused(server: string, limit: string): void {
    this.#instruments.limits.refused(server, limit);
  }

  #record(span: Span, name: string, value: unknown): void {
    const { maxRecordedLength = 8192 } = this.options;
    if (value !== undefined) span.setAttribute(name, cut(JSON.stringify(value), maxRecordedLength));
  }

  /**
   * The provider is looked up each time, because a meter that was taken before the SDK started
   * would never record anything.
   */
  get #instruments(): Instruments {
    const provider = this.options.meterProvider ?? metrics.getMeterProvider();
    if (this.#made?.provider !== provider) this.#made = instrumentsOf(provider, this.#servers);
    return this.#made;
  }
}

function instrumentsOf(provider: MeterProvider, servers: ServerGauges): Instruments {
  const histogram = (name: string, description: string): Histogram =>
    provider.getMeter(SCOPE).createHistogram(name, {
      description,
      unit: 's',
      advice: { explicitBucketBoundaries: BUCKETS },
    });
  return {
    provider,
    operation: histogram('mcp.server.operation.duration', 'Time to serve an MCP message.'),
    task: histogram('nest_mcp.task.round.duration', 'Time that a task ran without a pause.'),
    limits: new LimitMetrics(provider.getMeter(SCOPE), servers),
  };
}

/** Gives only a result's content, so a question's sealed state or a task's id is never recorded. */
function outputOf({ result }: McpOutcome): unknown {
  return typeof result === 'object' ? (result.structuredContent ?? result.content) : undefined;
}

/** The gauges of each running server, by the server's name. */
type ServerGauges = ReadonlySet<{ server: string; gauges: readonly McpGauge[] }>;

/** The gauges and the counter of refusals, on one meter. */
class LimitMetrics {
  readonly #refusals: Counter;
  readonly #observed = new Set<string>();

  constructor(
    private readonly meter: Meter,
    private readonly servers: ServerGauges,
  ) {
    this.#refusals = meter.createCounter('nest_mcp.limit.refusals', {
      description: 'Requests and streams that a limit turned away.',
      unit: '{refusal}',
    });
    this.observeNew();
  }

  refused(server: string, limit: string): void {
    this.#refusals.add(1, { 'nest_mcp.server': server, 'nest_mcp.limit': limit });
  }

  /** Makes an instrument for each name that has none yet. */
  observeNew(): void {
    for (const { name, description, unit } of [...this.servers].flatMap(({ gauges }) => gauges)) {
      if (this.#observed.has(name)) continue;
      this.#observed.add(name);
      const instrument = this.meter.createObservableGauge(name, { description, unit });
      instrument.addCallback((result) => this.#collect(name, result));
    }
  }

  /** A gauge that can't be read, as while Redis is down, is left out and costs no other. */
  async #collect(name: string, result: ObservableResult): Promise<void> {
    const observe = async (server: string, gauge: McpGauge): Promise<void> => {
      const value = await gauge.read();
      if (value === undefined) return;
      result.observe(value, { ...gauge.attributes, 'nest_mcp.server': server });
    };
    await Promise.allSettled(
      [...this.servers].flatMap(({ server, gauges }) =>
        gauges.filter((gauge) => gauge.name === name).map((gauge) => observe(server, gauge)),
      ),
    );
  }
}
