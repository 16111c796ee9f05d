import { openTelemetry } from 'nest-mcp-server/otel';
import { Workload } from '../../core/limits/fixture.js';
import { connectAs, listenTo, TENANT_OPTIONS } from '../../core/limits/tenants.fixture.js';
import { type RunningApp, startApp } from '../../support/app.js';
import { memorySdk } from './sdk.js';

describe('the limits, as an operator sees them', () => {
  const sdk = memorySdk();
  let running: RunningApp;
  beforeAll(async () => {
    const telemetry = openTelemetry({ meterProvider: sdk.meterProvider });
    const limits = { perCaller: 2, perTenant: 5, streams: 50, depth: 8 };
    const options = { ...TENANT_OPTIONS, limits, telemetry };
    running = await startApp({ options, providers: [Workload] });
  });
  afterAll(() => running.close());
  afterEach(() => jest.restoreAllMocks());

  async function byLimit(name: string) {
    const { dataPoints } = await sdk.metric(`nest_mcp.limit.${name}`);
    return Object.fromEntries(
      dataPoints.map(({ attributes, value }) => [attributes['nest_mcp.limit'], value]),
    );
  }
  const listen = async (token: string) =>
    listenTo(await connectAs(running.url, 'modern', token), ['notes://1']);

  it('has a gauge of the use of each, beside its value', async () => {
    for (const token of ['t/ann', 't/ann', 't/bob', 'u/ann']) await listen(token);
    const usage = await byLimit('usage');
    expect(usage).toMatchObject({ inFlight: 0, streams: 4, perCaller: 2, perTenant: 3 });
    expect(usage.heldBytes).toBeGreaterThan(0);
    expect(await byLimit('max')).toMatchObject({ streams: 50, perCaller: 2, perTenant: 5 });
  });

  it('has a gauge of the kind of session record that is fullest', async () => {
    const session = () => connectAs(running.url, 'legacy', 't/ann');
    for (const level of ['info', 'error']) {
      await (await session()).request('logging/setLevel', { level });
    }
    await (await session()).delete();
    await sdk.reset();
    expect((await byLimit('usage')).sessionRecords).toBe(2);
  });

  it('counts every refusal, and warns of each limit once a minute', async () => {
    await sdk.reset();
    for (let tries = 0; tries < 3; tries++) await listen('t/ann');
    const wire = await connectAs(running.url, 'modern', 't/bob');
    await wire.call('accept', { deep: [[[[[[[[]]]]]]]] });
    expect(await byLimit('refusals')).toEqual({ perCaller: 3, depth: 1 });
    jest.spyOn(Date, 'now').mockReturnValue(Date.now() + 60_000);
    await listen('t/ann');
    expect(running.logs.filter((line) => line.startsWith('warn: limits.'))).toEqual([
      expect.stringContaining('limits.perCaller turned a caller away: You have 2 open streams'),
      expect.stringContaining('limits.depth turned a caller away'),
      expect.stringContaining('limits.perCaller turned a caller away, and 2 more since'),
    ]);
  });
});
