import { Injectable, Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { McpContext, McpInput, McpTool } from 'nest-mcp-server';
import { bullmqTasks } from 'nest-mcp-server/bullmq';
import { once } from 'node:events';
import { appendFileSync, readFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { FixtureModule } from '../../conformance/fixture.module.js';

const { PORT, ADAPTER, REDIS_URL, LIMITS, JOURNAL } = process.env as Record<string, string>;
const note = (event: string) => appendFileSync(JOURNAL!, `${event} ${process.pid}\n`);

/** Each run is noted in a file, which outlives this process and Redis. */
@Injectable()
class JournalledTasks {
  @McpTool({ name: 'once', description: 'Must not run twice.', task: 'required' })
  @McpTool({
    name: 'again',
    description: 'May run twice.',
    task: 'required',
    annotations: { idempotentHint: true },
  })
  async run(@McpInput('name') name: string, ctx: McpContext) {
    const holds =
      name.startsWith('held') && !readFileSync(JOURNAL!, 'utf8').includes(`run ${name} `);
    note(`run ${name}`);
    if (holds) await once(ctx.signal, 'abort').then(() => note(`abort ${name}`));
    else await sleep(100);
    return `${name} by ${process.pid}`;
  }
}

const fixture = FixtureModule.with({
  secret: 'a secret of thirty-two characters',
  tasks: bullmqTasks({ connection: REDIS_URL!, concurrency: 50, timeoutMs: 20_000 }),
  limits: JSON.parse(LIMITS!),
});

@Module({ imports: [fixture], providers: JOURNAL ? [JournalledTasks] : [] })
class ReplicaModule {}

const adapter =
  ADAPTER === 'fastify'
    ? new (await import('@nestjs/platform-fastify')).FastifyAdapter()
    : new (await import('@nestjs/platform-express')).ExpressAdapter();
const app = await NestFactory.create(ReplicaModule, adapter, { logger: ['error', 'warn'] });
app.enableShutdownHooks();
await app.listen(PORT!, '127.0.0.1');
console.log(`${await app.getUrl()}/mcp`);
