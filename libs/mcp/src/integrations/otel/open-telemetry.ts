import * as api from '@opentelemetry/api';
import type { McpGauge, McpOutcome } from '../../core/call/telemetry.js';
import type { JsonObject } from '../../core/protocol/json.js';
import * as is from '../../core/protocol/rules.js';
import { memoize } from '../../core/schema/memoize.js';
import type { McpOperation, McpTelemetry } from '../../nest/options/module-options.js';

const SCOPE = 'nest-mcp-server';
const BUCKETS = [0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 30, 60, 120, 300];
/** Text is cut to this length, because a client could make an id or a URI megabytes long. */
const MAX_TEXT_LENGTH = 1024;
/** Nothing else limits a field of `_meta`, as HTTP does a header. This is W3C Baggage's limit. */
const MAX_FIELD_LENGTH = 8192;

const NAME_ATTRIBUTES = new Map([
  ['tools/call', 'gen_ai.tool.name'],
  ['prompts/get', 'gen_ai.prompt.name'],
]);

/** The conventions count these as the caller's mistakes, and not as the server's errors. */
const CALLER_FAULTS = new Set([-32700, -32600, -32601, -32602, -32002]);

const FIELDS: api.TextMapGetter<JsonObject> = {
  keys: (carrier) => Object.keys(carrier),
  get(carrier, key) {
    const value = carrier[key];
    return typeof value === 'string' && value.length <= MAX_FIELD_LENGTH ? value : undefined;
  },
};

/** What to record, and where. */
export interface OpenTelemetryOptions {
  /** Puts a tool's arguments on its span. They may be sensitive. Default: `false`. */
  recordArguments?: boolean;
  /** Puts a tool's successful result on its span. It may be sensitive. Default: `false`. */
  recordResults?: boolean;
  /** Characters of JSON recorded, for each of arguments and result. Default: 8,192. */
  maxRecordedLength?: number;
  /** Default: the global one. */
  tracerProvider?: api.TracerProvider;
  /** Default: the global one. */
  meterProvider?: api.MeterProvider;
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

const instrumentsOf = memoize((provider: api.MeterProvider) => {
  const meter = provider.getMeter(SCOPE);
  const advice = { explicitBucketBoundaries: BUCKETS };
  const histogram = (name: string, description: string): api.Histogram =>
    meter.createHistogram(name, { description, unit: 's', advice });
  const description = 'Requests and streams that a limit turned away.';
  return {
    operation: histogram('mcp.server.operation.duration', 'Time to serve an MCP message.'),
    task: histogram('nest_mcp.task.round.duration', 'Time that a task ran without a pause.'),
    refusals: meter.createCounter('nest_mcp.limit.refusals', { description, unit: '{refusal}' }),
  };
});

class OpenTelemetry implements McpTelemetry {
  /** For each running server, the function that moves its gauges to another provider. */
  readonly #servers = new Set<(provider: api.MeterProvider) => void>();
  #lastProvider: api.MeterProvider | undefined;

  constructor(private readonly options: OpenTelemetryOptions) {}

  async observe<T extends McpOutcome>(
    operation: McpOperation,
    serve: () => Promise<T>,
  ): Promise<T> {
    const { tracerProvider = api.trace, recordArguments, recordResults } = this.options;
    const { method, known, entry, params, inTask } = operation;
    const start = performance.now();
    const name = known ? method : '_OTHER';
    const bounded = boundedAttributes(name, operation);
    const attributes = { ...bounded, ...requestAttributes(operation) };
    const { parent, links } = parentOf(operation);
    const kind = inTask ? api.SpanKind.CONSUMER : api.SpanKind.SERVER;
    const spanName = entry && NAME_ATTRIBUTES.has(method) ? `${name} ${entry}` : name;
    const tracer = tracerProvider.getTracer(SCOPE);
    const span = tracer.startSpan(spanName, { kind, attributes, links }, parent);
    const isRecordedTool = method === 'tools/call' && span.isRecording();
    if (isRecordedTool && recordArguments) this.#record(span, 'arguments', params.arguments ?? {});

    const outcome = await api.context.with(api.trace.setSpan(parent, span), serve);

    const { error, result } = outcome;
    const ending = outcomeAttributes(outcome);
    try {
      span.setAttributes(ending);
      if (ending['error.type']) {
        span.setStatus({ code: api.SpanStatusCode.ERROR, message: error && cut(error.message) });
      } else if (isRecordedTool && recordResults && typeof result === 'object') {
        // Only the content, so that a question's sealed state or a task's id is never recorded.
        this.#record(span, 'result', result.structuredContent ?? result.content);
      }
      const seconds = (performance.now() - start) / 1000;
      const duration = instrumentsOf(this.#provider)[inTask ? 'task' : 'operation'];
      duration.record(seconds, { ...bounded, ...ending });
    } finally {
      span.end();
    }
    return outcome;
  }

  carrier(): Record<string, string> {
    const carrier = {};
    api.propagation.inject(api.context.active(), carrier);
    return carrier;
  }

  measure(server: string, gauges: readonly McpGauge[]): () => void {
    let stops: (() => void)[] = [];
    const moveTo = (provider?: api.MeterProvider): void => {
      for (const stop of stops) stop();
      stops = provider ? gauges.map((gauge) => watch(provider.getMeter(SCOPE), server, gauge)) : [];
    };
    moveTo(this.#provider);
    this.#servers.add(moveTo);
    return () => this.#servers.delete(moveTo) && moveTo(undefined);
  }

  refused(server: string, limit: string): void {
    const { refusals } = instrumentsOf(this.#provider);
    refusals.add(1, { 'nest_mcp.server': server, 'nest_mcp.limit': limit });
  }

  #record(span: api.Span, part: 'arguments' | 'result', value: unknown): void {
    if (value === undefined) return;
    const { maxRecordedLength = 8192 } = this.options;
    span.setAttribute(`gen_ai.tool.call.${part}`, cut(JSON.stringify(value), maxRecordedLength));
  }

  /**
   * The provider is looked up each time, because a meter that was taken before the SDK started
   * would never record anything.
   */
  get #provider(): api.MeterProvider {
    const provider = this.options.meterProvider ?? api.metrics.getMeterProvider();
    if (provider !== this.#lastProvider) for (const moveTo of this.#servers) moveTo(provider);
    return (this.#lastProvider = provider);
  }
}

/** Reads a gauge at each collection, until the result is called. */
function watch(meter: api.Meter, server: string, gauge: McpGauge): () => void {
  const { name, description, unit, attributes } = gauge;
  const collect = async (result: api.ObservableResult): Promise<void> => {
    try {
      const value = await gauge.read();
      if (value !== undefined) result.observe(value, { ...attributes, 'nest_mcp.server': server });
    } catch {
      // A gauge that can't be read, as while Redis is down, is left out.
    }
  };
  const instrument = meter.createObservableGauge(name, { description, unit });
  instrument.addCallback(collect);
  return () => instrument.removeCallback(collect);
}

/**
 * If `_meta` names a span, that is the parent, and the transport's span becomes a span link.
 * Otherwise the parent is the transport's span: the active one, or the one that the headers name.
 */
function parentOf(operation: McpOperation): { parent: api.Context; links?: api.Link[] } {
  const { meta, headers = {}, inTask } = operation;
  // The active span is ignored in a task, because a worker's span has nothing to do with that task.
  if (inTask) return { parent: api.propagation.extract(api.ROOT_CONTEXT, meta, FIELDS) };
  const active = api.context.active();
  const ambient = spanIn(active) ? active : api.propagation.extract(active, headers, FIELDS);
  const parent = api.propagation.extract(ambient, meta, FIELDS);
  const transport = spanIn(ambient);
  const isOther = transport && transport.spanId !== spanIn(parent)?.spanId;
  return { parent, links: isOther ? [{ context: transport }] : [] };
}

function spanIn(holder: api.Context): api.SpanContext | undefined {
  const span = api.trace.getSpanContext(holder);
  return span && api.isSpanContextValid(span) ? span : undefined;
}

/**
 * The attributes for metrics. They hold only values that the server declared, so that no client can
 * add a time series.
 */
function boundedAttributes(methodName: string, operation: McpOperation): api.Attributes {
  const { method, entry, protocolVersion, transport, httpVersion } = operation;
  const nameAttribute = NAME_ATTRIBUTES.get(method);
  return {
    'mcp.method.name': methodName,
    'mcp.protocol.version': protocolVersion,
    ...(transport === 'http' && { 'network.transport': 'tcp', 'network.protocol.name': 'http' }),
    ...(transport === 'stdio' && { 'network.transport': 'pipe' }),
    ...(httpVersion && { 'network.protocol.version': httpVersion.replace(/^2\.0$/, '2') }),
    ...(nameAttribute && entry && { [nameAttribute]: entry }),
    ...(method === 'tools/call' && { 'gen_ai.operation.name': 'execute_tool' }),
  };
}

/** The attributes that differ for each request, and so belong on spans but not on metrics. */
function requestAttributes(operation: McpOperation): api.Attributes {
  const { method, requestId, session, params, clientAddress } = operation;
  const uri = method.startsWith('resources/') && params.uri;
  return {
    ...(requestId !== undefined && { 'jsonrpc.request.id': cut(String(requestId)) }),
    ...(session && { 'mcp.session.id': session }),
    ...(typeof uri === 'string' && { 'mcp.resource.uri': cut(uri) }),
    ...(clientAddress && { 'client.address': cut(clientAddress) }),
  };
}

/** Has `error.type` only if the operation failed. */
function outcomeAttributes({ error, result }: McpOutcome): api.Attributes {
  if (error) {
    const code = String(error.code);
    const isOurs = !CALLER_FAULTS.has(error.code);
    return { 'rpc.status_code': code, ...(isOurs && { 'error.type': code }) };
  }
  return typeof result === 'object' && result.isError ? { 'error.type': 'tool_error' } : {};
}

function cut(text: string, max = MAX_TEXT_LENGTH): string {
  // The text is copied, because a slice would keep all of it in memory until the span is exported.
  return text.length > max ? Buffer.from(text.slice(0, max)).toString() : text;
}
