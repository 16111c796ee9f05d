// An app for bundlers. It prints its lists and the results of a few calls, and then ends.
import 'reflect-metadata';
import {
  Body,
  Controller,
  Get,
  Injectable,
  Module,
  NotFoundException,
  Param,
  ParseIntPipe,
  Post,
  Query,
} from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { ExpressAdapter } from '@nestjs/platform-express';
import { Type } from 'class-transformer';
import { IsIn, IsInt, IsOptional, IsString, Max, MaxLength, ValidateNested } from 'class-validator';
import {
  McpContext,
  McpModule,
  McpPrompt,
  McpResource,
  McpServer,
  McpTool,
  McpToolError,
  McpTools,
} from 'nest-mcp-server';
import { jwtVerifier } from 'nest-mcp-server/jwt';

class Line {
  @IsString() @MaxLength(8) sku!: string;
  @IsInt() @Max(99) count!: number;
}

class OrderDto {
  @IsIn(['open', 'shipped']) status!: string;
  @IsOptional() @ValidateNested() @Type(() => OrderDto) replaces?: object;
  @IsOptional() @ValidateNested({ each: true }) @Type(() => Line) lines?: Line[];
}

class TopicDto {
  @IsString() topic!: string;
}

@Injectable()
class Orders {
  @McpTool({ description: 'Places an order.', output: OrderDto })
  place(order: OrderDto, ctx: McpContext) {
    if (order.status === 'shipped') throw new McpToolError(`Too late for ${ctx.name}.`);
    return { status: order.status, lines: order.lines, internal: true };
  }

  @McpPrompt()
  explain({ topic }: TopicDto) {
    return topic;
  }

  @McpResource({ uri: 'help://{topic}' })
  help({ topic }: TopicDto) {
    return topic;
  }
}

@McpTools({ prefix: 'orders' })
@Controller('orders')
class OrdersController {
  @McpTool({ description: 'Finds an order.' })
  @Get(':id')
  find(@Param('id', ParseIntPipe) id: number, @Query('full') _full: boolean) {
    throw new NotFoundException(`No order ${id}.`);
  }

  @Post('lines')
  add(@Body() line: Line) {
    return line;
  }
}

const issuer = 'http://127.0.0.1:1';
const auth = {
  resource: `${issuer}/mcp`,
  authorizationServers: [issuer],
  verifier: jwtVerifier({ issuer }),
};

@Module({
  imports: [McpModule.forRoot({ name: 'bundled', version: '1.0.0', auth })],
  controllers: [OrdersController],
  providers: [Orders],
})
class AppModule {}

async function report() {
  const app = await NestFactory.create(AppModule, new ExpressAdapter(), { logger: false });
  await app.init();
  const principal = { subject: 'ada', scopes: [] };
  const send = async (method: string, params = {}) =>
    (await app.get(McpServer).handle({ jsonrpc: '2.0', id: 1, method, params }, { principal }))!
      .result;
  const call = (name: string, args: object) => send('tools/call', { name, arguments: args });
  const lists = ['tools/list', 'prompts/list', 'resources/templates/list'];
  const seen = {
    className: Orders.name,
    lists: await Promise.all(lists.map((method) => send(method))),
    results: [
      await call('place', { status: 'open', lines: [{ sku: 'a', count: 1 }] }),
      await call('place', { status: 'lost', lines: [{ sku: 'a', count: 100 }] }),
      await call('place', { status: 'shipped' }),
      await call('orders_find', { id: 7 }),
      await call('orders_add', { sku: 'much too long', count: 1 }),
    ],
  };
  console.log(JSON.stringify(seen));
  await app.close();
}

void report();
