import { NestApplicationContext } from '@nestjs/core';
import { McpModule, McpServer } from 'nest-mcp-server';
import { serveStdio } from 'nest-mcp-server/stdio';
import { once } from 'node:events';
import { PassThrough } from 'node:stream';
import { setImmediate } from 'node:timers/promises';
import { deferred } from '../../support/deferred.js';
import { ERAS } from '../../support/app.js';
import { eventually } from '../../support/eventually.js';
import { LEGACY, textOf } from '../../support/wire.js';
import { Pipe } from './pipe.js';

const HANDSHAKE = {
  protocolVersion: LEGACY,
  capabilities: { elicitation: {} },
  clientInfo: { name: 'pipe', version: '1' },
};
const resultText = (messages: any[]) => textOf(messages.at(-1).result);

describe('a server over stdio', () => {
  let pipe: Pipe;
  beforeAll(() => void (pipe = new Pipe('test/transports/stdio/serve-stdio.ts')));
  afterAll(() => void pipe.child.kill());

  it('puts a request that follows initialize without waiting into the session', async () => {
    pipe.write(
      pipe.line('legacy', 'initialize', HANDSHAKE),
      pipe.line('legacy', 'prompts/get', { name: 'greet' }),
    );
    expect((await pipe.next()).result.protocolVersion).toBe(LEGACY);
    const question = await pipe.next();
    pipe.post({ id: question.id, result: { action: 'accept', content: { name: 'Ada' } } });
    expect((await pipe.next()).result.messages[0].content.text).toBe('Hello, Ada.');
  }, 120_000);

  it('sends all that the app writes to stdout to stderr', async () => {
    expect(await pipe.call('legacy', 'shout', { text: 'a\nb' })).toMatchObject([
      { result: { content: [{ text: 'a\nb' }] } },
    ]);
    await eventually(() => expect(pipe.stderr).toContain('Said directly.'));
    for (const said of [
      'Said at import.',
      'Said by console.',
      'Said by Nest.',
      'Serving "stdio"',
    ]) {
      expect(pipe.stderr).toContain(said);
    }
  });

  it("sends a route's tool through the router of an app that does not listen", async () => {
    expect(resultText(await pipe.call('modern', 'ledger_read'))).toBe('{"opened":"ada"}');
  });

  describe.each(ERAS)('in the %s era', (era) => {
    it('checks scopes against the given principal', async () => {
      expect(resultText(await pipe.call(era, 'whoami'))).toBe('ada');
      expect(await pipe.call(era, 'wipe')).toMatchObject([
        { error: { message: expect.stringContaining('serveStdio() lacks the scope admin') } },
      ]);
    });

    it('aborts a cancelled call, and sends nothing more for it', async () => {
      const params = { name: 'hold', arguments: { key: era }, _meta: { progressToken: 1 } };
      pipe.write(pipe.line(era, 'tools/call', params, 'held'));
      expect((await pipe.next()).method).toBe('notifications/progress');
      pipe.post({ method: 'notifications/cancelled', params: { requestId: 'held' } });
      expect(resultText(await pipe.call(era, 'why', { key: era }))).toBe('AbortError');
      expect(await pipe.call(era, 'count')).toHaveLength(1);
    });
  });

  it('answers a line that is no message with an error, skips a blank one, and goes on', async () => {
    pipe.write(
      '{"broken\n',
      '\r\n',
      '7\n',
      Buffer.from([0x22, 0xff, 0x22, 0x0a]),
      '['.repeat(99),
      '\n',
    );
    const errors = [await pipe.next(), await pipe.next(), await pipe.next(), await pipe.next()];
    expect(errors.map(({ error }) => error.code).sort((a, b) => a - b)).toEqual([
      -32700, -32700, -32600, -32600,
    ]);
    expect(resultText(await pipe.call('modern', 'count'))).toBe('Counted.');
  });

  it('refuses a line with more than limits.values', async () => {
    const [{ error }] = await pipe.call('legacy', 'count', { many: Array(1001).fill(0) });
    expect(error.message).toContain('limits.values');
  });

  it('never answers a notification or a response, even to refuse it', async () => {
    const _meta = { 'io.modelcontextprotocol/protocolVersion': '2026-07-28' };
    pipe.post({ id: 'unasked', result: {}, _meta });
    pipe.post({ method: 'tools/call', params: { name: 'wipe' } });
    expect(resultText(await pipe.call('modern', 'whoami'))).toBe('ada');
  });

  it('takes a line of limits.bodyBytes, with characters split between chunks and a CRLF', async () => {
    const text = '😀'.repeat(49_000);
    const line = pipe.line('legacy', 'tools/call', { name: 'shout', arguments: { text } }).trim();
    pipe.write(' '.repeat(200_000 - Buffer.byteLength(line) - 1), line, '\r\n');
    expect(resultText(await pipe.untilResponse())).toBe(text);
  });

  it('refuses a longer line before its end, and skips the rest of it', async () => {
    pipe.write('x'.repeat(200_001));
    expect((await pipe.next()).error.message).toContain('limits.bodyBytes');
    pipe.write('x'.repeat(500_000), pipe.line('legacy', 'ping'));
    expect(resultText(await pipe.call('legacy', 'count'))).toBe('Counted.');
  });

  it('gives a reader that is behind the newest progress, and drops its log messages', async () => {
    const meta = { progressToken: 1, 'io.modelcontextprotocol/logLevel': 'info' };
    const messages = await pipe.call('modern', 'flood', {}, meta);
    expect(messages.length).toBeLessThan(5000);
    expect([messages.at(-2).params.progress, resultText(messages)]).toEqual([5000, 'Flooded.']);
  });

  it('reads no further requests while results wait to be read', async () => {
    pipe.write(
      ...Array.from({ length: 100 }, () => pipe.line('legacy', 'tools/call', { name: 'bulk' })),
    );
    const waiting: number[] = [];
    for (let count = 0; count < 100; count++)
      waiting.push(Number(textOf((await pipe.next()).result)));
    expect(Math.max(...waiting)).toBeLessThan(2_500_000);
  });

  it('tells listeners apart by their id, and stops for one that is cancelled', async () => {
    const notifications = { resourceSubscriptions: ['notes://1'] };
    for (const id of ['gone', 'kept']) {
      pipe.write(pipe.line('modern', 'subscriptions/listen', { notifications }, id));
      expect((await pipe.next()).method).toBe('notifications/subscriptions/acknowledged');
    }
    pipe.post({ method: 'notifications/cancelled', params: { requestId: 'gone' } });
    await pipe.call('modern', 'count');
    expect(await pipe.call('modern', 'touch', { uri: 'notes://1' })).toMatchObject([
      { params: { _meta: { 'io.modelcontextprotocol/subscriptionId': 'kept' } } },
      { result: {} },
    ]);
  });

  it('tells a listener whose principal has expired that it is cancelled', async () => {
    const notifications = { resourceSubscriptions: ['notes://expiring'] };
    pipe.write(pipe.line('modern', 'subscriptions/listen', { notifications }, 'brief'));
    expect([await pipe.next(), await pipe.next()]).toMatchObject([
      { method: 'notifications/subscriptions/acknowledged' },
      { method: 'notifications/cancelled', params: { requestId: 'brief' } },
    ]);
  });

  it('when its input ends, finishes calls, fails questions, ends listeners, closes and exits', async () => {
    pipe.write(pipe.line('legacy', 'tools/call', { name: 'book' }, 'asking'));
    const question = await pipe.next();
    pipe.child.stdin.end(pipe.line('legacy', 'tools/call', { name: 'linger' }, 'last').trim());
    const messages: any[] = [];
    for (let message = await pipe.next(); message; message = await pipe.next())
      messages.push(message);

    const answerTo = (id: string) => messages.find((message) => message.id === id).result;
    expect(textOf(answerTo('last'))).toBe('Lingered.');
    expect(textOf(answerTo('asking'))).toContain('the client can send no more');
    expect(answerTo('kept').resultType).toBe('complete');
    const cancelled = messages.filter(({ method }) => method).map(({ params }) => params.requestId);
    expect(cancelled).toEqual([question.id, 'kept']);
    expect(await pipe.exited).toEqual([0, null]);
    expect(pipe.stderr).toContain('Said at closing.');
  });
});

it('the example serves over stdio, and exits when its host stops reading', async () => {
  const pipe = new Pipe('src/stdio.ts');
  try {
    const found = await pipe.call('modern', 'find_orders', { customer: 'café' });
    expect(resultText(found)).toContain('Coffee beans');
    pipe.child.stdout.destroy();
    pipe.write(pipe.line('modern', 'tools/list'));
    expect(await pipe.exited).toEqual([0, null]);
  } finally {
    pipe.child.kill();
  }
}, 120_000);

it('leaves the closing to whoever begins it while the last calls finish', async () => {
  const stdio = { stdin: new PassThrough(), stdout: new PassThrough(), stderr: new PassThrough() };
  for (const name of ['stdin', 'stdout', 'stderr'] as const) {
    jest.spyOn(process, name, 'get').mockReturnValue(stdio[name] as any);
  }
  const exit = jest.spyOn(process, 'exit').mockImplementation();
  const onModuleDestroy = jest.fn();
  const imports = [McpModule.forRoot({ name: 'closing', version: '1' })];
  const providers = [{ provide: 'pool', useValue: { onModuleDestroy } }];
  try {
    const app = await serveStdio({ module: class {}, imports, providers }, { logger: false });
    const close = jest.spyOn(NestApplicationContext.prototype, 'close');
    const [started, finished] = [deferred(), deferred()];
    app.get(McpServer).addTool({ name: 'wait' }, () => (started.resolve(), finished.promise));
    stdio.stdin.end('{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"wait"}}\n');
    await Promise.all([started.promise, once(stdio.stdin, 'close')]);

    const closed = app.close();
    await setImmediate();
    finished.resolve();
    await closed;
    await setImmediate();

    expect([close, onModuleDestroy, exit].map(({ mock }) => mock.calls.length)).toEqual([1, 1, 0]);
  } finally {
    jest.restoreAllMocks();
  }
});

it('serveStdio names an option that is wrong', async () => {
  const principal: any = { subject: 'ada', scopes: 'secrets' };
  await expect(serveStdio(Object, { principal })).rejects.toThrow(
    'serveStdio: "principal" must be',
  );
});
