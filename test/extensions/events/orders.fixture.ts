import { ForbiddenException, Injectable, UseGuards } from '@nestjs/common';
import { IsOptional, IsString } from 'class-validator';
import { McpContext, McpEvent } from 'nest-mcp-server';
import { AsyncLocalStorage } from 'node:async_hooks';

export class OrderFilterDto {
  @IsOptional()
  @IsString()
  customer?: string;
}

export class ShippedOrderDto {
  @IsString()
  id!: string;

  @IsString()
  customer!: string;
}

/** Holds the caller for whom `around` runs. */
export const current = new AsyncLocalStorage<string>();
export const around = (ctx, next) =>
  current.run(`${ctx.principal?.subject}@${ctx.principal?.tenant}`, next);

/** The subjects whom the guard refuses, whom the method refuses, and for whom the method fails. */
export const [banned, revoked, broken] = [new Set(), new Set(), new Set()];

/** Each run of the method, as `caller order`. */
export const judged: string[] = [];

const GUARD = {
  canActivate(context) {
    const { user, body } = context.switchToHttp().getRequest();
    return !banned.has(user?.subject) && body.customer !== 'classified';
  },
};

@Injectable()
export class OrderEvents {
  @McpEvent({
    name: 'order.shipped',
    description: 'An order has left the warehouse.',
    payload: ShippedOrderDto,
    scopes: ['orders:read'],
  })
  @UseGuards(GUARD)
  async shipped(filter: OrderFilterDto, order: ShippedOrderDto, ctx: McpContext) {
    const { subject } = ctx.principal;
    judged.push(`${current.getStore()} ${order.id}`);
    if (revoked.has(subject)) throw new ForbiddenException('You have left the team.');
    if (broken.has(subject) || order.id === 'poison') throw new Error('The database is down.');
    const agrees = filter.customer === undefined || filter.customer === order.customer;
    order.customer = 'changed by the method';
    return agrees;
  }

  @McpEvent({
    name: 'stock.löw',
    description: 'A product is running out.',
    input: { type: 'object', properties: { region: { type: 'string', 'x-mcp-header': 'Region' } } },
    payload: { type: 'object' },
  })
  low() {
    return true;
  }
}
