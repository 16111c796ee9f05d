import type { McpLimits } from 'nest-mcp-server';
import { mkdtemp, readFile, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { startProcess } from '../../support/process.js';
import { DURABLE, startRedis } from '../../support/redis.js';
import { compileReplica } from './compile.js';
import { startProxy } from './proxy.js';

export type Cluster = Awaited<ReturnType<typeof startCluster>>;

/**
 * Three processes of the conformance fixture, one of them on Fastify, between nginx and a durable
 * Redis. `journalled` adds the task tools `once` and `again`.
 */
export async function startCluster({ limits = {} as Partial<McpLimits>, journalled = false } = {}) {
  const dir = await mkdtemp(join(tmpdir(), 'cluster-'));
  const journal = join(dir, 'journal');
  await writeFile(journal, '');
  const entry = compileReplica(dir);
  const redis = await startRedis(DURABLE);
  const start = (n: number, port = '0') =>
    startProcess(entry, {
      PORT: port,
      ADAPTER: n === 1 ? 'fastify' : 'express',
      REDIS_URL: redis.url,
      LIMITS: JSON.stringify(limits),
      JOURNAL: journalled ? journal : '',
    });
  const starts = await Promise.allSettled([0, 1, 2].map((n) => start(n)));
  const replicas = starts.flatMap((each) => (each.status === 'fulfilled' ? [each.value] : []));
  const ports = replicas.map(({ url }) => new URL(url).port);

  async function stopBehindProxy() {
    await Promise.all(replicas.map((replica) => replica.stop('SIGKILL')));
    await redis.stop();
    await rm(dir, { recursive: true });
  }
  const nginx = await startProxy(ports.map(Number)).catch(async (error) => {
    await stopBehindProxy();
    throw starts.find((each) => each.status === 'rejected')?.reason ?? error;
  });

  return {
    url: nginx.url,
    nginx,
    redis,
    replicas,
    /** Starts a replica that has exited, on its old port. */
    async revive(n: number) {
      replicas[n] = await start(n, ports[n]);
    },
    /** For each event of the journal, such as `run first`, the processes that noted it. */
    async journal() {
      const pids: Record<string, number[]> = {};
      for (const [, event, pid] of (await readFile(journal, 'utf8')).matchAll(/^(.+) (\d+)\n/gm)) {
        (pids[event!] ??= []).push(Number(pid));
      }
      return pids;
    },
    async stop() {
      await nginx.stop();
      await stopBehindProxy();
    },
  };
}
