import { Injectable, Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { ArrayMaxSize, IsArray, IsPhoneNumber } from 'class-validator';
import {
  McpContext,
  McpEvent,
  McpInput,
  McpModule,
  McpServer,
  McpTool,
  McpToolProvider,
} from 'nest-mcp-server';
import { bullmqEvents, bullmqTasks } from 'nest-mcp-server/bullmq';
import { setTimeout as sleep } from 'node:timers/promises';
import { z } from 'zod';
import { Probe, Workload } from '../core/limits/fixture.js';
import { TENANT_OPTIONS } from '../core/limits/tenants.fixture.js';

class Numbers {
  @IsArray()
  @ArrayMaxSize(10)
  @IsPhoneNumber(undefined, { each: true })
  numbers!: string[];
}

@Injectable()
class Targets {
  constructor(private readonly server: McpServer) {}

  @McpEvent({ name: 'noted', description: 'A note was made.', payload: { type: 'object' } })
  noted() {
    return true;
  }

  @McpTool({
    description: "Emits an event for the caller's tenant, or for the caller alone.",
    input: z.object({ bytes: z.number(), isPrivate: z.boolean().optional() }),
  })
  async note(@McpInput() { bytes, isPrivate }: any, ctx: McpContext) {
    const { tenant, subject } = ctx.principal!;
    const to = isPrivate ? { tenant, subject } : { tenant: tenant! };
    await this.server.emit('noted', { text: 'x'.repeat(bytes) }, { to });
    return 'noted';
  }

  @McpToolProvider({ by: 'caller' })
  searches() {
    return Array.from({ length: 50 }, (_, n) => ({
      name: `search_${n}`,
      description: 'Runs a saved search.',
      input: z.object({
        text: z.string().max(200).optional(),
        status: z.enum(['open', 'closed']).optional(),
        limit: z.number().int().min(1).optional(),
      }),
      handler: () => 'found',
    }));
  }

  @McpTool({
    description: 'Makes the list of tools long.',
    meta: { padding: 'x'.repeat(18_000) },
    input: Numbers,
  })
  dial() {
    return 'dialled';
  }

  @McpTool({ description: 'Gives a text of three bytes a character.' })
  cjk(@McpInput('length') length: number) {
    return '語'.repeat(length);
  }

  @McpTool({ description: 'Takes its time, and gives a long text.', task: 'required' })
  async report(@McpInput('ms') ms: number, @McpInput('bytes') bytes: number) {
    await sleep(ms);
    return 'x'.repeat(bytes);
  }
}

const connection = process.env.SOAK_REDIS;

@Module({
  imports: [
    McpModule.forRoot({
      ...TENANT_OPTIONS,
      secret: 'a secret of thirty-two characters',
      tasks: connection ? bullmqTasks({ connection }) : undefined,
      events: {
        privateCallbacks: process.env.RECEIVERS!.split(' '),
        runner: connection ? bullmqEvents({ connection }) : undefined,
      },
    }),
  ],
  controllers: [Probe],
  providers: [Workload, Targets],
})
class TenantsModule {}

const app = await NestFactory.create(TenantsModule, { logger: ['error', 'warn'] });
await app.listen(0, '127.0.0.1');
console.log(`${await app.getUrl()}/mcp`);
