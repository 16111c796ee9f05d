import { UseGuards } from '@nestjs/common';
import { APP_GUARD } from '@nestjs/core';
import { McpResource, McpTool } from 'nest-mcp-server';
import { ADAPTERS, ERAS } from '../../../support/app.js';
import { Wire } from '../../../support/wire.js';
import { Desk } from '../desk.fixture.js';
import { capabilitiesOf, useApp, withApp } from '../use-app.js';

const hook = () => {};
const changing = { listChanged: true };
const open = { canActivate: () => true };

describe.each(ADAPTERS)('capabilities, on %s', (adapter) => {
  describe.each(ERAS)('the capabilities of the %s era follow the entries', (era) => {
    const app = useApp({ adapter });
    const list = era === 'legacy' ? changing : {};
    const input = { type: 'object', properties: { a: { type: 'string' } } };
    const complete = { a: () => [] };
    const tasks = era === 'modern' && { extensions: { 'io.modelcontextprotocol/tasks': {} } };

    it.each([
      ['addTool', { name: 't' }, { tools: list }],
      ['addTool', { name: 't', task: 'optional' }, { tools: list, ...tasks }],
      ['addPrompt', { name: 'p', input }, { prompts: list }],
      ['addPrompt', { name: 'p', input, complete }, { prompts: list, completions: {} }],
      ['addResource', { uri: 'r://fixed' }, { resources: list }],
      ['addResource', { uri: 'r://{a}' }, { resources: list }],
      ['addResource', { uri: 'r://{a}', complete }, { resources: list, completions: {} }],
    ])('%s with %j', async (add, options, expected) => {
      const remove = app.server[add](options, hook);
      const advertised = await capabilitiesOf(app.url, era);
      remove();
      expect(advertised).toEqual(expected);
      expect(await capabilitiesOf(app.url, era)).toEqual({});
    });
  });

  const plain = {
    legacy: { tools: changing, prompts: changing, resources: changing, completions: {} },
    modern: { tools: {}, prompts: {}, resources: {}, completions: {} },
  };
  const resources = { ...changing, subscribe: true };
  const extensions = { 'com.example/audit': { level: 2 } };

  it.each([
    ['onLogLevelSet', hook, 'legacy', { logging: {} }],
    ['onSubscribe', hook, 'legacy', { resources }],
    ['logging', true, 'modern', { logging: {} }],
    ['onListen', hook, 'modern', { tools: changing, prompts: changing, resources }],
    ['extensions', extensions, 'modern', { extensions }],
  ])('the option %s adds to the capabilities of one era only', (name, value, concerned, added) =>
    withApp({ adapter, providers: [Desk], options: { [name]: value } }, async ({ url }) => {
      for (const era of ERAS) {
        expect(await capabilitiesOf(url, era)).toEqual({
          ...plain[era],
          ...(era === concerned && added),
        });
      }
    }),
  );

  describe('cache hints', () => {
    class Open {
      @McpTool() tool() {}
      @McpResource({ uri: 'r://plain' }) plain() {
        return 'a';
      }
      @McpResource({ uri: 'r://own', cache: { ttlMs: 5, scope: 'public' } }) own() {
        return 'a';
      }
    }
    class Hidden {
      @McpTool({ visible: () => true }) hidden() {}
    }
    class Guarded {
      @UseGuards(open)
      @McpResource({ uri: 'r://own', cache: { ttlMs: 5, scope: 'public' } })
      own() {
        return 'a';
      }
    }
    class Listed {
      @McpResource({ uri: 'r://x/{id}', list: () => [] }) listed() {}
    }
    const auth = {
      resource: 'https://example.com/mcp',
      authorizationServers: ['https://login.example.com'],
      verifier: () => undefined,
      anonymous: true,
    };
    const cache = { ttlMs: 60, scope: 'public' } as const;
    const allPrivate = {
      discover: '60 private',
      tools: '60 private',
      resources: '60 private',
      plain: '60 private',
      own: '5 private',
    };

    it.each([
      [
        'by default are stale at once, and private for a read',
        {},
        {
          discover: '0 public',
          tools: '0 public',
          resources: '0 public',
          plain: '0 private',
          own: '5 public',
        },
      ],
      [
        'follow "cache", unless the resource has its own',
        { options: { cache } },
        { discover: '60 public', tools: '60 public', plain: '60 public', own: '5 public' },
      ],
      [
        'may be private throughout',
        { options: { cache: { ttlMs: 60, scope: 'private' } } },
        { ...allPrivate, own: '5 public' },
      ],
      ['are private with "auth"', { options: { cache, auth } }, allPrivate],
      [
        "are private with the endpoint's guard",
        { options: { cache, decorators: [UseGuards(open)] } },
        allPrivate,
      ],
      [
        'are private with a global guard',
        { options: { cache }, providers: [Open, { provide: APP_GUARD, useValue: open }] },
        allPrivate,
      ],
      [
        'are private where "visible" applies',
        { providers: [Open, Hidden] },
        { discover: '0 private', tools: '0 private', resources: '0 public' },
      ],
      [
        "are private where an entry's guard applies",
        { providers: [Guarded] },
        { resources: '0 private', own: '5 private' },
      ],
      [
        'are private for a list that a callback fills',
        { providers: [Open, Listed] },
        { tools: '0 public', resources: '0 private' },
      ],
    ])('%s', (_, setup: object, expected) =>
      withApp({ adapter, providers: [Open], ...setup }, async ({ url }) => {
        const hint = async (method, params?) => {
          const { result } = await new Wire(url, 'modern').request(method, params);
          return result && `${result.ttlMs} ${result.cacheScope}`;
        };
        expect({
          discover: await hint('server/discover'),
          tools: await hint('tools/list'),
          resources: await hint('resources/list'),
          plain: await hint('resources/read', { uri: 'r://plain' }),
          own: await hint('resources/read', { uri: 'r://own' }),
        }).toMatchObject(expected);
      }),
    );
  });
});
