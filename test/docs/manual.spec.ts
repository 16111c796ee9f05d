import { Test } from '@nestjs/testing';
import { McpModule, McpServer } from 'nest-mcp-server';
import { graphqlTools } from 'nest-mcp-server/graphql';
import { introspectionVerifier, jwtVerifier } from 'nest-mcp-server/jwt';
import { oauthServer, upstream } from 'nest-mcp-server/oauth';
import { openTelemetry } from 'nest-mcp-server/otel';
import { mcpPage } from 'nest-mcp-server/page';
import { existsSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { PAGES, read } from './pages.js';

describe('the manual', () => {
  const auth = { resource: 'https://a.example', authorizationServers: [], verifier: () => {} };
  const oauth = { resource: 'https://a.example/mcp', login: '/connect', findUser: () => {} };

  async function boot(options: object, then = (_server: McpServer) => {}) {
    const imports = [McpModule.forRoot({ name: 'manual', version: '1.0.0', ...options })];
    const module = await (await Test.createTestingModule({ imports }).compile()).init();
    try {
      then(module.get(McpServer));
    } finally {
      await module.close();
    }
  }
  const add = (method: string) => () =>
    boot({}, (server) => server[method]({ name: 'a', unknown: 1 }, () => {}));

  const unknown = { unknown: 1 } as any;

  // The error for an unknown option lists those that exist.
  it.each([
    ['the module', () => boot(unknown)],
    ['auth', () => boot({ auth: { ...auth, ...unknown } })],
    ['events', () => boot({ events: unknown })],
    ['limits', () => boot({ limits: unknown })],
    ['a tool', add('addTool')],
    ['a resource', add('addResource')],
    ['a prompt', add('addPrompt')],
    ['oauthServer', async () => oauthServer({ ...oauth, ...unknown })],
    ['its clients', async () => oauthServer({ ...oauth, clients: unknown })],
    ['its consent', async () => oauthServer({ ...oauth, consent: unknown })],
    ['upstream', async () => upstream(unknown)],
    ['jwtVerifier', async () => jwtVerifier(unknown)],
    ['introspectionVerifier', async () => introspectionVerifier(unknown)],
    ['graphqlTools', async () => graphqlTools(unknown)],
    ['openTelemetry', async () => openTelemetry(unknown)],
    ['mcpPage', async () => mcpPage(unknown)],
  ])('lists every option of %s on one page', async (_holder, misspell) => {
    const error = await misspell().catch((thrown) => thrown);
    const options = /Use one of: (.*)\./.exec(error.message)![1].split(', ');
    const text = read('docs/reference/options.md');

    expect(options.filter((name) => !new RegExp(`\`${name}[\`:.(]`).test(text))).toEqual([]);
  });

  it('is listed whole in the README', () => {
    const pages = PAGES.filter((page) => page !== 'README.md');

    expect(pages.filter((page) => !read('README.md').includes(`](${page})`))).toEqual([]);
  });

  it.each(PAGES)('has no dead link in %s', (page) => {
    const links = [
      ...read(page).matchAll(/(?:\]\(|src=")(?!https?:)([^)"#\s]*)(?:#([^)]+))?[)"]/g),
    ];
    const isDead = ([, file, anchor]: RegExpMatchArray) => {
      const target = file ? join(dirname(page), file) : page;
      return !existsSync(target) || (anchor && !anchorsOf(target).includes(anchor));
    };

    expect(links.filter(isDead).map(([link]) => link)).toEqual([]);
  });
});

function anchorsOf(page: string) {
  return [...read(page).matchAll(/^#+ (.*)/gm)].map(([, heading]) =>
    heading
      .toLowerCase()
      .replaceAll(/[^\w -]/g, '')
      .replaceAll(' ', '-'),
  );
}
