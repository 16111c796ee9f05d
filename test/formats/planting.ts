import type { Redis } from 'ioredis';
import { Seal } from '../../libs/mcp/src/core/protocol/seal.js';
import { SECRET } from '../extensions/tasks/fixture.js';
import { job } from './samples.js';

export const QUEUE = 'mcp:queue:samples';

/** Leaves the sample job in the queue, as BullMQ would. */
export async function queueJob(redis: Redis, data: string = job.hash.data) {
  await redis.hset(`${QUEUE}:${job.id}`, { ...job.hash, data });
  await redis.lpush(`${QUEUE}:wait`, job.id);
  await redis.zadd(`${QUEUE}:marker`, 0, '0');
}

/** The sample with a later seal, and with later contents under today's seal. */
export function later(sealed: string, purpose: string, binding = '') {
  const seal = new Seal([SECRET], 'samples', purpose);
  const contents = seal.open(sealed, binding)!.replace('1,', '2,');
  return [sealed.replace('v1.', 'v2.'), seal.seal(contents, binding)];
}
