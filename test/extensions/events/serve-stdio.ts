import { Injectable, Module } from '@nestjs/common';
import { McpModule, McpServer, McpTool } from 'nest-mcp-server';
import { serveStdio } from 'nest-mcp-server/stdio';
import { OrderEvents } from './orders.fixture.js';

@Injectable()
class Shipping {
  constructor(private readonly mcp: McpServer) {}

  @McpTool()
  ship() {
    return this.mcp.emit('order.shipped', { id: '1', customer: 'Ann' }, { to: { subject: 'ada' } });
  }
}

@Module({
  imports: [McpModule.forRoot({ name: 'stdio', version: '1.0.0', limits: { inFlight: 1 } })],
  providers: [OrderEvents, Shipping],
})
class StdioModule {}

await serveStdio(StdioModule, { principal: { subject: 'ada', scopes: ['orders:read'] } });
