import { Injectable } from '@nestjs/common';
import { McpContext, McpTool } from 'nest-mcp-server';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Order } from '../orders/order.js';
import { OrdersService } from '../orders/orders.service.js';

/** Stands for slow work, such as a request to a carrier. */
const STEP_MS = 500;

/** Two slow tools. Both report progress and stop when they are cancelled, and one runs as a task. */
@Injectable()
export class ReportsTools {
  constructor(private readonly orders: OrdersService) {}

  @McpTool({
    name: 'check_deliveries',
    description: 'Says of each order whether it has left the warehouse. It takes a moment.',
    annotations: { readOnlyHint: true },
    scopes: ['orders:read'],
  })
  async check(ctx: McpContext): Promise<string> {
    const lines = await this.#eachOrder(ctx, ({ id, status }) =>
      status === 'shipped' ? `${id} is on its way.` : `${id} has not left.`,
    );
    return lines.join('\n');
  }

  @McpTool({
    name: 'export_orders',
    description: 'Exports all orders as **JSON Lines**. It runs in the background, as a task.',
    annotations: { readOnlyHint: true, idempotentHint: true },
    // A host that has no tasks gets an ordinary call.
    task: 'optional',
    scopes: ['orders:read'],
  })
  async export(ctx: McpContext): Promise<string> {
    return (await this.#eachOrder(ctx, (order) => JSON.stringify(order))).join('\n');
  }

  async #eachOrder(ctx: McpContext, lineOf: (order: Order) => string): Promise<string[]> {
    const orders = this.orders.all();
    const lines: string[] = [];
    for (const order of orders) {
      ctx.progress({ progress: lines.length, total: orders.length });
      await sleep(STEP_MS, undefined, { signal: ctx.signal });
      lines.push(lineOf(order));
    }
    return lines;
  }
}
