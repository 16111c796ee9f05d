import { Global, Injectable, Module } from '@nestjs/common';
import { getMcpServerToken, McpModule, McpTool } from 'nest-mcp-server';
import { once } from 'node:events';
import { Agent } from 'node:http';
import { connect } from 'node:net';
import { ADAPTERS, startApp } from '../../support/app.js';
import { deferred } from '../../support/deferred.js';
import { eventually } from '../../support/eventually.js';
import { http, textOf, Wire } from '../../support/wire.js';
import { type Fixture, MIB, startFixture } from './fixture-process.js';
import { upload } from './upload.js';

const SHUT_DOWN = 'The server shut down before the call finished.';
const capabilities = { elicitation: {}, extensions: { 'io.modelcontextprotocol/tasks': {} } };
// Proxies and clients keep their connections, and the HTTP server waits for every one of them.
const headers = { connection: 'keep-alive' };
const withProgress = (name: string) => ({ name, _meta: { progressToken: 1 } });

/** Opens a connection and leaves it idle. Gives a function that sends one more request on it. */
async function idleConnection(url: string) {
  const agent = new Agent({ keepAlive: true });
  await (await http(new URL('/none', url).href, { method: 'GET', agent })).whole();
  return async (request: object, to = url) =>
    (await http(new URL(to, url).href, { ...request, agent })).whole();
}

/** A connection that is made just before the server stops listening may be reset later. */
function connectTo(url: string) {
  const socket = connect(Number(new URL(url).port), '127.0.0.1').on('error', () => {});
  return once(socket, 'connect');
}

describe.each(ADAPTERS)('shutdown on %s', (adapter) => {
  let fixture: Fixture;
  afterEach(() => fixture.stop('SIGKILL'));

  async function start(shutdownMs: number) {
    fixture = await startFixture(adapter, { shutdownMs });
    const legacy = await Wire.connect(fixture.url, 'legacy', { capabilities, headers });
    const modern = await Wire.connect(fixture.url, 'modern', { capabilities, headers });
    const notifications = { toolsListChanged: true };
    const listening = await modern.open('subscriptions/listen', { notifications }, { id: 'l' });
    return { legacy, modern, listening, session: await legacy.get() };
  }

  it('ends the streams, takes the last answer and then no new connection, serves the open ones, lets calls finish, and exits on SIGTERM', async () => {
    const { legacy: asker, modern, listening, session } = await start(600_000);
    const legacy = await Wire.connect(fixture.url, 'legacy', { capabilities: {}, headers });
    const calls = [
      legacy.call('wait'),
      modern.call('wait'),
      legacy.request('tools/call', withProgress('wait')),
      modern.request('tools/call', withProgress('wait')),
    ];
    const asking = await asker.open('tools/call', { name: 'ask' });
    const question = await asking.next();
    await fixture.reaches(({ waiting }) => waiting === 4);
    const idle = await Promise.all([1, 2, 3, 4].map(() => idleConnection(fixture.url)));

    fixture.child.kill('SIGTERM');

    expect((await listening.whole()).body).toMatchObject({ id: 'l', result: {} });
    expect(await session.messages()).toEqual([]);
    expect([listening.raw.complete, session.raw.complete]).toEqual([true, true]);
    // No other replica could take this answer, which comes on a new connection.
    const result = { action: 'accept', content: { name: 'Ada' } };
    const body = { jsonrpc: '2.0', id: question.id, result };
    const answer = await http(fixture.url, { headers: asker.headers, body, agent: new Agent() });
    expect((await answer.whole()).status).toBe(202);
    expect(textOf((await asking.whole()).result)).toBe('Hello, Ada');
    await eventually(() => expect(connectTo(fixture.url)).rejects.toThrow('ECONNREFUSED'));
    for (const wire of [legacy, modern]) {
      const late = wire.build('tools/call', { name: 'echo', arguments: { text: 'late' } });
      const { result, headers } = await idle.pop()!(late);
      expect([textOf(result), headers.connection]).toEqual(['late', 'close']);
    }
    const listen = modern.build('subscriptions/listen', {
      notifications: { toolsListChanged: true },
    });
    expect((await idle.pop()!(listen)).result).toBeDefined();
    // The process may be gone before it has answered.
    idle.pop()!({}, '/gate').catch(() => {});
    for (const call of calls) expect(textOf((await call).result)).toBe('released');
    expect(await fixture.exited).toEqual([null, 'SIGTERM']);
    expect(fixture.output).toEqual([fixture.url]);
  }, 60_000);

  it('aborts what outlasts shutdownMs, and leaves nothing that keeps the process alive', async () => {
    const { legacy, modern } = await start(200);
    const silent = connect(Number(new URL(fixture.url).port), '127.0.0.1').on('error', () => {});
    await once(silent, 'connect');
    const stalled = upload(fixture.url, { 'content-length': 100 });
    stalled.request.write('{');
    const unread = await modern.open('tools/call', {
      name: 'large',
      arguments: { bytes: 16 * MIB },
    });
    const calls = [
      await legacy.open('tools/call', withProgress('endless')),
      await modern.open('tools/call', withProgress('endless')),
      await legacy.open('tools/call', { name: 'ask' }),
    ].map((stream) => stream.whole());
    calls.push(legacy.call('stubborn'), modern.call('stubborn'));
    expect((await modern.call('stubborn_job')).result.resultType).toBe('task');
    await fixture.reaches(({ waiting }) => waiting === 3);

    // The fixture answers this with `app.close()` alone.
    fixture.child.kill('SIGINT');

    for (const call of calls) {
      expect((await call).result).toMatchObject({ isError: true, content: [{ text: SHUT_DOWN }] });
    }
    expect((await stalled.answer).status).toBe(503);
    expect(await fixture.exited).toEqual([0, null]);
    expect(fixture.output.slice(1)).toEqual([
      expect.stringContaining('Workload.large gave a result of'),
      'aborted: ShutdownError',
      'aborted: ShutdownError',
    ]);
    await expect(unread.whole()).rejects.toThrow('aborted');
  }, 60_000);
});

it.each(ADAPTERS)(
  "drains all servers at once on %s, before the app's own hooks",
  async (adapter) => {
    const steps: string[] = [];
    const bothRunning = deferred();
    const gate = deferred();
    const closing = (name: string) => ({
      provide: name,
      useValue: { onModuleDestroy: () => void steps.push(`${name} closed`) },
    });

    @Injectable()
    class Orders {
      @McpTool()
      async save() {
        if (steps.push('started') === 2) bothRunning.resolve();
        await gate.promise;
        steps.push('saved');
      }
    }
    @Global()
    @Module({ providers: [Orders, closing('database')] })
    class OrdersModule {}

    const ids = ['one', 'two'];
    const servers = ids.map((id) =>
      McpModule.forRoot({ id, name: id, version: '1', path: id, include: [OrdersModule] }),
    );
    const { app, origin, close } = await startApp({
      adapter,
      options: false,
      imports: [...servers, OrdersModule],
      providers: [closing('root')],
    });
    const wires = ids.map((id) => new Wire(`${origin}/${id}`, 'modern'));
    const calls = wires.map((wire) => wire.call('save'));
    await bothRunning.promise;

    const closed = close();
    await eventually(() => expect(app.getHttpServer().listening).toBe(false));
    gate.resolve();
    await Promise.all([...calls, closed]);
    expect(steps.slice(2)).toEqual(['saved', 'saved', 'root closed', 'database closed']);
    expect(() => app.get(getMcpServerToken('one')).notifyListChanged('tools')).not.toThrow();
  },
);

it('keeps listening for the longest drainMs among its servers', async () => {
  const imports = [0, 1000].map((drainMs) =>
    McpModule.forRoot({
      id: `s${drainMs}`,
      name: 's',
      version: '1',
      path: `s${drainMs}`,
      include: [],
      limits: { drainMs },
    }),
  );
  const { origin, close } = await startApp({ options: false, imports });
  const closed = close();
  for (const path of ['s0', 's1000', 's0']) {
    expect((await new Wire(`${origin}/${path}`, 'modern').request('server/discover')).status).toBe(
      200,
    );
  }
  await closed;
});
