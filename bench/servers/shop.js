// An app with real work to do, served over REST or by the built library.
import {
  applyDecorators,
  Body,
  ClassSerializerInterceptor,
  Controller,
  Get,
  HttpCode,
  Param,
  Post,
  UseGuards,
  UseInterceptors,
  UsePipes,
  ValidationPipe,
} from '@nestjs/common';
import { McpModule, McpServer, McpTool } from '../../dist/esm/index.js';
import { ENTITIES, GUARD, ONE_TOOL, Order, ORDERS_TOOL, SearchDto } from '../orders.js';
import { addMethod, createApp, listen } from './nest.js';

const post = (...others) => applyDecorators(Post('orders'), HttpCode(200), ...others);
const SEARCH_BODY = { types: [SearchDto], parameters: [Body()] };

/** Each gives the app one handler. */
const HANDLERS = {
  /** It validates nothing, and its rows are plain objects already. */
  bare(Shop) {
    const plain = ENTITIES.map(({ margin: _margin, lines, ...order }) => ({
      ...order,
      lines: structuredClone(lines),
    }));
    addMethod(Shop, 'search', () => plain, post(UseGuards(GUARD)), SEARCH_BODY);
  },
  provider(Shop, { output }) {
    const tool = McpTool({ ...ORDERS_TOOL, input: SearchDto, output: output && [Order] });
    addMethod(Shop, 'search', () => ENTITIES, applyDecorators(tool, UseGuards(GUARD)));
  },
  route(Shop) {
    const route = post(
      McpTool(ORDERS_TOOL),
      UseGuards(GUARD),
      UsePipes(new ValidationPipe({ transform: true, whitelist: true })),
      UseInterceptors(ClassSerializerInterceptor),
    );
    addMethod(Shop, 'search', () => ENTITIES, route, SEARCH_BODY);
  },
  trivialRoute(Shop) {
    const route = applyDecorators(Get('one/:id'), McpTool(ONE_TOOL));
    addMethod(Shop, 'one', (id) => ({ id }), route, { types: [String], parameters: [Param('id')] });
  },
};

/** An app that is called over REST has the module only with `hasModule`. */
export async function start(config) {
  const { adapter, handler, era, hasModule } = config;
  class Shop {}
  HANDLERS[handler](Shop, config);
  if (handler !== 'provider') Controller()(Shop);
  const app = await createApp(adapter, {
    imports:
      era === 'rest' && !hasModule ? [] : [McpModule.forRoot({ name: 'bench', version: '1.0.0' })],
    [handler === 'provider' ? 'providers' : 'controllers']: [Shop],
  });
  const http = await listen(app);
  if (hasModule) {
    // REST then meets all that a tool's call leaves behind.
    const params = { name: ONE_TOOL.name, arguments: { id: '1' } };
    await app.get(McpServer).handle({ jsonrpc: '2.0', id: 1, method: 'tools/call', params });
  }
  return { http };
}
