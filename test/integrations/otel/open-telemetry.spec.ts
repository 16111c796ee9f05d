import { Injectable } from '@nestjs/common';
import { metrics, propagation, SpanKind, SpanStatusCode, trace } from '@opentelemetry/api';
import { McpContext, McpResource, McpTool } from 'nest-mcp-server';
import { openTelemetry } from 'nest-mcp-server/otel';
import { OPTIONS, Workload } from '../../core/limits/fixture.js';
import { ADAPTERS, ERAS, type RunningApp, startApp } from '../../support/app.js';
import { eventually } from '../../support/eventually.js';
import { SILENT_TELEMETRY } from '../../support/telemetry.js';
import { LEGACY, MODERN, textOf, Wire } from '../../support/wire.js';
import { TaskClient } from '../../extensions/tasks/client.js';
import { memorySdk } from './sdk.js';

const sdk = memorySdk();
const capabilities = { elicitation: {}, extensions: { 'io.modelcontextprotocol/tasks': {} } };
const CLIENT = { traceId: 'a'.repeat(32), spanId: 'b'.repeat(16) };
const PROXY = { traceId: 'c'.repeat(32), spanId: 'd'.repeat(16) };
const traceparent = ({ traceId, spanId }) => `00-${traceId}-${spanId}-01`;

@Injectable()
class Traced {
  @McpTool({ description: 'Has a span of its own.' })
  @McpTool({ name: 'query_later', description: 'The same, as a task.', task: 'required' })
  async query(ctx: McpContext) {
    if (ctx.meta.asks) await ctx.roots('roots');
    await Promise.resolve();
    sdk.tracerProvider.getTracer('app').startSpan('SELECT').end();
    return propagation.getActiveBaggage()?.getEntry('tenant')?.value ?? 'no baggage';
  }

  @McpTool({ description: 'Never ends.', task: 'required' })
  everlasting(ctx: McpContext) {
    ctx.progress({ progress: 1 });
    return new Promise(() => {});
  }

  @McpResource({ uri: 'broken://one' })
  broken() {
    throw new Error('secret');
  }
}

const start = (telemetry, setup = {}) =>
  startApp({ options: { ...OPTIONS, telemetry }, providers: [Workload, Traced], ...setup });
const { tracerProvider, meterProvider } = sdk;

beforeEach(() => sdk.reset());
afterAll(() => meterProvider.shutdown());

describe.each(ADAPTERS)('OpenTelemetry on %s', (adapter) => {
  let app: RunningApp;
  beforeAll(async () => {
    // What HTTP instrumentation does, for a request that asks for it.
    const configure = (nest) =>
      nest.use((request, _response, next) => {
        if (!request.headers['x-instrumented']) return next();
        tracerProvider.getTracer('http').startActiveSpan('POST', (span) => (span.end(), next()));
      });
    app = await start(openTelemetry({ tracerProvider, meterProvider }), { adapter, configure });
  });
  afterAll(() => app.close());

  describe.each(ERAS)('in the %s era', (era) => {
    let wire: Wire;
    beforeAll(async () => void (wire = await Wire.connect(app.url, era, { capabilities })));
    const query = async (_meta, headers = {}) => {
      const { result } = await wire.request('tools/call', { name: 'query', _meta }, { headers });
      return { text: textOf(result), span: (await sdk.named('tools/call query'))[0] };
    };

    it('gives a call a span and a duration, without its arguments or result', async () => {
      await wire.call('echo', { text: 'private' }, { id: 0 });
      const [span] = await sdk.named('tools/call echo');
      const shared = {
        'mcp.method.name': 'tools/call',
        'mcp.protocol.version': era === 'modern' ? MODERN : LEGACY,
        'gen_ai.tool.name': 'echo',
        'gen_ai.operation.name': 'execute_tool',
        'network.transport': 'tcp',
        'network.protocol.name': 'http',
        'network.protocol.version': '1.1',
      };
      expect(span).toMatchObject({ kind: SpanKind.SERVER, status: { code: SpanStatusCode.UNSET } });
      expect(span.attributes).toEqual({
        ...shared,
        'jsonrpc.request.id': '0',
        'client.address': '127.0.0.1',
        ...(era === 'legacy' && { 'mcp.session.id': expect.stringMatching(/^[\w-]{22}$/) }),
      });
      const { descriptor, dataPoints } = await sdk.metric('mcp.server.operation.duration');
      expect(descriptor.unit).toBe('s');
      expect(dataPoints.map(({ attributes, value }) => [attributes, value.count])).toEqual([
        [shared, 1],
      ]);
      expect(dataPoints[0].value.buckets.boundaries.at(-1)).toBe(300);
    });

    it('names a prompt in its span, and a resource only in an attribute', async () => {
      await wire.request('prompts/get', { name: 'greeting', arguments: { name: 'Ada' } });
      await wire.request('resources/read', { uri: 'notes://7' });
      const [[prompt], [read]] = [
        await sdk.named('prompts/get greeting'),
        await sdk.named('resources/read'),
      ];
      expect(prompt.attributes['gen_ai.prompt.name']).toBe('greeting');
      expect(read.attributes['mcp.resource.uri']).toBe('notes://7');
    });

    it("continues the trace in _meta into the handler's spans, and links the transport's", async () => {
      const _meta = { traceparent: traceparent(CLIENT), baggage: 'tenant=acme' };
      const { span, text } = await query(_meta, { traceparent: traceparent(PROXY) });
      expect(span).toMatchObject({ parentSpanContext: CLIENT, links: [{ context: PROXY }] });
      expect((await sdk.named('SELECT'))[0].parentSpanContext).toEqual(span.spanContext());
      expect(text).toBe('acme');
    });

    it.each([undefined, 'nonsense', 7, { a: 1 }])(
      'continues the trace in the headers if _meta has %j',
      async (sent) => {
        const { span } = await query({ traceparent: sent }, { traceparent: traceparent(PROXY) });
        expect(span).toMatchObject({ parentSpanContext: PROXY, links: [] });
      },
    );

    it("is a child of the HTTP instrumentation's span", async () => {
      const { span } = await query({}, { 'x-instrumented': 'yes' });
      expect(span.parentSpanContext).toEqual((await sdk.named('POST'))[0].spanContext());
    });

    it("marks a tool's failure and the server's as errors, but not the caller's mistake", async () => {
      await wire.call('fail', { text: 'private' });
      await wire.request('resources/read', { uri: 'broken://one' });
      await wire.call('missing');
      const endOf = async (name: string) => {
        const [{ status, attributes }] = await sdk.named(name);
        return [status, attributes['error.type'], attributes['rpc.status_code']];
      };
      const { ERROR, UNSET } = SpanStatusCode;
      const masked = { code: ERROR, message: expect.stringMatching(/^The request failed/) };
      expect(await endOf('tools/call fail')).toEqual([{ code: ERROR }, 'tool_error', undefined]);
      expect(await endOf('resources/read')).toEqual([masked, '-32603', '-32603']);
      expect(await endOf('tools/call')).toEqual([{ code: UNSET }, undefined, '-32602']);
    });

    it('lets no client add a time series or a long attribute', async () => {
      for (const name of ['one', 'two', 'three']) {
        await wire.request(name, {}, { id: name.repeat(10_000) });
        await wire.call(name);
        await wire.request('resources/read', { uri: `notes://${name}` });
      }
      for (const { attributes } of await sdk.named('_OTHER', 3)) {
        expect(attributes['jsonrpc.request.id']).toHaveLength(1024);
      }
      const { dataPoints } = await sdk.metric('mcp.server.operation.duration');
      expect(dataPoints.map(({ value }) => value.count)).toEqual([3, 3, 3]);
    });
  });

  it('ends the span of a call whose client leaves, with no error', async () => {
    const params = { name: 'wait', _meta: { progressToken: 1 } };
    (await new Wire(app.url, 'modern').open('tools/call', params)).drop();
    expect((await sdk.named('tools/call wait'))[0].status.code).toBe(SpanStatusCode.UNSET);
  });

  it('gives each round of a task a span under the call that made it', async () => {
    const wire = new Wire(app.url, 'modern', { capabilities: { ...capabilities, roots: {} } });
    const _meta = { traceparent: traceparent(CLIENT), baggage: 'tenant=acme', asks: true };
    const { taskId } = (await wire.request('tools/call', { name: 'query_later', _meta })).result;
    const taskIn = (status: string) =>
      eventually(async () => {
        const { result } = await wire.request('tasks/get', { taskId });
        expect(result.status).toBe(status);
        return result;
      });
    const [key] = Object.keys((await taskIn('input_required')).inputRequests);
    const headers = { traceparent: traceparent(PROXY) };
    const inputResponses = { [key!]: { roots: [] } };
    await wire.request('tasks/update', { taskId, inputResponses }, { headers });
    expect(textOf((await taskIn('completed')).result)).toBe('acme');

    const spans = await sdk.named('tools/call query_later', 3);
    const call = spans.find(({ kind }) => kind === SpanKind.SERVER);
    const rounds = spans.filter(({ kind }) => kind === SpanKind.CONSUMER);
    const child = { parentSpanContext: { ...CLIENT, spanId: call.spanContext().spanId } };
    expect(rounds).toMatchObject([child, child]);
    expect((await sdk.named('SELECT'))[0].parentSpanContext).toEqual(rounds[1].spanContext());
    const { dataPoints } = await sdk.metric('nest_mcp.task.round.duration');
    expect(dataPoints).toMatchObject([{ value: { count: 2 } }]);
  });
});

describe('telemetry', () => {
  let app: RunningApp;
  afterEach(() => app?.close());
  const call = (name: string, args: object) =>
    new Wire(app.url, 'modern', { capabilities }).call(name, args);

  it('records arguments and successful results when asked to, cut to a length', async () => {
    const record = { recordArguments: true, recordResults: true, maxRecordedLength: 40 };
    app = await start(openTelemetry({ tracerProvider, ...record }));
    await call('echo', { text: 'hi' });
    await call('fail', { text: 'x'.repeat(100) });
    const recorded = async (tool: string) => {
      const [{ attributes }] = await sdk.named(`tools/call ${tool}`);
      return [attributes['gen_ai.tool.call.arguments'], attributes['gen_ai.tool.call.result']];
    };
    expect(await recorded('echo')).toEqual(['{"text":"hi"}', '[{"type":"text","text":"hi"}]']);
    expect(await recorded('fail')).toEqual(['{"text":"'.padEnd(40, 'x'), undefined]);
  });

  it('marks the round of a task that a shutdown fails as an error', async () => {
    const options = { telemetry: openTelemetry({ tracerProvider }), limits: { shutdownMs: 0 } };
    app = await startApp({ options, providers: [Traced] });
    const client = new TaskClient(app.url);
    await client.until(await client.start('everlasting'), { statusMessage: '1' });
    await app.close();
    expect((await sdk.named('tools/call everlasting', 2))[1]).toMatchObject({
      kind: SpanKind.CONSUMER,
      status: { code: SpanStatusCode.ERROR, message: expect.stringContaining('is unknown') },
    });
  });

  it('uses the global providers, though the SDK starts after the first request', async () => {
    app = await start(openTelemetry());
    await call('sum', { numbers: [] });
    trace.setGlobalTracerProvider(tracerProvider);
    metrics.setGlobalMeterProvider(meterProvider);
    await call('echo', { text: 'hi' });
    expect(sdk.spans().map(({ name }) => name)).toEqual(['tools/call echo']);
    expect((await sdk.metric('mcp.server.operation.duration')).dataPoints).toHaveLength(1);
    expect((await sdk.metric('nest_mcp.limit.max')).dataPoints.length).toBeGreaterThan(1);
  });

  it('leaves out only the gauge that fails, and reads none after its server has closed', async () => {
    const gauge = (id: string, read) => ({
      name: 'queue',
      description: '',
      unit: '',
      attributes: { id },
      read,
    });
    const read = jest.fn(() => 3);
    const gauges = [gauge('down', () => Promise.reject(new Error('Down.'))), gauge('up', read)];
    const stop = openTelemetry({ meterProvider }).measure('shop', gauges);
    expect((await sdk.metric('queue')).dataPoints).toMatchObject([
      { value: 3, attributes: { id: 'up', 'nest_mcp.server': 'shop' } },
    ]);
    stop();
    read.mockClear();
    await sdk.reset();
    expect(read).not.toHaveBeenCalled();
  });

  it('refuses an option that it does not know', () => {
    expect(() => openTelemetry(Object({ recordArgs: true }))).toThrow(/openTelemetry.*recordArgs/);
  });

  const broken = () => {
    throw new Error('The exporter is broken.');
  };
  it.each([
    ['throws', broken, 1],
    ['rejects after serving', (_operation, serve) => serve().then(broken), 1],
    ['never serves', () => new Promise(() => {}), 0],
    ['serves twice', (_operation, serve) => serve().then(serve), 0],
  ])('that %s changes no answer, and fills no log', async (_fault, observe, complaints) => {
    app = await start({ ...SILENT_TELEMETRY, observe, carrier: complaints ? broken : () => ({}) });
    const echo = jest.spyOn(app.app.get(Workload), 'echo');
    expect(textOf((await call('echo', { text: 'hi' })).result)).toBe('hi');
    expect(echo).toHaveBeenCalledTimes(1);
    const { taskId } = (await call('job', { text: 'done' })).result;
    const wire = new Wire(app.url, 'modern', { capabilities });
    await eventually(async () =>
      expect(textOf((await wire.request('tasks/get', { taskId })).result.result)).toBe('done'),
    );
    expect(app.logs.filter((line) => line.includes('Telemetry failed'))).toHaveLength(complaints);
  });
});
