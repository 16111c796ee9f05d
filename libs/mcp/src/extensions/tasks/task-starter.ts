import { isInputRequired } from '../../core/call/interruption.js';
import type { MethodResult } from '../../core/call/plan.js';
import { Replay } from '../../core/eras/modern/replay.js';
import {
  validatedInput,
  orToolFailure,
  type ToolRunner,
  type ToolUse,
} from '../../core/methods/tools.js';
import { supports } from '../../core/protocol/client.js';
import { digest, type Seal } from '../../core/protocol/seal.js';
import type { TaskQueue } from './task-queue.js';
import { TaskRound } from './task-round.js';
import type { TaskRuntime, TaskToolOptions } from './task-runtime.js';
import type { TaskStore } from './task-store.js';
import { isLive, type LiveTask, summaryOf, withdrawn } from './task.js';
import { TASKS } from './wire.js';

/** Turns a call of a tool that has the option `task` into a task. */
export class TaskStarter {
  readonly #seal: Seal;

  constructor(
    private readonly runtime: Pick<TaskRuntime, 'limits' | 'sealFor' | 'callers'>,
    private readonly tasks: TaskStore,
    private readonly queue: TaskQueue,
  ) {
    this.#seal = runtime.sealFor('task id');
  }

  /** `runNow` runs the tool as a plain call. */
  async run(use: ToolUse, runNow: ToolRunner): Promise<MethodResult> {
    const { call } = use;
    if (call instanceof TaskRound) return runNow(use);
    const { task, detach }: TaskToolOptions = use.tool.options;
    const replay = call.input;
    if (!(replay instanceof Replay && supports(call.negotiated.client, TASKS))) {
      if (task === 'optional') return runNow(use);
      return orToolFailure(use, () => Promise.reject(call.hooks.lacks(TASKS)));
    }
    // A tool that detaches by itself must be refused before it has done any work.
    call.login.requireOwner();
    if (detach !== 'manual') {
      return orToolFailure(use, async () => {
        await call.run(() => validatedInput(use, this.runtime.limits));
        return this.#create(use, replay);
      });
    }
    replay.allowDetach();
    // The worker runs the handler from the top, and this run may change its arguments.
    const argsText = JSON.stringify(use.args);
    try {
      const result = await runNow(use);
      await replay.unfinished;
      return result;
    } catch (error) {
      if (!isInputRequired(error) || !replay.detached) throw error;
      return this.#create({ ...use, args: JSON.parse(argsText) }, replay);
    }
  }

  async #create(
    { call, tool, args, note, remark }: ToolUse,
    replay: Replay,
  ): Promise<MethodResult> {
    const { limits, callers } = this.runtime;
    const transcript = await replay.transcript();
    const now = Date.now();
    const { tenant } = call;
    // A resent round has the same call id. The app may share that id, but not the task's.
    const id = this.#seal.sign(transcript.callId);
    const fresh: LiveTask = {
      id,
      status: 'working',
      tool: tool.key,
      provider: tool.provider,
      scopes: tool.scopes,
      owner: call.login.requireOwner(),
      tenant: tenant === undefined ? undefined : digest(tenant),
      createdAt: now,
      updatedAt: now,
      ttlMs: limits.taskMs,
      args,
      note: [note, remark].filter(Boolean).join('\n') || undefined,
      requester: callers.seal(call, id),
      transcript,
      idempotent: tool.options.annotations?.idempotentHint === true,
      round: 1,
      attempts: 0,
      lostWorkers: 0,
      questions: [],
    };
    const task = await this.tasks.create(fresh);
    if (isLive(task)) callers.keep(call, id, limits.taskMs);
    try {
      await this.queue.offer(task);
    } catch (error) {
      // A later round keeps its task, which a resent copy may have been told of.
      if (call.message.params.requestState) throw error;
      // The queue may have taken it after all, and what has begun must be acknowledged.
      const gone = await this.tasks.change(task.id, (live) =>
        live.attempts === 0 ? withdrawn(live) : undefined,
      );
      if (gone) throw error;
    }
    return { result: { resultType: 'task', ...summaryOf(task) } };
  }
}
