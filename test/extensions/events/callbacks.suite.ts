import { eventually } from '../../support/eventually.js';
import { isSignedWith, newSecret, type Receiver, startReceiver } from './receiver.js';
import { idsOf, useShop } from './shop.js';

describe('callbacks', () => {
  const shop = useShop('in process');
  afterEach(() => jest.restoreAllMocks());

  describe('a callback', () => {
    it.each([
      ['no secret', () => ({ secret: undefined })],
      ['a secret with no prefix', () => ({ secret: newSecret().replace('whsec_', 'wrong_') })],
      ['a secret of 23 bytes', () => ({ secret: newSecret(23) })],
      ['a secret of 65 bytes', () => ({ secret: newSecret(65) })],
      ['a secret that is not Base64', () => ({ secret: `${newSecret(30)}!` })],
      ['no URL', () => ({ url: 'hooks' })],
      ['plain HTTP', (url) => ({ url: url.replace('https', 'http') })],
      ['a password', (url) => ({ url: url.replace('//', '//ann:pass@') })],
    ])('with %s is InvalidParams, and gets no request', async (_fault, changes) => {
      const ann = shop.caller();
      expect((await ann.subscribe({}, changes(ann.delivery.url))).error.code).toBe(-32602);
      expect(shop.receiver.at(ann.path)).toEqual([]);
    });

    it('with arguments too long to store is InvalidParams, and gets no request', async () => {
      const ann = shop.caller();
      const { error } = await ann.subscribe({ arguments: { customer: 'x'.repeat(4096) } });
      expect(error).toMatchObject({ code: -32602, message: expect.stringContaining('4096') });
      expect(shop.receiver.at(ann.path)).toEqual([]);
    });

    it('at a private address that is not listed gets no connection, by its address or by its name', async () => {
      const unlisted = await startReceiver();
      const connected = jest.fn();
      unlisted.server.on('connection', connected);
      const subscribe = async (url) =>
        (await shop.caller().subscribe({}, { url, secret: unlisted.secret })).error;
      expect((await subscribe(unlisted.url('/'))).code).toBe(-32602);
      expect(await subscribe(`https://localhost:${unlisted.port}/`)).toMatchObject({
        code: -32027,
        data: { reason: 'connection_refused' },
      });
      expect(connected).not.toHaveBeenCalled();
      expect(shop.app.logs.join('\n')).toContain('"events.privateCallbacks"');
      await unlisted.stop();
    });

    it.each([
      ['echoes something else', (response) => response.end('{"challenge":"private answer"}')],
      ['answers with no JSON', (response) => response.end('private answer')],
      [
        'answers at length',
        (response, body) => response.end(JSON.stringify({ ...body, more: 'x'.repeat(5000) })),
      ],
      [
        'echoes under a 500',
        (response, body) => response.writeHead(500, 'private').end(JSON.stringify(body)),
      ],
      ['redirects', (response) => response.writeHead(307, { location: '/private' }).end()],
    ])('that %s is not subscribed, and its answer is not told', async (_fault, answer) => {
      const ann = shop.caller();
      shop.receiver.behave(ann.path, ({ body }, response) => (answer(response, body), 'answered'));
      const { error } = await ann.subscribe();
      expect(error).toEqual({
        code: -32027,
        message: expect.not.stringContaining('private'),
        data: { reason: 'challenge_failed' },
      });
      expect((await ann.unsubscribe()).error.code).toBe(-32023);
      expect(shop.receiver.at('/private')).toEqual([]);
    });

    it('that cannot be reached is told only a category', async () => {
      const untrusted: Receiver = await startReceiver({ trusted: false });
      const app = await shop.start({ events: { privateCallbacks: [untrusted.origin] } });
      const { error } = await shop.caller({ app }).subscribe({}, { url: untrusted.url('/') });
      expect(error).toMatchObject({ code: -32027, data: { reason: 'tls_error' } });
      await Promise.all([app.close(), untrusted.stop()]);
    });

    it('that does not answer within ten seconds is told "timeout", for a challenge and for an event', async () => {
      const timers = jest.spyOn(globalThis, 'setTimeout');
      /** The request's timer is the last one that was set for up to ten seconds. */
      const stall = () => {
        const [expire] = timers.mock.calls.findLast(([, ms]) => ms > 9000 && ms <= 10_000);
        expire();
        return 'answered' as const;
      };
      const [ann, bob] = [shop.caller(), shop.caller()];
      shop.receiver.behave(ann.path, stall);
      expect((await ann.subscribe()).error).toMatchObject({
        code: -32027,
        data: { reason: 'timeout' },
      });

      await bob.subscribe();
      shop.receiver.behave(bob.path, () => (shop.receiver.behave(bob.path, () => 410), stall()));
      await bob.ship('1');
      await eventually(async () =>
        expect((await bob.subscribe()).result.deliveryStatus.lastError).toBe('timeout'),
      );
      await bob.unsubscribe();
    });

    it('gets its challenge and its events over one connection', async () => {
      const ann = shop.caller();
      const sockets = new Set();
      shop.receiver.behave(ann.path, (_post, response) => void sockets.add(response.socket));
      await ann.subscribe();
      await ann.ship('1');
      await ann.received(1);
      expect([shop.receiver.at(ann.path).length, sockets.size]).toEqual([2, 1]);
    });

    it('gets at most ten challenges a minute from a caller that it does not answer', async () => {
      const ann = shop.caller();
      shop.receiver.behave(ann.path, () => 404);
      const codes = [];
      for (let time = 0; time < 11; time++) codes.push((await ann.subscribe()).error.code);
      expect(codes).toEqual([...Array(10).fill(-32027), -32025]);
      expect(shop.receiver.at(ann.path)).toHaveLength(10);
      expect((await shop.caller().subscribe()).error).toBeUndefined();
    });
  });

  describe('as time passes', () => {
    /** Moves the clock on. Timers take no notice, so a test wakes the subscription by a refresh. */
    function skip(ms: number) {
      const offset = Date.now() - new Date().getTime() + ms;
      jest.spyOn(Date, 'now').mockImplementation(() => new Date().getTime() + offset);
    }
    let app;
    beforeEach(
      async () => void (app = await shop.start({ limits: { heldBytes: 4 * 1024 * 1024 } })),
    );
    afterEach(() => app.close());

    it('an event is tried five times, and then its subscriber is told of the gap', async () => {
      const ann = shop.caller({ app });
      await ann.subscribe();
      shop.receiver.behave(ann.path, ({ body }) => (body.eventId ? 500 : 200));
      const refreshes: boolean[] = [];
      await ann.ship('1', 'Ann', { id: 'doomed' });
      await eventually(async () => {
        skip(60_000);
        const { cursor, truncated } = (await ann.subscribe()).result;
        refreshes.push(truncated);
        expect((await ann.poll({ cursor })).events).toEqual([]);
      });
      const posts = (await ann.received(6)).map(({ body }) => body.eventId ?? body.type);
      expect(posts).toEqual([...Array(5).fill('doomed'), 'gap']);
      // The receiver may miss that message too, so one refresh says the same.
      expect([refreshes.at(-1), (await ann.subscribe()).result.truncated]).toEqual([true, false]);
      expect(app.logs.join('\n')).toMatch(
        /Gave up on "doomed" for the webhook sub_\S+ after 5 attempts: http_5xx/,
      );
    });

    it('an event that the endpoint finds too large is given up with a warning', async () => {
      const ann = shop.caller({ app });
      const { id } = (await ann.subscribe()).result;
      shop.receiver.behave(ann.path, () => 413);
      await ann.ship('1');
      await eventually(() =>
        expect(app.logs.join('\n')).toContain(`warn: The webhook of ${id} answered with 413`),
      );
    });

    it("a caller's many slow subscriptions wait their turn, and other callers do not", async () => {
      const ann = shop.caller({ app });
      const bob = shop.caller({ app, tenant: ann.tenant });
      for (let n = 0; n < 52; n++) await ann.subscribe({ arguments: { n } });
      await bob.subscribe();
      const waiting = [];
      shop.receiver.behave(ann.path, (_post, response) => (waiting.push(response), 'answered'));
      await ann.ship('1');
      await Promise.all([ann.received(50), bob.received(1)]);
      await bob.ship('2', 'Bob', { to: { subject: bob.subject, tenant: bob.tenant } });
      await bob.received(2);
      expect(waiting).toHaveLength(50);
      shop.receiver.behave(ann.path, () => 200);
      for (const response of waiting) response.end();
      await ann.received(52);
    });

    it('a replaced secret stops signing', async () => {
      const ann = shop.caller({ app });
      const old = newSecret();
      await ann.subscribe();
      await ann.subscribe({}, { secret: old });
      await ann.subscribe();
      skip(5 * 60_000 + 1);
      await ann.ship('1');
      expect(isSignedWith(old, (await ann.received(1))[0])).toBe(false);
    });

    it('an event on which the method keeps failing is skipped, and each subscriber is told', async () => {
      const ann = shop.caller({ app });
      const { cursor } = (await ann.subscribe()).result;
      await ann.ship('poison');
      await eventually(async () => {
        skip(60_000);
        await ann.subscribe();
        expect(shop.receiver.delivered(ann.path)).toMatchObject([{ body: { type: 'gap' } }]);
      });
      await ann.ship('1');
      const page = await ann.poll({ cursor });
      expect([idsOf(page.events), page.truncated]).toEqual([['1'], true]);
    });

    it('an event that is older than retainMs is gone, and a poll says so', async () => {
      const ann = shop.caller({ app });
      const { cursor } = await ann.poll();
      await ann.ship('1');
      skip(24 * 3_600_000 + 1000);
      expect(await ann.poll({ cursor })).toMatchObject({ events: [], truncated: true });
    });

    it("a tenant's flood drops only its own events, with a gap for its webhook and its stream", async () => {
      const [ann, quiet] = [shop.caller({ app }), shop.caller({ app })];
      const { cursor } = await quiet.poll();
      await quiet.ship('kept');
      const unwanted = { arguments: { customer: 'nobody' } };
      await ann.subscribe(unwanted);
      const stream = await ann.stream(unwanted);
      await stream.next();
      await Promise.all(Array.from({ length: 40 }, () => ann.ship('1', 'x'.repeat(100_000))));

      expect(await stream.next()).toMatchObject({
        method: 'notifications/events/active',
        params: { truncated: true },
      });
      const [{ body, headers }] = await ann.received(1);
      expect(body).toEqual({ type: 'gap', cursor: expect.any(String) });
      expect(headers['webhook-id']).toMatch(/^msg_gap_/);
      expect(await quiet.poll({ cursor })).toMatchObject({
        events: [{ data: { id: 'kept' } }],
        truncated: false,
      });
    });
  });
});
