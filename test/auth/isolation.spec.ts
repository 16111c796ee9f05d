import {
  type CanActivate,
  type ExecutionContext,
  Global,
  Inject,
  Injectable,
  Module,
  Scope,
  UseGuards,
} from '@nestjs/common';
import { APP_GUARD, REQUEST } from '@nestjs/core';
import { McpContext, McpPrompt, McpResource, McpTool } from 'nest-mcp-server';
import { AsyncLocalStorage } from 'node:async_hooks';
import { ADAPTERS_AND_ERAS, type AppSetup, type RunningApp, startApp } from '../support/app.js';
import { textOf, Wire } from '../support/wire.js';
import { TaskClient } from '../extensions/tasks/client.js';

const tenants = new AsyncLocalStorage<string>();

/** What the code that calls it has been left with. */
const seenBy = (ctx: McpContext) => `${(ctx.request?.user as any)?.id}/${tenants.getStore()}`;
const item = (ctx: McpContext) => [{ uri: 'seen://item', name: seenBy(ctx) }];

function logsIn(id: string, verdict = true): CanActivate {
  return {
    canActivate(context) {
      context.switchToHttp().getRequest().user = { id };
      tenants.enterWith(id);
      return verdict;
    },
  };
}

@Injectable({ scope: Scope.REQUEST })
class ScopedGuard implements CanActivate {
  constructor(@Inject(REQUEST) private readonly request: any) {}

  canActivate() {
    this.request.user = { id: this.request.headers['x-user'] };
    tenants.enterWith(this.request.headers['x-user']);
    return true;
  }
}

@Injectable({ scope: Scope.REQUEST })
class Notes {
  text = 'blank';
}

@Injectable()
class NotingGuard implements CanActivate {
  constructor(private readonly notes: Notes) {}

  canActivate() {
    this.notes.text = 'noted';
    return true;
  }
}

@Injectable()
class NoteReader {
  constructor(private readonly notes: Notes) {}

  @McpResource({ uri: 'notes://{id}', list: 'list' })
  read() {
    return this.notes.text;
  }

  list() {
    return [{ uri: 'notes://1', name: this.notes.text }];
  }
}

let app: RunningApp;
afterEach(() => app.close());

describe.each(ADAPTERS_AND_ERAS)('on %s, in the %s era', (adapter, era) => {
  async function connect(setup: AppSetup) {
    app = await startApp({ adapter, ...setup });
    return Wire.connect(app.url, era, { headers: { 'x-user': 'ann' } });
  }
  const listed = async (wire: Wire) =>
    (await wire.request('resources/list')).result.resources.map(({ name }) => name);

  it.each([
    ['passes', true, ['first/first']],
    ['refuses', false, []],
  ])("a template's guard that %s leaves nothing to the next template", async (_, verdict, own) => {
    @Injectable()
    class Templates {
      @UseGuards(logsIn('first', verdict))
      @McpResource({ uri: 'first://{id}', list: item })
      first() {}

      @McpResource({ uri: 'open://{id}', list: item })
      open() {}

      @UseGuards({ canActivate: () => true })
      @McpResource({ uri: 'guarded://{id}', list: item })
      guarded() {}
    }
    const wire = await connect({ providers: [Templates] });
    expect(await listed(wire)).toEqual([...own, 'undefined/undefined', 'undefined/undefined']);
  });

  it("a template's guard leaves nothing in the next one's request-scoped providers", async () => {
    @Injectable()
    class First {
      @UseGuards(NotingGuard)
      @McpResource({ uri: 'first://{id}', list: () => [] })
      first() {}
    }
    expect(await listed(await connect({ providers: [First, Notes, NoteReader] }))).toEqual([
      'blank',
    ]);
  });

  it("nor does it where the endpoint's own guard has opened the request's scope", async () => {
    @Injectable()
    class First {
      @UseGuards(NotingGuard)
      @McpResource({ uri: 'first://{id}', list: () => [] })
      first() {}
    }
    const options = { decorators: [UseGuards(ScopedGuard)] };
    expect(await listed(await connect({ options, providers: [First, Notes, NoteReader] }))).toEqual(
      ['blank'],
    );
  });

  it("what the endpoint's own guards leave reaches a list callback, as it does a read", async () => {
    @Injectable()
    class Templates {
      @McpResource({ uri: 'open://{id}', list: item })
      open() {}
    }
    @Module({ providers: [Notes], exports: [Notes] })
    @Global()
    class NotesModule {}
    const wire = await connect({
      options: { decorators: [UseGuards(logsIn('ann'), NotingGuard)] },
      imports: [NotesModule],
      providers: [Templates, NoteReader],
    });
    const { result } = await wire.request('resources/read', { uri: 'notes://1' });
    expect([result.contents[0].text, await listed(wire)]).toEqual(['noted', ['ann/ann', 'noted']]);
  });

  it("a request-scoped guard's store reaches every handler, callback and `around`", async () => {
    const complete = { id: (_value, _others, ctx) => [seenBy(ctx)] };
    @Injectable()
    @UseGuards(ScopedGuard)
    class Entries {
      @McpTool()
      tool(ctx: McpContext) {
        return seenBy(ctx);
      }

      @McpPrompt()
      prompt(ctx: McpContext) {
        return seenBy(ctx);
      }

      @McpResource({ uri: 'seen://{id}', list: item, complete })
      read(ctx: McpContext) {
        return seenBy(ctx);
      }
    }
    const inAround: string[] = [];
    const around = (ctx, next) => (inAround.push(seenBy(ctx)), next());
    const wire = await connect({ providers: [Entries], options: { around } });
    const ref = { type: 'ref/resource', uri: 'seen://{id}' };
    const seen = [
      textOf((await wire.call('tool')).result),
      (await wire.request('prompts/get', { name: 'prompt' })).result.messages[0].content.text,
      (await wire.request('resources/read', { uri: 'seen://1' })).result.contents[0].text,
      (await wire.request('completion/complete', { ref, argument: { name: 'id', value: '' } }))
        .result.completion.values[0],
      ...(await listed(wire)),
    ];
    expect(seen).toEqual(Array(5).fill('ann/ann'));
    expect(inAround).toEqual(seen);
  });
});

it('the guards of two resources on one listen stream start from the same state', async () => {
  const seen: unknown[] = [];
  const watching = (id: string): CanActivate => ({
    canActivate(context) {
      seen.push([context.switchToHttp().getRequest().user, tenants.getStore()]);
      return logsIn(id).canActivate(context);
    },
  });
  @Injectable()
  class Resources {
    @UseGuards(watching('a'))
    @McpResource({ uri: 'a://1' })
    a() {}

    @UseGuards(watching('b'))
    @McpResource({ uri: 'b://1' })
    b() {}
  }
  app = await startApp({ providers: [Resources], options: { onListen: true } });
  const stream = await new TaskClient(app.url).listen({
    resourceSubscriptions: ['a://1', 'b://1'],
  });
  stream.drop();
  // Each runs for the request, and again for the read that checks the subscriber.
  expect(seen).toEqual(Array(4).fill([undefined, undefined]));
});

it("the guard that finds a session's owner leaves nothing to a public tool", async () => {
  @Injectable({ scope: Scope.REQUEST })
  class LoginGuard extends ScopedGuard {
    constructor(@Inject(REQUEST) request: any) {
      super(request);
    }

    override canActivate(context?: ExecutionContext) {
      return context!.getHandler().name === 'open' || super.canActivate();
    }
  }
  @Injectable()
  class Tools {
    @McpTool()
    open(ctx: McpContext) {
      return seenBy(ctx);
    }
  }
  app = await startApp({ providers: [Tools, { provide: APP_GUARD, useClass: LoginGuard }] });
  const wire = await Wire.connect(app.url, 'legacy', { headers: { 'x-user': 'ann' } });
  expect(textOf((await wire.call('open')).result)).toBe('undefined/undefined');
  expect((await wire.call('open', {}, { headers: { 'x-user': 'bob' } })).status).toBe(404);
});

describe("a task whose login guard is its tool's own", () => {
  const admins: CanActivate = {
    canActivate(context) {
      const request = context.switchToHttp().getRequest();
      request.user = { id: request.headers['x-user'] };
      return request.headers['x-admin'] === 'yes';
    },
  };
  @Injectable()
  class Tools {
    @UseGuards(ScopedGuard)
    @McpTool({ task: 'required' })
    report() {
      return 'done';
    }

    @UseGuards(admins)
    @McpTool({ task: 'required' })
    audit() {
      return 'done';
    }
  }
  const as = (headers: object) => {
    const client = new TaskClient(app.url);
    Object.assign(client.options.headers!, headers);
    return client;
  };

  it("is found by the store that a request-scoped guard enters, and is not another's", async () => {
    app = await startApp({ providers: [Tools], options: { callerOf: () => tenants.getStore() } });
    const taskId = await as({ 'x-user': 'ann' }).start('report');
    expect(await as({ 'x-user': 'ann' }).resultOf(taskId)).toBe('done');
    expect((await as({ 'x-user': 'bob' }).task(taskId)).error.message).toContain('Unknown task');
  });

  it("is not opened by another tool's guard on the same listen stream", async () => {
    app = await startApp({ providers: [Tools] });
    const admin = as({ 'x-user': 'ann', 'x-admin': 'yes' });
    const taskIds = [await admin.start('report'), await admin.start('audit')];
    const stream = await as({ 'x-user': 'ann' }).listen({ taskIds });
    stream.drop();
    expect(stream.acknowledged).toEqual({ taskIds: [taskIds[0]] });
  });
});
