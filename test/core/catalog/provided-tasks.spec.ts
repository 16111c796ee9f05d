import { UseGuards } from '@nestjs/common';
import { McpToolProvider } from 'nest-mcp-server';
import { bullmqTasks } from 'nest-mcp-server/bullmq';
import { as, auth } from '../../auth/tokens.js';
import { type RunningApp, startApp } from '../../support/app.js';
import { eventually } from '../../support/eventually.js';
import { describeWith } from '../../support/programs.js';
import { DURABLE, PATIENT, type RunningRedis, startRedis } from '../../support/redis.js';
import { accept, TaskClient } from '../../extensions/tasks/client.js';
import { namesOf } from './clients.js';
import { Roles, RolesGuard } from './roles.fixture.js';

const database = new Map<string, string[]>();
const schema = { type: 'object', properties: {} };

function providersOn(replica: string) {
  class Custom {
    @McpToolProvider({ by: 'tenant' }) @UseGuards(RolesGuard) @Roles('admin') forAdmins() {
      return [{ name: 'export', task: 'required', handler: () => 'everything' }];
    }
    @McpToolProvider({ by: 'tenant' }) forAll({ principal: { tenant } }) {
      return database.get(tenant)!.map((name) => ({
        name,
        task: 'required',
        async handler(_input, ctx) {
          if (name === 'asking') await ctx.elicit('sure', { message: 'Sure?', schema });
          return `${name} of ${tenant} on ${replica}`;
        },
      }));
    }
  }
  return [Custom];
}

describeWith('redis-server', "a tenant's tools on several replicas", () => {
  let redis: RunningRedis;
  let web: RunningApp;
  let worker: RunningApp;
  const clientOf = (tenant: string, at = web) =>
    new TaskClient(at.url, as('ann', [], { tenant }).authorization.slice('Bearer '.length));

  beforeAll(async () => {
    redis = await startRedis(DURABLE);
    const start = (replica: string, works: boolean) => {
      const tasks = bullmqTasks({ connection: redis.url, worker: works, ...PATIENT });
      const options = {
        auth: auth(),
        secret: 's'.repeat(32),
        tasks,
        around: (_ctx, next) => next(),
      };
      return startApp({ providers: providersOn(replica), options });
    };
    [web, worker] = [await start('web', false), await start('worker', true)];
  }, 60_000);
  afterAll(async () => {
    await Promise.all([web.close(), worker.close()]);
    await redis.stop();
  });

  it('a worker that has never seen the tenant runs its task, from the provider that gave the tool', async () => {
    database.set('acme', ['export']);
    const acme = clientOf('acme');
    const id = await acme.start('export');
    expect(await acme.resultOf(id)).toBe('export of acme on worker');
    expect((await clientOf('acme', worker).task(id)).status).toBe('completed');
  });

  it('a task whose tool is removed between its rounds fails, and says so', async () => {
    database.set('bolt', ['asking']);
    const bolt = clientOf('bolt');
    const id = await bolt.start('asking');
    await bolt.until(id, 'input_required');
    database.set('bolt', []);
    await bolt.update(id, { 'sure.1': accept({}) });
    expect((await bolt.until(id, 'failed')).error.message).toContain('The tool was removed');
  });

  it("a notice on one replica drops the other's copy", async () => {
    const listed = async () => namesOf((await clientOf('core').request('tools/list')).result);
    database.set('core', ['old']);
    await listed();
    database.set('core', ['new']);
    expect(await listed()).toEqual(['old']);
    worker.server.notifyListChanged('tools', { tenant: 'core' });
    await eventually(async () => expect(await listed()).toEqual(['new']));
  });
});
