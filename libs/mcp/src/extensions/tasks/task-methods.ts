import type { Call } from '../../core/call/call.js';
import { EMPTY, type MethodResult } from '../../core/call/plan.js';
import type { CatalogView } from '../../core/catalog/view.js';
import type { Method } from '../../core/methods/method.js';
import { supports } from '../../core/protocol/client.js';
import { invalidParams } from '../../core/protocol/errors.js';
import { type JsonObject, quote } from '../../core/protocol/json.js';
import { objectParam, stringParam } from '../../core/protocol/message.js';
import type { TaskQueue } from './task-queue.js';
import type { TaskRuntime } from './task-runtime.js';
import type { TaskStore } from './task-store.js';
import { answered, ended, isAnswered, isLive, type Task } from './task.js';
import { TASKS } from './wire.js';

const TASK_ID = /^[\w-]{22}$/;

/** The methods by which a client reads, answers and cancels its tasks. */
export class TaskMethods {
  constructor(
    private readonly runtime: Pick<TaskRuntime, 'bus' | 'scopes'>,
    private readonly tasks: TaskStore,
    private readonly queue: TaskQueue,
  ) {}

  readonly get = this.#method(async (task, call) => {
    this.queue.revive(task);
    return { result: await this.tasks.detailOf(task, call) };
  });

  readonly update = this.#method(async (task, call) => {
    const responses = objectParam(call.message.params, 'inputResponses');
    const changed = await this.tasks.change(task.id, async (live) => {
      const questions = await this.tasks.value(live, 'questions', call);
      if (!questions.some((question) => isAnswered(live, question, responses))) return undefined;
      const transcript = await this.tasks.value(live, 'transcript', call);
      return answered({ ...live, questions, transcript }, responses);
    });
    // Also if nothing changed: an earlier try may have stored the answers and got no further.
    await this.queue.offer(changed ?? task);
    return EMPTY;
  });

  readonly cancel = this.#method(async ({ id }) => {
    const task = await this.tasks.change(id, (live) => ended(live, { status: 'cancelled' }));
    // If this is lost, the worker finds out when it next renews its lease.
    if (task) this.runtime.bus.announce('task-cancelled', { task: id });
    return EMPTY;
  });

  /** Filters the ids to those of this caller's tasks. */
  async ownedBy(call: Call, view: CatalogView, ids: readonly string[]): Promise<string[]> {
    const owned: string[] = [];
    for (const id of ids) if (await this.#find(call, view, id)) owned.push(id);
    return owned;
  }

  #method(use: (task: Task, call: Call) => MethodResult | Promise<MethodResult>): Method {
    return (call, view) => ({
      run: async () => {
        if (!supports(call.negotiated.client, TASKS)) throw call.hooks.lacks(TASKS);
        const id = stringParam(call.message.params, 'taskId');
        const task = await this.#find(call, view, id);
        if (!task) throw invalidParams(`Unknown task: ${quote(id)}.`);
        return use(task, call);
      },
    });
  }

  async #find(call: Call, view: CatalogView, id: string): Promise<Task | undefined> {
    const task = TASK_ID.test(id) ? await this.tasks.read(id) : undefined;
    if (!task) return undefined;
    // A task outlives its tool, so only a tool that is there and hidden hides the task.
    const tool =
      task.provider === undefined
        ? view.catalog.tools.get(task.tool)
        : await view.provided?.findFrom(task.provider, task.tool);
    if (tool && !view.sees(tool)) return undefined;
    // The owner was named after the tool's own guards, which may read the call's arguments.
    const bodyOf = async (): Promise<JsonObject> =>
      isLive(task) ? this.tasks.value(task, 'args', call) : {};
    if (task.owner && !(await call.login.owns(task.owner, { binding: tool?.binding, bodyOf })))
      return undefined;
    this.runtime.scopes.check(call.exchange, tool?.scopes ?? task.scopes);
    return task;
  }
}
