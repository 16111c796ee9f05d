import type { EventBus } from '../../core/backplane/bus.js';
import type { Limits } from '../../core/call/limits.js';
import type { ToolOptions } from '../../core/catalog/entry-options.js';
import type { Runtime } from '../../core/methods/runtime.js';
import type { TaskCallers } from './task-callers.js';

/** `McpLimits` says what each one means. */
export const TASK_LIMITS = {
  tasks: 10_000,
  taskBytes: 256 * 1024 * 1024,
  taskMs: 24 * 60 * 60 * 1000,
};

/** `McpToolOptions` says what each one means. */
export interface TaskToolOptions extends ToolOptions {
  task?: 'optional' | 'required';
  detach?: 'auto' | 'manual';
}

interface TaskEvents {
  'task-changed': { task: string };
  'task-cancelled': { task: string };
}

/** The server's parts, with the limits and events of tasks. */
export interface TaskRuntime extends Omit<Runtime, 'limits' | 'bus'> {
  readonly limits: Limits & typeof TASK_LIMITS;
  readonly bus: EventBus<TaskEvents>;
  readonly callers: TaskCallers;
}
