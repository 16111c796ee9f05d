import { Body, Controller, Module, Post } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { McpModule, McpServer } from 'nest-mcp-server';
import { bullmqEvents } from 'nest-mcp-server/bullmq';
import { OrderEvents } from './orders.fixture.js';

const { PORT, REDIS_URL, CALLBACKS } = process.env;
const resource = 'https://mcp.example/mcp';

@Controller()
class Warehouse {
  constructor(private readonly mcp: McpServer) {}

  @Post('ship')
  ship(@Body() { id, tenant }) {
    return this.mcp.emit('order.shipped', { id, customer: tenant }, { to: { tenant }, id });
  }

  @Post('disconnect')
  disconnect(@Body() { subject }) {
    return this.mcp.disconnect({ subject });
  }
}

const mcp = McpModule.forRoot({
  name: 'shop',
  version: '1.0.0',
  secret: 'a secret of thirty-two characters',
  auth: {
    resource,
    authorizationServers: ['https://login.example'],
    verifier(token) {
      const [subject, tenant] = token.split('.');
      return { subject, tenant, scopes: ['orders:read'], audience: resource };
    },
  },
  around: (_ctx, next) => next(),
  events: {
    privateCallbacks: [CALLBACKS],
    runner: bullmqEvents({ connection: REDIS_URL, timeoutMs: 20_000 }),
  },
  limits: { leaseMs: 2000 },
});

@Module({ imports: [mcp], controllers: [Warehouse], providers: [OrderEvents] })
class ReplicaModule {}

const app = await NestFactory.create(ReplicaModule, { logger: ['warn'] });
await app.listen(PORT, '127.0.0.1');
console.log(`${await app.getUrl()}/mcp`);
