import { bullmqTasks } from 'nest-mcp-server/bullmq';
import { describeWith } from '../../support/programs.js';
import { PATIENT, type RunningRedis, startRedis } from '../../support/redis.js';
import { callersContract } from './callers.contract.js';
import { lifeContract } from './life.contract.js';
import { sharesContract } from './shares.contract.js';
import { useRunner } from './use-runner.js';

describe('tasks in process, on Express', () => {
  const runner = useRunner('express', () => undefined);
  lifeContract(runner);
  callersContract(runner);
  sharesContract(runner);

  it('fails if its result does not fit the store', async () => {
    const { ann } = await runner.boot({ limits: { heldBytes: 100_000 } });
    runner.probe.finish('huge', 'x'.repeat(100_000));
    const { error } = await ann.until(await ann.start('wait', { name: 'huge' }), 'failed');
    expect(error.message).toContain('limits.taskBytes');
  });
});

describeWith('redis-server', 'tasks on BullMQ, on Fastify', () => {
  let redis: RunningRedis;
  beforeAll(async () => void (redis = await startRedis()));
  const runner = useRunner('fastify', () => bullmqTasks({ ...PATIENT, connection: redis.url }));
  afterAll(() => redis.stop());
  lifeContract(runner);
  callersContract(runner);
  sharesContract(runner);
});
