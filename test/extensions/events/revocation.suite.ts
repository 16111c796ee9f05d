import { KNOWN, RawHost } from '../../auth/oauth/host.js';
import { startSite } from '../../auth/oauth/site.js';
import { Wire } from '../../support/wire.js';
import { OrderEvents } from './orders.fixture.js';
import { startReceiver } from './receiver.js';
import { DECLARED, name } from './shop.js';

it("revoking a grant ends that grant's webhook and stream, and revoking the user ends the rest", async () => {
  const receiver = await startReceiver();
  const site = await startSite({
    oauth: { clients: { known: [KNOWN] } },
    module: () => ({ events: { privateCallbacks: [receiver.origin] } }),
    app: { providers: [OrderEvents] },
  });
  const host = new RawHost(site);
  async function logInAndSubscribe(path: string) {
    const tokens = await host.logIn('alice');
    const headers = { authorization: `Bearer ${tokens.access_token}` };
    const wire = new Wire(site.url, 'modern', { headers, capabilities: DECLARED });
    const delivery = { mode: 'webhook', url: receiver.url(path), secret: receiver.secret };
    expect((await wire.request('events/subscribe', { name, delivery })).error).toBeUndefined();
    const stream = await wire.open('events/stream', { name });
    await stream.next();
    return { tokens, stream };
  }
  const bodies = async (path, count) => (await receiver.until(path, count)).map(({ body }) => body);

  try {
    const [laptop, phone] = [await logInAndSubscribe('/laptop'), await logInAndSubscribe('/phone')];
    const body = new URLSearchParams({
      client_id: KNOWN.clientId,
      token: laptop.tokens.refresh_token,
    });
    await fetch(`${site.origin}/oauth/revoke`, { method: 'POST', body });
    await site.replicas[0].server.emit(
      name,
      { id: '1', customer: 'Ann' },
      { to: { subject: 'alice' } },
    );
    expect((await laptop.stream.next()).method).toBe('notifications/events/terminated');
    expect((await phone.stream.next()).method).toBe('notifications/events/event');
    await bodies('/phone', 1);

    await site.oauth.revoke('alice');
    expect((await phone.stream.next()).method).toBe('notifications/events/terminated');
    expect(await bodies('/phone', 2)).toMatchObject([{ name }, { type: 'terminated' }]);
    expect(await bodies('/laptop', 1)).toMatchObject([{ type: 'terminated' }]);
  } finally {
    await Promise.all([site.stop(), receiver.stop()]);
  }
});

it.each([
  ['the account', (tenant: string) => ({ user: { id: 'alice' }, tenant })],
  ['its user', (tenantId: string) => ({ user: { id: 'alice', tenantId } })],
])('a webhook and a stream end when %s names another tenant', async (_, accountIn) => {
  const receiver = await startReceiver();
  const site = await startSite({
    oauth: { clients: { known: [KNOWN] } },
    module: () => ({ events: { privateCallbacks: [receiver.origin] } }),
    app: { providers: [OrderEvents] },
  });
  const emit = (id: string) =>
    site.replicas[0].server.emit(name, { id, customer: 'Ann' }, { to: { tenant: 'acme' } });
  try {
    site.users.set('alice', accountIn('acme'));
    const tokens = await new RawHost(site).logIn('alice');
    const headers = { authorization: `Bearer ${tokens.access_token}` };
    const wire = new Wire(site.url, 'modern', { headers, capabilities: DECLARED });
    const delivery = { mode: 'webhook', url: receiver.url('/moved'), secret: receiver.secret };
    expect((await wire.request('events/subscribe', { name, delivery })).error).toBeUndefined();
    await emit('1');
    await receiver.until('/moved', 1);
    const stream = await wire.open('events/stream', { name });
    await stream.next();

    site.users.set('alice', accountIn('globex'));
    expect((await stream.next()).method).toBe('notifications/events/terminated');
    await emit('2');
    const bodies = (await receiver.until('/moved', 2)).map(({ body }) => body);
    expect(bodies).toMatchObject([{ name }, { type: 'terminated' }]);
  } finally {
    await Promise.all([site.stop(), receiver.stop()]);
  }
});
