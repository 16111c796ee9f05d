import { MemoryBackplane } from '../backplane/memory-backplane.js';
import { SharedQuota } from './quota.js';

it("a tenant's burst that is about to be refused takes no room from another tenant", async () => {
  const options = { limit: 'taskBytes', unit: 'bytes', max: 1000 };
  const quota = new SharedQuota(new MemoryBackplane(Infinity), 'tasks', options);
  const acquire = (tenant: string, caller: string, bytes: number) =>
    quota.acquireSize({ tenant, caller }, caller, bytes, 60_000);
  const burst = Array.from({ length: 20 }, (_, n) => acquire('busy', `user${n}`, 100));
  const outcomes = await Promise.allSettled([...burst, acquire('quiet', 'ann', 100)]);
  expect(outcomes.flatMap(({ status }, n) => (status === 'fulfilled' ? n : []))).toEqual([
    0, 1, 2, 3, 4, 20,
  ]);
});
