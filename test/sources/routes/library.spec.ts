import { ADAPTERS, ERAS, type RunningApp, startApp } from '../../support/app.js';
import { connect, officialClient } from '../../support/clients.js';
import { textOf, Wire } from '../../support/wire.js';
import { LibraryModule, opened, PNG } from './library.fixture.js';
import { dataOf, rest } from './rest.js';

const headers = { 'x-card': 'ann' };
const json = (value: unknown) => encodeURIComponent(JSON.stringify(value));
const [MONDAY, FRIDAY] = ['2030-01-07T00:00:00Z', '2030-01-11T00:00:00Z'];

describe.each(ADAPTERS)('a whole API under @McpTools() on %s', (adapter) => {
  let app: RunningApp;
  let wire: Wire;
  let tools: Record<string, any>;

  beforeAll(async () => {
    app = await startApp({
      adapter,
      imports: [LibraryModule],
      options: { limits: { bodyBytes: 100_000 } },
      // This is how @fastify/multipart offers an upload.
      configure: (nest) =>
        nest
          .getHttpAdapter()
          .getInstance()
          .decorateRequest?.('file', () => Promise.reject(new Error('not multipart'))),
    });
    wire = new Wire(app.url, 'modern', { headers });
    const { result } = await wire.request('tools/list');
    tools = Object.fromEntries(result.tools.map((tool) => [tool.name, tool]));
  });
  afterAll(() => app.close());

  const search = { years: { from: 1990 }, order: [{ by: 'year' }], shelves: ['a', 'b'] };
  const searchUrl = `/books?years=${json(search.years)}&order=${json(search.order)}&shelves=a,b`;
  const loans = {
    due: { days: 3 },
    sort: [{ by: 'x' }],
    ids: [1],
    readers: ['a', 'b'],
    shelves: ['a,b'],
  };
  const loansUrl = `/loans?due=${json(loans.due)}&sort=${json(loans.sort)}&ids=[1]&readers=a,b&shelves=a,b`;
  const changes = { extras: { a: [1] }, marks: [1, 'x', {}] };
  const nested = { title: 'T', more: { a: null } };

  it.each([
    [`GET ${searchUrl}`, undefined, 'books_find_all', search],
    ['GET /books/by/2?page=3', undefined, 'books_find_one', { code: 2, page: 3 }],
    ['GET /books/anything?a=1&b=x&b=y', undefined, 'books_anything', { a: 1, b: ['x', 'y'] }],
    ['POST /books', nested, 'books_create', nested],
    ['POST /books', {}, 'books_create', {}],
    ['POST /books/import?dry=true', { a: 1 }, 'books_import', { a: 1, query: { dry: true } }],
    ['POST /books/tags', { tags: ['a', 1] }, 'books_tag', { tags: ['a', 1], by: null }],
    ['POST /books/1/reviews', { stars: 5, x: 1 }, 'books_review', { id: 1, stars: 5, x: 1 }],
    ['PUT /books/7', { id: 7, title: 'T' }, 'books_replace', { id: 7, title: 'T' }],
    ['PATCH /books/7', changes, 'books_update', { id: '7', ...changes }],
    ['POST /loans', { from: MONDAY, to: FRIDAY }, 'loans_borrow', { from: MONDAY, to: FRIDAY }],
    [`GET ${loansUrl}`, undefined, 'loans_search', loans],
    ['POST /loans/fines', { ann: 3 }, 'loans_fine', { ann: 3 }],
    ['POST /loans/renew', { book: 'b' }, 'loans_renew', { book: 'b' }],
    ['POST /loans/return', { book: 'b' }, 'loans_give_back', { book: 'b' }],
    ['POST /files/profile', { name: 'n' }, 'files_profile', { name: 'n' }],
    ['GET /loans/later', undefined, 'loans_later', {}],
    ['GET /loans/lines', undefined, 'loans_lines', {}],
  ])('gives the same data as %s %j', async (line, body, name, args) => {
    const route = await rest(app, line, body, headers);
    expect(route.status).toBeLessThan(300);
    expect(dataOf(await wire.call(name, args))).toEqual(route.data);
  });

  it.each([
    [422, '/books', 'books_create', { title: 'Taken' }, ({ errors }) => ({ errors })],
    [400, '/loans', 'loans_borrow', { from: FRIDAY, to: MONDAY }, ({ errors }) => ({ errors })],
    [402, '/loans/renew', 'loans_renew', { book: 'overdue' }, ({ fines }) => ({ fines })],
    [409, '/loans/renew', 'loans_renew', { book: 'lost' }, (data) => data],
    [404, '/loans/return', 'loans_give_back', { book: 'foreign' }, (data) => data],
  ])('fails with the details of the %i from POST %s', async (status, path, name, body, details) => {
    const route = await rest(app, `POST ${path}`, body, headers);
    const { result } = await wire.call(name, body);
    expect([route.status, result.isError]).toEqual([status, true]);
    expect(textOf(result)).toContain(route.data.message ?? '');
    expect(textOf(result)).toContain(JSON.stringify(details(route.data)));
  });

  it.each([
    [401, {}],
    [403, headers],
  ])('refuses with %i whom REST refuses', async (status, given) => {
    const route = await rest(app, 'DELETE /books/1', undefined, given);
    const caller = new Wire(app.url, 'modern', { headers: given });
    const tool = await caller.call('books_remove', { id: 1 });
    expect([route.status, tool.status]).toEqual([status, status]);
    expect(tool.error.message).toBe(route.data.message);
  });

  it('checks the shape inside a JSON string, as REST does', async () => {
    const route = await rest(app, `GET /books?order=${json([{ by: 'x' }])}`, undefined, headers);
    const { result } = await wire.call('books_find_all', { order: [{ by: 'x' }] });
    expect([route.status, result.isError]).toEqual([400, true]);
    expect(textOf(result)).toContain('order[0].by: must be one of');
  });

  it('refuses a number that has lost digits, where it would name another record', async () => {
    const { result } = await wire.call('books_find_one', { code: 2 ** 60 });
    expect(textOf(result)).toContain('code: is too large for a JSON number');
  });

  it('shows guards and handlers no object for a query value of unknown type', async () => {
    const { result } = await wire.call('books_anything', { a: { $ne: 1 } });
    expect([result.isError, textOf(result)]).toEqual([
      true,
      expect.stringContaining('a: this route cannot read'),
    ]);
    expect(dataOf(await wire.call('books_anything', { a: 1 }))).toEqual({ a: '1' });
    const blank = await wire.call('books_anything', { a: 1, b: null });
    expect(textOf(blank.result)).toContain('b: a URL cannot carry null');
  });

  it('runs no two-way @Transform() on a result, and still hides what its class hides', async () => {
    const { data } = await rest(app, 'GET /loans/card', undefined, headers);
    expect(data.card.cents).toBe(500);
    expect(dataOf(await wire.call('loans_card'))).toEqual({ card: { cents: 500, number: '…34' } });
  });

  it('says where a redirect leads, and masks a 5xx', async () => {
    const redirect = (await wire.call('loans_pay')).result;
    const broken = (await wire.call('loans_renew', { book: 'broken' })).result;
    expect([redirect.isError, broken.isError]).toEqual([undefined, true]);
    expect(textOf(redirect)).toContain('a redirect (302) to https://pay.example/1');
    expect(textOf(broken)).toMatch(/^The request failed on the server/);
  });

  it.each(['loans_renew', 'loans_give_back'])('sends no cookie or header of %s', async (name) => {
    const answer = await wire.call(name, { book: 'b' });
    expect(dataOf(answer)).toEqual({ book: 'b' });
    expect(JSON.stringify(answer.headers)).not.toContain('secret');
  });

  it('says what a write has left unchanged, unless it failed', async () => {
    const nulls = { note: null, extras: null, cover: { colour: null } };
    const { result } = await wire.call('books_update', { id: 1, title: 'T', ...nulls });
    const failed = await wire.call('books_update', { id: 1, title: 'Taken', ...nulls });
    expect(result.content.map(({ text }) => text)).toEqual([
      JSON.stringify({ id: '1', changes: { title: 'T', cover: {} } }),
      expect.stringMatching(/^Left out: "note", "cover.colour", "extras"\./),
    ]);
    expect(failed.result.content).toEqual([{ type: 'text', text: 'That title is taken' }]);
  });

  it('says that a delete has succeeded', async () => {
    const staff = new Wire(app.url, 'modern', { headers: { 'x-card': 'staff' } });
    const { result } = await staff.call('books_remove', { id: 1 });
    expect(textOf(result)).toBe('DELETE /books/1 succeeded, and returned nothing.');
  });

  it.each(ERAS)('gives files to the official client in the %s era', async (era) => {
    const client = await connect(officialClient(era), app.url);
    const contents: unknown[] = [];
    for (const name of ['files_cover', 'files_sample', 'files_scan', 'files_stock']) {
      contents.push(...(await client.callTool({ name, arguments: {} })).content);
    }
    await client.close();
    const data = PNG.toString('base64');
    const { data: text } = await rest(app, 'GET /files/stock');
    expect(contents).toEqual([
      { type: 'image', mimeType: 'image/png', data },
      { type: 'audio', mimeType: 'audio/mpeg', data },
      {
        type: 'resource',
        resource: { uri: 'route:///files/scan', mimeType: 'application/pdf', blob: data },
      },
      { type: 'resource', resource: { uri: 'route:///files/stock', mimeType: 'text/csv', text } },
    ]);
  });

  it('keeps every digit of JSON that is written as bytes', async () => {
    const { result } = await wire.call('files_catalogue');
    expect(textOf(result)).toBe('{"id":9007199254740993}');
  });

  it('stops reading a file at the limit, and closes it', async () => {
    const { result } = await wire.call('files_endless');
    expect(textOf(result)).toContain('larger than 100000 bytes (limits.bodyBytes)');
    expect([result.isError, opened.at(-1)?.destroyed]).toEqual([true, true]);
  });

  it('fails, and logs why, when a file cannot be read', async () => {
    const { result } = await wire.call('files_failing');
    expect(textOf(result)).toMatch(/^The request failed on the server/);
    expect(app.logs.join('\n')).toContain('disk failure');
  });

  if (adapter === 'express') {
    it("gives what Express's sendFile() sends", async () => {
      const route = await rest(app, 'GET /files/source?name=package.json');
      expect(dataOf(await wire.call('files_source', { name: 'package.json' }))).toEqual(route.data);
      const { result } = await wire.call('files_source', { name: 'absent.json' });
      expect([result.isError, textOf(result)]).toEqual([true, 'Not Found']);
    });
  } else {
    it('gives the answer of a handler that finds no upload', async () => {
      const { result } = await wire.call('files_parts');
      expect([result.isError, textOf(result)]).toEqual([true, 'Could not store it']);
    });
  }

  it('publishes what is known of each input', () => {
    const properties = (name: string) => tools[name].inputSchema.properties;
    expect(properties('books_find_all').years).toEqual({
      type: 'object',
      description: 'The years to search',
      properties: { from: { type: 'integer' } },
      required: ['from'],
    });
    expect(properties('books_update')).toMatchObject({
      title: { type: 'string' },
      marks: { type: 'array' },
    });
    expect(properties('books_replace')).toMatchObject({
      id: { type: 'string' },
      body_id: { type: 'integer' },
    });
    expect(properties('loans_borrow').to).toEqual({ type: 'string', format: 'date-time' });
    expect(tools.books_review.inputSchema).toMatchObject({
      properties: { id: { type: 'string' }, stars: {} },
      additionalProperties: true,
    });
    expect(tools.books_remove.description).toBe('Books: remove (DELETE /books/:id)');
  });

  it('warns once of what it left out, and once of open types', () => {
    const warning = (start: string) => {
      const found = app.logs.filter((line) => line.startsWith(`warn: ${start}`));
      expect(found).toHaveLength(1);
      return found[0];
    };
    expect(tools.files_form).toBeUndefined();
    expect(warning('@McpTools() left out')).toMatch(/- FilesController\.form: .*file/);
    expect(warning('These arguments')).toMatch(/BookChanges\.extras: .*@McpField/);
    expect(warning('These arguments')).toMatch(/BooksController\.create: .*Use a DTO class/);
    expect(warning('These arguments')).toMatch(/BookChanges\.isbn: .*@McpField/);
  });
});
