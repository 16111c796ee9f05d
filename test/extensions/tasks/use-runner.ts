import type { McpModuleOptions, McpTaskRunner } from 'nest-mcp-server';
import { type Adapter, type RunningApp, startApp } from '../../support/app.js';
import { TaskClient } from './client.js';
import { AUTH, jobs, Probe, requestStorage, SECRET, tenantStorage, tokenOf } from './fixture.js';

export type Runner = ReturnType<typeof useRunner>;

/** One app for a whole suite, and more for the tests that need other options. */
export function useRunner(adapter: Adapter, tasks: () => McpTaskRunner | undefined) {
  const probe = new Probe();
  const apps: RunningApp[] = [];

  async function boot({ limits, ...options }: Partial<McpModuleOptions> = {}) {
    const queue = tasks();
    runner.isQueue = queue !== undefined;
    const app = await startApp({
      adapter,
      providers: jobs(probe),
      options: {
        name: `server ${apps.length}`,
        secret: SECRET,
        auth: AUTH,
        tasks: queue,
        around: (ctx, next) => tenantStorage.run(ctx.principal?.subject, next),
        limits: { shutdownMs: 0, ...limits },
        ...options,
      },
      configure: (nest) => nest.use((_req, _res, next) => requestStorage.run('a request', next)),
    });
    apps.push(app);
    const as = (subject: string, scopes?: string) =>
      new TaskClient(app.url, tokenOf(subject, scopes));
    return Object.assign(app, { as, ann: as('ann') });
  }

  const runner = {
    probe,
    boot,
    isQueue: false,
    app: undefined! as Awaited<ReturnType<typeof boot>>,
  };
  beforeAll(async () => void (runner.app = await boot()));
  afterAll(() => Promise.all(apps.map((app) => app.close())));
  return runner;
}
