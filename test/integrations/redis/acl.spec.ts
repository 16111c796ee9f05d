import { bullmqTasks } from 'nest-mcp-server/bullmq';
import { describeWith } from '../../support/programs.js';
import { PATIENT, type RunningRedis, startRedis } from '../../support/redis.js';
import { TaskClient } from '../../extensions/tasks/client.js';
import { Probe } from '../../extensions/tasks/fixture.js';
import { startReplica } from './desk.js';

describeWith('redis-server', "a Redis user's ACL", () => {
  let redis: RunningRedis;
  beforeAll(async () => void (redis = await startRedis()));
  afterAll(() => redis.stop());

  async function bootWith(rules: string, options = {}) {
    await redis.client.acl('SETUSER', 'app', 'reset', 'on', '>pass', '&mcp:*', ...rules.split(' '));
    const user = { host: '127.0.0.1', port: redis.port, username: 'app', password: 'pass' };
    const tasks = bullmqTasks({ ...PATIENT, connection: { ...user, ...options } });
    return startReplica(new Probe(), { tasks });
  }

  it.each([
    ['~* +@all -@scripting', '+eval +evalsha'],
    ['~other:* +@all', '~mcp:*'],
    ['~* +@all -set -zadd', '+set +zadd'],
    ['~* +@all -@stream -@blocking', '+xadd +xtrim +bzpopmin'],
    ['~* +@all -publish', '+publish'],
  ])('fails the boot if it is %s, and says to add %s', async (rules, missing) => {
    await expect(bootWith(rules)).rejects.toThrow(`Add to the user's ACL: ${missing}`);
  });

  it('is enough once it has what the boot asked for, with enableReadyCheck: false kept', async () => {
    let rules = '~mcp:* +subscribe +ping';
    const boot = () =>
      bootWith(rules, { enableReadyCheck: false }).catch((error: Error) => {
        rules += /ACL:( .+)$/.exec(error.message)![1];
        return boot();
      });
    const app = await boot();
    try {
      const client = new TaskClient(app.url);
      const name = 'x'.repeat(50_000);
      expect(await client.resultOf(await client.start('greet', { name }))).toBe(`Hello, ${name}!`);
      expect(app.logs.filter((line) => /Redis|failed/.test(line))).toEqual([]);
    } finally {
      await app.close();
    }
  });

  it.each([
    [true, 3],
    [false, 0],
  ])(
    'sees INFO from each connection only if enableReadyCheck is %s',
    async (enableReadyCheck, least) => {
      await redis.client.config('RESETSTAT');
      await (await bootWith('~* +@all', { enableReadyCheck })).close();
      const [, calls] = /cmdstat_info:calls=(\d+)/.exec(await redis.client.info('commandstats'))!;
      // One more call asks for the eviction policy.
      expect(Math.min(Number(calls) - 1, 3)).toBe(least);
    },
  );
});
