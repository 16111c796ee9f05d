// Starts the app, and calls its tools over HTTP. With --instrument, its providers are proxies.
import { NestFactory } from '@nestjs/core';
import { McpServer } from 'nest-mcp-server';
import { deepStrictEqual, match, strictEqual } from 'node:assert';
import { isProxy } from 'node:util/types';
import { AppModule } from './app.js';
import { instanceDecorator } from './instrument.js';

async function check(): Promise<void> {
  const instrument = process.argv.includes('--instrument') ? { instanceDecorator } : undefined;
  const app = await NestFactory.create(AppModule, { logger: ['error'], instrument });
  strictEqual(isProxy(app.get(McpServer)), instrument !== undefined);
  await app.listen(0, '127.0.0.1');
  const url = `${await app.getUrl()}/mcp`;
  const call = async (name: string, args = {}, role = 'admin'): Promise<string | number> => {
    const params = { name, arguments: args };
    const response = await fetch(url, {
      method: 'POST',
      headers: { 'content-type': 'application/json', 'x-role': role, 'x-tenant': 'acme' },
      body: JSON.stringify({ jsonrpc: '2.0', id: 1, method: 'tools/call', params }),
    });
    const body = JSON.parse(await response.text());
    return response.ok ? body.result.content[0].text : response.status;
  };

  strictEqual(await call('greet', { name: 'Ada' }), 'Hello, Ada, from the legacy era');
  match(String(await call('greet')), /name: is required/);
  strictEqual(await call('shout', { name: 'Ada' }), 'ADA OF ACME');
  strictEqual(await call('shout', { name: 'Ada' }, 'guest'), 403);
  strictEqual(await call('overflow'), 'Out of range.');
  const renamed = await call('rename_cat', { id: 7, name: 'Tom' });
  deepStrictEqual(JSON.parse(String(renamed)), { id: 7, name: 'Tom', tenant: 'acme' });
  strictEqual(await call('rename_cat', { id: 8, name: 'Tom' }), 403);
  match(await (await fetch(`${url}/docs`)).text(), /As a model gets it/);
  await app.close();
  console.log('All calls were answered.');
}

void check();
