import { APP_GUARD } from '@nestjs/core';
import { McpEvent } from 'nest-mcp-server';
import { skillsFrom } from 'nest-mcp-server/skills';
import { directoryWith, manifest } from '../extensions/skills/folders.js';
import { type Adapter, startApp } from '../support/app.js';
import { auth } from './tokens.js';

/** Every piece of the app's code that has run, but for `visible` and the guard. */
export const ran: string[] = [];

const recording =
  (what: string, value?: any) =>
  (...args: unknown[]): any => {
    ran.push(what === 'onListen' ? `${what} ${JSON.stringify(args[0])}` : what);
    return value;
  };

const rules = {
  scoped: { scopes: ['entry'] },
  hidden: { scopes: ['entry'], visible: (principal) => principal?.claims?.staff === true },
};

class Events {
  @McpEvent({
    name: 'scoped',
    description: 'An event.',
    payload: { type: 'object' },
    ...rules.scoped,
  })
  @McpEvent({
    name: 'hidden',
    description: 'An event.',
    payload: { type: 'object' },
    ...rules.hidden,
  })
  agrees() {
    return true;
  }
}

/**
 * A server with every hook, and two of every kind of entry: `scoped`, which needs a scope, and
 * `hidden`, which only staff see. Its global guard turns away a request with `x-banned`.
 */
export async function startServer(adapter: Adapter, callbackOrigin: string) {
  const hooks = ['onListen', 'onSubscribe', 'onUnsubscribe', 'onLogLevelSet', 'onProgress'];
  const canActivate = (context) => !context.switchToHttp().getRequest().headers['x-banned'];
  const app = await startApp({
    adapter,
    options: {
      auth: auth({ scopes: ['mcp'] }),
      skills: Object.entries(rules).map(([name, rule]) =>
        skillsFrom(directoryWith({ [`${name}/SKILL.md`]: manifest(name) }), rule),
      ),
      events: { privateCallbacks: [callbackOrigin] },
      ...Object.fromEntries(hooks.map((hook) => [hook, recording(hook)])),
      around(_ctx, next) {
        ran.push('around');
        return next();
      },
    },
    providers: [Events, { provide: APP_GUARD, useValue: { canActivate } }],
  });

  const { server } = app;
  for (const [name, rule] of Object.entries(rules)) {
    const handler = recording(name, 'text');
    const complete = { id: recording(`${name} complete`, []) };
    const list = recording(`${name} list`, [{ uri: `${name}://listed` }]);
    const input = { type: 'object', properties: { id: { type: 'string' } } } as const;
    server.addTool({ name, ...rule }, handler);
    server.addTool({ name: `${name}_task`, task: 'required', ...rule }, handler);
    server.addPrompt({ name, input, complete, ...rule }, handler);
    server.addResource({ uri: `${name}://fixed`, ...rule }, handler);
    server.addResource({ uri: `${name}://item/{id}`, complete, list, ...rule }, handler);
  }
  return app;
}
