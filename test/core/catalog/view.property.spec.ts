import { APP_GUARD } from '@nestjs/core';
import fc from 'fast-check';
import { McpEvent, McpToolProvider } from 'nest-mcp-server';
import { skillsFrom } from 'nest-mcp-server/skills';
import { as, auth } from '../../auth/tokens.js';
import { directoryWith, manifest } from '../../extensions/skills/folders.js';
import { ERAS, type RunningApp, startApp } from '../../support/app.js';
import { Wire } from '../../support/wire.js';
import { CAPABILITIES, TaskClient } from '../../extensions/tasks/client.js';
import { loggedInAs, LoginGuard } from './roles.fixture.js';

/** The server has an entry of every kind for each of these, with its name in the entry's. */
const SUBJECTS = {
  alpha: { toolset: 'one', reads: true },
  bravo: { toolset: 'one', reads: false },
  delta: { toolset: 'two', reads: true },
  gamma: { toolset: undefined, reads: false },
  omega: { toolset: 'two', reads: true, visible: (principal) => principal?.subject !== 'ann' },
};
const NAMES = Object.keys(SUBJECTS);
const ABSENT = 'ghost';

const optionsOf = (name: string) => {
  const { reads: _reads, ...options } = SUBJECTS[name];
  return options;
};
const toolOptionsOf = (name: string) => ({
  ...optionsOf(name),
  annotations: { readOnlyHint: SUBJECTS[name].reads },
});

class Source {
  @McpToolProvider({ by: 'caller' }) tools() {
    return NAMES.map((name) => ({
      name: `${name}_own`,
      ...toolOptionsOf(name),
      task: 'optional',
      handler: () => 'ok',
    }));
  }
  agrees() {
    return true;
  }
}
for (const name of NAMES) {
  const event = McpEvent({
    name,
    description: 'It happened.',
    payload: { type: 'object' },
    ...optionsOf(name),
  });
  event(Source.prototype, 'agrees', Object.getOwnPropertyDescriptor(Source.prototype, 'agrees')!);
}

async function startServer(login: 'auth' | 'guard') {
  const skills = NAMES.map((name) =>
    skillsFrom(
      directoryWith({ [`${name}/SKILL.md`]: manifest(name), [`${name}/a/b.md`]: 'b' }),
      optionsOf(name),
    ),
  );
  const filter = async ({ request }) => {
    const denied: string[] = request.headers['x-denied']?.split(',') ?? [];
    return ({ name }) => Boolean(request.user) && !denied.some((each) => name.includes(each));
  };
  const app = await startApp({
    options: {
      auth: login === 'auth' ? auth() : undefined,
      skills,
      filter,
      onListen() {},
      onSubscribe() {},
    },
    providers: login === 'auth' ? [Source] : [Source, { provide: APP_GUARD, useClass: LoginGuard }],
  });
  const ok = () => 'ok';
  const input = { type: 'object', properties: { id: { type: 'string' } } } as const;
  const complete = { id: () => ['1'] };
  for (const name of NAMES) {
    const options = optionsOf(name);
    const list = () => [{ uri: `${name}://item/1` }];
    app.server.addTool(
      { name, aliases: [`${name}_old`], task: 'optional', ...toolOptionsOf(name) },
      ok,
    );
    app.server.addPrompt({ name, input, complete, ...options }, ok);
    app.server.addResource({ uri: `${name}://fixed`, ...options }, ok);
    app.server.addResource({ uri: `${name}://item/{id}`, complete, list, ...options }, ok);
  }
  return app;
}

type Request = [method: string, params: object];

function toolRequests(name: string, era: string, taskIds: string[]): Request[] {
  const ofTasks = ['tasks/get', 'tasks/update', 'tasks/cancel'].flatMap((method) =>
    taskIds.map((taskId): Request => [method, { taskId, inputResponses: {} }]),
  );
  const calls = [name, `${name}_old`, `${name}_own`].map((each): Request => [
    'tools/call',
    { name: each },
  ]);
  return era === 'modern' ? [...calls, ...ofTasks] : calls;
}

function otherRequests(name: string, era: string): Request[] {
  const argument = { name: 'id', value: '' };
  const uri = `${name}://item/1`;
  const modern: Request[] = [
    ['subscriptions/listen', { notifications: { resourceSubscriptions: [uri] } }],
    ['skills/get', { uri: `skill://${name}/SKILL.md` }],
    ['resources/directory/read', { uri: `skill://${name}/a` }],
  ];
  return [
    ['prompts/get', { name }],
    ['resources/read', { uri }],
    ['resources/read', { uri: `${name}://fixed` }],
    ['resources/read', { uri: `skill://${name}/a/b.md` }],
    ['completion/complete', { ref: { type: 'ref/prompt', name }, argument }],
    [
      'completion/complete',
      { ref: { type: 'ref/resource', uri: `${name}://item/{id}` }, argument },
    ],
    ['events/poll', { name }],
    ...(era === 'modern' ? modern : [['resources/subscribe', { uri }] as Request]),
  ];
}

const LISTS = ['prompts/list', 'resources/list', 'resources/templates/list', 'events/list'];

const views = fc.record({
  era: fc.constantFrom(...ERAS),
  caller: fc.constantFrom('ann', 'bo'),
  toolsets: fc.subarray(['one', 'two']),
  readonly: fc.boolean(),
  // Something of each toolset stays, or else the choice itself would be refused.
  denied: fc.subarray(['bravo', 'gamma', 'omega']),
  name: fc.constantFrom(...NAMES),
});

describe.each(['auth', 'guard'] as const)('with a login by %s', (login) => {
  let app: RunningApp;
  beforeAll(async () => (app = await startServer(login)));
  afterAll(() => app.close());

  it('what a view leaves out is unknown in every method, and the rest is known', async () => {
    const outcomes = new Set<boolean>();
    const property = fc.asyncProperty(
      views,
      async ({ era, caller, toolsets, readonly, denied, name }) => {
        const isSeen = (each: string, isTool: boolean) => {
          const { toolset, reads, visible } = SUBJECTS[each];
          if (denied.includes(each) || (isTool && readonly && !reads)) return false;
          if (visible && login === 'auth' && caller === 'ann') return false;
          return !toolset || toolsets.length === 0 || toolsets.includes(toolset);
        };
        const credentials = login === 'auth' ? as(caller) : loggedInAs(caller);
        const starter = new TaskClient(app.url);
        Object.assign(starter.options.headers!, credentials);
        const mayStart =
          era === 'modern' && !(name === 'omega' && login === 'auth' && caller === 'ann');
        const taskIds = mayStart
          ? [await starter.start(name), await starter.start(`${name}_own`)]
          : [];

        const headers = {
          ...credentials,
          'x-denied': denied.join() || undefined,
          'x-mcp-readonly': `${readonly}`,
        };
        const url = `${app.url}?toolsets=${toolsets.join()}`;
        const wire = await Wire.connect(url, era, { headers, capabilities: CAPABILITIES });
        const answer = async ([method, params]: Request) => {
          const response = await wire.open(method, params, { id: 1 });
          const message = response.isStream ? await response.next() : (await response.whole()).body;
          response.drop();
          return `${method} ${response.status} ${JSON.stringify(message)}`;
        };
        const noTask = 'A'.repeat(22);
        const asIfAbsent = (text: string) =>
          taskIds.reduce((each, id) => each.replaceAll(id, noTask), text.replaceAll(name, ABSENT));
        async function compare(real: Request[], absent: Request[], isKnown: boolean) {
          const [got, unknown] = [
            await Promise.all(real.map(answer)),
            await Promise.all(absent.map(answer)),
          ];
          outcomes.add(isKnown);
          if (isKnown)
            expect(
              got.filter((text) => text.includes('"error"') || unknown.includes(asIfAbsent(text))),
            ).toEqual([]);
          else expect(got.map(asIfAbsent)).toEqual(unknown);
        }

        const noTasks = taskIds.map(() => noTask);
        await compare(
          toolRequests(name, era, taskIds),
          toolRequests(ABSENT, era, noTasks),
          isSeen(name, true),
        );
        await compare(otherRequests(name, era), otherRequests(ABSENT, era), isSeen(name, false));
        for (const method of [
          'tools/list',
          ...LISTS,
          ...(era === 'modern' ? ['skills/list'] : []),
        ]) {
          const text = await answer([method, {}]);
          const expected = NAMES.filter((each) => isSeen(each, method === 'tools/list'));
          expect([method, NAMES.filter((each) => text.includes(each))]).toEqual([method, expected]);
          expect(text).not.toContain('"cacheScope":"public"');
        }
      },
    );
    await fc.assert(property, { seed: 18, numRuns: 15, endOnFailure: true });
    expect(outcomes).toEqual(new Set([true, false]));
  }, 60_000);
});
