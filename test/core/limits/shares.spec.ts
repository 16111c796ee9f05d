import { ADAPTERS, ERAS, type RunningApp, startApp } from '../../support/app.js';
import { eventually } from '../../support/eventually.js';
import { http, textOf, type WireResponse } from '../../support/wire.js';
import { MIB } from './fixture-process.js';
import { Probe, Workload } from './fixture.js';
import { connectAs, floatBomb, listenTo, manyUris, TENANT_OPTIONS } from './tenants.fixture.js';
import { callText, refusal, times, upload } from './upload.js';

const limits = { heldBytes: 16 * MIB, perCaller: 80, perTenant: 100 };
const JSON_TYPE = { 'content-type': 'application/json' };

describe.each(ADAPTERS)('one caller against the rest, on %s', (adapter) => {
  let running: RunningApp;
  /** The bodies that a hook behind the parser saw. */
  const parsed: unknown[] = [];
  const open: WireResponse[] = [];
  beforeAll(async () => {
    running = await startApp({
      adapter,
      options: { ...TENANT_OPTIONS, limits },
      controllers: [Probe],
      providers: [Workload],
      configure(app) {
        const note = (request, _response, next) => (parsed.push(request.body), next());
        if (adapter === 'express') app.use(note);
        else app.getHttpAdapter().getInstance().addHook('preHandler', note);
      },
    });
  });
  afterAll(() => running.close());
  afterEach(async () => {
    for (const response of open.splice(0)) response.drop();
    running.app.get(Workload).openGate();
    await eventually(() => {
      expect(held()).toBe(0);
      expect(running.server.health()).toMatchObject({ inFlight: 0, streams: 0 });
    });
    parsed.length = 0;
  });

  const held = () => running.app.get(Probe).state().held;
  const as = (token: string) => connectAs(running.url, 'modern', token);
  /** Repeats a request, and keeps its response open, until one is refused. */
  async function untilRefused(send: (n: number) => Promise<WireResponse>) {
    for (let admitted = 0; ; admitted++) {
      const response = await send(admitted);
      if (response.status !== 200) return { admitted, refused: await response.whole() };
      open.push(response);
    }
  }
  async function servesAnotherTenant() {
    const text = 'x'.repeat(MIB);
    const { result } = await (await as('other/ann')).call('echo', { text });
    expect(textOf(result)).toHaveLength(MIB);
  }

  it('counts the URIs of listen streams, and refuses only the caller who has too many', async () => {
    const wire = await as('hostile/a');
    const { admitted, refused } = await untilRefused((n) => listenTo(wire, manyUris(n)));
    expect(admitted).toBe(5);
    expect(refused).toMatchObject(refusal(429, 'heldBytes'));
    await servesAnotherTenant();
  });

  it('keeps the subjects of one tenant to half of the memory together', async () => {
    const { refused } = await untilRefused(async (n) =>
      listenTo(await as(`hostile/${n}`), manyUris(n)),
    );
    expect(refused.error.message).toMatch(/Your tenant/);
    expect(held()).toBeLessThanOrEqual(8 * MIB);
    await servesAnotherTenant();
  });

  const text = 'x'.repeat(MIB);
  it.each([
    ['a text', { padding: text }],
    ['a nested text', { padding: [{ text }] }],
    ['a key', { padding: { [text]: 1 } }],
    ['a long list', { padding: times(30_000, () => []) }],
    ["the client's name", { 'io.modelcontextprotocol/clientInfo': { name: text } }],
  ])('counts %s that pads a listen request against its caller', async (_kind, _meta) => {
    const wire = await as('hostile/a');
    const { refused } = await untilRefused(() => listenTo(wire, ['notes://1'], _meta));
    expect(refused).toMatchObject(refusal(429, 'heldBytes'));
    expect(held()).toBeLessThanOrEqual(8 * MIB);
    await servesAnotherTenant();
  });

  it('counts what the stream of a legacy session follows', async () => {
    const wire = await connectAs(running.url, 'legacy', 'hostile/a');
    await wire.request('resources/subscribe', { uri: `notes://${'1'.repeat(10_000)}` });
    open.push(await wire.get());
    expect(held()).toBeGreaterThan(20_000);
    await wire.request('resources/subscribe', { uri: `notes://${'2'.repeat(10_000)}` });
    expect(held()).toBeGreaterThan(40_000);
  });

  it('counts a result by its bytes, not its characters', async () => {
    const remove = running.server.addTool({ name: 'cjk', description: 'CJK.' }, () =>
      '語'.repeat(6 * MIB),
    );
    expect(await (await as('a/a')).call('cjk')).toMatchObject(refusal(503, 'heldBytes'));
    remove();
  });

  describe('with no good token', () => {
    it.each([undefined, 'Bearer forged'])('leaves a compressed body unread (%s)', async (token) => {
      const headers = { ...JSON_TYPE, 'content-encoding': 'br', authorization: token };
      const answer = await (await http(running.url, { headers, body: floatBomb() })).whole();
      expect(answer).toMatchObject({ status: 401, headers: { 'www-authenticate': /Bearer/ } });
      expect(parsed).toEqual([undefined]);
    });

    it.each([
      ['of a stated length', { 'content-length': 4 * MIB }],
      ['in chunks', {}],
    ])('refuses stalled uploads %s without waiting for them', async (_how, headers) => {
      const stalled = times(16, () => upload(running.url, headers));
      for (const { request } of stalled) request.write(Buffer.alloc(100_000, ' '));
      for (const { answer } of stalled) expect((await answer).status).toBe(401);
      expect(held()).toBe(0);
      for (const { request } of stalled) request.destroy();
    });

    it('keeps the id of a small request', async () => {
      const { request, answer } = upload(running.url);
      request.end(callText('accept', '{}'));
      expect(await answer).toMatchObject({ status: 401, body: { id: 1 } });
    });
  });

  it('reads compressed and chunked bodies that have a good token', async () => {
    const authorization = 'Bearer a/a';
    const headers = { ...JSON_TYPE, 'content-encoding': 'br', authorization };
    const inflated = await (await http(running.url, { headers, body: floatBomb() })).whole();
    expect(textOf(inflated.result)).toBe('accepted');
    const text = times(5000, String).join();
    const { request, answer } = upload(running.url, { authorization });
    request.end(callText('echo', `{"text":"${text}"}`));
    expect(textOf((await answer).result)).toBe(text);
  });

  it("refuses a caller's stalled uploads beyond its share", async () => {
    const headers = { authorization: 'Bearer hostile/a', 'content-length': 4 * MIB };
    const [first, second] = times(2, () => upload(running.url, headers));
    first!.request.write(Buffer.alloc(3 * MIB, ' '));
    await eventually(() => expect(held()).toBe(3 * MIB));
    second!.request.write(Buffer.alloc(3 * MIB, ' '));
    expect(await second!.answer).toMatchObject(refusal(429, 'heldBytes'));
    await servesAnotherTenant();
    for (const each of [first, second]) each!.request.destroy();
  });

  it('keeps ten subjects of one tenant to perTenant calls, and as many streams', async () => {
    const wires = await Promise.all(times(10, (n) => as(`hostile/${n}`)));
    const call = { name: 'wait', _meta: { progressToken: 1 } };
    const full = { admitted: 100, refused: refusal(429, 'perTenant') };
    expect(await untilRefused((n) => wires[n % 10]!.open('tools/call', call))).toMatchObject(full);
    expect(await untilRefused((n) => listenTo(wires[n % 10]!, ['notes://1']))).toMatchObject(full);
    await servesAnotherTenant();
    const warnings = running.logs.filter((line) => line.startsWith('warn: limits.perTenant'));
    expect(warnings).toEqual([expect.stringContaining('Your tenant has 100 calls in flight')]);
  });
});

it.each([
  ['heldBytes', { heldBytes: MIB }],
  ['perCaller', { perCaller: 1 }],
])('matches no URI of a listen request that %s refuses', async (limit, tight) => {
  const running = await startApp({ options: { ...TENANT_OPTIONS, limits: tight } });
  let matches = 0;
  running.server.addResource({ uri: 'notes://{id}', visible: () => ++matches > 0 }, () => 'A note');
  const wire = await connectAs(running.url, 'modern', 'hostile/a');
  await listenTo(wire, manyUris(0));
  const admitted = matches;
  const refused = await (await listenTo(wire, manyUris(1))).whole().finally(() => running.close());
  expect(refused.error.message).toContain(`limits.${limit}`);
  expect([admitted, matches]).toEqual([1000, 1000]);
});

it.each(ERAS)('serves large bodies after all if the token needs middleware (%s)', async (era) => {
  const running = await startApp({
    options: TENANT_OPTIONS,
    providers: [Workload],
    configure: (app) =>
      app.use((request, _response, next) => {
        request.headers.authorization = 'Bearer from/cookie';
        next();
      }),
  });
  const wire = await connectAs(running.url, era, 'forged');
  const text = 'x'.repeat(MIB);
  const [first, second] = [await wire.call('echo', { text }), await wire.call('echo', { text })];
  await running.close();
  expect(first).toMatchObject({ status: 503, headers: { 'retry-after': '1' } });
  expect(textOf(second.result)).toHaveLength(MIB);
  expect(running.logs).toContainEqual(expect.stringMatching(/^warn: A token was refused ahead/));
});

it("does not let one caller's results for resumption push out another's", async () => {
  const options = { ...TENANT_OPTIONS, limits: { heldBytes: 8 * MIB } };
  const running = await startApp({ options, providers: [Workload] });
  async function leaveResult(token: string) {
    const wire = await connectAs(running.url, 'legacy', token);
    const stream = await wire.open('tools/call', { name: 'later', arguments: { bytes: 300_000 } });
    const { id } = (await stream.nextEvent())!;
    await stream.whole();
    running.app.get(Workload).openGate();
    return async () => (await wire.get({ 'last-event-id': id })).whole();
  }
  const resume = await leaveResult('other/ann');
  for (let sent = 0; sent < 8; sent++) await leaveResult('hostile/a');
  const { result } = await resume().finally(() => running.close());
  expect(textOf(result)).toHaveLength(300_000);
});
