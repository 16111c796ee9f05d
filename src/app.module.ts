import { Module } from '@nestjs/common';
import { McpModule } from 'nest-mcp-server';
import { graphqlTools } from 'nest-mcp-server/graphql';
import { mcpPage } from 'nest-mcp-server/page';
import { skillsFrom } from 'nest-mcp-server/skills';
import { AuthModule, mcpAuth } from './auth/auth.module.js';
import { DeskModule } from './desk.module.js';
import { SuppliersModule } from './graphql/suppliers.module.js';

@Module({
  imports: [
    McpModule.forRoot({
      name: 'orders',
      version: '1.0.0',
      description: 'The order desk of a wholesaler to bakeries and cafés.',
      instructions: 'An order desk: find, place and cancel orders.',
      auth: mcpAuth(),
      graphql: graphqlTools(),
      page: mcpPage(),
      skills: skillsFrom(new URL('skills', import.meta.url)),
      // These two turn change notices on, for modern and for legacy clients.
      onListen: true,
      onSubscribe: true,
    }),
    AuthModule,
    DeskModule,
    SuppliersModule,
  ],
})
export class AppModule {}
