import { bullmqTasks } from 'nest-mcp-server/bullmq';
import { redisBackplane } from 'nest-mcp-server/redis';
import { eventually } from '../support/eventually.js';
import { describeWith } from '../support/programs.js';
import { startRedis } from '../support/redis.js';
import { TaskClient } from '../tasks/client.js';
import { Probe } from '../tasks/fixture.js';
import { startReplica } from './desk.js';

const NODE = { 'repl-diskless-sync-delay': '0' };

describeWith('redis-server', 'tasks behind Sentinel', () => {
  const cleanUps: (() => unknown)[] = [];
  afterEach(async () => {
    for (const cleanUp of cleanUps.splice(0).toReversed()) await cleanUp();
  });

  /** A primary, its replica, one Sentinel and an app. */
  async function deploy(options: object, downAfterMs: number) {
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
    const probe = new Probe();
    const tasks = bullmqTasks({ connection, ...options });
    const app = await startReplica(probe, { tasks, limits: { leaseMs: 3000 } });
    cleanUps.push(app.close);
    return { primary, replica, sentinel, probe, app, client: new TaskClient(app.url) };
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

      for (const [id, name] of acknowledged) {
        expect([await client.resultOf(id), probe.count(`greeted ${name}`)]).toEqual([
          `Hello, ${name}!`,
          1,
        ]);
      }
      expect(app.logs.join('\n')).toMatch(/The (backplane|task queue) failed/);
    },
    60_000,
  );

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
