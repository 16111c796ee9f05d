// Classes of ten methods, each with a DTO of its own: as tools, or as routes with Swagger's document.
// `routeTools` are routes with no DTO, each of which is a tool.
import { applyDecorators, Body, Controller, Get, Param, Post } from '@nestjs/common';
import { ApiOperation, ApiProperty, DocumentBuilder, SwaggerModule } from '@nestjs/swagger';
import { IsBoolean, IsInt, IsString, Max, MaxLength, Min } from 'class-validator';
import { McpModule, McpTool } from '../../dist/esm/index.js';
import { decorate } from '../orders.js';
import { DESCRIPTION, indexes, nameOf, resultFor } from '../tool.js';
import { addMethod, createApp, listen } from './nest.js';

export async function start({ as, count }) {
  const classes = indexes(count / 10).map((group) => {
    const type = named(`Group${group}`);
    for (const index of indexes(10)) ADD[as](type, nameOf(group * 10 + index));
    if (as !== 'tools') Controller()(type);
    return type;
  });

  // Making the classes left garbage, which is no part of the boot.
  globalThis.gc();
  const began = performance.now();
  const app = await createApp(
    'fastify',
    as === 'routes'
      ? { controllers: classes }
      : {
          imports: [McpModule.forRoot({ name: 'bench', version: '1.0.0' })],
          [as === 'tools' ? 'providers' : 'controllers']: classes,
        },
  );
  if (as === 'routes') SwaggerModule.createDocument(app, new DocumentBuilder().build());
  const http = await listen(app);
  return { http, bootMs: performance.now() - began };
}

const named = (name) => Object.defineProperty(class {}, 'name', { value: name });

const ADD = {
  tools(type, name) {
    const tool = McpTool({ description: DESCRIPTION });
    addMethod(type, name, (input) => resultFor(input), tool, { types: [dtoFor(name)] });
  },
  routeTools(type, name) {
    // Each path with a parameter has a neighbour that takes one of its URLs.
    const [path, parameters] = /[02468]$/.test(name) ? [':id', [Param('id')]] : ['all', []];
    const route = applyDecorators(
      Get(`${name.slice(0, -1)}${name.at(-1) >> 1}/${path}`),
      McpTool({ name, description: DESCRIPTION }),
    );
    addMethod(type, name, () => name, route, { types: parameters.map(() => String), parameters });
  },
  routes(type, name) {
    const route = (...target) => {
      Post(name)(...target);
      ApiOperation({ summary: DESCRIPTION })(...target);
    };
    const signature = { types: [dtoFor(name)], parameters: [Body()] };
    addMethod(type, name, (input) => resultFor(input), route, signature);
  },
};

function dtoFor(name) {
  const type = named(`${name}_dto`);
  const customer = ApiProperty({ description: 'Part of the name', maxLength: 80, type: String });
  decorate(type, {
    customer: [String, customer, IsString(), MaxLength(80)],
    limit: [
      Number,
      ApiProperty({ type: 'integer', minimum: 1, maximum: 100 }),
      IsInt(),
      Min(1),
      Max(100),
    ],
    urgent: [Boolean, ApiProperty({ type: Boolean }), IsBoolean()],
  });
  return type;
}
