import { Cluster } from 'ioredis';
import { bullmqTasks } from 'nest-mcp-server/bullmq';
import { readFileSync, rmSync } from 'node:fs';
import type { RunningApp } from '../../support/app.js';
import { eventually } from '../../support/eventually.js';
import { makeCertificate } from '../../support/https.js';
import { describeWith } from '../../support/programs.js';
import { freePort, PATIENT, type RunningRedis, startRedis } from '../../support/redis.js';
import { Wire } from '../../support/wire.js';
import { TaskClient } from '../../extensions/tasks/client.js';
import { Probe } from '../../extensions/tasks/fixture.js';
import { at, hear, startReplica } from './desk.js';

const SLOTS = [
  [0, 5000],
  [5001, 10_000],
  [10_001, 16_383],
] as const;

describeWith('redis-server', 'replicas on a Redis Cluster of three nodes', () => {
  const probe = new Probe();
  const apps: RunningApp[] = [];
  const nodes: RunningRedis[] = [];

  async function join() {
    const busPort = `${await freePort()}`;
    const node = await startRedis({
      'cluster-enabled': 'yes',
      'cluster-port': busPort,
      'repl-diskless-sync-delay': '0',
    });
    for (const other of nodes)
      await other.client.call('CLUSTER', 'MEET', '127.0.0.1', node.port, busPort);
    nodes.push(node);
    return node;
  }
  async function replica(name: string, options) {
    apps.push(await startReplica(probe, { name, tasks: bullmqTasks({ ...PATIENT, ...options }) }));
    return apps.at(-1)!;
  }
  const untilOk = ({ client }: RunningRedis) =>
    eventually(async () => expect(await client.cluster('INFO')).toContain('state:ok'));
  const idOf = async (node: RunningRedis) => String(await node.client.cluster('MYID'));
  async function ownerOf(tag: string) {
    const slot = await nodes[0]!.client.cluster('KEYSLOT', tag);
    return { slot, owner: nodes[SLOTS.findIndex(([, last]) => slot <= last)]! };
  }

  beforeAll(async () => {
    for (const [first, last] of SLOTS) {
      await (await join()).client.call('CLUSTER', 'ADDSLOTSRANGE', first, last);
    }
    await Promise.all(nodes.map(untilOk));
  });
  afterEach(() => Promise.all(apps.splice(0).map((app) => app.close())));
  afterAll(() => Promise.all(nodes.map((node) => node.stop())));

  it("share tasks, sessions and notices, by any node's URL or by a Cluster client", async () => {
    const seeds = nodes.map(({ port }) => ({ host: '127.0.0.1', port }));
    const connection = new Cluster(seeds, { lazyConnect: true });
    const worker = await replica('shared', { connection });
    await replica('shared', { connection: new Cluster([nodes[2]!.url], { lazyConnect: true }) });
    for (const [n, { url }] of nodes.entries()) {
      const app = await replica('shared', { connection: url, worker: false });
      const name = `${n}`.repeat(50_000);
      const id = await new TaskClient(app.url).start('greet', { name });
      expect(await new TaskClient(worker.url).resultOf(id)).toBe(`Hello, ${name}!`);
      expect(app.logs.filter((line) => /Redis|failed/.test(line))).toEqual([]);
    }
    const legacy = await Wire.connect(apps[2]!.url, 'legacy');
    await legacy.request('resources/subscribe', { uri: 'orders://1' });
    const stream = await at(apps[3]!, legacy).get();
    worker.server.notifyResourceUpdated('orders://1');
    await hear(stream, 'notifications/resources/updated orders://1');
    await at(worker, legacy).delete();
    expect((await legacy.request('ping')).status).toBe(404);
    expect(connection.status).toBe('wait');
  });

  it('follow their slot to another node', async () => {
    const { slot, owner } = await ownerOf('moving');
    const heir = nodes.find((node) => node !== owner)!;
    const app = await replica('moving', { connection: owner.url, prefix: '{moving}' });
    const client = new TaskClient(app.url);
    const running = await client.start('wait', { name: 'moved' });
    await probe.seen('started moved');

    await heir.client.cluster('SETSLOT', slot, 'IMPORTING', await idOf(owner));
    await owner.client.cluster('SETSLOT', slot, 'MIGRATING', await idOf(heir));
    for (let keys; (keys = await owner.client.cluster('GETKEYSINSLOT', slot, 99)).length > 0;) {
      await owner.client.call('MIGRATE', '127.0.0.1', heir.port, '', 0, 5000, 'KEYS', ...keys);
    }
    for (const node of [heir, ...nodes]) {
      await node.client.cluster('SETSLOT', slot, 'NODE', await idOf(heir));
    }

    const id = await eventually(() => client.start('greet', { name: 'Bo' }));
    probe.finish('moved');
    expect([await client.resultOf(id), await client.resultOf(running)]).toEqual([
      'Hello, Bo!',
      'done',
    ]);
  });

  it('follow a failover from the only node that they were told of', async () => {
    const { owner } = await ownerOf('mcp');
    const heir = await join();
    await untilOk(heir);
    await heir.client.cluster('REPLICATE', await idOf(owner));
    const client = new TaskClient((await replica('failover', { connection: owner.url })).url);
    const running = await client.start('wait', { name: 'survivor' });
    await probe.seen('started survivor');
    await owner.client.set('{mcp}:barrier', '');
    await owner.client.wait(1, 0);

    await owner.kill();
    await heir.client.cluster('FAILOVER', 'TAKEOVER');
    const id = await eventually(() => client.start('greet', { name: 'Cy' }));
    probe.finish('survivor');
    expect([await client.resultOf(id), await client.resultOf(running)]).toEqual([
      'Hello, Cy!',
      'done',
    ]);
  });
});

describeWith('redis-server', 'a Cluster with TLS that announces IP addresses', () => {
  it("is reached at its slot's owner, whose certificate has only the seed's name", async () => {
    const { folder, keyFile, certificateFile } = makeCertificate('DNS:localhost');
    const startNode = async () => {
      const [tlsPort, busPort] = [await freePort(), await freePort()];
      const node = await startRedis({
        'cluster-enabled': 'yes',
        'cluster-port': `${busPort}`,
        'cluster-announce-ip': '127.0.0.1',
        'tls-port': `${tlsPort}`,
        'tls-cluster': 'yes',
        'tls-auth-clients': 'no',
        'tls-key-file': keyFile,
        'tls-cert-file': certificateFile,
        'tls-ca-cert-file': certificateFile,
      });
      return { ...node, tlsPort, busPort };
    };
    const [seed, owner] = [await startNode(), await startNode()];
    let app: RunningApp | undefined;
    try {
      await owner.client.call('CLUSTER', 'ADDSLOTSRANGE', 0, 16_383);
      await seed.client.call('CLUSTER', 'MEET', '127.0.0.1', owner.tlsPort, owner.busPort);
      for (const { client } of [seed, owner]) {
        await eventually(async () => expect(await client.cluster('INFO')).toContain('state:ok'));
      }
      const tls = { ca: readFileSync(certificateFile) };
      const connection = { host: 'localhost', family: 4, port: seed.tlsPort, tls };
      app = await startReplica(new Probe(), { tasks: bullmqTasks({ connection }) });
      const client = new TaskClient(app.url);
      const id = await eventually(() => client.start('greet', { name: 'Di' }));
      expect(await client.resultOf(id)).toBe('Hello, Di!');
    } finally {
      await app?.close();
      await Promise.all([seed.stop(), owner.stop()]);
      rmSync(folder, { recursive: true });
    }
  });
});
