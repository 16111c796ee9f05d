import { bullmqEvents } from 'nest-mcp-server/bullmq';
import { randomUUID } from 'node:crypto';
import { as, auth } from '../../auth/tokens.js';
import { type Era, type RunningApp, startApp } from '../../support/app.js';
import { PATIENT, type RunningRedis, startRedis } from '../../support/redis.js';
import { Wire } from '../../support/wire.js';
import { around, OrderEvents } from './orders.fixture.js';
import { type Receiver, startReceiver } from './receiver.js';

export const SECRET = 'a secret of thirty-two characters';
export const DECLARED = { extensions: { 'io.modelcontextprotocol/events': {} } };
export const name = 'order.shipped';

export const idsOf = (events: any[]) => events.map((each) => (each.body ?? each).data.id);

export type Shop = ReturnType<typeof useShop>;

/** One app with the order events, and one receiver, for the tests of a block. */
export function useShop(runner: 'in process' | 'Redis', options: any = {}) {
  const shop = {
    app: undefined as RunningApp,
    receiver: undefined as Receiver,
    redis: undefined as RunningRedis,

    start(more: any = {}, providers: any[] = [OrderEvents]) {
      const events = {
        privateCallbacks: [shop.receiver.origin],
        runner: shop.redis && bullmqEvents({ connection: shop.redis.url, ...PATIENT }),
        ...options.events,
        ...more.events,
      };
      return startApp({
        adapter: runner === 'Redis' ? 'fastify' : 'express',
        providers,
        options: {
          auth: auth({ anonymous: true }),
          secret: SECRET,
          around,
          ...options,
          ...more,
          events,
        },
      });
    },

    /** A new caller, by default in a tenant of its own and with a callback of its own. */
    caller(
      {
        app = shop.app,
        era = 'modern' as Era,
        capabilities = DECLARED as object,
        ...given
      } = {} as any,
    ) {
      const { scopes = ['orders:read'], ...rest } = given;
      const { subject, ...principal } = { subject: randomUUID(), tenant: randomUUID(), ...rest };
      const headers = as(subject, scopes, principal);
      const wire = new Wire(app.url, era, { headers, capabilities });
      const path = `/${randomUUID()}`;
      const delivery = {
        mode: 'webhook',
        url: shop.receiver.url(path),
        secret: shop.receiver.secret,
      };
      const { tenant } = principal;
      return {
        subject,
        tenant,
        headers,
        wire,
        path,
        delivery,
        ask: (method: string, params = {}) => wire.request(method, { name, ...params }),
        poll: async (params = {}) =>
          (await wire.request('events/poll', { name, ...params })).result,
        stream: (params = {}, id?: string) =>
          wire.open('events/stream', { name, ...params }, { id }),
        subscribe: (params = {}, changes = {}) =>
          wire.request('events/subscribe', {
            name,
            delivery: { ...delivery, ...changes },
            ...params,
          }),
        unsubscribe: (params = {}) =>
          wire.request('events/unsubscribe', { name, delivery: { url: delivery.url }, ...params }),
        /** Emits for this caller's tenant. */
        ship: (id: string, customer = 'Ann', more = {}) =>
          app.server.emit(name, { id, customer }, { to: { tenant }, ...more }),
        received: (count: number) => shop.receiver.until(path, count),
      };
    },
  };
  beforeAll(async () => {
    shop.receiver = await startReceiver();
    if (runner === 'Redis') shop.redis = await startRedis();
    shop.app = await shop.start();
  });
  afterAll(async () => {
    await shop.receiver.stop();
    await shop.app.close();
    await shop.redis?.stop();
  });
  return shop;
}
