import {
  Body,
  Controller,
  createParamDecorator,
  Get,
  Next,
  Param,
  Post,
  Render,
  Sse,
  StandardSchemaValidationPipe,
  UploadedFile,
} from '@nestjs/common';
import { IsString } from 'class-validator';
import { McpInput, McpResource, McpTool } from 'nest-mcp-server';
import { z } from 'zod';
import { startApp } from '../../support/app.js';
import { textOf, Wire } from '../../support/wire.js';
import { dataOf } from './rest.js';

class WithId {
  @IsString() id!: string;
}

const input = (...names: string[]) => ({
  input: { type: 'object', properties: Object.fromEntries(names.map((name) => [name, {}])) },
});

/** A controller with one method, whose parameters are given as `[decorator, type]`. */
function controller(decorators: MethodDecorator[], parameters: any[][] = [], options = {}) {
  @Controller(options)
  class Things {
    route(...values: unknown[]) {
      return values;
    }
  }
  const { prototype } = Things;
  Reflect.defineMetadata(
    'design:paramtypes',
    parameters.map(([, type]) => type),
    prototype,
    'route',
  );
  parameters.forEach(([decorate], index) => decorate?.(prototype, 'route', index));
  Reflect.decorate(
    decorators,
    prototype,
    'route',
    Object.getOwnPropertyDescriptor(prototype, 'route'),
  );
  return Things;
}

describe("a route that can't be a tool fails the boot", () => {
  const tool = McpTool();

  it.each([
    ['takes the HTTP next', controller([tool, Get()], [[Next()]])],
    ["the name of its file's field is unknown", controller([tool, Post()], [[UploadedFile()]])],
    ['answers with a rendered page', controller([tool, Get(), Render('page')])],
    ['answers with a stream of events', controller([tool, Sse()])],
    ['two parameters of one name', controller([tool, Get(':id/parts/:id')])],
    ['parameter 1 needs @Param()', controller([tool, Post()], [[undefined, WithId]])],
    ['parameter 1 needs @Param()', controller([tool, Post()], [[McpInput(), WithId]])],
    ['"input" lacks "id"', controller([McpTool(input()), Get(':id')])],
    ['"x", which the route does not take', controller([McpTool(input('x')), Get()])],
    ['a task runs apart', controller([McpTool({ task: 'optional' }), Get()])],
    ['not a resource', controller([McpResource({ uri: 'a://b' }), Get()])],
  ])('and says: %s', async (why, type) => {
    const booting = startApp({ controllers: [type] });
    await expect(booting).rejects.toThrow(/^Things\.route: /);
    await expect(booting).rejects.toThrow(why);
  });

  it('when its class is a provider, and so has no route', async () => {
    await expect(startApp({ providers: [controller([tool, Get()])] })).rejects.toThrow(
      'Things is not among the controllers of',
    );
  });

  it("when another route's tool has its name", async () => {
    @Controller('others')
    class Others extends controller([tool, Get()]) {}
    await expect(startApp({ controllers: [controller([tool, Get()]), Others] })).rejects.toThrow(
      'Others.route: the tool "route" is also declared by Things.route',
    );
  });
});

it('serves an override only if it is decorated again, with the parameters that it inherits', async () => {
  const Parent = controller([McpTool(), Get(':id')], [[Param('id'), String]]);
  @Controller('quiet')
  class Quiet extends Parent {
    @Get(':id')
    override route() {
      return ['quiet'];
    }
  }
  @Controller('loud')
  class Loud extends Parent {
    @McpTool()
    @Get(':id')
    override route(id: string) {
      return [id];
    }
  }
  const app = await startApp({ controllers: [Quiet, Loud] });
  const answer = await new Wire(app.url, 'modern').call('route', { id: 'x' });
  await app.close();
  expect(dataOf(answer)).toEqual(['x']);
});

it('gives pipes the data that a custom parameter decorator was given', async () => {
  const told: unknown[] = [];
  const pipe = { transform: (value, metadata) => told.push(metadata) && value };
  const Custom = createParamDecorator(() => 'value');
  const type = controller([McpTool(), Get()], [[Custom({ of: 'mine' }, pipe), String]]);
  const app = await startApp({ controllers: [type] });
  await new Wire(app.url, 'modern').call('route');
  await app.close();
  expect(told).toMatchObject([{ type: 'custom', data: { of: 'mine' } }]);
});

it("publishes a parameter's Standard Schema, and has the app's pipe apply it", async () => {
  const schema = z.object({
    name: z
      .string()
      .trim()
      .refine((name) => name !== 'root', 'Taken'),
  });
  const app = await startApp({
    controllers: [controller([McpTool(), Post()], [[Body({ schema }), Object]])],
    configure: (nest) => nest.useGlobalPipes(new StandardSchemaValidationPipe()),
  });
  const wire = new Wire(app.url, 'modern');
  const { tools } = (await wire.request('tools/list')).result;
  const trimmed = await wire.call('route', { name: ' ann ' });
  const taken = await wire.call('route', { name: 'root' });
  await app.close();
  expect(tools[0].inputSchema).toMatchObject({
    properties: { name: { type: 'string' } },
    required: ['name'],
  });
  expect(dataOf(trimmed)).toEqual([{ name: 'ann' }]);
  expect([taken.result.isError, textOf(taken.result)]).toEqual([true, 'name: Taken']);
});
