// An app whose providers note when they are built, so that a test can tell which ones were.
import {
  Body,
  Controller,
  Get,
  Inject,
  Injectable,
  Module,
  Param,
  ParseIntPipe,
  Post,
  UseGuards,
} from '@nestjs/common';
import { APP_GUARD, NestFactory } from '@nestjs/core';
import { IsInt, IsOptional, IsString, Max } from 'class-validator';
import {
  McpEvent,
  McpModule,
  McpPrompt,
  McpResource,
  McpServer,
  McpTool,
  McpTools,
} from 'nest-mcp-server';
import { z } from 'zod';

export const built: string[] = [];

class SearchDto {
  @IsString() text!: string;
  @IsOptional() @IsInt() @Max(100) limit?: number;
}

@Injectable()
class Database {
  constructor() {
    built.push('Database');
  }
}

@Injectable()
class EndpointGuard {
  constructor() {
    built.push('EndpointGuard');
  }
  canActivate = () => true;
}

@Injectable()
class Shop {
  constructor(readonly database: Database) {
    built.push('Shop');
  }

  @McpTool({
    description: 'Finds products.',
    aliases: ['lookup'],
    scopes: ['shop:read'],
    toolset: 'catalog',
    annotations: { readOnlyHint: true },
  })
  search(_input: SearchDto) {}

  @McpTool({ visible: () => false, input: z.object({ code: z.string().regex(/^(?!x)/) }) })
  audit() {}

  @McpResource({ uri: 'shop://items/{id}', description: 'One <b>item</b>.' })
  item() {}

  @McpResource({ uri: 'shop://hours' })
  hours() {}

  @McpPrompt({ input: z.object({ tone: z.enum(['warm', 'a|b']) }) })
  greet() {}

  @McpEvent({ name: 'sold', description: 'A sale.', payload: z.object({ id: z.number() }) })
  sold() {
    return true;
  }
}

@McpTools()
@Controller('carts')
class CartsController {
  @Get(':id')
  findOne(@Param('id', ParseIntPipe) _id: number) {}

  @Post()
  create(@Body() _body: SearchDto) {}
}

@Module({
  providers: [
    Database,
    Shop,
    { provide: APP_GUARD, useFactory: () => (built.push('guard'), { canActivate: () => true }) },
  ],
  controllers: [CartsController],
})
export class ShopModule {
  configure(consumer) {
    consumer.apply((_request, _response, next) => next()).forRoutes(CartsController);
  }
}

export const OPTIONS = {
  name: 'shop',
  version: '2.0.0',
  description: 'A small shop.',
  auth: false as const,
  decorators: [UseGuards(EndpointGuard)],
};

@Module({ imports: [McpModule.forRoot(OPTIONS), ShopModule] })
export class AppModule {}

export async function appWithManyTools() {
  const app = await NestFactory.create(AppModule, { logger: false });
  for (let number = 0; number < 130; number++) {
    app.get(McpServer).addTool({ name: `tool_${number}`, description: 'One of many.' }, () => '');
  }
  return app;
}

@Injectable()
class Settings {
  constructor(@Inject('VERSION') readonly version: string) {
    built.push('Settings');
  }
}

@Module({
  providers: [Settings, { provide: 'VERSION', useFactory: async () => '3.0.0' }],
  exports: [Settings],
})
class SettingsModule {}

@Module({
  imports: [
    McpModule.forRootAsync({
      imports: [SettingsModule],
      inject: [Settings],
      useFactory: ({ version }: Settings) => ({ ...OPTIONS, version }),
    }),
    ShopModule,
  ],
})
export class AsyncAppModule {}
