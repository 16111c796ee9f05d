import type { Runtime, ServerOptions } from '../core/methods/runtime.js';
import type { Extension } from '../core/server/extension.js';
import { appsExtension } from './apps/apps.extension.js';
import { eventsExtension, type McpEventsOptions } from './events/events.extension.js';
import { type McpSkills, skillsExtension } from './skills/skills.extension.js';
import { type McpTaskRunner, tasksExtension } from './tasks/tasks.extension.js';
import type { TASK_LIMITS } from './tasks/task.js';

export type ExtensionOptions = ServerOptions & {
  readonly tasks?: McpTaskRunner;
  readonly limits?: Partial<typeof TASK_LIMITS>;
  readonly skills?: McpSkills | readonly McpSkills[];
  readonly events?: McpEventsOptions;
};

/** A server's extensions. The wrapper of an earlier one stands around that of a later one. */
export function extensionsFor(runtime: Runtime, options: ExtensionOptions): Extension[] {
  return [
    tasksExtension(runtime, options.tasks, options.limits),
    appsExtension(runtime),
    skillsExtension(runtime, [options.skills ?? []].flat()),
    eventsExtension(runtime, options.events),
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
