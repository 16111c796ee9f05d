import { bullmqEvents, bullmqTasks } from 'nest-mcp-server/bullmq';
import { redisBackplane } from 'nest-mcp-server/redis';
import { setTimeout as sleep } from 'node:timers/promises';
import { as, auth } from '../../auth/tokens.js';
import { OrderEvents } from '../../extensions/events/orders.fixture.js';
import { DECLARED, idsOf, name, SECRET } from '../../extensions/events/shop.js';
import { startApp } from '../../support/app.js';
import { eventually } from '../../support/eventually.js';
import { describeWith } from '../../support/programs.js';
import { startRedis } from '../../support/redis.js';
import { Wire } from '../../support/wire.js';
import { TaskClient } from '../../extensions/tasks/client.js';
import { Probe } from '../../extensions/tasks/fixture.js';
import { startReplica } from './desk.js';

const NODE = { 'repl-diskless-sync-delay': '0' };

describeWith('redis-server', 'tasks and events behind Sentinel', () => {
  const cleanUps: (() => unknown)[] = [];
  afterEach(async () => {
    for (const cleanUp of cleanUps.splice(0).toReversed()) await cleanUp();
  });

  /** A primary, its replica and one Sentinel. */
  async function startNodes(downAfterMs: number) {
    const primary = await startRedis(NODE);
    const replica = await startRedis({ ...NODE, replicaof: `127.0.0.1 ${primary.port}` });
    cleanUps.push(primary.stop, replica.stop);
    await eventually(async () => expect(await primary.client.info()).toContain('state=online'));
    const sentinel = await startRedis(
      {},
      `sentinel monitor main 127.0.0.1 ${primary.port} 1
       sentinel down-after-milliseconds main ${downAfterMs}`,
    );
    cleanUps.push(sentinel.stop);
    await eventually(async () =>
      expect(await sentinel.client.call('SENTINEL', 'REPLICAS', 'main')).toEqual([
        expect.arrayContaining(['ok']),
      ]),
    );
    const connection = { name: 'main', sentinels: [{ host: '127.0.0.1', port: sentinel.port }] };
    return { primary, replica, sentinel, connection };
  }

  async function deploy(options: object, downAfterMs: number) {
    const { connection, ...nodes } = await startNodes(downAfterMs);
    const probe = new Probe();
    const tasks = bullmqTasks({ connection, ...options });
    const app = await startReplica(probe, { tasks, limits: { leaseMs: 3000 } });
    cleanUps.push(app.close);
    return { ...nodes, probe, app, client: new TaskClient(app.url) };
  }

  it('follow the announcement of a new primary when the old one goes silent', async () => {
    // With so long a timeout, only the announcement can move the connections.
    const { primary, probe, client } = await deploy({ timeoutMs: 600_000 }, 1000);
    const running = await client.start('wait', { name: 'running' });
    await probe.seen('started running');
    await primary.client.set('barrier', '');
    await primary.client.wait(1, 0);
    primary.freeze();
    const id = await eventually(() => client.start('greet', { name: 'Ann' }));
    expect(await client.resultOf(id)).toBe('Hello, Ann!');
    probe.finish('running');
    expect([await client.resultOf(running), probe.count('started running')]).toEqual(['done', 1]);
  });

  it.each([{}, { waitForReplicas: 1 }])(
    'are neither lost nor run twice in a planned failover under load, with %j',
    async (options) => {
      const { primary, replica, sentinel, probe, app, client } = await deploy(options, 60_000);
      const acknowledged = new Map<string, string>();
      let [calls, target] = [0, Infinity];
      async function load() {
        while (acknowledged.size < target) {
          await eventually(async () => {
            // A call that got 503 may have taken effect, so each try has a name of its own.
            const attempt = `${calls++}`;
            acknowledged.set(await client.start('greet', { name: attempt }), attempt);
          });
        }
      }
      const loads = Promise.all([load(), load(), load(), load()]);
      await eventually(() => expect(acknowledged.size).toBeGreaterThan(20));
      const switched = new Promise((resolve) => sentinel.client.on('message', resolve));
      await sentinel.client.call('SENTINEL', 'FAILOVER', 'main');
      await sentinel.client.subscribe('+switch-master');
      await switched;
      target = acknowledged.size + 20;
      // Sentinel would do this itself, some ten seconds later.
      if (options.waitForReplicas) await primary.client.replicaof('127.0.0.1', replica.port);
      await loads;

      for (const [id, who] of acknowledged) {
        expect([await client.resultOf(id), probe.count(`greeted ${who}`)]).toEqual([
          `Hello, ${who}!`,
          1,
        ]);
      }
      expect(app.logs.join('\n')).toMatch(/The (backplane|task queue) failed/);
    },
    60_000,
  );

  it('reach a client that polls all through a planned failover, with no gap', async () => {
    const { sentinel, connection } = await startNodes(60_000);
    const app = await startApp({
      providers: [OrderEvents],
      options: {
        auth: auth(),
        secret: SECRET,
        around: (_ctx, next) => next(),
        events: { runner: bullmqEvents({ connection }) },
      },
    });
    cleanUps.push(app.close);
    const to = { tenant: 'acme' };
    const headers = as('ann', ['orders:read'], to);
    const wire = new Wire(app.url, 'modern', { headers, capabilities: DECLARED });
    const [acknowledged, polled, pages] = [[], new Set(), []];
    const poll = () =>
      eventually(async () => {
        const { result } = await wire.request('events/poll', {
          name,
          cursor: pages.at(-1)?.cursor,
        });
        for (const id of idsOf(result.events)) polled.add(id);
        pages.push(result);
        return result.hasMore;
      });
    await poll();

    let [emits, target] = [0, Infinity];
    const emitting = async () => {
      while (acknowledged.length < target) {
        await eventually(async () => {
          const id = `${emits++}`;
          await app.server.emit(name, { id, customer: 'Ann' }, { to });
          acknowledged.push(id);
        });
        await sleep(5);
      }
    };
    const polling = async () => {
      while (acknowledged.length < target) await poll();
    };
    const loads = Promise.all([emitting(), polling()]);
    await eventually(() => expect(polled.size).toBeGreaterThan(5));
    const switched = new Promise((resolve) => sentinel.client.on('message', resolve));
    await sentinel.client.call('SENTINEL', 'FAILOVER', 'main');
    await sentinel.client.subscribe('+switch-master');
    await switched;
    target = acknowledged.length + 20;
    await loads;
    while (await poll());

    expect(acknowledged.filter((id) => !polled.has(id))).toEqual([]);
    expect(pages.filter(({ truncated }) => truncated)).toEqual([]);
  }, 60_000);

  it('are refused from the start while a Sentinel that the app was not given leads a failover', async () => {
    const { primary, replica, sentinel, connection } = await startNodes(60_000);
    const leader = await startRedis({}, `sentinel monitor main 127.0.0.1 ${primary.port} 1`);
    cleanUps.push(leader.stop);
    await eventually(async () =>
      expect(await sentinel.client.call('SENTINEL', 'SENTINELS', 'main')).toHaveLength(1),
    );
    // The replica refuses its promotion, so the failover stays under way.
    await replica.client.call('ACL', 'SETUSER', 'default', '-slaveof', '-replicaof');
    await eventually(() => leader.client.call('SENTINEL', 'FAILOVER', 'main'));
    const [backplane, warn] = [redisBackplane(connection), jest.fn()];
    await backplane.open!(warn);
    cleanUps.push(() => backplane.close());
    expect(warn).toHaveBeenCalledWith(expect.stringContaining('Sentinel is replacing the primary'));
  });

  it("need a Sentinel's user that may ask about a failover, or fail the boot", async () => {
    const { sentinel, connection } = await startNodes(60_000);
    const open = async (...topics: string[]) => {
      const rules = topics.map((topic) => `+sentinel|${topic}`);
      const user = ['app', 'reset', 'on', '>secret', 'allchannels', '+@all', '-sentinel'];
      await sentinel.client.call('ACL', 'SETUSER', ...user, ...rules);
      const login = { sentinelUsername: 'app', sentinelPassword: 'secret' };
      const backplane = redisBackplane({ ...connection, ...login });
      await backplane.open!(() => {});
      await backplane.set('key', 'value', 1000).finally(() => backplane.close());
    };
    const forClients = ['get-master-addr-by-name', 'sentinels'];
    await expect(open(...forClients, 'replicas')).rejects.toThrow("'sentinel|master'");
    await expect(open(...forClients, 'replicas', 'master')).resolves.toBeUndefined();
  });

  it('keep every write when a Sentinel that the app was not given promotes one of two replicas', async () => {
    const start = async (...args: Parameters<typeof startRedis>) => {
      const redis = await startRedis(...args);
      cleanUps.push(redis.stop);
      return redis;
    };
    const primary = await start(NODE);
    for (const _ of [1, 2]) await start({ ...NODE, replicaof: `127.0.0.1 ${primary.port}` });
    await eventually(async () =>
      expect((await primary.client.info()).match(/state=online/g)).toHaveLength(2),
    );
    const config = `sentinel monitor main 127.0.0.1 ${primary.port} 2`;
    const [given, leader] = [await start({}, config), await start({}, config)];
    await eventually(async () =>
      expect(await given.client.call('SENTINEL', 'SENTINELS', 'main')).toHaveLength(1),
    );
    const backplane = redisBackplane({
      name: 'main',
      sentinels: [{ host: '127.0.0.1', port: given.port }],
    });
    await backplane.open!(() => {});
    cleanUps.push(() => backplane.close());

    const keys: string[] = [];
    let target = Infinity;
    const writing = (async () => {
      while (keys.length < target) {
        await eventually(() => backplane.set(`${keys.length}`, 'kept', 60_000));
        keys.push(`${keys.length}`);
      }
    })();
    await eventually(() => leader.client.call('SENTINEL', 'FAILOVER', 'main'));
    await eventually(async () =>
      expect(await given.client.call('SENTINEL', 'GET-MASTER-ADDR-BY-NAME', 'main')).not.toContain(
        `${primary.port}`,
      ),
    );
    target = keys.length + 20;
    await writing;
    expect(new Set(await Promise.all(keys.map((key) => backplane.get(key))))).toEqual(
      new Set(['kept']),
    );
  }, 60_000);

  it('go on when the replica is lost, and then the Sentinel too', async () => {
    const { replica, sentinel, client } = await deploy({}, 60_000);
    for (const lose of [
      async () => {},
      async () => replica.freeze(),
      replica.kill,
      sentinel.kill,
    ]) {
      await lose();
      expect(await client.resultOf(await client.start('greet', { name: 'Al' }))).toBe('Hello, Al!');
    }
  });

  it('are refused while the replica is missing, with the cause in the log', async () => {
    const redis = await startRedis();
    const tasks = bullmqTasks({ connection: redis.url, waitForReplicas: 1, timeoutMs: 1000 });
    const app = await startReplica(new Probe(), { tasks });
    cleanUps.push(redis.stop, app.close);
    expect((await new TaskClient(app.url).call('greet', { name: 'Bo' })).status).toBe(503);
    expect(app.logs.join('\n')).toContain('0 of 1 replicas confirmed a write (waitForReplicas)');
  });
});
