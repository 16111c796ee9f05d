import { checkStoresCarried } from '../../core/call/requester.js';
import type { ToolEntry } from '../../core/catalog/tool-entry.js';
import { offeredIf } from '../../core/eras/modern/modern.js';
import type { Runtime } from '../../core/methods/runtime.js';
import * as is from '../../core/protocol/rules.js';
import type { Extension } from '../../core/server/extension.js';
import { MemoryQueue } from '../queue/memory-queue.js';
import { type McpTaskRunner, queueOfRounds } from './runner.js';
import { TaskCallers } from './task-callers.js';
import { TaskMethods } from './task-methods.js';
import { TaskNotices, taskTopic } from './task-notices.js';
import { TaskQueue } from './task-queue.js';
import { TASK_LIMITS, type TaskRuntime, type TaskToolOptions } from './task-runtime.js';
import { TaskStarter } from './task-starter.js';
import { TaskStore } from './task-store.js';
import { TASK_NAME_PARAMS, TASKS } from './wire.js';

const IN_PROCESS: McpTaskRunner = {
  start: async (work) => queueOfRounds(new MemoryQueue(({ task }) => work.run(task))),
};

/** What the extension reads of the module's options. */
export interface TaskOptions {
  readonly tasks?: McpTaskRunner;
  readonly limits?: Partial<typeof TASK_LIMITS>;
}

/** Tasks: a tool runs in the background, and its client polls or listens for the result. */
export function tasksExtension(
  core: Runtime,
  { tasks: runner, limits = {} }: TaskOptions,
): Extension {
  const { tasks = TASK_LIMITS.tasks, taskMs = TASK_LIMITS.taskMs } = limits;
  // A backplane that is not shared keeps its tasks on this process's heap.
  const { shared } = core.store.backplane;
  const { taskBytes = shared ? TASK_LIMITS.taskBytes : core.limits.heldBytes / 2 } = limits;
  const runtime: TaskRuntime = {
    ...core,
    limits: { ...core.limits, tasks, taskBytes, taskMs },
    bus: core.busFor(),
    callers: new TaskCallers(core, runner === undefined),
  };
  const store = new TaskStore(runtime);
  const queue = new TaskQueue(runtime, store, runner ?? IN_PROCESS);
  const notices = new TaskNotices(runtime, store, queue);
  const starter = new TaskStarter(runtime, store, queue);
  const methods = new TaskMethods(runtime, store, queue);
  const { tools, providers } = core.catalog;
  const hasTaskTools = (): boolean => providers.length > 0 || tools.has(isTaskTool);
  // With a shared runner, a task may be of a tool that only newer replicas have.
  const mayHaveTasks = (): boolean => runner !== undefined || hasTaskTools();

  const checkTool = (tool: ToolEntry): ToolEntry => {
    const { task, detach }: TaskToolOptions = tool.options;
    if (detach && !task) throw new Error('"detach" is for tasks. Set "task" too.');
    if (task && !runner && core.options.serverless) {
      throw new Error(
        'a serverless instance would lose its task. Set "tasks" to bullmqTasks({ connection }).',
      );
    }
    // With a shared backplane, a later round may run on another replica.
    if (task && (runner || shared)) checkStoresCarried('its task', tool.binding, core);
    return tool;
  };

  return {
    capabilities: (era) => (era === 'modern' && hasTaskTools() ? TASKS.declared : undefined),
    toolOptions: {
      rules: { task: is.oneOf('optional', 'required'), detach: is.oneOf('auto', 'manual') },
      adapt: checkTool,
    },
    methods: {
      modern: {
        'tasks/get': offeredIf(mayHaveTasks, methods.get),
        'tasks/update': offeredIf(mayHaveTasks, methods.update),
        'tasks/cancel': offeredIf(mayHaveTasks, methods.cancel),
      },
    },
    nameParams: TASK_NAME_PARAMS,
    listenTopics: {
      field: 'taskIds',
      capability: TASKS,
      allowed: (ids, call, view) => methods.ownedBy(call, view, ids),
      topicOf: taskTopic,
      // A task may have ended before the stream opened.
      onFollowed: (id, subscriber) => notices.tell(id, subscriber),
    },
    wrapToolRun: (use, next) => (isTaskTool(use.tool) ? starter.run(use, next) : next(use)),
    start(server) {
      if (mayHaveTasks()) for (const part of [store, queue]) part.offerGauges();
      return queue.start(server);
    },
    async close(lastCalls) {
      await queue.close(lastCalls);
      notices.close();
    },
  };
}

export function isTaskTool(tool: ToolEntry): boolean {
  const { task }: TaskToolOptions = tool.options;
  return task !== undefined;
}
