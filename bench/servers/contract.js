// A module of 1,000 tools, for the command to read.
import 'reflect-metadata';
import { Module } from '@nestjs/common';
import { McpModule, McpTool } from '../../dist/esm/index.js';
import { DESCRIPTION, indexes, nameOf, resultFor, zodInput } from '../tool.js';
import { addMethod } from './nest.js';

class Provider {}
for (const index of indexes(1000)) {
  const tool = McpTool({ description: DESCRIPTION, input: zodInput() });
  addMethod(Provider, nameOf(index), (input) => resultFor(input), tool);
}

export class AppModule {}
const mcp = McpModule.forRoot({ name: 'bench', version: '1.0.0' });
Module({ imports: [mcp], providers: [Provider] })(AppModule);
