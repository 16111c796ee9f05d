import { ForbiddenException, NotFoundException } from '@nestjs/common';
import { type McpContext, McpToolError } from 'nest-mcp-server';
import { ADAPTERS, ERAS } from '../../support/app.js';
import { aborted } from '../../support/deferred.js';
import { Wire, type WireResponse } from '../../support/wire.js';
import { askName, AUTH, bearer } from './live.fixture.js';
import { CAPABLE, openNotices, startLive, useLive } from './setup.js';

const SUBSCRIPTION = 'io.modelcontextprotocol/subscriptionId';
const END = 'notes://end';
const listen = (wire: Wire, notifications: unknown, _meta = {}) =>
  wire.open('subscriptions/listen', { notifications, _meta }, { id: 'sub' });

describe.each(ADAPTERS)('on %s', (adapter) => {
  const hooks = {
    onListen: jest.fn(),
    onSubscribe: jest.fn(),
    onUnsubscribe: jest.fn(),
    onLogLevelSet: jest.fn(),
    onProgress: jest.fn(),
  };
  const live = useLive(adapter, {
    ...hooks,
    logging: true,
    auth: { ...AUTH, anonymous: true },
    limits: { subscriptions: 5 },
  });

  const reads: string[] = [];

  beforeAll(() => {
    const { server } = live.app;
    server.addResource({ uri: 'mail://{owner}/{how}' }, ({ owner, how }, ctx) => {
      reads.push(`${ctx.method} ${ctx.name}`);
      if (owner === ctx.principal?.subject) return 'Dear Ada';
      if (how === 'asks') return askName(ctx);
      if (how === 'crash') throw new Error('The database is down.');
      if (how === '403') throw new ForbiddenException('Not yours.');
      if (how === '404') throw new NotFoundException();
      return undefined;
    });
    server.addResource({ uri: 'vault://plans', scopes: ['secrets'] }, () => '');
    server.addResource(
      { uri: 'staff://rota', visible: (who) => !!who?.scopes.includes('staff') },
      () => '',
    );
  });
  beforeEach(() => Object.values(hooks).forEach((hook) => hook.mockReset()));

  /** What a stream that follows `END` has been told so far. Closes it. */
  async function heardOn(stream: WireResponse) {
    live.app.server.notifyResourceUpdated(END);
    const heard: string[] = [];
    for (
      let notice = await stream.next();
      notice.params.uri !== END;
      notice = await stream.next()
    ) {
      heard.push(notice.params.uri ?? notice.method);
    }
    stream.drop();
    return heard;
  }

  describe.each(ERAS)('a subscriber of the %s era', (era) => {
    const open = async (token: string, ...uris: string[]) =>
      openNotices(await live.connect(era, bearer(token)), [...uris, END]);

    it('hears of exactly its own URIs', async () => {
      const stream = await open('ada', 'notes://1', 'notes://1');
      for (const uri of ['notes://2', 'notes://1', 'notes://11'])
        live.app.server.notifyResourceUpdated(uri);
      expect(await heardOn(stream)).toEqual(['notes://1']);
    });

    it('does not hear what is for another tenant', async () => {
      const streams: WireResponse[] = [];
      for (const token of ['ada/north', 'ada/south', 'ada'])
        streams.push(await open(token, 'notes://1'));
      live.app.server.notifyResourceUpdated('notes://1', { tenant: 'north' });
      expect(await Promise.all(streams.map(heardOn))).toEqual([['notes://1'], [], []]);
    });

    it('does not hear of a hidden resource, and neither does the hook', async () => {
      const outsider = await open('ada', 'staff://rota');
      const calls = [...hooks.onListen.mock.calls, ...hooks.onSubscribe.mock.calls];
      expect(JSON.stringify(calls.map(([params]) => params))).toMatch(/^(?!.*staff).*notes/);
      const insider = await open('bob//staff', 'staff://rota');
      live.app.server.notifyResourceUpdated('staff://rota');
      expect(await Promise.all([outsider, insider].map(heardOn))).toEqual([[], ['staff://rota']]);
    });

    it('does not hear of a resource whose handler refuses it, and neither does the hook', async () => {
      const uris = ['403', '404', 'none', 'asks'].map((how) => `mail://ada/${how}`);
      const outsider = await open('bob', ...uris);
      const calls = [...hooks.onListen.mock.calls, ...hooks.onSubscribe.mock.calls];
      expect(JSON.stringify(calls.map(([params]) => params))).toMatch(/^(?!.*mail).*notes/);
      const owner = await open('ada', ...uris);
      for (const uri of uris) live.app.server.notifyResourceUpdated(uri);
      expect(await Promise.all([outsider, owner].map(heardOn))).toEqual([[], uris]);
    });

    it('is told if the resource could not be read, which runs once and as a read', async () => {
      const uri = 'mail://ada/crash';
      const wire = await live.connect(era, bearer('bob'));
      reads.length = 0;
      const { status, error } = await (era === 'legacy'
        ? wire.request('resources/subscribe', { uri })
        : wire.request('subscriptions/listen', {
            notifications: { resourceSubscriptions: [uri] },
          }));
      expect([status, error.message]).toEqual([500, expect.stringContaining('Reference')]);
      expect(reads).toEqual([`resources/read ${uri}`]);
    });

    it('needs the scopes of the resource before any hook runs', async () => {
      const uri = 'vault://plans';
      const wire = await live.connect(era, bearer('ada'));
      const { status } = await (era === 'legacy'
        ? wire.request('resources/subscribe', { uri })
        : listen(wire, { resourceSubscriptions: [uri] }));
      expect([status, hooks.onListen.mock.calls, hooks.onSubscribe.mock.calls]).toEqual([
        403,
        [],
        [],
      ]);
    });

    it('gets one list_changed of each kind for a burst of run-time changes', async () => {
      const wire = await live.connect(era);
      const stream = await openNotices(wire, [END]);
      const { server } = live.app;
      const removers = ['a', 'b', 'c'].flatMap((name) => [
        server.addTool({ name, description: name }, () => name),
        server.addResource({ uri: `added://${name}` }, () => name),
        server.addPrompt({ name, description: name }, () => name),
      ]);
      const nextThree = async () => [await stream.next(), await stream.next(), await stream.next()];
      const three = ['tools', 'resources', 'prompts'].map((kind) => ({
        method: `notifications/${kind}/list_changed`,
      }));
      expect(await nextThree()).toMatchObject(three);
      expect((await wire.call('b')).result.content).toEqual([{ type: 'text', text: 'b' }]);
      for (const remove of removers) remove();
      expect(await nextThree()).toMatchObject(three);
      expect((await wire.call('b')).error.code).toBe(-32602);
      // Removing again changes nothing, so the next notice is this one.
      for (const remove of removers) remove();
      server.notifyListChanged('prompts');
      expect(await stream.next()).toMatchObject(three[2]!);
      expect(await heardOn(stream)).toEqual([]);
    });
  });

  describe('subscriptions/listen', () => {
    it('acknowledges first, names its id in every notice, and carries no logs or progress', async () => {
      hooks.onListen.mockImplementation((_filter, ctx: McpContext) => {
        ctx.log('error', 'Not on this stream.');
        ctx.progress({ progress: 1 });
      });
      const meta = { progressToken: 1, 'io.modelcontextprotocol/logLevel': 'debug' };
      const asked = {
        promptsListChanged: true,
        resourceSubscriptions: ['nowhere://1'],
        novel: true,
      };
      const stream = await listen(await live.connect('modern'), asked, meta);
      const _meta = { [SUBSCRIPTION]: 'sub' };
      expect((await stream.next()).params).toEqual({
        notifications: { promptsListChanged: true },
        _meta,
      });
      live.app.server.notifyListChanged('tools');
      live.app.server.notifyListChanged('prompts');
      expect(await stream.next()).toMatchObject({
        method: 'notifications/prompts/list_changed',
        params: { _meta },
      });
      stream.drop();
      expect((await aborted(hooks.onListen.mock.calls[0][1].signal)).name).toBe('AbortError');
    });

    it('lets onListen narrow the filter, and never widen it', async () => {
      hooks.onListen.mockImplementation(async (filter) => {
        filter.resourceSubscriptions.push('vault://plans');
        return { promptsListChanged: true, resourceSubscriptions: [END, 'vault://plans'] };
      });
      const asked = { toolsListChanged: true, resourceSubscriptions: ['notes://1', END] };
      const stream = await listen(await live.connect('modern'), asked);
      expect((await stream.next()).params.notifications).toEqual({ resourceSubscriptions: [END] });
      for (const uri of ['notes://1', 'vault://plans']) live.app.server.notifyResourceUpdated(uri);
      expect(await heardOn(stream)).toEqual([]);
    });

    it('is refused when onListen throws, whose signal then aborts', async () => {
      hooks.onListen.mockRejectedValue(new ForbiddenException('Not on your plan.'));
      const { messages } = await (
        await listen(await live.connect('modern'), { toolsListChanged: true })
      ).whole();
      expect(messages).toMatchObject([{ error: { message: 'Not on your plan.' } }]);
      expect(hooks.onListen.mock.calls[0][1].signal.aborted).toBe(true);
    });

    it.each([
      [{ toolsListChanged: 'yes' }, 'toolsListChanged'],
      [{ resourceSubscriptions: 'notes://1' }, 'resourceSubscriptions'],
      [
        { resourceSubscriptions: [1, 2, 3, 4, 5, 6].map((id) => `notes://${id}`) },
        'limits.subscriptions',
      ],
    ])('refuses the filter %j', async (filter, cause) => {
      const { error } = await (await listen(await live.connect('modern'), filter)).whole();
      expect(error).toMatchObject({ code: -32602, message: expect.stringContaining(cause) });
    });
  });

  describe('a legacy session', () => {
    const withToken = (wire: Wire, token?: string) =>
      Object.assign(new Wire(wire.url, 'legacy', token ? bearer(token) : {}), {
        session: wire.session,
      });

    it('subscribes and unsubscribes under an open stream, through the hooks', async () => {
      const wire = await live.connect('legacy', bearer('ada'));
      const stream = await openNotices(wire, [END, 'notes://1']);
      await wire.request('resources/subscribe', { uri: 'notes://2' });
      await wire.request('resources/unsubscribe', { uri: 'notes://1' });
      await wire.request('resources/unsubscribe', { uri: 'staff://rota' });
      for (const uri of ['notes://1', 'notes://2']) live.app.server.notifyResourceUpdated(uri);
      expect(await heardOn(stream)).toEqual(['notes://2']);
      const seen = hooks.onUnsubscribe.mock.calls.map(([params, ctx]) => [
        params,
        ctx.principal.subject,
      ]);
      expect(seen).toEqual([[{ uri: 'notes://1' }, 'ada']]);
    });

    it('is told why it may not subscribe', async () => {
      const wire = await live.connect('legacy', { ...CAPABLE, ...bearer('bob') });
      const reasons: string[] = [];
      for (const how of ['403', '404', 'asks']) {
        const { error } = await wire.request('resources/subscribe', { uri: `mail://ada/${how}` });
        reasons.push(error.message);
      }
      expect(reasons).toEqual([
        'Not yours.',
        'Resource not found: "mail://ada/404".',
        "This resource asks for input, so it can't be subscribed to.",
      ]);
    });

    it('hears on a new stream only what the handler gives to that stream’s caller', async () => {
      const wire = await live.connect('legacy');
      const uri = 'mail://ada/403';
      (await openNotices(withToken(wire, 'ada'), [uri, END])).drop();
      for (const [token, heard] of [
        ['bob', []],
        ['ada', [uri]],
      ] as const) {
        const stream = await withToken(wire, token).get();
        live.app.server.notifyResourceUpdated(uri);
        expect(await heardOn(stream)).toEqual(heard);
      }
    });

    it('changes nothing when a hook throws', async () => {
      const wire = await live.connect('legacy');
      const stream = await openNotices(wire, [END, 'notes://1']);
      for (const hook of Object.values(hooks)) hook.mockRejectedValue(new McpToolError('No.'));
      const refusals = [
        await wire.request('resources/subscribe', { uri: 'notes://2' }),
        await wire.request('resources/unsubscribe', { uri: 'notes://1' }),
        await wire.request('logging/setLevel', { level: 'debug' }),
      ];
      expect(refusals.map(({ error }) => error.message)).toEqual(['No.', 'No.', 'No.']);
      expect(hooks.onLogLevelSet.mock.calls[0][0]).toEqual({ level: 'debug' });
      expect((await wire.call('count')).messages).toHaveLength(1);
      for (const uri of ['notes://1', 'notes://2']) live.app.server.notifyResourceUpdated(uri);
      expect(await heardOn(stream)).toEqual(['notes://1']);
    });

    it('is held to limits.subscriptions', async () => {
      const wire = await live.connect('legacy');
      const subscribe = (id: number) =>
        wire.request('resources/subscribe', { uri: `notes://${id}` });
      const errors = (await Promise.all([1, 2, 3, 4, 5, 6].map(subscribe))).flatMap(
        ({ error }) => error ?? [],
      );
      expect(errors).toMatchObject([
        { code: -32602, message: expect.stringContaining('limits.subscriptions') },
      ]);
    });

    it('hears on its open stream what it subscribes to after a login', async () => {
      const wire = await live.connect('legacy');
      const stream = await openNotices(wire, [END]);
      await withToken(wire, 'ada/north/secrets').request('resources/subscribe', {
        uri: 'vault://plans',
      });
      live.app.server.notifyResourceUpdated('vault://plans', { tenant: 'north' });
      expect(await heardOn(stream)).toEqual(['vault://plans']);
    });

    it('hears on a new stream only what that stream’s token may use', async () => {
      const uris = ['vault://plans', 'staff://rota', 'notes://1'];
      const wire = await live.connect('legacy');
      (await openNotices(withToken(wire, 'ada/north/secrets/staff'), uris)).drop();
      const heardWith = async (token?: string) => {
        const stream = await withToken(wire, token).get();
        for (const uri of uris) live.app.server.notifyResourceUpdated(uri, { tenant: 'north' });
        // A newer stream ends this one, after all that it was sent.
        (await withToken(wire, token).get()).drop();
        return (await stream.messages()).map(({ params }) => params.uri);
      };
      expect(await heardWith('ada/north/secrets/staff')).toEqual(uris);
      expect(await heardWith('ada/north')).toEqual(['notes://1']);
      expect(await heardWith('bob/south/secrets/staff')).toEqual([]);
      expect(await heardWith()).toEqual([]);
    });

    it('gives well-formed progress of the client to onProgress, and survives its throw', async () => {
      const wire = await live.connect('legacy');
      const params = { progressToken: 0, progress: 1, total: 2 };
      hooks.onProgress.mockRejectedValue(new Error('Broken.'));
      for (const sent of [params, { progress: 1 }, { ...params, progress: '1' }]) {
        expect((await wire.post({ method: 'notifications/progress', params: sent })).status).toBe(
          202,
        );
      }
      expect(hooks.onProgress.mock.calls.map(([given]) => given)).toEqual([params]);
    });
  });

  it('without hooks, agrees to nothing, and warns once of each that a notice needs', async () => {
    const bare = await startLive(adapter);
    const legacy = await Wire.connect(bare.url, 'legacy');
    for (const method of ['resources/subscribe', 'resources/unsubscribe', 'logging/setLevel']) {
      expect((await legacy.request(method, { uri: 'notes://1', level: 'info' })).result).toEqual(
        {},
      );
    }
    const stream = await listen(new Wire(bare.url, 'modern'), { toolsListChanged: true });
    const [acknowledged, end] = await stream.messages();
    expect(acknowledged.params.notifications).toEqual({});
    expect(end).toMatchObject({ id: 'sub', result: { _meta: { [SUBSCRIPTION]: 'sub' } } });
    for (const uri of ['notes://1', 'notes://2']) bare.server.notifyResourceUpdated(uri);
    expect(bare.logs.filter((line) => line.startsWith('warn'))).toEqual([
      expect.stringContaining('"onSubscribe"'),
      expect.stringContaining('"onListen"'),
    ]);
    await bare.close();
  });
});
