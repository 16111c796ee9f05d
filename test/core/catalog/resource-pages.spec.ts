import { type RunningApp, startApp } from '../../support/app.js';
import { Wire } from '../../support/wire.js';
import { AUTH, bearer } from '../eras/live.fixture.js';

describe("a template's list that fills many pages", () => {
  const urisOf = (owner: string) => Array.from({ length: 450 }, (_, n) => `rows://${owner}/${n}`);
  const list = jest.fn((ctx) => urisOf(ctx.principal.subject).map((uri) => ({ uri })));
  let running: RunningApp;

  beforeAll(async () => {
    running = await startApp({ options: { auth: AUTH, pageSize: 100 } });
    running.server.addResource({ uri: 'about://us' }, () => '');
    running.server.addResource({ uri: 'rows://{owner}/{n}', scopes: ['rows'], list }, () => '');
    running.server.addResource({ uri: 'tags://{n}', list: () => [{ uri: 'tags://1' }] }, () => '');
  });
  beforeEach(() => list.mockClear());
  afterAll(() => running.close());

  async function page(token: string, cursor?: string) {
    const wire = new Wire(running.url, 'modern', bearer(token));
    const { resources, nextCursor } = (await wire.request('resources/list', { cursor })).result;
    return { uris: resources.map(({ uri }) => uri), nextCursor };
  }

  it('runs once for all of them, and anew for each first page', async () => {
    const pages = [await page('ada//rows')];
    while (pages.at(-1)!.nextCursor) pages.push(await page('ada//rows', pages.at(-1)!.nextCursor));
    expect(pages.map(({ uris }) => uris.length)).toEqual([100, 100, 100, 100, 52]);
    expect(pages.flatMap(({ uris }) => uris)).toEqual(['about://us', ...urisOf('ada'), 'tags://1']);
    expect(list).toHaveBeenCalledTimes(1);
    await page('ada//rows');
    expect(list).toHaveBeenCalledTimes(2);
  });

  it('is kept from another caller with the same cursor, and from a token without its scope', async () => {
    const { nextCursor } = await page('ada//rows');
    expect((await page('bob//rows', nextCursor)).uris).toEqual(urisOf('bob').slice(99, 199));
    expect((await page('ada', nextCursor)).uris).toEqual([]);
  });

  it('runs again for a cursor whose list is not kept, as on another replica', async () => {
    const { nextCursor } = await page('ada//rows');
    const elsewhere = nextCursor.replace(/\..+/, `.${'x'.repeat(22)}`);
    expect((await page('ada//rows', elsewhere)).uris).toEqual(urisOf('ada').slice(99, 199));
    expect(list).toHaveBeenCalledTimes(2);
  });
});
