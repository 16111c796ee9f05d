import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { compileReplica } from '../../integrations/redis/compile.js';
import { eventually } from '../../support/eventually.js';
import { type RunningProcess, startProcess } from '../../support/process.js';
import { describeWith } from '../../support/programs.js';
import { DURABLE, type RunningRedis, startRedis } from '../../support/redis.js';
import { http, Wire } from '../../support/wire.js';
import { type Receiver, startReceiver } from './receiver.js';
import { DECLARED, idsOf, name } from './shop.js';

const TENANTS = ['acme', 'globex'];
const CALLERS = TENANTS.flatMap((tenant) => [`ann.${tenant}`, `bob.${tenant}`]);

describeWith('redis-server', 'events on three replicas', () => {
  let dir: string;
  let redis: RunningRedis;
  let receiver: Receiver;
  let replicas: RunningProcess[] = [];
  let start: () => Promise<RunningProcess>;
  let turn = 0;

  /** Each request goes to the next replica. */
  const nextUrl = () => replicas[turn++ % replicas.length].url;
  const wireOf = (token: string, url = nextUrl()) =>
    new Wire(url, 'modern', {
      headers: { authorization: `Bearer ${token}` },
      capabilities: DECLARED,
    });
  const post = async (path: string, body: object, url = nextUrl()) =>
    (
      await (
        await http(url.replace('/mcp', path), {
          headers: { 'content-type': 'application/json' },
          body,
        })
      ).whole()
    ).status;
  const subscribe = (token: string) => {
    const delivery = { mode: 'webhook', url: receiver.url(`/${token}`), secret: receiver.secret };
    return wireOf(token).request('events/subscribe', { name, delivery });
  };

  beforeAll(async () => {
    dir = await mkdtemp(join(tmpdir(), 'events-'));
    const entry = compileReplica(dir, 'test/extensions/events/serve-replica.ts');
    [redis, receiver] = await Promise.all([startRedis(DURABLE), startReceiver()]);
    const env = {
      REDIS_URL: redis.url,
      CALLBACKS: receiver.origin,
      NODE_EXTRA_CA_CERTS: receiver.certificateFile,
    };
    start = () => startProcess(entry, env);
    await Promise.all([0, 1, 2].map(async () => replicas.push(await start())));
  }, 120_000);
  afterAll(async () => {
    await Promise.all(replicas.map((replica) => replica.stop('SIGKILL')));
    await Promise.all([redis.stop(), receiver.stop(), rm(dir, { recursive: true })]);
  });

  it('wakes a stream on one replica for an event on another, and a disconnect on a third ends all', async () => {
    await subscribe('cy.initech');
    const stream = await wireOf('cy.initech', replicas[0].url).open('events/stream', { name });
    await stream.next();
    await post('/ship', { id: 'first', tenant: 'initech' }, replicas[1].url);
    expect((await stream.next()).params.eventId).toBe('first');
    await receiver.until('/cy.initech', 1);

    await post('/disconnect', { subject: 'cy' }, replicas[2].url);
    expect((await stream.next()).method).toBe('notifications/events/terminated');
    expect((await receiver.until('/cy.initech', 2))[1].body.type).toBe('terminated');
  });

  it('loses no acknowledged event, and leaks none, when a worker is killed and Redis restarts', async () => {
    const acknowledged = { acme: [], globex: [] };
    const polled = [];
    let { cursor } = (await wireOf('poller.acme').request('events/poll', { name })).result;
    let count = 0;
    async function poll() {
      const { result } = await wireOf('poller.acme').request('events/poll', {
        name,
        cursor,
        maxEvents: 3,
      });
      if (!result) return;
      expect(result.truncated).toBe(false);
      polled.push(...idsOf(result.events));
      ({ cursor } = result);
    }
    /** Emits and polls until each tenant has this many more acknowledged events. */
    async function traffic(more: number) {
      const goals = TENANTS.map((tenant) => acknowledged[tenant].length + more);
      await eventually(async () => {
        for (const tenant of TENANTS) {
          const id = `${tenant}-${count++}`;
          if ((await post('/ship', { id, tenant })) === 201) acknowledged[tenant].push(id);
        }
        await poll();
        expect(TENANTS.every((tenant, index) => acknowledged[tenant].length >= goals[index])).toBe(
          true,
        );
      }, 60_000);
    }
    for (const token of CALLERS) expect((await subscribe(token)).error).toBeUndefined();
    await traffic(5);

    // A request that the receiver holds shows, by closing, that its worker is the one that died.
    const held = new Set();
    const answered = Object.fromEntries(CALLERS.map((token) => [token, []]));
    let isHolding = true;
    for (const token of CALLERS) {
      answered[token].push(...idsOf(receiver.delivered(`/${token}`)));
      receiver.behave(`/${token}`, ({ body }, response) => {
        if (!isHolding) return void answered[token].push(body.data.id);
        held.add(response.once('close', () => held.delete(response)));
        return 'answered';
      });
    }
    await traffic(3);
    await eventually(() => expect(held.size).toBeGreaterThanOrEqual(CALLERS.length));
    let wasSending = false;
    for (let index = 0; index < replicas.length && !wasSending; index++) {
      const before = [...held];
      await replicas[index].stop('SIGKILL');
      replicas[index] = await start();
      wasSending = before.some((response) => !held.has(response));
    }
    expect(wasSending).toBe(true);

    // Redis dies while the other workers are still sending, and while events are being emitted.
    const during = traffic(10);
    await redis.kill();
    isHolding = false;
    for (const response of held as Set<any>) response.writeHead(503).end();
    await redis.start();
    await during;

    await eventually(async () => {
      await poll();
      expect(polled.filter((id) => acknowledged.acme.includes(id))).toEqual(acknowledged.acme);
      for (const token of CALLERS) {
        expect(answered[token]).toEqual(expect.arrayContaining(acknowledged[token.split('.')[1]]));
      }
    }, 90_000);
    expect(polled.filter((id) => !id.startsWith('acme'))).toEqual([]);
    for (const token of CALLERS) {
      const ids = idsOf(receiver.delivered(`/${token}`));
      expect(ids.filter((id) => !id.startsWith(token.split('.')[1]))).toEqual([]);
    }
  }, 240_000);
});
