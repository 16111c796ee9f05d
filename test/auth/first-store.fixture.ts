import { Module, UseGuards } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { McpModule, McpResource } from 'nest-mcp-server';
import { AsyncLocalStorage } from 'node:async_hooks';

/** Nothing in this process uses a store before the guard does. */
const tenants = new AsyncLocalStorage<string>();
const enters = { canActivate: () => (tenants.enterWith('acme'), true) };
const list = (uri: string) => () => [{ uri, name: `${tenants.getStore()}` }];

class Files {
  @UseGuards(enters)
  @McpResource({ uri: 'own://{id}', list: list('own://1') })
  own() {}

  @McpResource({ uri: 'open://{id}', list: list('open://1') })
  open() {}
}

@Module({ imports: [McpModule.forRoot({ name: 'files', version: '1' })], providers: [Files] })
class AppModule {}

const app = await NestFactory.create(AppModule, { logger: ['error'] });
await app.listen(0, '127.0.0.1');
console.log(`${await app.getUrl()}/mcp`);
