import { brotliCompressSync, constants, deflateSync, gzipSync } from 'node:zlib';
import { ERAS } from '../../support/app.js';
import { http, textOf, Wire } from '../../support/wire.js';
import { type Fixture, MIB } from './fixture-process.js';
import { callText, refusal, times, upload } from './upload.js';

const spaces = (bytes: number) => Buffer.alloc(bytes, ' ');
const brotli = (bytes: Buffer) =>
  brotliCompressSync(bytes, {
    params: { [constants.BROTLI_PARAM_QUALITY]: 2, [constants.BROTLI_PARAM_LGWIN]: 24 },
  });
const ENCODINGS = Object.entries({ gzip: gzipSync, deflate: deflateSync, br: brotli });
const callOf = (bytes: number) => Buffer.from(callText('accept', '{}').padEnd(bytes));
const nested = (levels: number) => '['.repeat(levels) + ']'.repeat(levels);

/** The limits on one message, at their defaults. */
export function sizeLimits(fixture: () => Fixture) {
  const post = async (body: unknown, more = {}) => {
    const headers = { 'content-type': 'application/json', ...more };
    return (await http(fixture().url, { headers, body })).whole();
  };

  describe('a body', () => {
    it.each([{}, { 'transfer-encoding': 'chunked' }])(
      'may have 4 MiB and no byte more, with the headers %j',
      async (headers) => {
        expect(textOf((await post(callOf(4 * MIB), headers)).result)).toBe('accepted');
        expect(await post(callOf(4 * MIB + 1), headers)).toMatchObject(refusal(413, 'bodyBytes'));
      },
    );

    it('that announces a terabyte is refused before any of it is sent', async () => {
      const { request, answer } = upload(fixture().url, { 'content-length': 2 ** 40 });
      expect(await answer).toMatchObject(refusal(413, 'bodyBytes'));
      request.destroy();
    });

    it('that is too large gets its refusal, not a reset, on a connection that is to close', async () => {
      const body = spaces(16 * MIB);
      for (let tries = 0; tries < 5; tries++) {
        expect(await post(body, { connection: 'close' })).toMatchObject(refusal(413, 'bodyBytes'));
      }
    });

    it('that never ends is refused, and then cut off', async () => {
      const { request, answer, closed } = upload(fixture().url);
      const chunk = spaces(MIB / 4);
      const pump = setInterval(() => request.writableNeedDrain || request.write(chunk), 5);
      void closed.then(() => clearInterval(pump));
      expect(await answer).toMatchObject(refusal(413, 'bodyBytes'));
      await fixture().servesOthers();
      await closed;
    });

    it('that comes byte by byte takes no buffer for each', async () => {
      const before = (await fixture().stateAfterGc()).heapUsed;
      const { request, answer } = upload(fixture().url);
      request.write(callText('accept', '{}'), () =>
        request.socket!.write('1\r\n \r\n'.repeat(100_000)),
      );
      await fixture().reaches(({ held }) => held > 100_000);
      expect((await fixture().stateAfterGc()).heapUsed - before).toBeLessThan(2 * MIB);
      request.end();
      expect(textOf((await answer).result)).toBe('accepted');
    });

    it.each(ENCODINGS)('in %s is measured after decompression', async (encoding, compress) => {
      const send = (bytes: number) =>
        post(compress(callOf(bytes)), { 'content-encoding': encoding });
      expect(textOf((await send(4 * MIB)).result)).toBe('accepted');
      expect(await send(4 * MIB + 1)).toMatchObject(refusal(413, 'bodyBytes'));
    });

    it('that would inflate to 2 GiB is refused', async () => {
      const member = gzipSync(spaces(MIB));
      const bomb = Buffer.concat(times(2048, () => member));
      expect(bomb.length).toBeLessThan(4 * MIB);
      const answer = await post(bomb, { 'content-encoding': 'gzip' });
      expect(answer).toMatchObject(refusal(413, 'bodyBytes'));
    });

    it('that inflates to nothing is bounded by what is sent', async () => {
      const member = gzipSync('');
      const headers = { 'content-encoding': 'gzip', 'transfer-encoding': 'chunked' };
      const answer = await post(Buffer.alloc(member.length * 250_000, member), headers);
      expect(answer).toMatchObject(refusal(413, 'bodyBytes'));
    });

    it('in Brotli does not get a 16 MiB window for each of 30 callers', async () => {
      const bomb = brotli(spaces(32 * MIB));
      const before = (await fixture().state()).peakRss;
      const answers = await Promise.all(times(30, () => post(bomb, { 'content-encoding': 'br' })));
      expect(answers).toMatchObject(times(30, () => refusal(413, 'bodyBytes')));
      expect((await fixture().state()).peakRss - before).toBeLessThan(200 * MIB);
    });

    it('that is not in its encoding is 400, and an unknown encoding is 415', async () => {
      for (const [encoding, compress] of ENCODINGS) {
        for (const body of [callOf(100), compress(callOf(100)).subarray(0, -6)]) {
          const answer = await post(body, { 'content-encoding': encoding });
          expect(answer).toMatchObject({ status: 400, error: { code: -32700 } });
        }
      }
      expect((await post(callOf(100), { 'content-encoding': 'zip' })).status).toBe(415);
    });
  });

  it('takes 64 levels of nesting, and neither 65 nor 100,000', async () => {
    // The message, its params and the arguments are three levels.
    const send = (levels: number) => post(callText('accept', `{"a":${nested(levels - 3)}}`));
    expect(textOf((await send(64)).result)).toBe('accepted');
    expect(await send(65)).toMatchObject(refusal(400, 'depth'));
    expect(await send(100_000)).toMatchObject(refusal(400, 'depth'));
  });

  it('takes 100,000 values, and neither one more nor 4 MiB of empty objects', async () => {
    const send = (item: string, count: number) =>
      post(callText('accept', `{"a":[${item}${`,${item}`.repeat(count - 1)}]}`));
    // The message has four members, its params two, and the arguments one.
    expect(textOf((await send('0', 100_000 - 7)).result)).toBe('accepted');
    expect(await send('0', 100_001 - 7)).toMatchObject(refusal(400, 'values'));
    expect(await send('{}', 1_390_000)).toMatchObject(refusal(400, 'values'));
  });

  it('leaves JSON in a string as it is if it has more values than a message may', async () => {
    const numbers = `[[]${',[]'.repeat(1_000_000)}]`;
    const { result } = await new Wire(fixture().url, 'modern').call('sum', { numbers });
    expect(textOf(result).split('\n').slice(1)).toEqual([expect.stringMatching(/^- numbers: /)]);
  });

  it('takes a batch of 100, and neither 101 nor 20,000', async () => {
    const send = (members: number) =>
      post(times(members, (id) => ({ jsonrpc: '2.0', id, method: 'ping' })));
    expect((await send(100)).body).toEqual(
      times(100, (id) => ({ jsonrpc: '2.0', id, result: {} })),
    );
    expect(await send(101)).toMatchObject(refusal(400, 'batch'));
    expect(await send(20_000)).toMatchObject(refusal(400, 'batch'));
  });

  it('matches a URI of 65,536 characters against an awkward template, and no longer one', async () => {
    const read = (length: number, end: string) =>
      new Wire(fixture().url, 'legacy').request('resources/read', {
        uri: 'awkward://'.padEnd(length - end.length, '-') + end,
      });
    expect((await read(65_536, '.end')).result.contents[0].text).toBe('matched');
    expect((await read(65_536, '.end-')).error.message).toMatch(/^Resource not found/);
    expect(await read(65_537, '.end')).toMatchObject(refusal(200, 'uriLength'));
    expect(await read(MIB, '.end-')).toMatchObject(refusal(200, 'uriLength'));
  });

  it('lets a listener follow 1,000 URIs, and neither 1,001 nor 90,000 nor very long ones', async () => {
    const listen = (count: number, id = '') =>
      new Wire(fixture().url, 'modern').open('subscriptions/listen', {
        notifications: { resourceSubscriptions: times(count, (index) => `notes://${id}${index}`) },
      });
    const stream = await listen(1000);
    expect((await stream.next()).params.notifications.resourceSubscriptions).toHaveLength(1000);
    stream.drop();
    for (const count of [1001, 90_000]) {
      const answer = await (await listen(count)).whole();
      expect(answer).toMatchObject(refusal(200, 'subscriptions'));
      expect(answer.error.code).toBe(-32602);
    }
    const long = await listen(100, 'x'.repeat(10_000));
    expect(await long.whole()).toMatchObject(refusal(200, 'unsentBytes'));
  });

  it.each(ERAS)('reports 20 problems to a %s client, and counts the rest', async (era) => {
    const report = async (count: number) => {
      const numbers = times(count, () => 'x');
      const { result } = await new Wire(fixture().url, era).call('sum', { numbers });
      return textOf(result).split('\n').slice(1);
    };
    expect(await report(20)).toEqual(times(20, (at) => expect.stringContaining(`numbers[${at}]`)));
    expect((await report(21)).slice(20)).toEqual(['- and 1 more (limits.problems)']);
    expect((await report(20_000)).slice(20)).toEqual([expect.stringMatching(/at least \d+ more/)]);
  });

  describe('a reader that never reads', () => {
    const chatter = (kind: string, count: number) =>
      new Wire(fixture().url, 'modern').open('tools/call', {
        name: 'chatter',
        arguments: { kind, count, wait: true },
        _meta: { progressToken: 1, 'io.modelcontextprotocol/logLevel': 'debug' },
      });
    const toTheGate = async () => {
      await fixture().reaches(({ waiting }) => waiting === 1);
      expect((await fixture().state()).held).toBeLessThan(1.1 * MIB);
      await fixture().servesOthers();
      await fixture().openGate();
    };

    it('loses progress, but neither the newest nor the result', async () => {
      const stream = await chatter('progress', 30_000);
      await toTheGate();
      const { messages, result } = await stream.whole();
      expect(messages.length).toBeLessThan(20_000);
      expect(messages.at(-2).params.progress).toBe(30_000);
      expect(textOf(result)).toBe('said');
    });

    it('is cut off by a gigabyte of log messages', async () => {
      const stream = await chatter('log', 1_000_000);
      await toTheGate();
      const bytes = await stream.raw.reduce((sum, chunk) => sum + chunk.length, 0).catch(String);
      expect(bytes).toMatch(/aborted/);
    });
  });
}
