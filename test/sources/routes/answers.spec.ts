import {
  All,
  Controller,
  Get,
  Header,
  Headers,
  Param,
  Post,
  Query,
  StreamableFile,
} from '@nestjs/common';
import { ApiHeader, ApiResponse } from '@nestjs/swagger';
import { McpTool, McpTools } from 'nest-mcp-server';
import { ADAPTERS, type RunningApp, startApp } from '../../support/app.js';
import { textOf, Wire } from '../../support/wire.js';
import { dataOf } from './rest.js';

const ROWS = Array.from({ length: 100 }, (_, id) => ({
  id,
  owner: { name: 'Ann', bio: 'x'.repeat(50) },
}));
const FILES = {
  pdf: ['application/pdf', Buffer.alloc(5000, 0xff)],
  long: ['text/csv', Buffer.alloc(6000, 'a')],
  tiff: ['image/tiff', Buffer.from([0xff])],
  png: ['image/png', Buffer.from([0xff])],
  excel: ['text/csv; charset=windows-1252', Buffer.from([0x80, 0x3b, 0xf6])],
  wide: ['text/csv; charset="UTF-16LE"', Buffer.from('\ufeff€;ö', 'utf16le')],
  marked: ['text/csv', Buffer.from('\ufeff€;ö')],
};

@McpTools({ prefix: '', fields: true })
@Controller('rows')
@ApiHeader({ name: 'X-Api-Key', required: true })
class RowsController {
  @Get()
  @Header('X-Total-Count', '900')
  @Header('Link', '</rows?page=2>; rel="next"')
  @Header('X-Served-By', 'db-3')
  list(@Query('sort') _sort?: string, @Query('status') _status?: string) {
    return { data: ROWS };
  }

  @Post()
  @ApiHeader({ name: 'Idempotency-Key', required: true, description: 'A new UUID.' })
  @ApiHeader({ name: 'X-Shop', required: true })
  @ApiHeader({ name: 'X-Forwarded-For', required: true })
  @ApiHeader({ name: 'X-Trace' })
  @ApiResponse({ status: 201, headers: { 'X-Version': {}, 'Set-Cookie': {} } })
  @Header('Location', '/rows/7')
  @Header('X-Version', '2')
  @Header('Set-Cookie', 'a=b')
  add(@Headers() headers) {
    return [headers['idempotency-key'], headers['x-shop']];
  }

  @Get('report')
  @Header('Content-Type', 'text/csv; charset=windows-1252')
  report(@Query('rows') rows: string) {
    return '€;ö\n'.repeat(Number(rows));
  }

  @Get(':name')
  file(@Param('name') name: string, @Query('download') _download?: string) {
    const [type, bytes] = FILES[name];
    return new StreamableFile(bytes, { type });
  }
}

describe.each(ADAPTERS)("a route's tool on %s", (adapter) => {
  let app: RunningApp;
  let wire: Wire;

  beforeAll(async () => {
    app = await startApp({
      adapter,
      controllers: [RowsController],
      options: { maxResultChars: 5000 },
    });
    wire = new Wire(app.url, 'modern');
  });
  afterAll(() => app.close());

  const texts = async (name: string, args: object, headers = {}) =>
    (await wire.call(name, args, { headers })).result.content.map(({ text }) => text);

  it('takes a required header as an argument, unless it says who the caller is', async () => {
    const { inputSchema } = (await wire.request('tools/list')).result.tools[1];
    expect(Object.keys(inputSchema.properties).sort()).toEqual([
      'Idempotency-Key',
      'X-Shop',
      'fields',
    ]);
    expect(inputSchema.properties['Idempotency-Key']).toEqual({
      type: 'string',
      description: 'A new UUID.',
    });
    expect(await texts('add', { 'Idempotency-Key': 7, 'X-Shop': 'a' })).toEqual([
      '["7","a"]',
      expect.stringMatching(/^Response headers:\n(location: \/rows\/7\n?|x-version: 2\n?){2}$/),
    ]);
    expect(await texts('add', { 'Idempotency-Key': 'k\r\nx-api-key: 1' })).toEqual([
      expect.stringContaining('Idempotency-Key: must be printable ASCII'),
    ]);
  });

  it('lists no header that the endpoint received', async () => {
    const inputFor = async (headers) =>
      (await wire.request('tools/list', {}, { headers })).result.tools[1].inputSchema;
    const { properties, required } = await inputFor({ 'x-shop': 'mine' });
    expect(Object.keys(properties)).toEqual(['Idempotency-Key', 'fields']);
    expect(required).toEqual(['Idempotency-Key']);
    expect((await inputFor({})).required.sort()).toEqual(['Idempotency-Key', 'X-Shop']);
  });

  it('lets no argument replace a header that the endpoint received', async () => {
    const headers = { 'x-shop': 'mine' };
    expect(dataOf(await wire.call('add', { 'Idempotency-Key': 'k' }, { headers }))).toEqual([
      'k',
      'mine',
    ]);
    expect(await texts('add', { 'X-Shop': 'theirs' }, headers)).toEqual([
      'The connection sets the header x-shop. Leave that argument out.',
    ]);
  });

  it('gives the chosen fields with no output, and says that more pages follow', async () => {
    expect(await texts('list', {})).toContainEqual(
      expect.stringMatching(/narrow the result with: fields, status\.$/),
    );
    const [rows, headers] = await texts('list', { fields: ['data.id', 'data.owner.name'] });
    expect(JSON.parse(rows).data[1]).toEqual({ id: 1, owner: { name: 'Ann' } });
    expect(headers.split('\n').sort()).toEqual([
      'Response headers:',
      'link: </rows?page=2>; rel="next"',
      'x-total-count: 900',
    ]);
  });

  it('names a chosen field that the result lacks', async () => {
    expect(await texts('list', { fields: ['id'] })).toContain(
      'The result has no field "id". It has: data, data.id, data.owner, data.owner.name, data.owner.bio.',
    );
  });

  it.each(['pdf', 'long'])('holds the file %s to the budget', async (name) => {
    expect(await texts('file', { name })).toEqual([
      expect.stringContaining('no argument that narrows it'),
    ]);
  });

  it.each([
    ['png', { type: 'image', mimeType: 'image/png' }],
    ['tiff', { type: 'resource', resource: { mimeType: 'image/tiff', blob: '/w==' } }],
    ['excel', { resource: { text: '€;ö' } }],
    ['wide', { resource: { text: '€;ö' } }],
    ['marked', { resource: { text: '€;ö' } }],
  ])('gives the file %s in a form that hosts take', async (name, block) => {
    expect((await wire.call('file', { name })).result.content).toMatchObject([block]);
  });

  it.each([1, 500])('gives a string of %i rows as it is, whatever its charset', async (rows) => {
    expect(await texts('report', { rows })).toEqual(['€;ö\n'.repeat(rows)]);
  });

  it('cannot aim a wildcard at the endpoint', async () => {
    @Controller()
    class ProxyController {
      @McpTool() @All(adapter === 'express' ? '*path' : '*') anywhere() {
        return 'proxied';
      }
    }
    const proxy = await startApp({ adapter, controllers: [ProxyController] });
    const answers: string[] = [];
    for (const path of ['elsewhere', 'mcp', 'MCP']) {
      answers.push(textOf((await new Wire(proxy.url, 'modern').call('anywhere', { path })).result));
    }
    await proxy.close();
    const refusal = expect.stringContaining('must not lead to another route');
    expect(answers).toEqual(['proxied', refusal, refusal]);
  });
});
