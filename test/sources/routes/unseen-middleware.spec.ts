import {
  Controller,
  Get,
  type INestApplication,
  Injectable,
  type MiddlewareConsumer,
  Module,
  RequestMethod,
  Scope,
  UnauthorizedException,
} from '@nestjs/common';
import { McpTool } from 'nest-mcp-server';
import { ADAPTERS, type RunningApp, startApp } from '../../support/app.js';
import { Wire } from '../../support/wire.js';

@Controller('notes')
class Notes {
  @McpTool()
  @Get()
  list() {
    return 'secret';
  }
}

@Controller('empty')
class WithoutRoutes {}

@Injectable({ scope: Scope.TRANSIENT })
class Transient {
  use(_request: unknown, _response: unknown, next: () => void) {
    next();
  }
}

const pass = (_request: unknown, _response: unknown, next: () => void) => next();
const login = () => {
  throw new UnauthorizedException();
};

/** Simulates a Nest that mounts middleware without passing through what McpModule has patched. */
function bypassPatch(bypasses: (method: RequestMethod) => boolean) {
  return (app: INestApplication) => {
    const adapter: any = app.getHttpAdapter();
    const patched = adapter.createMiddlewareFactory;
    const original = Object.getPrototypeOf(adapter).createMiddlewareFactory;
    adapter.createMiddlewareFactory = (method: RequestMethod) =>
      (bypasses(method) ? original : patched).call(adapter, method);
  };
}

describe.each(ADAPTERS)('middleware on %s', (adapter) => {
  let running: RunningApp | undefined;
  afterEach(() => running?.close());

  async function boot(
    bind: (consumer: MiddlewareConsumer) => unknown,
    configure?: (app: INestApplication) => void,
  ) {
    @Module({ controllers: [Notes, WithoutRoutes] })
    class NotesModule {
      async configure(consumer: MiddlewareConsumer) {
        await bind(consumer);
      }
    }
    running = await startApp({ adapter, imports: [NotesModule], configure });
    return (await Wire.connect(running.url, 'modern')).call('list');
  }

  const UNSEEN = /middleware that McpModule did not see.* applied in NotesModule\./;

  it('fails the boot if none of it was seen', async () => {
    const booting = boot(
      (consumer) => consumer.apply(login).forRoutes(Notes),
      bypassPatch(() => true),
    );
    await expect(booting).rejects.toThrow(UNSEEN);
  });

  it('fails the boot if only some of it was seen', async () => {
    const booting = boot(
      (consumer) => consumer.apply(pass).forRoutes('a', 'b', 'c').apply(login).forRoutes(Notes),
      bypassPatch((method) => method === RequestMethod.GET),
    );
    await expect(booting).rejects.toThrow(UNSEEN);
  });

  it("applies to a route's tool behind another patch that calls ours", async () => {
    const { status } = await boot(
      (consumer) => consumer.apply(login).forRoutes(Notes),
      bypassPatch(() => false),
    );
    expect(status).toBe(401);
  });

  it.each<[string, (consumer: MiddlewareConsumer) => unknown]>([
    ['applies nothing', () => {}],
    ['applies an empty list', (consumer) => consumer.apply().forRoutes('notes')],
    ['names no routes', (consumer) => consumer.apply(login).forRoutes()],
    ['never calls forRoutes()', (consumer) => consumer.apply(login)],
    [
      'names a controller without routes',
      (consumer) => consumer.apply(login).forRoutes(WithoutRoutes),
    ],
    [
      'names routes that overlap',
      (consumer) => consumer.apply(pass, pass).forRoutes('notes/:id', 'notes/1', 'notes/1'),
    ],
    [
      'applies transient middleware',
      (consumer) => consumer.apply(Transient, pass).forRoutes('other'),
    ],
  ])('boots if a module %s', async (_what, bind) => {
    expect((await boot(bind)).status).toBe(200);
  });
});
