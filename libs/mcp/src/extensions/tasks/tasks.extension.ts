import { isInputRequired } from '../../core/call/interruption.js';
import type { MethodResult } from '../../core/call/plan.js';
import { checkStoresCarried, requesterOf, storesOf } from '../../core/call/requester.js';
import type { ToolOptions } from '../../core/catalog/entry-options.js';
import type { ToolEntry } from '../../core/catalog/tool-entry.js';
import { Replay } from '../../core/eras/modern/rounds.js';
import type { Runtime } from '../../core/methods/runtime.js';
import { orToolFailure, validatedInput } from '../../core/methods/tools.js';
import type { ToolRunWrapper, ToolUse } from '../../core/methods/tools.js';
import { supports } from '../../core/protocol/client.js';
import * as is from '../../core/protocol/rules.js';
import { digest } from '../../core/protocol/seal.js';
import type { Extension } from '../../core/server/extension.js';
import { IN_PROCESS, type McpTaskRunner, RoundQueue } from './runner.js';
import { TaskMethods, taskTopic } from './task-methods.js';
import { TaskStore } from './task-store.js';
import { TaskRound } from './task-worker.js';
import { ended, isLive, type LiveTask, summaryOf, TASK_LIMITS } from './task.js';
import { TASKS } from './wire.js';

/** `McpToolOptions` says what each one means. */
interface TaskToolOptions extends ToolOptions {
  task?: 'optional' | 'required';
  detach?: 'auto' | 'manual';
}

/** Tasks: a tool runs in the background, and its client polls or listens for the result. */
export function tasksExtension(
  runtime: Runtime,
  runner: McpTaskRunner | undefined,
  limits: Partial<typeof TASK_LIMITS> = {},
): Extension {
  const { tasks = TASK_LIMITS.tasks, taskMs = TASK_LIMITS.taskMs } = limits;
  // A backplane that is not shared keeps its tasks on this process's heap.
  const { shared } = runtime.store.backplane;
  const { taskBytes = shared ? TASK_LIMITS.taskBytes : runtime.limits.heldBytes / 2 } = limits;
  const store = new TaskStore(runtime, { tasks, taskBytes, taskMs }, runner === undefined);
  const queue = new RoundQueue(runtime, store);
  const methods = new TaskMethods(runtime, store, queue);
  const startTask = taskStarter(runtime, store, queue);
  const { tools, providers } = runtime.catalog;
  const hasTaskTools = (): boolean => providers.length > 0 || tools.has(isTaskTool);
  // With a shared runner, a task may be of a tool that only newer replicas have.
  const mayHaveTasks = (): boolean => runner !== undefined || hasTaskTools();

  const checkTool = (tool: ToolEntry): ToolEntry => {
    const { task, detach }: TaskToolOptions = tool.options;
    if (detach && !task) throw new Error('"detach" is for tasks. Set "task" too.');
    if (task && !runner && runtime.options.serverless) {
      throw new Error(
        'a serverless instance would lose its task. Set "tasks" to bullmqTasks({ connection }).',
      );
    }
    // With a shared backplane, a later round may run on another replica.
    if (task && (runner || shared)) checkStoresCarried('its task', tool.binding, runtime);
    return tool;
  };

  return {
    capabilities: (era) => (era === 'modern' && hasTaskTools() ? TASKS.declared : undefined),
    toolOptions: {
      rules: { task: is.oneOf('optional', 'required'), detach: is.oneOf('auto', 'manual') },
      adapt: checkTool,
    },
    methods: { modern: methods.table },
    offersMethods: mayHaveTasks,
    nameParams: new Map(Object.keys(methods.table).map((method) => [method, 'taskId'])),
    listenTopics: {
      field: 'taskIds',
      capability: TASKS,
      allowed: (ids, call, view) => methods.ownedBy(call, view, ids),
      topicOf: taskTopic,
      // A task may have ended before the stream opened.
      onFollowed: (id, subscriber) => methods.tell(id, subscriber),
    },
    wrapToolRun: (use, next) =>
      isTaskTool(use.tool) && !(use.call instanceof TaskRound) ? startTask(use, next) : next(use),
    start(server) {
      if (mayHaveTasks()) for (const part of [store, queue]) part.offerGauges();
      return queue.start(runner ?? IN_PROCESS, server);
    },
    close: (lastCalls) => queue.close(lastCalls),
  };
}

export function isTaskTool(tool: ToolEntry): boolean {
  const { task }: TaskToolOptions = tool.options;
  return task !== undefined;
}

/** Turns a call of a tool that has the option `task` into a task. */
function taskStarter(runtime: Runtime, tasks: TaskStore, queue: RoundQueue): ToolRunWrapper {
  const idSeal = runtime.sealFor('task id');

  async function create(use: ToolUse, replay: Replay, stores: string[]): Promise<MethodResult> {
    const { call, tool } = use;
    const transcript = await replay.transcript();
    const now = Date.now();
    const fresh: LiveTask = {
      // A resent round has the same call id. The app may share that id, but not the task's.
      id: idSeal.sign(transcript.callId),
      status: 'working',
      tool: tool.key,
      provider: tool.provider,
      scopes: tool.scopes,
      owner: call.login.requireOwner(),
      tenant: call.tenant === undefined ? undefined : digest(call.tenant),
      createdAt: now,
      updatedAt: now,
      ttlMs: tasks.limits.taskMs,
      args: use.args,
      note: [use.note, use.remark].filter(Boolean).join('\n') || undefined,
      transcript,
      idempotent: tool.options.annotations?.idempotentHint === true,
      round: 1,
      attempts: 0,
      lostWorkers: 0,
      questions: [],
    };
    const requester = requesterOf(call, stores, runtime.options.telemetry?.carrier());
    const task = await tasks.create(fresh, requester);
    if (isLive(task)) tasks.requesters.keep(task.id, call, task.ttlMs);
    try {
      await queue.enqueue(task);
    } catch (error) {
      // A later round keeps its task, which a resent copy may have been told of.
      if (call.message.params.requestState) throw error;
      // The queue may have taken it after all, and what has begun must be acknowledged.
      const withdrawn = await tasks.change(task.id, (live) =>
        live.attempts === 0 ? ended({ ...live, ttlMs: 0 }, { status: 'cancelled' }) : undefined,
      );
      if (withdrawn) throw error;
    }
    return { result: { resultType: 'task', ...summaryOf(task) } };
  }

  return async (use, runNow) => {
    const { call } = use;
    const { task, detach }: TaskToolOptions = use.tool.options;
    const replay = call.input;
    if (!(replay instanceof Replay && supports(call.negotiated.client, TASKS))) {
      if (task === 'optional') return runNow(use);
      return orToolFailure(use, () => Promise.reject(call.hooks.lacks(TASKS)));
    }
    // A tool that detaches by itself must be refused before it has done any work.
    call.login.requireOwner();
    const stores = await storesOf(call);
    if (detach !== 'manual') {
      return orToolFailure(use, async () => {
        await call.run(() => validatedInput(use, runtime.limits));
        return create(use, replay, stores);
      });
    }
    replay.mayDetach = true;
    // The worker runs the handler from the top, and this run may change its arguments.
    const argsText = JSON.stringify(use.args);
    try {
      const result = await runNow(use);
      await replay.unfinished;
      return result;
    } catch (error) {
      if (!isInputRequired(error) || !replay.detached) throw error;
      return create({ ...use, args: JSON.parse(argsText) }, replay, stores);
    }
  };
}
