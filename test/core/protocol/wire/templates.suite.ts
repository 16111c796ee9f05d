import { ADAPTERS, ERAS } from '../../../support/app.js';
import { refusal, useApp } from '../use-app.js';

const TEMPLATES = [
  'file:///{+path}',
  'file:///logs/{+path}',
  'file:///logs/{name}.log',
  'file:///my café.md',
  'orders://{id}',
  'orders://{id}/lines{/line}',
  'search://orders{?q,page}{#at}',
  'tree://root{/steps*}{.format}{;v}',
];

describe.each(ADAPTERS)('templates, on %s', (adapter) => {
  const apps = [useApp({ adapter }), useApp({ adapter })];

  beforeAll(() => {
    for (const [at, uris] of [TEMPLATES, TEMPLATES.toReversed()].entries()) {
      for (const uri of uris)
        apps[at]!.server.addResource({ uri }, (variables) => [uri, variables]);
    }
  });

  describe.each(ERAS)('in the %s era, whatever the order of the templates', (era) => {
    const read = (uri) =>
      Promise.all(apps.map((app) => app[era].request('resources/read', { uri })));

    it.each([
      ['orders://7', 'orders://{id}', { id: '7' }],
      ['orders://a%2Fb%2541', 'orders://{id}', { id: 'a/b%41' }],
      ['orders://zoë', 'orders://{id}', { id: 'zoë' }],
      ['orders://7/lines', 'orders://{id}/lines{/line}', { id: '7' }],
      ['orders://7/lines/2', 'orders://{id}/lines{/line}', { id: '7', line: '2' }],
      ['file:///docs/a/b.md', 'file:///{+path}', { path: 'docs/a/b.md' }],
      ['file:///my café.md', 'file:///my café.md', {}],
      ['file:///my%20caf%C3%A9.md', 'file:///my café.md', {}],
      ['file:///logs/old/a.log', 'file:///logs/{+path}', { path: 'old/a.log' }],
      ['file:///logs/app.2030.1.log', 'file:///logs/{name}.log', { name: 'app.2030.1' }],
      ['search://orders', 'search://orders{?q,page}{#at}', {}],
      [
        'search://orders?page=2&q=a%26b#top',
        'search://orders{?q,page}{#at}',
        { q: 'a&b', page: '2', at: 'top' },
      ],
      [
        'tree://root/a/b.json;v=2',
        'tree://root{/steps*}{.format}{;v}',
        { steps: ['a', 'b'], format: 'json', v: '2' },
      ],
    ])('%s is read by %s', async (uri, template, variables) => {
      for (const { result } of await read(uri)) {
        expect(result.contents[0].uri).toBe(uri);
        expect(JSON.parse(result.contents[0].text)).toEqual([template, variables]);
      }
    });

    it.each([
      ['users://7', 'not found'],
      ['orders://7/8', 'not found'],
      ['orders://', 'not found'],
      ['orders://%zz', 'broken percent escape'],
      ['search://orders?q=%C3', 'broken percent escape'],
    ])('%s is -32602: %s', async (uri, words) => {
      for (const answer of await read(uri)) {
        expect(answer).toMatchObject(refusal(200, -32602, words));
        expect(answer.error.data).toEqual({ uri });
      }
    });
  });
});
