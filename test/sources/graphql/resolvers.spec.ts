import fc from 'fast-check';
import { graphqlTools } from 'nest-mcp-server/graphql';
import type { RunningApp } from '../../support/app.js';
import { connect, officialClient } from '../../support/clients.js';
import { textOf, Wire } from '../../support/wire.js';
import { as, post, seen, SETUPS, startLibrary } from './library.fixture.js';

const BOOK = 'id title genre note cost rank';
const OPERATIONS = {
  overview: 'query Overview($id: ID!) { budget first: book(id: $id) { ...Named } }',
  lend_and_note:
    'mutation LendAndNote($id: ID!) { lend(id: $id) { ...Named } annotate(id: $id) { id } }',
};
const FRAGMENT = 'fragment Named on Book { title }';

describe.each(SETUPS)('%s, %s', (driver, style) => {
  let app: RunningApp;
  const call = (user, name, args = {}) => new Wire(app.url, 'modern').call(name, args, as(user));

  beforeAll(async () => {
    const operations = [...Object.values(OPERATIONS), FRAGMENT];
    const graphql = graphqlTools({ operations, errorTypes: ['Taken'] });
    app = await startLibrary(driver, style, { options: { graphql } });
  });
  afterAll(() => app.close());
  beforeEach(() => void (seen.length = 0));

  it('lists each query and mutation, with the schema of its arguments', async () => {
    const { result } = await new Wire(app.url, 'modern').request('tools/list', {}, as('reader'));
    const tools = Object.fromEntries(result.tools.map((tool) => [tool.name, tool]));
    expect(Object.keys(tools).toSorted()).toEqual([
      ...['annotate', 'book', 'books', 'budget', 'lend'].map((name) => `books_${name}`),
      'lend_and_note',
      'overview',
    ]);
    expect(tools.books_books).toMatchObject({
      description: 'Finds books.',
      annotations: { readOnlyHint: true, destructiveHint: false },
      inputSchema: {
        properties: {
          take: { type: 'integer', default: 10, description: 'How many.' },
          filter: { properties: { or: { items: { $ref: '#/$defs/BookFilter' } } } },
        },
      },
    });
    expect(JSON.stringify(tools.books_books.inputSchema)).toContain('"NOVEL","POETRY"');
    expect(tools.books_books.inputSchema.required).toBeUndefined();
    expect(tools.books_annotate.annotations.readOnlyHint).toBe(false);
    expect(tools.books_annotate.inputSchema.required).toEqual(['id']);
    expect(app.logs.filter((line) => line.startsWith('warn'))).toEqual([]);
  });

  it.each(['legacy', 'modern'] as const)(
    'serves the official client in the %s era',
    async (era) => {
      const client = await connect(officialClient(era), app.url, { requestInit: as('reader') });
      await client.listTools();
      const filter = { or: [{ or: [{ genre: 'POETRY' }] }] };
      const { structuredContent } = await client.callTool({
        name: 'books_books',
        arguments: { filter },
      });
      await client.close();
      const odes = { id: '2', title: 'Odes', genre: 'POETRY', note: 'New', cost: null, rank: 2 };
      expect(structuredContent).toEqual({
        data: { books: { items: [odes], total: 1 } },
        errors: [{ message: 'Admins only.', path: ['books', 'items', 0, 'cost'] }],
      });
    },
  );

  it('runs the global guards once, and refuses with their status', async () => {
    expect((await call('admin', 'books_budget')).result.structuredContent.data.budget).toBe(100);
    expect(seen).toEqual(['login budget', 'budget']);
    const refusals = [await call('reader', 'books_budget'), await call(undefined, 'books_budget')];
    expect(refusals.map(({ status, error }) => [status, error.message])).toEqual([
      [403, 'Admins only.'],
      [401, 'Log in first.'],
    ]);
  });

  it('resolves only the fields that the model chooses', async () => {
    const { result } = await call('admin', 'books_book', { id: '1', fields: ['author.name'] });
    expect(result.structuredContent).toEqual({ data: { book: { author: { name: 'Ada' } } } });
    expect(seen).not.toContain('cost');
    const outside = await call('admin', 'books_book', { id: '1', fields: ['note'] });
    expect(textOf(outside.result)).toContain('Invalid arguments');
  });

  it('tells null from an argument that is left out', async () => {
    await call('admin', 'books_annotate', { id: '1', note: null });
    await call('admin', 'books_annotate', { id: '1' });
    expect(seen.filter((line) => line.startsWith('annotate'))).toEqual([
      'annotate 1 null',
      'annotate 1 undefined',
    ]);
  });

  it('shows an error that is meant for the client, and masks any other', async () => {
    const missing = await call('admin', 'books_book', { id: '9' });
    expect(missing.result).toMatchObject({ isError: true, content: [{ text: 'No book 9.' }] });
    const { result } = await call('admin', 'books_book', { id: 'boom' });
    const [, reference] = /^The request failed on the server. Reference: (.+)\.$/.exec(
      textOf(result),
    )!;
    expect(app.logs.find((line) => line.includes(reference))).toContain('10.0.0.5');
  });

  it('does not report a mutation that has happened as a failure', async () => {
    const { result } = await call('admin', 'books_annotate', { id: '4', note: 'x' });
    expect(result.isError).toBeUndefined();
    expect(textOf(result)).toMatch(/^The call succeeded, so do not call .* Reference/);
    const second = await call('reader', 'lend_and_note', { id: '1' });
    expect(seen).toContain('lend 1');
    expect(textOf(second.result)).toMatch(/Admins only.* The change may have been made/);
    const clash = await call('admin', 'books_annotate', { id: '1', note: 'clash' });
    expect(textOf(clash.result)).toBe('Someone else is writing.');
  });

  it("makes a failure of a union's member that errorTypes names", async () => {
    const { result } = await call('admin', 'books_lend', { id: '2' });
    expect([result.isError, JSON.parse(textOf(result))]).toEqual([
      true,
      { lend: { __typename: 'Taken', message: 'It is out.' } },
    ]);
  });

  it('finds the same data and the same refusals as a POST of the operation', async () => {
    const id = fc.constantFrom('1', '3', '4', '9', 'none', 'boom', '") { id } #');
    const { filter } = fc.letrec((tie) => ({
      filter: fc.record(
        {
          genre: fc.constantFrom('NOVEL', 'POETRY', 'NOVEL', 'POETRY', null, 'OPERA'),
          or: fc.oneof(
            { maxDepth: 2 },
            fc.constant(null),
            fc.array(tie('filter'), { maxLength: 2 }),
          ),
        },
        { requiredKeys: [] },
      ),
    }));
    const note = fc.option(fc.oneof(fc.string({ unit: 'grapheme' }), fc.constant('clash')));
    const use = (name, query, variables) =>
      fc.tuple(fc.constant(name), fc.constant(query), variables);
    const uses = fc.oneof(
      use(
        'books_books',
        `query ($filter: BookFilter, $take: Int) { books(filter: $filter, take: $take) { items { ${BOOK} } total } }`,
        fc.record({ filter, take: fc.constantFrom(0, 1, 2, 1.5, 2 ** 31) }, { requiredKeys: [] }),
      ),
      use(
        'books_book',
        'query ($id: ID!) { book(id: $id) { id title cost author { name } } }',
        fc.record({ id }),
      ),
      use(
        'books_annotate',
        `mutation ($id: ID!, $note: String) { annotate(id: $id, note: $note) { ${BOOK} } }`,
        fc.record({ id, note }, { requiredKeys: ['id'] }),
      ),
      use('overview', `${OPERATIONS.overview} ${FRAGMENT}`, fc.record({ id })),
    );
    const users = fc.constantFrom('admin', 'admin', 'reader', 'reader', undefined);
    const verdicts = new Set();
    const effects = () => seen.splice(0).toSorted();
    const property = fc.asyncProperty(users, uses, async (user, [name, query, variables]) => {
      const { data, errors = [] } = await post(app, user, query, variables);
      const direct = effects();
      const answer = await call(user, name, variables);
      const { status, result } = answer;
      expect(effects()).toEqual(direct);
      expect(JSON.stringify(answer.body)).not.toMatch(/10\.0\.0|hash|stacktrace/);
      if (errors.length === 0 || Object.values(data ?? {}).some((value) => value !== null)) {
        verdicts.add(errors.length === 0 ? 'whole' : 'partial');
        expect(result.structuredContent.data).toEqual(data);
        const paths = (all = []) => all.map(({ path }) => path);
        expect(paths(result.structuredContent.errors)).toEqual(paths(errors));
        return;
      }
      const refusal = { 'Log in first.': 401, 'Admins only.': 403 }[errors[0].message];
      // A request with two fields is refused only if neither passes its guards.
      const expected = name === 'overview' && user ? 200 : (refusal ?? 200);
      verdicts.add(expected);
      expect(status).toBe(expected);
      expect(result?.structuredContent?.data).toBeUndefined();
    });
    await fc.assert(property, { seed: 20270102, numRuns: 60, endOnFailure: true });
    expect(verdicts).toEqual(new Set(['whole', 'partial', 200, 401, 403]));
  });
});
