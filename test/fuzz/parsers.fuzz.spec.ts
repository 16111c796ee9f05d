import fc from 'fast-check';
import { Readable } from 'node:stream';
import { formatEventId, parseEventId } from '../../libs/mcp/src/core/eras/legacy/resumption.js';
import {
  accepts,
  JSON_RANGES,
  jsonCharset,
  NAMED_STREAM_RANGES,
  STREAM_RANGES,
} from '../../libs/mcp/src/transports/http/media-types.js';
import { cursorAt, offsetOf, readMessage } from '../../libs/mcp/src/core/protocol/message.js';
import { McpProtocolError } from '../../libs/mcp/src/core/protocol/errors.js';
import { checkStandardHeaders } from '../../libs/mcp/src/core/protocol/mirrored-headers.js';
import { encodeHeader } from '../../libs/mcp/src/tooling/client/eras.js';
import { parseJson } from '../../libs/mcp/src/core/protocol/parse-json.js';
import { Seal } from '../../libs/mcp/src/core/protocol/seal.js';
import { linesOf } from '../../libs/mcp/src/transports/stdio/stdio-connection.js';
import { parseTemplate } from '../../libs/mcp/src/core/uri-template/template.js';
import { damaged, json, madeOf, text } from './damage.js';
import { runs } from './runs.js';

const check = <T>(property: fc.IProperty<T>) => fc.assert(property, runs(300));

/** The value, or the code of the protocol error. Any other throw fails the test. */
function attempt(read: () => unknown): { value?: any; code?: number } {
  try {
    return { value: read() };
  } catch (error) {
    if (error instanceof McpProtocolError) return { code: error.code };
    throw error;
  }
}

const depthOf = (value) =>
  Object(value) === value ? 1 + Math.max(0, ...Object.values(value).map(depthOf)) : 0;

describe('a message', () => {
  it('is parsed if and only if it nests no deeper than the limit, whatever its strings hold', () =>
    check(
      fc.property(json, fc.integer({ min: 1, max: 4 }), (value, max) => {
        const sent = JSON.stringify(value);
        expect(attempt(() => parseJson(sent, max))).toEqual(
          depthOf(value) > max ? { code: -32600 } : { value: JSON.parse(sent) },
        );
      }),
    ));

  it('that is damaged is read as JSON.parse reads it, or is a parse error', () =>
    check(
      fc.property(damaged(json.map((value) => JSON.stringify(value))), (sent) => {
        let expected: object = { code: -32700 };
        try {
          expected = { value: JSON.parse(sent.replace(/^\ufeff/, '')) };
        } catch {}
        expect(attempt(() => parseJson(sent, 1000))).toEqual(expected);
      }),
    ));

  it('is refused, or has the shape that the rest of the server trusts', () => {
    const fields = {
      jsonrpc: fc.constantFrom('2.0', '2.0', '2.0', 2),
      id: fc.oneof(fc.nat(), json),
      method: fc.oneof(fc.constantFrom('ping', 'notifications/x'), json),
      params: json,
      result: json,
      error: json,
    };
    check(
      fc.property(fc.record(fields, { requiredKeys: ['jsonrpc'] }), (sent) => {
        const { value, code } = attempt(() => readMessage(sent));
        if (!value) return expect([-32600, -32602]).toContain(code);
        expect(typeof value.method).toBe('string');
        expect(Object.prototype.toString.call(value.params)).toBe('[object Object]');
        const hasId = typeof value.id === 'string' || Number.isSafeInteger(value.id);
        expect(hasId).toBe(value.kind === 'request');
      }),
    );
  });
});

describe('a header', () => {
  const compare = (header: string, name: string) =>
    attempt(() =>
      checkStandardHeaders(
        { 'mcp-method': 'tools/call', 'mcp-name': header },
        { kind: 'request', id: 1, method: 'tools/call', params: { name } },
        true,
      ),
    ).code;
  const name = fc.oneof(text, madeOf('=?base64?', '?=', 'QQ==', 'A', ' ', 'é'));

  it('mirrors its own name and no other', () =>
    check(
      fc.property(name, name, (one, other) => {
        expect(compare(encodeHeader(one), one)).toBeUndefined();
        expect(compare(encodeHeader(one), other)).toBe(one === other ? undefined : -32020);
      }),
    ));

  it('that is damaged mirrors its name only in one of the two spellings', () =>
    check(
      fc.property(
        name.chain((each) => fc.tuple(fc.constant(each), damaged(fc.constant(encodeHeader(each))))),
        ([each, header]) => {
          const spellings = [each, `=?base64?${Buffer.from(each).toString('base64')}?=`];
          if (!spellings.includes(header)) expect(compare(header, each)).toBe(-32020);
        },
      ),
    ));

  const media = madeOf(
    'application/json',
    'text/event-stream',
    '*/*',
    ',',
    ';',
    ' ',
    'q=0',
    '.5',
    '"',
    'charset=',
    'x',
  );

  it('of media types means the same in any letter case, and admits nothing that it lacks', () =>
    check(
      fc.property(media, (header) => {
        for (const ranges of [JSON_RANGES, STREAM_RANGES, NAMED_STREAM_RANGES])
          expect(accepts(header.toUpperCase(), ranges)).toBe(accepts(header, ranges));
        expect(jsonCharset(header.toUpperCase())).toBe(jsonCharset(header));
        if (accepts(header, JSON_RANGES)) expect(header).toMatch(/^ *$|json|\*/);
        if (accepts(header, NAMED_STREAM_RANGES)) expect(header).toContain('event-stream');
        if (jsonCharset(header)) expect(header).toMatch(/^ *application\/json *(;|$)/);
      }),
    ));

  it("gives an event's id back, and of a damaged one nothing malformed", () => {
    const eventId = fc.record({
      stream: fc.stringMatching(/^[\w-]{22}$/),
      position: fc.oneof(fc.nat(), fc.constant('end' as const)),
      requestId: fc.oneof(fc.integer(), text),
    });
    check(
      fc.property(eventId, damaged(eventId.map(formatEventId)), (id, other) => {
        expect(parseEventId(formatEventId(id))).toEqual(id);
        const read = parseEventId(other);
        if (read) expect(parseEventId(formatEventId(read))).toEqual(read);
      }),
    );
  });
});

describe('a cursor', () => {
  it('gives its offset back', () =>
    check(fc.property(fc.nat(), (offset) => expect(offsetOf(cursorAt(offset))).toBe(offset))));

  it('is a whole number from 0, or is refused', () => {
    const inner = damaged(fc.integer().map((offset) => `{"offset":${offset}}`));
    const cursor = fc.oneof(
      json,
      damaged(fc.nat().map(cursorAt)),
      inner.map((each) => Buffer.from(each).toString('base64')),
    );
    check(
      fc.property(cursor, (sent) => {
        const { value, code } = attempt(() => offsetOf(sent));
        expect(code === -32602 || (Number.isSafeInteger(value) && value >= 0)).toBe(true);
      }),
    );
  });
});

describe('a sealed value', () => {
  const seal = new Seal(['a'.repeat(32)], 'server', 'session');
  const strangers = [
    new Seal(['b'.repeat(32)], 'server', 'session'),
    new Seal(['a'.repeat(32)], 'other', 'session'),
    new Seal(['a'.repeat(32)], 'server', 'request state'),
  ];

  it('opens with its own key and binding alone', () =>
    check(
      fc.property(text, text, text, (secret, binding, other) => {
        const sealed = seal.seal(secret, binding);
        expect(seal.open(sealed, binding)).toBe(secret);
        expect(seal.open(sealed, other)).toBe(other === binding ? secret : undefined);
        for (const stranger of strangers) expect(stranger.open(sealed, binding)).toBeUndefined();
      }),
    ));

  it.each(['', 'a', 'ab', 'some longer text'])(
    'of %j does not open once it is altered',
    (secret) => {
      const sealed = seal.seal(secret);
      check(
        fc.property(damaged(fc.constant(sealed)), (sent) => {
          expect(seal.open(sent)).toBe(sent === sealed ? secret : undefined);
        }),
      );
    },
  );
});

describe('a URI template', () => {
  const expressions = ['{a}', '{+b}', '{#c}', '{.d}', '{/e*}', '{;f}', '{?g,h}', '{&i}', '{j:2}'];
  const source = madeOf(...expressions, '/', '-', '.', 'x').map((rest) => `s://${rest}`);
  const uri = madeOf(
    'x',
    '/',
    '-',
    '.',
    '#',
    '?g=',
    '&h=',
    ';f=',
    ',',
    '%',
    '%41',
    '%ff',
    'é',
    '\ud800',
  );

  it('is refused by name, or gives only its own variables for any URI', () =>
    check(
      fc.property(fc.oneof(source, damaged(source)), uri, (written, rest) => {
        let template: ReturnType<typeof parseTemplate>;
        try {
          template = parseTemplate(written);
        } catch (error: any) {
          return expect(error.name).toBe('Error');
        }
        let names: string[];
        try {
          names = Object.keys(template.match(`s://${rest}`) ?? {});
        } catch (error: any) {
          return expect([error.name, rest]).toEqual([
            'URIError',
            expect.stringMatching(/[%\ud800]/),
          ]);
        }
        expect(template.variables).toEqual(expect.arrayContaining(names));
      }),
    ));
});

describe('the lines of stdio', () => {
  it('are the same wherever the chunks end, with a gap for each that is too long', () =>
    fc.assert(
      fc.asyncProperty(
        madeOf('\n', '\r\n', 'a', '€', '{"id":1}'),
        fc.array(fc.nat(60)),
        fc.integer({ min: 1, max: 20 }),
        async (sent, places, max) => {
          const bytes = Buffer.from(sent);
          const ends = [0, ...places.toSorted((a, b) => a - b)];
          const chunks = ends.map((start, index) => bytes.subarray(start, ends[index + 1]));
          const lines: unknown[] = [];
          for await (const line of linesOf(Readable.from(chunks), max))
            lines.push(line?.toString());
          const expected = sent.split('\n').filter((line, at, all) => line || at < all.length - 1);
          expect(lines).toStrictEqual(
            expected.map((line) => (Buffer.byteLength(line) > max ? undefined : line)),
          );
        },
      ),
      runs(300),
    ));
});
