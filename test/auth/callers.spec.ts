import { Injectable, UseGuards } from '@nestjs/common';
import { APP_GUARD } from '@nestjs/core';
import { McpContext, type McpModuleOptions, McpTool } from 'nest-mcp-server';
import { digest, Seal } from '../../libs/mcp/src/core/protocol/seal.js';
import { type RunningApp, startApp } from '../support/app.js';
import { textOf, Wire } from '../support/wire.js';
import { accept, TaskClient } from '../extensions/tasks/client.js';

const SECRET = 'a secret of thirty-two characters';

const loadsAccount = UseGuards({
  canActivate(context) {
    const request = context.switchToHttp().getRequest();
    request.user = { id: `account of ${request.user.userId}`, ...request.user };
    return true;
  },
});

@Injectable()
class Tools {
  @loadsAccount
  @McpTool({ task: 'optional' })
  statement() {
    return 'private';
  }

  @McpTool({ task: 'required' })
  report() {
    return 'private';
  }

  @McpTool()
  async ask(ctx: McpContext) {
    const schema = { type: 'object', properties: {} } as const;
    return (await ctx.elicit('sure', { message: 'Sure?', schema })).action;
  }
}

/** As MongoDB's driver has it: no fields of its own, and a `toJSON`. */
class ObjectId {
  readonly #hex: string;
  constructor(hex: string) {
    this.#hex = hex;
  }
  toJSON() {
    return this.#hex;
  }
}

let app: RunningApp;
afterEach(() => app.close());

/** An app whose login guard makes `req.user` from the bearer token, if there is one. */
async function start(userOf: (name: string) => unknown, options: Partial<McpModuleOptions> = {}) {
  const guard = {
    canActivate(context) {
      const request = context.switchToHttp().getRequest();
      const name = request.headers.authorization?.slice('Bearer '.length);
      if (name) request.user = userOf(name);
      return true;
    },
  };
  const providers = [Tools, { provide: APP_GUARD, useValue: guard }];
  app = await startApp({ providers, options: { secret: SECRET, ...options } });
}

const as = (name?: string) => new TaskClient(app.url, name);
const warnings = () => app.logs.filter((line) => /^warn: .*could not be identified/.test(line));
const stateOf = async (client: Wire) => (await client.call('ask', {})).result.requestState;
const retry = (client: Wire, requestState: string) =>
  client.request('tools/call', {
    name: 'ask',
    arguments: {},
    requestState,
    inputResponses: { sure: accept({}) },
  });

it.each<[string, (name: string) => unknown, Partial<McpModuleOptions>?]>([
  ['id', (id) => ({ id }), {}],
  ['sub', (sub) => ({ sub }), {}],
  ['userId', (userId) => ({ userId }), {}],
  ['_id', (name) => ({ _id: new ObjectId(name) }), {}],
  ['_id, beside an id that is a method', (name) => ({ id() {}, _id: name }), {}],
  ['callerOf', (email) => ({ email }), { callerOf: ({ user }: any) => user?.email }],
  ['a text', (name) => name, {}],
  ['tenantId', (tenantId) => ({ id: 1, tenantId }), {}],
  ['org_id', (org_id) => ({ sub: 'admin', org_id }), {}],
  ['an entity in `tenant`', (id) => ({ id: 1, tenant: { id, name: 'Acme' } }), {}],
  ['an ObjectId in `organization`', (hex) => ({ id: 1, organization: new ObjectId(hex) }), {}],
  ['having a tenant', (name) => ({ id: 1, tenantId: name === 'ann' ? null : 7 }), {}],
  [
    'the tenant from callerOf',
    (shop) => ({ id: 1, shop }),
    { callerOf: ({ user }: any) => ({ id: user.id, tenant: user.shop }) },
  ],
  [
    'callerOf, although the id is the same',
    (org) => ({ id: 1, org }),
    { callerOf: ({ user }: any) => `${user.org}/${user.id}` },
  ],
])(
  'a user known by %s alone has their tasks, sessions and request state',
  async (_, userOf, options) => {
    await start(userOf, options);
    const taskId = await as('ann').start('report');
    expect(await as('ann').resultOf(taskId)).toBe('private');
    expect((await as('bob').task(taskId)).error.message).toContain('Unknown task');

    const state = await stateOf(as('ann'));
    expect(textOf((await retry(as('ann'), state)).result)).toBe('accept');
    expect((await retry(as('bob'), state)).error.code).toBe(-32602);

    const session = await Wire.connect(app.url, 'legacy', {
      headers: { authorization: 'Bearer ann' },
    });
    expect((await session.request('ping')).status).toBe(200);
    const headers = { authorization: 'Bearer bob' };
    expect((await session.request('ping', {}, { headers })).status).toBe(404);
    expect(warnings()).toEqual([]);
  },
);

it.each([
  ['has no id', {}, 'req.user has none of id, sub, userId, _id'],
  ['`callerOf` does not name', { callerOf: () => undefined }, '"callerOf" gave nothing'],
])('a user who %s starts nothing that needs an owner', async (_, options, cause) => {
  await start((email) => ({ email }), options);
  expect(await as().resultOf(await as().start('report'))).toBe('private');
  const headers = { authorization: 'Bearer ann' };
  const legacy = await Wire.connect(app.url, 'legacy', { headers });
  for (const { error } of [await as('ann').call('report'), await as('ann').call('ask')]) {
    expect(error.message).toMatch(new RegExp(`${cause}.*"callerOf"`));
  }
  expect((await legacy.call('ask')).error.message).toContain('"callerOf"');
  expect(textOf((await legacy.call('statement')).result)).toBe('private');
  expect(warnings()).toEqual([expect.stringContaining(cause)]);
});

it('request state of 0.2, whose owner had no tenant, still opens for that user', async () => {
  await start((name) => ({ id: name === 'ann' ? 1 : 2, tenantId: 'acme' }));
  const [seal, binding] = [new Seal([SECRET], 'test', 'request state'), '["tools/call","ask",{}]'];
  const fields = JSON.parse(seal.open(await stateOf(as('ann')), binding)!);
  const released = seal.seal(JSON.stringify({ ...fields, owner: digest('{"user":1}') }), binding);
  expect(textOf((await retry(as('ann'), released)).result)).toBe('accept');
  expect((await retry(as('bob'), released)).error.code).toBe(-32602);
});

it.each<[string, any]>([
  ['throws', () => JSON.parse('{')],
  ['gives a promise', () => Promise.reject(new Error('late'))],
  ['gives an object with no JSON', () => new Map()],
])('a request fails, and the log names `callerOf`, if that %s', async (_, callerOf) => {
  await start((id) => ({ id }), { callerOf });
  const { status, result } = await as('ann').call('report');
  expect([status, result]).toEqual([500, undefined]);
  expect(app.logs).toContainEqual(expect.stringMatching(/^error: .*"callerOf"/));
});

it('request state of 0.1, which had no owner for a `userId`, still opens for that user', async () => {
  await start((userId) => ({ userId }));
  const anonymous = await stateOf(as());
  expect((await retry(as('ann'), anonymous)).error.code).toBe(-32602);

  const [seal, binding] = [new Seal([SECRET], 'test', 'request state'), '["tools/call","ask",{}]'];
  const fields = { ...JSON.parse(seal.open(anonymous, binding)!), anonymous: undefined };
  const released = seal.seal(JSON.stringify(fields), binding);
  expect(textOf((await retry(as('ann'), released)).result)).toBe('accept');
});

describe.each(['a global guard', 'middleware'])(
  'where %s logs in, and a tool adds an `id`',
  (by) => {
    function middleware(request, _response, next) {
      request.user = { userId: request.headers.authorization.slice('Bearer '.length) };
      next();
    }

    it('the user keeps their own session and task, and nobody else gets them', async () => {
      if (by !== 'middleware') await start((userId) => ({ userId }));
      else app = await startApp({ providers: [Tools], configure: (each) => each.use(middleware) });
      const session = await Wire.connect(app.url, 'legacy', {
        headers: { authorization: 'Bearer ann' },
      });
      expect(textOf((await session.call('statement')).result)).toBe('private');
      const headers = { authorization: 'Bearer bob' };
      expect((await session.call('statement', {}, { headers })).status).toBe(404);

      const taskId = await as('ann').start('statement');
      expect(await as('ann').resultOf(taskId)).toBe('private');
      expect((await as('bob').task(taskId)).error.message).toContain('Unknown task');
    });
  },
);
