import { Controller, Get, ServiceUnavailableException } from '@nestjs/common';
import { McpServer } from 'nest-mcp-server';
import { setTimeout as sleep } from 'node:timers/promises';
import { startProxy } from '../../integrations/redis/proxy.js';
import { type Adapter, type RunningApp, startApp } from '../../support/app.js';
import { eventually } from '../../support/eventually.js';
import { describeWith } from '../../support/programs.js';
import { textOf, Wire } from '../../support/wire.js';
import { OPTIONS, Workload } from './fixture.js';
import { listenTo } from './tenants.fixture.js';
import { times } from './upload.js';

const SLOW = 90_000;

@Controller()
class Readiness {
  constructor(private readonly server: McpServer) {}

  @Get('ready')
  ready() {
    if (!this.server.health().ready) throw new ServiceUnavailableException();
  }
}

const portOf = ({ origin }: RunningApp) => Number(new URL(origin).port);

function startReplica(adapter: Adapter, drainMs: number, port = 0) {
  return startApp({
    adapter,
    options: { ...OPTIONS, limits: { drainMs, shutdownMs: 60_000 } },
    controllers: [Readiness],
    providers: [Workload],
    configure(app) {
      const listen = app.listen.bind(app);
      Object.assign(app, { listen: () => listen(port, '127.0.0.1') });
    },
  });
}

/** Calls without a pause, on connections that are kept alive, and repeats nothing. */
function startLoad(urlOf: () => string) {
  const failures: string[] = [];
  let [served, isOver] = [0, false];
  const client = async () => {
    while (!isOver) {
      const call = { name: 'echo', arguments: { text: 'hi' } };
      const { headers, body } = new Wire('', 'modern').build('tools/call', call);
      const present = Object.entries(headers).filter(([, value]) => value);
      const outcome = await fetch(urlOf(), {
        method: 'POST',
        headers: present,
        body: JSON.stringify(body),
      })
        .then(async (response) => `${response.status} ${await response.text()}`)
        .catch((error) => String(error.cause));
      if (outcome.startsWith('200') && outcome.includes('"hi"')) served++;
      else failures.push(outcome);
      await sleep(10);
    }
  };
  const clients = times(4, client);
  return {
    async progress() {
      const goal = served + 40;
      await eventually(() => expect(served).toBeGreaterThan(goal));
    },
    async stop() {
      isOver = true;
      await Promise.all(clients);
      return failures;
    },
  };
}

/** Restarts the first two replicas in turn, each while it has a call and a stream. */
async function roll(
  replicas: RunningApp[],
  drainMs: number,
  urlOf: () => string,
  onBack = async () => {},
) {
  const load = startLoad(urlOf);
  try {
    for (const [n, adapter] of (['express', 'fastify'] as const).entries()) {
      const replica = replicas[n]!;
      const [workload, port] = [replica.app.get(Workload), portOf(replica)];
      const wire = new Wire(replica.url, 'modern');
      const [call, stream] = [wire.call('wait'), await listenTo(wire, ['notes://1'])];
      await load.progress();
      const closed = replica.close();
      expect((await stream.whole()).result).toBeDefined();
      await load.progress();
      workload.openGate();
      expect(textOf((await call).result)).toBe('released');
      await closed;
      replicas[n] = await startReplica(adapter, drainMs, port);
      await onBack();
    }
  } finally {
    expect(await load.stop()).toEqual([]);
  }
}

describe('a rolling restart under load', () => {
  let replicas: RunningApp[] = [];
  const start = async (drainMs: number, ...adapters: Adapter[]) => {
    replicas = [];
    for (const adapter of adapters) replicas.push(await startReplica(adapter, drainMs));
  };
  afterEach(() => Promise.all(replicas.map((replica) => replica.close())), SLOW);

  describeWith('nginx', "behind the manual's nginx", () => {
    it(
      'fails no request, with no drainMs',
      async () => {
        await start(0, 'express', 'fastify', 'express');
        const nginx = await startProxy(replicas.map(portOf));
        await roll(replicas, 0, () => nginx.url).finally(() => nginx.stop());
      },
      SLOW,
    );
  });

  it(
    'fails no request behind a balancer that polls readiness',
    async () => {
      await start(1000, 'express', 'fastify');
      const origins = replicas.map(({ origin }) => origin);
      let [ready, turn, isOver] = [origins, 0, false];
      const isReady = (origin: string) =>
        fetch(`${origin}/ready`).then(
          ({ ok }) => ok,
          () => false,
        );
      const polling = (async () => {
        for (; !isOver; await sleep(50)) {
          const verdicts = await Promise.all(origins.map(isReady));
          ready = origins.filter((_origin, n) => verdicts[n]);
        }
      })();
      const bothReady = () => eventually(() => expect(ready).toEqual(origins));
      await roll(replicas, 1000, () => `${ready[turn++ % ready.length]}/mcp`, bothReady).finally(
        () => (isOver = true),
      );
      await polling;
    },
    SLOW,
  );
});

it('is ready from the end of the boot until the app closes', async () => {
  const states: object[] = [];
  const running = await startApp({ configure: (app) => states.push(app.get(McpServer).health()) });
  const { server } = running;
  states.push(server.health());
  await running.close();
  expect([...states, server.health()]).toEqual(
    ['starting', 'serving', 'closing'].map((state) => ({
      ready: state === 'serving',
      state,
      inFlight: 0,
      streams: 0,
    })),
  );
});
