import { ADAPTERS } from '../../../support/app.js';
import { http, LEGACY, MODERN, textOf, Wire } from '../../../support/wire.js';
import { Desk, EVERY_KIND, ICONS } from '../desk.fixture.js';
import { refusal, useApp, withApp } from '../use-app.js';

const LEGACY_VERSIONS = ['2025-11-25', '2025-06-18', '2025-03-26', '2024-11-05'];
const [VERSION, CAPABILITIES, CLIENT, LEVEL, SERVER] = [
  'protocolVersion',
  'clientCapabilities',
  'clientInfo',
  'logLevel',
  'serverInfo',
].map((key) => `io.modelcontextprotocol/${key}`) as [string, string, string, string, string];
const identity = {
  name: 'desk',
  version: '2.0.0',
  title: 'Desk',
  icons: ICONS,
  websiteUrl: 'https://example.com',
};
const encoded = (text) => `=?base64?${Buffer.from(text).toString('base64')}?=`;
const request = (id, method, params?) => ({ jsonrpc: '2.0', id, method, params });

describe.each(ADAPTERS)('eras, on %s', (adapter) => {
  const app = useApp({
    adapter,
    providers: [Desk],
    options: { ...identity, instructions: 'Ask.' },
  });
  const post = async (body, headers = {}) =>
    (
      await http(app.url, { body, headers: { 'content-type': 'application/json', ...headers } })
    ).whole();
  const connect = (version) => Wire.connect(app.url, 'legacy', { version });
  const who = ({ result, headers }) => ({
    ...JSON.parse(textOf(result)),
    header: headers['mcp-protocol-version'],
  });

  beforeAll(() => {
    app.server.addTool({ name: 'roots' }, (_, ctx) => ctx.roots('roots'));
    app.server.addTool({ name: 'late_roots' }, (_, ctx) => {
      ctx.progress({ progress: 1 });
      return ctx.roots('roots');
    });
    app.server.addTool({ name: 'slow', task: 'optional' }, () => 'done');
  });

  describe('a modern request', () => {
    it('stands alone, whatever session it names', async () => {
      const answer = await app.modern.call('who', {}, { headers: { 'mcp-session-id': 'stale' } });
      expect(who(answer)).toEqual({
        era: 'modern',
        version: MODERN,
        header: MODERN,
        client: 'wire',
      });
      expect(answer.headers['mcp-session-id']).toBeUndefined();
    });

    it('discovers the versions, the identity and the instructions', async () => {
      expect((await app.modern.request('server/discover')).result).toMatchObject({
        supportedVersions: [MODERN, ...LEGACY_VERSIONS],
        instructions: 'Ask.',
        _meta: { [SERVER]: identity },
      });
    });

    it.each([
      [VERSION, undefined],
      [VERSION, 7],
      [CAPABILITIES, undefined],
      [CAPABILITIES, []],
      [CLIENT, 'me'],
      [LEVEL, 'loud'],
    ])('is 400 and -32602 if %s is %j', async (key, value) => {
      const answer = await app.modern.request('tools/list', { _meta: { [key]: value } });
      expect(answer).toMatchObject(refusal(400, -32602, key));
      expect(answer.headers['mcp-protocol-version']).toBe(MODERN);
    });

    it('is checked in order: _meta, the version header, the version, other headers, the method', async () => {
      const faults = {
        _meta: { [CAPABILITIES]: 1, [VERSION]: '2099-01-01' } as object,
        headers: { 'mcp-protocol-version': '2098-01-01', 'mcp-method': 'other' } as {},
      };
      const send = () =>
        app.modern.request('nothing', { _meta: faults._meta }, { headers: faults.headers });
      expect(await send()).toMatchObject(refusal(400, -32602, CAPABILITIES));
      faults._meta = { [VERSION]: '2099-01-01' };
      expect(await send()).toMatchObject(refusal(400, -32020, 'MCP-Protocol-Version'));
      faults.headers['mcp-protocol-version'] = '2099-01-01';
      expect(await send()).toMatchObject(refusal(400, -32022));
      Object.assign(faults, { _meta: {}, headers: { 'mcp-method': 'other' } });
      expect(await send()).toMatchObject(refusal(400, -32020, 'Mcp-Method'));
      faults.headers = {};
      expect(await send()).toMatchObject(refusal(404, -32601));
    });

    it.each([
      ['MCP-Protocol-Version', undefined],
      ['MCP-Protocol-Version', LEGACY],
      ['Mcp-Method', undefined],
      ['Mcp-Method', 'TOOLS/CALL'],
      ['Mcp-Name', undefined],
      ['Mcp-Name', 'echo'],
      ['Mcp-Name', encoded('echo')],
      ['Mcp-Name', '=?base64?a2luZHM?='],
      ['Mcp-Name', '=?base64?a2lu ZHM=?='],
      ['Mcp-Name', '=?BASE64?a2luZHM=?='],
    ])('is 400 and -32020 if %s is %j', async (name, value) => {
      const answer = await app.modern.call(
        'kinds',
        {},
        { headers: { [name.toLowerCase()]: value } },
      );
      expect(answer).toMatchObject(refusal(400, -32020, name));
    });

    it('may have Mcp-Name in Base64, and on tasks/* has the id of the task there', async () => {
      const headers = { 'mcp-name': encoded('kinds') };
      expect((await app.modern.call('kinds', {}, { headers })).result.content).toEqual(EVERY_KIND);
      const get = await app.modern.request('tasks/get', { taskId: 't' }, { headers });
      expect(get).toMatchObject(refusal(400, -32020, 'the body says "t"'));
    });

    it.each([
      ['server/discover', {}, true],
      ['tools/list', {}, true],
      ['prompts/list', {}, true],
      ['resources/list', {}, true],
      ['resources/templates/list', {}, true],
      ['resources/read', { uri: 'desk://logo' }, true],
      ['tools/call', { name: 'refund' }, false],
      ['prompts/get', { name: 'gallery' }, false],
      [
        'completion/complete',
        { ref: { type: 'ref/prompt', name: 'gallery' }, argument: { name: 'a', value: '' } },
        false,
      ],
    ])(
      'for %s gets resultType and the identity, which a legacy one does not',
      async (method, params, isCached) => {
        const { result } = await app.modern.request(method, params);
        expect(result).toMatchObject({ resultType: 'complete', _meta: { [SERVER]: identity } });
        expect(['ttlMs' in result, 'cacheScope' in result]).toEqual([isCached, isCached]);
        const legacy = (await app.legacy.request(method, params)).result ?? {};
        expect(
          ['resultType', '_meta', 'ttlMs', 'cacheScope'].filter((key) => key in legacy),
        ).toEqual([]);
      },
    );
  });

  describe('a legacy request', () => {
    it.each(LEGACY_VERSIONS)(
      'has %s from its session, or else from its header',
      async (version) => {
        const wire = await connect(version);
        const expected = { era: 'legacy', version, header: version };
        const inSession = await wire.call(
          'who',
          {},
          { headers: { 'mcp-protocol-version': undefined } },
        );
        expect(who(inSession)).toEqual({ ...expected, client: 'wire' });
        const alone = await post(request(1, 'tools/call', { name: 'who' }), {
          'mcp-protocol-version': version,
        });
        expect(who(alone)).toEqual(expected);
      },
    );

    it('has 2025-03-26 if nothing names a version', async () => {
      const answer = await post(request(1, 'tools/call', { name: 'who' }));
      expect(who(answer)).toEqual({ era: 'legacy', version: '2025-03-26', header: '2025-03-26' });
    });

    it.each([
      ...LEGACY_VERSIONS.map((version) => [version, version]),
      [MODERN, LEGACY],
      ['1999-01-01', LEGACY],
    ])('to initialize with %s settles on %s', async (version, settled) => {
      const { result, headers } = await new Wire(app.url, 'legacy', { version }).initialize();
      expect(result).toMatchObject({
        protocolVersion: settled,
        serverInfo: identity,
        instructions: 'Ask.',
      });
      expect(headers['mcp-protocol-version']).toBe(settled);
      expect(headers['mcp-session-id']).toMatch(/^[\x21-\x7e]{1,512}$/);
    });

    it.each(['Mcp-Method', 'Mcp-Name'])('is held to an %s header that it sends', async (name) => {
      const answer = await app.legacy.call(
        'who',
        {},
        { headers: { [name.toLowerCase()]: 'other' } },
      );
      expect(answer).toMatchObject(refusal(400, -32020, name));
    });
  });

  it("refuses an unsupported version with discovery's list", async () => {
    const data = { requested: '2099-01-01', supported: [MODERN, ...LEGACY_VERSIONS] };
    const headers = { 'mcp-protocol-version': data.requested };
    const inHeader = await post(request(4, 'tools/list'), headers);
    const inMeta = await app.modern.request(
      'tools/list',
      { _meta: { [VERSION]: data.requested } },
      { headers, id: 4 },
    );
    for (const answer of [inHeader, inMeta]) {
      expect(answer).toMatchObject({ status: 400, body: { id: 4, error: { code: -32022, data } } });
    }
  });

  it.each([
    ['modern', 'legacy', [MODERN]],
    ['legacy', 'modern', LEGACY_VERSIONS],
  ] as const)(
    'with only the %s era, tells a %s client what it supports',
    (served, other, supported) =>
      withApp({ adapter, providers: [Desk], options: { eras: [served] } }, async ({ url }) => {
        expect((await new Wire(url, served).call('echo', { text: 'Hi' })).status).toBe(200);
        const wire = new Wire(url, other);
        const answer = await (other === 'legacy'
          ? wire.initialize()
          : wire.request('server/discover'));
        expect(answer).toMatchObject(refusal(400, -32022, supported.join(', ')));
        expect(answer.error.data.supported).toEqual(supported);
      }),
  );

  it("refuses request state that is altered, expired, another caller's or another call's", async () => {
    const wire = new Wire(app.url, 'modern', { capabilities: { roots: {} } });
    const { requestState } = (await wire.call('roots')).result;
    const retry = { name: 'roots', requestState, inputResponses: { roots: { roots: [] } } };
    const send = (changes) => wire.request('tools/call', { ...retry, ...changes });
    expect(textOf((await send({})).result)).toBe('[]');
    expect(await send({ requestState: `${requestState}A` })).toMatchObject(refusal(200, -32602));
    expect(await send({ name: 'who' })).toMatchObject(refusal(200, -32602));
    const principal = { subject: 'another', scopes: [] };
    const foreign = await app.server.handle(wire.build('tools/call', retry).body, { principal });
    expect(foreign).toMatchObject({ error: { code: -32602 } });
    const clock = jest.spyOn(Date, 'now').mockReturnValue(Date.now() + 31 * 60_000);
    expect(await send({}).finally(() => clock.mockRestore())).toMatchObject(refusal(200, -32602));
  });

  it('names a capability that the call needs and the client lacks', async () => {
    const error = { code: -32021, data: { requiredCapabilities: { roots: {} } } };
    expect(await app.modern.call('roots')).toMatchObject({ status: 400, error });
    const late = await app.modern.request('tools/call', {
      name: 'late_roots',
      _meta: { progressToken: 1 },
    });
    expect(late.messages).toMatchObject([{ method: 'notifications/progress' }, { error }]);
    const { result } = await app.legacy.call('roots');
    expect([result.isError, textOf(result)]).toEqual([
      true,
      expect.stringContaining('supports roots'),
    ]);
  });
});
