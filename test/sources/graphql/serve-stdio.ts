import { Module } from '@nestjs/common';
import { McpModule } from 'nest-mcp-server';
import { graphqlTools } from 'nest-mcp-server/graphql';
import { serveStdio } from 'nest-mcp-server/stdio';
import { SuppliersModule } from '../../../src/graphql/suppliers.module.js';

const mcp = McpModule.forRootAsync({
  useFactory: () => ({ name: 'test', version: '1', graphql: graphqlTools() }),
});

@Module({ imports: [mcp, SuppliersModule] })
class AppModule {}

void serveStdio(AppModule, { logger: false });
