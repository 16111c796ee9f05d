import { Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { McpModule } from 'nest-mcp-server';
import { OPTIONS, Probe, Workload } from './fixture.js';
import { Misbehaving, MISBEHAVING_HOOKS } from './misbehaving.fixture.js';

const limits = JSON.parse(process.env.LIMITS ?? '{}');

@Module({
  imports: [McpModule.forRoot({ ...OPTIONS, ...MISBEHAVING_HOOKS, limits })],
  controllers: [Probe],
  providers: [Workload, Misbehaving],
})
class FixtureModule {}

const adapter =
  process.env.ADAPTER === 'fastify'
    ? new (await import('@nestjs/platform-fastify')).FastifyAdapter()
    : new (await import('@nestjs/platform-express')).ExpressAdapter();
const app = await NestFactory.create(FixtureModule, adapter, { logger: ['error', 'warn'] });
app.enableShutdownHooks(['SIGTERM']);
// Nest kills the process after its hooks. This way it ends only once nothing is left running.
process.once('SIGINT', () => void app.close());
await app.listen(0, '127.0.0.1');
console.log(`${await app.getUrl()}/mcp`);
