// The order desk with a login of its own: `npm run start:login`.
import { Logger, Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { McpModule } from 'nest-mcp-server';
import { oauthServer } from 'nest-mcp-server/oauth';
import { mcpPage } from 'nest-mcp-server/page';
import { randomBytes } from 'node:crypto';
import { existsSync, mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { DeskModule } from '../desk.module.js';
import { LoginModule } from './login.module.js';
import { UsersService } from './users.service.js';

const {
  PORT = 3000,
  RESOURCE = `http://localhost:${PORT}/mcp`,
  STORE = '.mcp-oauth',
} = process.env;

/** The example makes its own secret. A real app keeps it in its environment, away from the store. */
function exampleSecret(): string {
  const file = join(STORE, 'example-secret');
  mkdirSync(STORE, { recursive: true });
  if (!existsSync(file)) writeFileSync(file, randomBytes(32).toString('hex'), { mode: 0o600 });
  return readFileSync(file, 'utf8');
}

@Module({
  imports: [
    McpModule.forRootAsync({
      imports: [LoginModule],
      inject: [UsersService],
      useFactory: (users: UsersService) => ({
        name: 'orders',
        title: 'Orders',
        version: '1.0.0',
        secret: exampleSecret(),
        auth: oauthServer({
          resource: RESOURCE,
          store: STORE,
          login: '/login',
          findUser(subject) {
            const user = users.find(subject);
            return user && { user, label: user.name, scopes: user.scopes };
          },
          scopes: ['orders:read'],
          implies: { 'orders:write': ['orders:read'] },
          consent: {
            switchAccount: '/login',
            describe: { 'orders:read': 'See orders', 'orders:write': 'Place and cancel orders' },
          },
        }),
        page: mcpPage(),
        onListen: true,
        onSubscribe: true,
      }),
    }),
    DeskModule,
  ],
})
class LoginAppModule {}

const app = await NestFactory.create(LoginAppModule);
app.enableShutdownHooks();
await app.listen(PORT, '127.0.0.1');
new Logger('Orders').log(`Listening at ${RESOURCE}`);
