import { ElicitRequestSchema } from '@modelcontextprotocol/sdk/types.js';
import { ADAPTERS } from '../../support/app.js';
import { connect, officialClient, sdkClient } from '../../support/clients.js';
import { eventually } from '../../support/eventually.js';
import { textOf, Wire, type WireResponse } from '../../support/wire.js';
import { accept, askName, AUTH, bearer } from './live.fixture.js';
import { cancel, CAPABLE, HOOKS, openHold, useLive } from './setup.js';

const resume = (wire: Wire, id?: string) => wire.get({ 'last-event-id': id });
const statusOf = async (wire: Wire) => (await wire.request('ping')).status;
const as = (wire: Wire, token: string) =>
  Object.assign(new Wire(wire.url, 'legacy', bearer(token)), { session: wire.session });

/** Reads the first event's id, then loses the connection. */
async function lose(stream: WireResponse) {
  const { id } = (await stream.nextEvent())!;
  stream.drop();
  return id;
}

describe.each(ADAPTERS)('on %s', (adapter) => {
  const live = useLive(adapter, { ...HOOKS, auth: { ...AUTH, anonymous: true } });
  const tight = useLive(adapter, {
    auth: AUTH,
    limits: { sessionRecords: 1, resumeMs: 1, keepAliveMs: 20 },
  });

  describe('a session', () => {
    it('has an id of visible ASCII, at most 512 characters, whatever the client calls itself', async () => {
      const wire = new Wire(live.app.url, 'legacy', bearer('ada'));
      const clientInfo = { name: '"😀'.repeat(500), version: '\u0000'.repeat(500) };
      const params = { protocolVersion: '2025-11-25', ...CAPABLE, clientInfo };
      wire.session = (await wire.request('initialize', params)).headers['mcp-session-id'] as string;
      expect(wire.session).toMatch(/^[\x21-\x7e]{1,512}$/);
      expect(await statusOf(wire)).toBe(200);
    });

    it('is 404 when its id is made up, altered or another server’s', async () => {
      const wire = await live.connect('legacy');
      const [id, foreign] = [wire.session!, (await tight.connect('legacy', bearer('ada'))).session];
      const altered = id.slice(0, 20) + (id[20] === 'A' ? 'B' : 'A') + id.slice(21);
      for (wire.session of ['made-up', altered, `${id}=`, foreign]) {
        const responses = [await wire.request('ping'), await wire.get(), await wire.delete()];
        expect(responses.map(({ status }) => status)).toEqual([404, 404, 404]);
      }
    });

    it('is 404 once it has expired', async () => {
      const wire = await live.connect('legacy');
      const clock = jest.spyOn(Date, 'now').mockReturnValue(Date.now() + 31 * 24 * 3600 * 1000);
      expect(await statusOf(wire).finally(() => clock.mockRestore())).toBe(404);
    });

    it('is 404 for any other caller, who can neither end it nor cancel in it', async () => {
      const { args, release } = live.steer();
      const wire = await live.connect('legacy', bearer('ada/north'));
      const call = await openHold(wire, args, 1);
      const { id } = (await call.nextEvent())!;
      const nobody = Object.assign(new Wire(wire.url, 'legacy'), { session: wire.session });
      for (const other of [as(wire, 'bob/north'), as(wire, 'ada/south'), nobody]) {
        const tries = [cancel(other, 1), other.get(), resume(other, id), other.delete()];
        expect((await Promise.all(tries)).map(({ status }) => status)).toEqual([
          404, 404, 404, 404,
        ]);
      }
      release('Mine.');
      expect(textOf((await call.whole()).result)).toBe('Mine.');
    });

    it('goes on with a refreshed token, and after a login', async () => {
      for (const before of [bearer('ada/north'), {}]) {
        const wire = as(await live.connect('legacy', before), 'ada/north/secrets');
        expect(textOf((await wire.call('whoami')).result)).toBe('ada');
      }
    });

    it('ends on DELETE, with its calls and its stream', async () => {
      const { args, reason } = live.steer();
      const [wire, other] = [await live.connect('legacy'), await live.connect('legacy')];
      const [call, stream] = [await openHold(wire, args), await wire.get()];
      expect((await wire.delete()).status).toBe(200);
      expect((await reason).name).toBe('AbortError');
      expect([(await call.whole()).result, await stream.messages()]).toEqual([undefined, []]);
      expect([await statusOf(wire), (await wire.delete()).status]).toEqual([404, 404]);
      expect(await statusOf(other)).toBe(200);
    });

    it('cannot be ended while the store of ended sessions is full', async () => {
      const open = () => tight.connect('legacy', bearer('ada'));
      const [first, second] = [await open(), await open()];
      expect((await first.delete()).status).toBe(200);
      const { status, headers, error } = await second.delete();
      expect([status, headers.allow]).toEqual([405, 'GET, POST']);
      expect(error.message).toContain('limits.sessionRecords');
      expect([await statusOf(first), await statusOf(second)]).toEqual([404, 200]);
    });
  });

  describe('GET', () => {
    it('is 405 with no session, as is DELETE, and 401 first if the server is protected', async () => {
      for (const wire of [new Wire(live.app.url, 'legacy'), await live.connect('modern')]) {
        for (const response of [await (await wire.get()).whole(), await wire.delete()]) {
          expect(response).toMatchObject({ status: 405, headers: { allow: 'POST' }, error: {} });
        }
      }
      expect((await new Wire(tight.app.url, 'legacy').get()).status).toBe(401);
    });

    it('is 406 for a client that cannot take a stream', async () => {
      const wire = await live.connect('legacy');
      expect((await wire.get({ accept: 'application/json' })).status).toBe(406);
    });

    it('replaces the session’s earlier stream, unless it resumes a call', async () => {
      const { args, release } = live.steer();
      const wire = await live.connect('legacy');
      const [first, second] = [await wire.get(), await wire.get()];
      expect(await first.messages()).toEqual([]);
      const resumed = await resume(wire, await lose(await openHold(wire, args)));
      live.app.server.notifyListChanged('prompts');
      expect((await second.next()).method).toBe('notifications/prompts/list_changed');
      release('Resumed.');
      expect(await resumed.messages()).toMatchObject([{ id: 'held' }]);
      second.drop();
    });

    it('gets comment lines while there is nothing to tell', async () => {
      const stream = await (await tight.connect('legacy', bearer('ada'))).get();
      expect([await stream.nextEvent(), await stream.nextEvent()]).toEqual([
        { comment: true },
        { comment: true },
      ]);
      stream.drop();
    });
  });

  describe('a call’s stream', () => {
    it('opens with an empty event that has an id and no retry, in 2025-11-25 and not before', async () => {
      const firstEvent = async (version: string) => {
        const wire = await live.connect('legacy', { version });
        const params = { name: 'count', _meta: { progressToken: 1 } };
        return (await wire.open('tools/call', params)).nextEvent();
      };
      expect(await firstEvent('2025-11-25')).toEqual({ id: expect.any(String) });
      expect((await firstEvent('2025-06-18'))!.message.method).toBe('notifications/progress');
    });

    it.each(['2025-11-25', '2025-06-18'])('goes on where it is resumed, in %s', async (version) => {
      const { args, started, release } = live.steer();
      const wire = await live.connect('legacy', { version });
      const resumed = await resume(wire, await lose(await openHold(wire, args)));
      (await started).progress({ progress: 5 });
      release('Resumed.');
      expect(await resumed.messages()).toMatchObject([
        { params: { progress: 5 } },
        { id: 'held', result: { content: [{ text: 'Resumed.' }] } },
      ]);
    });

    it('moves to the newest connection, though the older ones look alive', async () => {
      const { args, release } = live.steer();
      const wire = await live.connect('legacy');
      const original = await openHold(wire, args);
      const { id } = (await original.nextEvent())!;
      const [older, newer] = [await resume(wire, id), await resume(wire, id)];
      release('Once.');
      const results = await Promise.all([original, older, newer].map((each) => each.whole()));
      expect(results.map(({ result }) => result && textOf(result))).toEqual([
        undefined,
        undefined,
        'Once.',
      ]);
    });

    it('repeats a question that is still open, and not one that was seen', async () => {
      const wire = await live.connect('legacy', CAPABLE);
      const start = await lose(await wire.open('prompts/get', { name: 'greet' }));
      const again = await resume(wire, start);
      await again.nextEvent();
      const question = (await again.nextEvent())!;
      expect(question.message.params.message).toBe('Your name?');
      const last = await resume(wire, question.id);
      await wire.post({ id: question.message.id, result: accept({ name: 'Ada' }) });
      expect(await last.messages()).toMatchObject([{ result: { messages: [{}] } }]);
    });

    it('is closed by ctx.disconnect() only where the client can poll', async () => {
      const outcome = async (wire: Wire) => {
        const { args, started, release } = live.steer();
        const stream = await openHold(wire, args);
        (await started).disconnect();
        await wire.request('tools/list');
        release('Polled.');
        return (await stream.whole()).result !== undefined;
      };
      expect(await outcome(await live.connect('legacy'))).toBe(false);
      expect(await outcome(await live.connect('legacy', { version: '2025-06-18' }))).toBe(true);
      expect(await outcome(new Wire(live.app.url, 'legacy'))).toBe(true);
      expect(await outcome(await live.connect('modern'))).toBe(true);
    });

    it('says when to come back as the last thing before ctx.disconnect() closes it', async () => {
      const { args, started, release } = live.steer();
      const stream = await openHold(await live.connect('legacy'), args);
      (await started).disconnect();
      const retries: unknown[] = [];
      for (let event; (event = await stream.nextEvent());) retries.push(event.retry);
      release('Done.');
      expect(retries.pop()).toBe('1000');
      expect(new Set(retries)).toEqual(new Set([undefined]));
    });

    it('is 405 after a cancellation, also for one who resumed it just before', async () => {
      const wire = await live.connect('legacy');
      const resumed = await resume(wire, await lose(await openHold(wire, live.steer().args)));
      await cancel(wire, 'held');
      // The official clients come back with the last id of this very connection, or with none.
      const { id } = (await resumed.nextEvent())!;
      expect(await resumed.messages()).toEqual([]);
      expect((await resume(wire, id)).status).toBe(405);
    });

    it('is its caller’s alone, even in a session that was opened before the login', async () => {
      const { args, release } = live.steer();
      const nobody = await live.connect('legacy');
      const ada = as(nobody, 'ada');
      const id = await lose(await openHold(ada, args));
      for (const step of [() => {}, () => release('Private.')]) {
        step();
        for (const other of [nobody, as(nobody, 'bob')]) {
          expect((await (await resume(other, id)).whole()).error.message).toContain('unknown');
        }
      }
      expect(textOf((await (await resume(ada, id)).whole()).result)).toBe('Private.');
    });

    it('says that the outcome is unknown once it is lost, and to any other session', async () => {
      const unknown = {
        id: 'held',
        error: { code: -32603, message: expect.stringContaining('unknown') },
      };
      const { args, release } = tight.steer();
      const open = () => tight.connect('legacy', bearer('ada'));
      const [wire, other] = [await open(), await open()];
      const id = await lose(await openHold(wire, args));
      expect(await (await resume(other, id)).messages()).toMatchObject([unknown]);
      release('Soon forgotten.');
      await eventually(async () =>
        expect(await (await resume(wire, id)).messages()).toMatchObject([unknown]),
      );
      expect((await resume(wire, 'not-ours')).status).toBe(400);
    });
  });

  it.each([
    ['2.x', () => officialClient('legacy', CAPABLE), 'elicitation/create'],
    ['1.x', () => sdkClient(CAPABLE), ElicitRequestSchema],
  ])(
    'the official client %s polls a call that hangs up and then asks',
    async (name, make, method) => {
      live.app.server.addTool({ name, description: 'Hangs up.' }, async (_input, ctx) => {
        ctx.disconnect();
        await new Promise(setImmediate);
        return (await askName(ctx)).action;
      });
      const client: any = make();
      client.setRequestHandler(method, () => ({ action: 'decline' }));
      await connect(client, live.app.url, {
        reconnectionScheduler: (go: () => void) => void setImmediate(go),
      });
      expect(textOf(await client.callTool({ name }))).toBe('decline');
      await client.close();
    },
  );
});
