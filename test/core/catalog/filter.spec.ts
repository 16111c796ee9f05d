import { APP_GUARD } from '@nestjs/core';
import { McpTool } from 'nest-mcp-server';
import { type RunningApp, startApp } from '../../support/app.js';
import { textOf, Wire } from '../../support/wire.js';
import { CLIENTS, namesOf, useClients } from './clients.js';
import {
  counted,
  CountingGuard,
  loggedInAs,
  LoginGuard,
  Roles,
  RolesGuard,
} from './roles.fixture.js';

class Reports {
  @McpTool({ annotations: { readOnlyHint: true }, toolset: 'reports' }) basic() {
    return 'basic';
  }
  @McpTool({ meta: { plan: 'pro' } }) forecast() {
    return 'forecast';
  }
  @McpTool({ meta: { plan: 'pro' } }) @Roles('admin') export_all() {}
}

const byPlan = async (ctx) => {
  const isPro = await Promise.resolve(ctx.request.user.id === 'pro');
  return ({ meta }) => isPro || meta?.plan !== 'pro';
};
const filter = jest.fn<any, any>();

let app: RunningApp;
beforeAll(async () => {
  const guards = [CountingGuard, LoginGuard, RolesGuard];
  app = await startApp({
    options: { filter },
    providers: [Reports, ...guards.map((useClass) => ({ provide: APP_GUARD, useClass }))],
  });
});
afterAll(() => app.close());
beforeEach(() => {
  filter.mockReset().mockImplementation(byPlan);
  counted.length = 0;
});

const wire = (headers: object) => new Wire(app.url, 'modern', { headers: { ...headers } });

describe.each(CLIENTS)('with %s', (_name, make) => {
  const open = useClients(make);

  it("the filter sees whom the app's own guard logged in, in lists and calls", async () => {
    const [free, pro] = [
      await open(app.url, loggedInAs('ann')),
      await open(app.url, loggedInAs('pro')),
    ];
    expect(namesOf(await free.listTools())).toEqual(['basic']);
    expect(namesOf(await pro.listTools())).toEqual(['basic', 'forecast', 'export_all']);
    expect(textOf(await pro.callTool({ name: 'forecast' }))).toBe('forecast');
    await expect(free.callTool({ name: 'forecast' })).rejects.toThrow('Unknown tool');
  });
});

it('the filter and each global guard run once for a call, and once for a list', async () => {
  await wire(loggedInAs('pro')).call('forecast');
  await wire(loggedInAs('pro')).request('tools/list');
  expect(counted).toEqual(['forecast', 'handle']);
  expect(filter).toHaveBeenCalledTimes(2);
});

it("a guard's refusal does not give away a tool that the filter hides", async () => {
  expect((await wire(loggedInAs('pro')).call('export_all')).status).toBe(403);
  const { status, error } = await wire(loggedInAs('ann')).call('export_all');
  expect([status, error.message]).toEqual([200, 'Unknown tool: "export_all".']);
});

it('the filter does not run for a caller who is not logged in, nor for a notification', async () => {
  for (const name of ['basic', 'absent']) expect((await wire({}).call(name)).status).toBe(401);
  const cancelled = { method: 'notifications/cancelled', params: { requestId: 1 } };
  expect((await wire(loggedInAs('ann')).post(cancelled)).status).toBe(202);
  expect(filter).not.toHaveBeenCalled();
});

it('the filter is told the kind, name, toolset, annotations and meta', async () => {
  const test = jest.fn(() => true);
  filter.mockReturnValue(test);
  await wire(loggedInAs('ann')).call('basic');
  expect(test).toHaveBeenCalledWith({
    kind: 'tool',
    name: 'basic',
    toolset: 'reports',
    annotations: { readOnlyHint: true },
  });
});

it.each([
  ['rejects', () => Promise.reject(new Error('the database is down'))],
  ['gives no function', () => true],
  ['gives a function that throws', () => () => JSON.parse('the database')],
  ['gives an asynchronous function', () => async () => false],
])('a filter that %s fails the request, and is logged', async (_how, faulty) => {
  filter.mockImplementation(faulty);
  const ann = wire(loggedInAs('ann'));
  for (const { result, error } of [await ann.call('basic'), await ann.request('tools/list')]) {
    expect(result).toBeUndefined();
    const [, reference] = /^The request failed on the server. Reference: (.+)\.$/.exec(
      error.message,
    )!;
    expect(app.logs.join()).toContain(`The "filter" failed (reference ${reference})`);
  }
});
