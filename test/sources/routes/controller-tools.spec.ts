import {
  Body,
  ConflictException,
  Controller,
  type ControllerOptions,
  Delete,
  Get,
  Injectable,
  Post,
  Render,
  SetMetadata,
  ValidationPipe,
} from '@nestjs/common';
import { Test } from '@nestjs/testing';
import { ApiExcludeController, ApiExcludeEndpoint, ApiProperty } from '@nestjs/swagger';
import { IsString } from 'class-validator';
import { McpModule, McpTool, McpTools, type McpToolsOptions } from 'nest-mcp-server';
import { createTestClient } from 'nest-mcp-server/testing';
import { z } from 'zod';
import { as, auth } from '../../auth/tokens.js';
import { type AppSetup, type RunningApp, startApp } from '../../support/app.js';
import { textOf, Wire } from '../../support/wire.js';
import { binding, mark } from './middleware.fixture.js';

function users(options?: McpToolsOptions, path: string | ControllerOptions = 'users') {
  @McpTools(options)
  @Controller(typeof path === 'string' ? { path } : path)
  class UsersController {
    @Get()
    findAll() {}

    @Post()
    importCSVFile() {}

    @Delete()
    remove() {}

    notARoute() {}
  }
  return UsersController;
}

let app: RunningApp | undefined;
afterEach(() => app?.close());

async function boot(setup: AppSetup) {
  app = await startApp(setup);
  return new Wire(app.url, 'modern');
}

const namesIn = async (wire: Wire, headers?: object) =>
  (await wire.request('tools/list', {}, { headers })).result.tools.map(({ name }) => name);

describe('@McpTools()', () => {
  it.each<[McpToolsOptions, string[]]>([
    [{}, ['users_find_all', 'users_import_csv_file', 'users_remove']],
    [{ prefix: 'staff', except: ['importCSVFile'] }, ['staff_find_all', 'staff_remove']],
    [{ prefix: '', only: ['remove'] }, ['remove']],
    [{ readOnly: true }, ['users_find_all']],
  ])('with %j exposes %j', async (options, names) => {
    expect(await namesIn(await boot({ controllers: [users(options)] }))).toEqual(names);
  });

  it.each<[any, string]>([
    [{ except: ['delete'] }, 'names "delete", which is none of its routes'],
    [{ only: ['notARoute'] }, 'Use one of: findAll, importCSVFile, remove.'],
    [{ readonly: true }, '"readonly" is not an option'],
    [{ prefix: 'a b' }, '"prefix" must be'],
  ])('fails the boot with %j', async (options, why) => {
    await expect(boot({ controllers: [users(options)] })).rejects.toThrow(why);
  });

  it('fails the boot on a provider, and on a class whose name was minified', async () => {
    await expect(boot({ providers: [users()] })).rejects.toThrow("among a module's controllers");
    const minified = Object.defineProperty(users(), 'name', { value: 't' });
    await expect(boot({ controllers: [minified] })).rejects.toThrow('Give @McpTools() a "prefix"');
  });

  const named = (name: string, options?: McpToolsOptions) =>
    Object.defineProperty(users(options, 'admin'), 'name', { value: name });

  it.each(['UsersController', 'UsersController2', 'UsersController$1', '_UsersController'])(
    'fails the boot for a namesake called %s, until it has a prefix',
    async (name) => {
      await expect(boot({ controllers: [users(), named(name)] })).rejects.toThrow(
        /a class name that UsersController of \w+ has too. Give @McpTools\(\) a "prefix"/,
      );
      const only = ['remove'];
      const wire = await boot({
        controllers: [users({ only }), named(name, { only, prefix: 'admin' })],
      });
      expect(await namesIn(wire)).toEqual(['users_remove', 'admin_remove']);
    },
  );

  it('fails the boot for derived names that clash, and suggests another', async () => {
    await expect(
      boot({ controllers: [users(), named('Users', { only: ['remove'] })] }),
    ).rejects.toThrow(
      'Users.remove: the tool "users_remove" is also declared by UsersController.remove. Rename it with @McpTool({ name: \'users_2_remove\' })',
    );
  });

  it('leaves out what Swagger hides or what handles credentials, unless it is named', async () => {
    @McpTools()
    @Controller('auth')
    class AuthController {
      @Post('session') create() {}
      @Get('google/callback') google() {}
      @Get(':provider') auth() {}
      @Get('me') me() {}
      @McpTool() @Post('sign-out') signOut() {}
    }
    @McpTools()
    @Controller('people')
    class PeopleController {
      @Post('enter') logIn() {}
      @Post(':id/reset-password') reset() {}
      @Get('api-token') show() {}
      @ApiExcludeEndpoint() @Get('debug') debug() {}
      @ApiExcludeEndpoint(false) @Get('login-history') history() {}
      @Post('cache/refresh') refresh() {}
      @Post('invitations/:token') accept() {}
    }
    @McpTools({ only: ['login'] })
    @Controller('kiosk')
    class KioskController {
      @Post() login() {}
    }
    const hidden = users();
    ApiExcludeController()(hidden);
    const wire = await boot({
      controllers: [AuthController, PeopleController, KioskController, hidden],
    });
    expect(await namesIn(wire)).toEqual([
      'auth_me',
      'auth_sign_out',
      'people_history',
      'people_refresh',
      'people_accept',
      'kiosk_login',
    ]);
    expect(app!.logs.filter((line) => line.includes('left out'))).toEqual([
      expect.stringMatching(
        /AuthController: create, google, auth\n- PeopleController: logIn, reset, show, debug\n- UsersController: findAll/,
      ),
    ]);
  });

  it('leaves out the other usual ways to a credential', async () => {
    @McpTools({ prefix: '' })
    @Controller()
    class ShopController {
      @Post('v1/sessions') open() {}
      @Get('users/me/api-key') show() {}
      @Get('users/refresh') renew() {}
      @Post('users/forgot') mail() {}
      @Post('change-pwd') change() {}
      @Get('sessions') list() {}
      @Delete('sessions/:id') end() {}
      @Post('chat/sessions') chat() {}
    }
    expect(await namesIn(await boot({ controllers: [ShopController] }))).toEqual([
      'list',
      'end',
      'chat',
    ]);
  });

  it("gives each tool its hints, its title, the class's options and the plugin's summary", async () => {
    @McpTools({ annotations: { openWorldHint: false }, fields: true })
    @Controller('cars')
    class CarsController {
      static _OPENAPI_METADATA_FACTORY = () => ({ list: { summary: 'Lists cars.' } });

      @McpTool({ title: 'Cars' }) @Get() list() {}
      @McpTool({ annotations: { openWorldHint: true }, fields: false }) @Delete() remove() {}
      @McpTool({ annotations: { readOnlyHint: false } }) @Get('wash') wash() {}
    }
    const wire = await boot({ controllers: [CarsController] });
    const { tools } = (await wire.request('tools/list')).result;
    expect(tools.map(({ annotations }) => annotations)).toEqual([
      { title: 'Cars', readOnlyHint: true, destructiveHint: false, openWorldHint: false },
      { readOnlyHint: false, destructiveHint: true, idempotentHint: true, openWorldHint: true },
      { readOnlyHint: false, openWorldHint: false },
    ]);
    expect(tools.map(({ inputSchema }) => 'fields' in inputSchema.properties)).toEqual([
      true,
      false,
      true,
    ]);
    expect(tools[0].description).toBe('Lists cars.');
  });

  it('cuts names to the length that model APIs take, and keeps them distinct', async () => {
    @McpTools()
    @Controller()
    class OrganizationMembershipInvitationsController {
      @Get('day') findAllThatExpireWithinTheNextDay() {}
      @Get('week') findAllThatExpireWithinTheNextWeek() {}
    }
    const wire = await boot({ controllers: [OrganizationMembershipInvitationsController] });
    expect(await namesIn(wire)).toEqual([
      'organization_membership_invitations_find_all_that_expir_105b7b13',
      'organization_membership_invitations_find_all_that_expir_92f535e5',
    ]);
  });

  it('does not expose the routes of a subclass', async () => {
    @Controller('admin')
    class AdminController extends users() {}
    const wire = await boot({ controllers: [AdminController, users({ only: ['remove'] })] });
    expect(await namesIn(wire)).toEqual(['users_remove']);
  });

  it("lets @McpTool() refine a tool, and add to the controller's demands", async () => {
    @McpTools({ scopes: ['read'], visible: (principal) => principal?.subject !== 'bob' })
    @Controller('bills')
    class BillsController {
      @McpTool({ description: 'Pays.', scopes: ['pay'], visible: () => true })
      @Post()
      payAll() {}

      @McpTool({ name: 'bills' })
      @Get()
      list() {}
    }
    const wire = await boot({ controllers: [BillsController], options: { auth: auth() } });
    const pay = async (...scopes: string[]) =>
      (await wire.call('bills_pay_all', {}, { headers: as('ann', scopes) })).status;
    expect(await namesIn(wire, as('ann'))).toEqual(['bills_pay_all', 'bills']);
    expect(await namesIn(wire, as('bob'))).toEqual([]);
    expect([await pay('pay'), await pay('read'), await pay('read', 'pay')]).toEqual([
      403, 403, 200,
    ]);
  });

  it('makes each controller a toolset, unless it names another', async () => {
    const only = ['remove'];
    await boot({
      controllers: [
        users({ only }),
        users({ only, prefix: 'staff' }),
        users({ only, prefix: 'guests', toolset: 'users' }),
      ],
    });
    const wire = new Wire(`${app!.url}?toolsets=users`, 'modern');
    expect(await namesIn(wire)).toEqual(['users_remove', 'guests_remove']);
  });

  it('opens only the property whose Swagger keywords are no JSON Schema', async () => {
    class Odd {
      @ApiProperty({ pattern: '(' }) @IsString() code!: string;
      @IsString() name!: string;
      unmarked?: string;
    }
    @McpTools()
    @Controller()
    class OddController {
      @Post()
      add(@Body(new ValidationPipe({ whitelist: true })) _odd: Odd) {}
    }
    const wire = await boot({ controllers: [OddController] });
    const [{ inputSchema }] = (await wire.request('tools/list')).result.tools;
    expect(inputSchema.properties).toEqual({ code: {}, name: { type: 'string' } });
    expect(app!.logs.join('\n')).toContain('OddController.add: its "code" has no valid schema');
    // With `whitelist`, REST drops it too.
    expect(app!.logs.join('\n')).not.toContain('Odd.unmarked');
  });
});

describe('the boot', () => {
  it('reports all mistakes in one error, with a free name for each clash', async () => {
    @McpTools()
    @Controller('links')
    class LinksController {
      @McpTool()
      @Get()
      @Render('page')
      follow() {}
    }
    @Injectable()
    class ReportsService {
      @McpTool()
      untyped(_input: object) {}

      @McpTool({ timeoutMs: 0 })
      hasty() {}

      @McpTool({ name: 'users_remove' })
      clear() {}
    }
    const { message } = await boot({
      controllers: [
        users(),
        users({ only: ['findAll'], prefix: 'users' }, 'admin/users'),
        LinksController,
      ],
      providers: [ReportsService],
    }).catch((error) => error);
    expect(message.split('\n')).toEqual([
      'McpModule found 5 mistakes:',
      expect.stringContaining('ReportsService.untyped: its input has no class'),
      expect.stringMatching(/LinksController\.follow: .*guards and middleware stay behind/),
      expect.stringMatching(
        /UsersController\.remove: .* by ReportsService\.clear\. Rename it with/,
      ),
      expect.stringMatching(/name: 'users_2_find_all'.*a "prefix"/),
      expect.stringContaining('ReportsService.hasty: "timeoutMs"'),
    ]);
  });

  it.each([
    ['websockets:message_mapping', "a gateway's handler"],
    ['microservices:pattern', "a microservice's handler"],
  ])('does not blame @Body() on a method with %s', async (key, kind) => {
    @Injectable()
    class Handlers {
      // `@MessageBody()` and `@Payload()` record a parameter just as `@Body()` does.
      @McpTool()
      @SetMetadata(key, 'x')
      find(@Body() _id: string) {}
    }
    const { message } = await boot({ providers: [Handlers] }).catch((error) => error);
    expect(message).toContain(`Handlers.find: it is ${kind}`);
    expect(message).not.toContain('@Body()');
  });
});

describe("a provider's tool", () => {
  @Injectable()
  class SignupService {
    @McpTool({ input: z.object({ on: z.coerce.date() }) })
    signUp({ on }: { on: Date }) {
      if (on.getUTCFullYear() > 2000) return on.getUTCFullYear();
      throw new ConflictException({ message: 'Too early', errors: { on: 'past' } });
    }
  }

  it('takes a coerced date, and fails with the details of an exception', async () => {
    const wire = await boot({ providers: [SignupService] });
    const signUp = async (on: string) => textOf((await wire.call('signUp', { on })).result);
    expect(await signUp('2030-01-01T00:00:00Z')).toBe('2030');
    expect(await signUp('1999-01-01T00:00:00Z')).toBe('Too early {"errors":{"on":"past"}}');
  });

  it('still fails the boot for a date that no JSON can pass for', async () => {
    @Injectable()
    class StrictService {
      @McpTool({ input: z.object({ from: z.coerce.date(), to: z.date() }) })
      book() {}
    }
    await expect(boot({ providers: [StrictService] })).rejects.toThrow('has no JSON Schema');
  });

  it("works with no HTTP application, where a route's tool says what it needs", async () => {
    const module = await Test.createTestingModule({
      imports: [
        McpModule.forRoot({ name: 'test', version: '1.0.0' }),
        binding((consumer) => consumer.apply(mark('log')).forRoutes('*')),
      ],
      controllers: [users()],
      providers: [SignupService],
    }).compile();
    const client = await createTestClient(module);
    const tools = await client.listTools();
    const failure = await client.callTool('users_find_all').catch((error) => error);
    const year = await client.callTool('signUp', { on: '2030-01-01T00:00:00Z' });
    await module.close();
    expect(year.text).toBe('2030');
    expect(tools.map(({ name }) => name)).toContain('users_find_all');
    expect(failure.message).toContain('module.createNestApplication()');
  });
});
