import type { ServerOptions } from '../core/methods/options.js';
import type { Runtime } from '../core/methods/runtime.js';
import type { Extension } from '../core/server/extension.js';
import { appsExtension } from './apps/apps.extension.js';
import { type EventOptions, eventsExtension } from './events/events.extension.js';
import { skillsExtension, type SkillsOption } from './skills/skills.extension.js';
import { type TaskOptions, tasksExtension } from './tasks/tasks.extension.js';

export type ExtensionOptions = ServerOptions & SkillsOption & TaskOptions & EventOptions;

/** A server's extensions. The wrapper of an earlier one stands around that of a later one. */
export function extensionsFor(runtime: Runtime, options: ExtensionOptions): Extension[] {
  return [
    tasksExtension(runtime, options),
    appsExtension(runtime),
    skillsExtension(runtime, options),
    eventsExtension(runtime, options),
  ];
}

/** Tasks and webhooks are kept in the backplane, so a server that has none takes a runner's. */
export function coreOptionsFor(options: ExtensionOptions): ServerOptions {
  let { backplane } = options;
  const runners = { tasks: options.tasks, 'events.runner': options.events?.runner };
  for (const [name, runner] of Object.entries(runners)) {
    backplane ??= runner?.backplane;
    if (runner?.backplane?.shared && !backplane?.shared) {
      throw new Error(`"${name}" runs in other processes, so "backplane" must be a shared one.`);
    }
  }
  return { ...options, backplane };
}
