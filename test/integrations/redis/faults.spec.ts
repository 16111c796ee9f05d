import { eventually } from '../../support/eventually.js';
import { describeWith } from '../../support/programs.js';
import { textOf, Wire } from '../../support/wire.js';
import { CAPABILITIES, TaskClient } from '../../extensions/tasks/client.js';
import { type Cluster, startCluster } from './cluster.js';
import { Load } from './load.js';

const SLOW = 180_000;
const UNKNOWN = 'The worker stopped before the task ended, so its outcome is unknown.';

describeWith('redis-server', 'three replicas on BullMQ', () => {
  describeWith('nginx', "behind the manual's nginx", () => {
    let cluster: Cluster;
    let session: Wire;
    let client: TaskClient;
    let held = 0;

    beforeAll(async () => {
      cluster = await startCluster({
        limits: { leaseMs: 3000, shutdownMs: 1000 },
        journalled: true,
      });
      session = await Wire.connect(cluster.url, 'legacy', { capabilities: CAPABILITIES });
      client = new TaskClient(cluster.url);
    }, SLOW);
    afterAll(() => cluster.stop());

    /** Starts tasks whose first run lasts until it is aborted, until one replica has one of each tool. */
    async function holdBothKinds() {
      const tasks: { id: string; tool: string; name: string; pid: number }[] = [];
      for (;;) {
        const [tool, name] = [++held % 2 ? 'once' : 'again', `held-${held}`];
        const id = await client.start(tool, { name });
        const pid = await eventually(async () => (await cluster.journal())[`run ${name}`]![0]!);
        const task = { id, tool, name, pid };
        const other = tasks.find((each) => each.pid === pid && each.tool !== tool);
        if (other) {
          for (const each of tasks) if (each !== other) await client.cancel(each.id);
          const [once, again] = tool === 'once' ? [task, other] : [other, task];
          return { once, again, n: cluster.replicas.findIndex(({ child }) => child.pid === pid) };
        }
        tasks.push(task);
      }
    }

    /** The one that may run again does, on another replica. The other fails, having run once. */
    async function expectRecovered({ once, again }, reader = client) {
      expect((await reader.until(once.id, 'failed')).error.message).toBe(UNKNOWN);
      const result = await reader.resultOf(again.id);
      const journal = await cluster.journal();
      expect(journal[`run ${once.name}`]).toEqual([once.pid]);
      expect(journal[`run ${again.name}`]).toEqual([again.pid, expect.any(Number)]);
      expect(result).toBe(`${again.name} by ${journal[`run ${again.name}`]![1]}`);
      expect(result).not.toBe(`${again.name} by ${again.pid}`);
    }

    /** Runs a fault under load, and then looks at every task that was acknowledged. */
    async function underLoad(fault: (load: Load) => Promise<void>) {
      const load = new Load(session);
      try {
        await load.progress();
        await fault(load);
        await load.progress();
      } finally {
        await load.stop();
      }
      expect(load.faults).toEqual([]);
      const ends: any[] = [];
      for (const { id } of load.tasks) {
        ends.push(await client.until(id, { status: expect.stringMatching(/completed|failed/) }));
      }
      const journal = await cluster.journal();
      for (const [n, { tool, name }] of load.tasks.entries()) {
        const runs = journal[`run ${name}`] ?? [];
        if (tool === 'once') expect(runs.length).toBeLessThanOrEqual(1);
        if (ends[n].error) expect([tool, ends[n].error.message]).toEqual(['once', UNKNOWN]);
        else expect(runs.map((pid) => `${name} by ${pid}`)).toContain(textOf(ends[n].result));
      }
    }

    it(
      'lose no task, session or call when one is killed',
      async () => {
        const tasks = await holdBothKinds();
        await underLoad(async (load) => {
          await cluster.replicas[tasks.n]!.stop('SIGKILL');
          await load.progress();
          // Nobody polls, so it is the queue that finds the dead worker.
          await eventually(async () => {
            expect((await cluster.journal())[`run ${tasks.again.name}`]).toHaveLength(2);
          });
        });
        await expectRecovered(tasks);
        await cluster.revive(tasks.n);
      },
      SLOW,
    );

    it(
      'lose no task, session or call when Redis is killed and started again',
      () =>
        underLoad(async () => {
          await cluster.redis.kill();
          expect((await client.call('once', { name: 'refused' })).status).toBe(503);
          await cluster.redis.start();
          for (const { url } of cluster.replicas) {
            await eventually(() => new TaskClient(url).start('again', { name: 'back' }));
          }
        }),
      SLOW,
    );

    it(
      'lose no task, session or call when they are restarted one by one',
      async () => {
        const tasks = await holdBothKinds();
        await underLoad(async (load) => {
          for (const [n, replica] of cluster.replicas.entries()) {
            await replica.stop('SIGTERM');
            await cluster.revive(n);
            await load.progress();
          }
        });
        await expectRecovered(tasks);
      },
      SLOW,
    );

    it(
      'take the tasks of one that stalls, which stops them when it wakes and changes nothing',
      async () => {
        const tasks = await holdBothKinds();
        const { child } = cluster.replicas[tasks.n]!;
        const reader = new TaskClient(cluster.replicas[(tasks.n + 1) % 3]!.url);
        child.kill('SIGSTOP');
        await expectRecovered(tasks, reader).finally(() => child.kill('SIGCONT'));
        await eventually(async () => {
          const aborts = [tasks.once, tasks.again].map(({ name }) => `abort ${name}`);
          expect(Object.keys(await cluster.journal())).toEqual(expect.arrayContaining(aborts));
        });
        await cluster.replicas[tasks.n]!.stop('SIGTERM');
        await expectRecovered(tasks, reader);
      },
      SLOW,
    );
  });
});
