import { Controller, Get, Post, SetMetadata } from '@nestjs/common';
import { ApiOkResponse, ApiProperty } from '@nestjs/swagger';
import { McpTool } from 'nest-mcp-server';
import { as, auth } from '../../auth/tokens.js';
import { ADAPTERS, ERAS, type RunningApp, startApp } from '../../support/app.js';
import { connect, officialClient } from '../../support/clients.js';
import { textOf, Wire } from '../../support/wire.js';
import { LoginGuard, NotesModule, NotesService } from './notes.fixture.js';
import { dataOf, rest } from './rest.js';

describe.each(ADAPTERS)('a CRUD controller on %s', (adapter) => {
  let app: RunningApp;
  let service: NotesService;

  beforeAll(async () => {
    // The app's own enhancers apply to a route, whatever this option says.
    app = await startApp({ adapter, imports: [NotesModule], options: { globalEnhancers: [] } });
    service = app.app.get(NotesService);
  });
  afterAll(() => app.close());

  describe.each(ERAS)('in the %s era', (era) => {
    /** Does the same over REST and as a tool, each from the same notes. */
    async function both(user, line, body, name, args) {
      const headers = user ? { 'x-user': user } : {};
      service.reset();
      const route = await rest(app, line, body, headers);
      const afterRoute = structuredClone(service.notes);
      service.reset();
      const tool = await (await Wire.connect(app.url, era, { headers })).call(name, args);
      expect(structuredClone(service.notes)).toEqual(afterRoute);
      return { route, tool };
    }

    it.each([
      ['ann', 'GET /notes', undefined, 'findAll', {}],
      ['ann', 'GET /notes?limit=1', undefined, 'findAll', { limit: 1 }],
      ['ann', 'GET /notes/1', undefined, 'findOne', { id: '1' }],
      ['auditor', 'GET /notes/2', undefined, 'findOne', { id: '2' }],
      ['ann', 'POST /notes', { title: 'T', text: 'x' }, 'create', { title: 'T', text: 'x' }],
      ['ann', 'PATCH /notes/1', { text: 'y' }, 'update', { id: 1, text: 'y' }],
      ['ann', 'DELETE /notes/3', undefined, 'remove', { id: 3 }],
    ])('gives %s the same data for %s %j', async (...row) => {
      const { route, tool } = await both(...row);
      expect(route.status).toBeLessThan(300);
      expect(dataOf(tool)).toEqual(route.data);
    });

    it('refuses a property that REST strips in silence', async () => {
      const body = { owner: 'bob' };
      const { route, tool } = await both('ann', 'PATCH /notes/1', body, 'update', {
        id: 1,
        ...body,
      });
      expect([route.status, tool.result.isError]).toEqual([200, true]);
      expect(textOf(tool.result)).toContain('owner: is not a known property');
    });

    it.each([
      [401, undefined, 'GET /notes', undefined, 'findAll', {}],
      [403, 'ann', 'GET /notes/2', undefined, 'findOne', { id: '2' }],
      [403, 'ann', 'PATCH /notes/2', { title: 'Mine' }, 'update', { id: 2, title: 'Mine' }],
      [403, 'ann', 'PATCH /notes/2', { title: 7 }, 'update', { id: 2, title: 7 }],
      [403, 'ann', 'DELETE /notes/2', undefined, 'remove', { id: '2' }],
      [403, 'auditor', 'DELETE /notes/2', undefined, 'remove', { id: 2 }],
    ])("gives a guard's %i to %s for %s %j", async (status, ...row) => {
      const { route, tool } = await both(...row);
      expect([route.status, tool.status]).toEqual([status, status]);
      expect(tool.error.message).toBe(route.data.message);
    });

    it.each([
      [404, 'GET /notes/9', undefined, 'findOne', { id: '9' }, 'There is no note 9'],
      [400, 'POST /notes', { title: 'reserved' }, 'create', { title: 'reserved' }, 'is reserved'],
      [400, 'POST /notes', {}, 'create', {}, 'title: is required'],
      [400, 'PATCH /notes/1', { title: 7 }, 'update', { id: 1, title: 7 }, 'title: must be a str'],
      [400, 'DELETE /notes/two', undefined, 'remove', { id: 'two' }, 'id: must be an integer'],
    ])(
      'fails as a tool where REST has %i for %s %j',
      async (status, line, body, name, args, why) => {
        const { route, tool } = await both('ann', line, body, name, args);
        expect(route.status).toBe(status);
        expect(tool.result.isError).toBe(true);
        expect(textOf(tool.result)).toContain(why);
      },
    );

    it('transforms once each way for the official client', async () => {
      service.reset();
      const requestInit = { headers: { 'x-user': 'ann' } };
      const client = await connect(officialClient(era), app.url, { requestInit });
      await client.listTools();
      const made = await client.callTool({ name: 'create', arguments: { title: 'T', text: 'x' } });
      const all = await client.callTool({ name: 'findAll', arguments: {} });
      await client.close();
      const createdAt = '1970-01-01T00:00:00.000Z';
      const note = { id: 4, title: '# T', text: '> x', owner: 'ann', createdAt };
      expect(JSON.parse(textOf(made))).toEqual(note);
      const list = [expect.objectContaining({ text: null }), expect.anything(), note];
      expect(JSON.parse(textOf(all))).toEqual(list);
    });
  });

  it('lists the decorated routes alone, as their pipes, verbs and Swagger describe them', async () => {
    const { result } = await new Wire(app.url, 'modern').request('tools/list');
    const tools = Object.fromEntries(result.tools.map((tool) => [tool.name, tool]));
    expect(Object.keys(tools)).toEqual(['create', 'findAll', 'findOne', 'update', 'remove']);
    expect(tools.create.description).toBe('Writes a note\n\nIt belongs to the caller.');
    expect(tools.findAll.inputSchema).toEqual({
      type: 'object',
      properties: { limit: { type: 'integer', default: 10, description: 'At most so many' } },
    });
    expect(tools.findOne).toMatchObject({
      annotations: { readOnlyHint: true, destructiveHint: false },
      inputSchema: { properties: { id: { type: 'string', description: "The note's number" } } },
    });
    expect(tools.update.inputSchema).toEqual({
      type: 'object',
      properties: {
        id: { type: 'integer' },
        title: { type: 'string', maxLength: 20, description: 'A short heading' },
        text: { type: 'string' },
      },
      required: ['id'],
    });
    expect(tools.remove).toMatchObject({
      description: 'DELETE /notes/:id',
      annotations: { readOnlyHint: false, destructiveHint: true },
    });
    expect(result.tools.filter(({ outputSchema }) => outputSchema)).toEqual([]);
  });

  it.each([
    ['', 'must not be empty'],
    ['.', 'must not be empty, "." or ".."'],
    ['..', 'must not be empty, "." or ".."'],
    ['export', 'must not lead to another route'],
  ])('refuses the id %j, which no URL brings to that handler', async (id, why) => {
    const wire = new Wire(app.url, 'modern', { headers: { 'x-user': 'ann' } });
    const { result } = await wire.call('findOne', { id });
    expect(result.isError).toBe(true);
    expect(textOf(result)).toContain(`id: ${why}`);
  });
});

it.each(ADAPTERS)('opens only the public routes to an anonymous caller on %s', async (adapter) => {
  @Controller('status')
  class StatusController {
    @McpTool()
    @Get()
    @SetMetadata('public', true)
    status() {}
  }
  const app = await startApp({
    adapter,
    imports: [NotesModule],
    controllers: [StatusController],
    options: { auth: auth({ anonymous: true, replacesGuards: [LoginGuard] }) },
  });
  const statuses: number[][] = [];
  for (const era of ERAS) {
    const wire = new Wire(app.url, era);
    const answers = [
      await wire.call('status'),
      await wire.call('findOne', { id: '9' }),
      await wire.call('findOne', { id: '9' }, { headers: as('ann') }),
    ];
    statuses.push(answers.map(({ status }) => status));
  }
  await app.close();
  expect(statuses).toEqual(ERAS.map(() => [200, 401, 200]));
});

it.each(ADAPTERS)('gives an answer that Swagger documents wrongly on %s', async (adapter) => {
  class Payment {
    @ApiProperty() amount!: number;
    @ApiProperty() closedAt!: Date;
  }
  @Controller('payments')
  class PaymentsController {
    @McpTool()
    @Post()
    @ApiOkResponse({ type: Payment })
    pay() {
      return { amount: '12.50', closedAt: null };
    }
  }
  const app = await startApp({ adapter, controllers: [PaymentsController] });
  const route = await rest(app, 'POST /payments');
  const answer = await new Wire(app.url, 'modern').call('pay');
  await app.close();
  expect(dataOf(answer)).toEqual(route.data);
  expect(answer.result.structuredContent).toBeUndefined();
  expect(app.logs.filter((line) => line.startsWith('error'))).toEqual([]);
});
