import { setTimeout as sleep } from 'node:timers/promises';
import { KeyedMutex } from '../../core/backplane/keyed-mutex.js';
import { subjectsIn, type Subscriber } from '../../core/backplane/notices.js';
import type { Call } from '../../core/call/call.js';
import { EMPTY, type MethodResult } from '../../core/call/plan.js';
import { after } from '../../core/call/timers.js';
import type { CatalogView } from '../../core/catalog/view.js';
import type { Method, MethodTable, Runtime } from '../../core/methods/runtime.js';
import { supports } from '../../core/protocol/client.js';
import { invalidParams } from '../../core/protocol/errors.js';
import { type JsonObject, quote } from '../../core/protocol/json.js';
import { objectParam, stringParam } from '../../core/protocol/message.js';
import type { RoundQueue } from './tasks.extension.js';
import type { TaskStore } from './task-store.js';
import { answered, ended, isLive, summaryOf, type Task, timeLeft, wireKey } from './task.js';
import { TASKS } from './wire.js';

const TASK_ID = /^[\w-]{22}$/;
const WAIT_FOR_ROOM_MS = 250;

export const taskTopic = (id: string): string => `task ${id}`;

/** How a client reads, answers, cancels and follows its tasks. */
export class TaskMethods {
  /** A status that has a large value must not be overtaken by the next one. */
  readonly #inOrder = new KeyedMutex();
  readonly #checks = new Map<string, NodeJS.Timeout>();

  constructor(
    private readonly runtime: Runtime,
    private readonly tasks: TaskStore,
    private readonly queue: RoundQueue,
  ) {
    const { notices, bus } = runtime;
    bus.on('task-changed', ({ task }) => notices.byTopic.has(taskTopic(task)) && this.tell(task));
    bus.on('gap', () =>
      subjectsIn(notices.byTopic.keys(), taskTopic).forEach((id) => this.tell(id)),
    );
  }

  readonly table: MethodTable = {
    'tasks/get': this.#method(async (task, call) => {
      this.queue.revive(task);
      return { result: await this.#detailOf(task, call) };
    }),
    'tasks/update': this.#method(async (task, call) => {
      const responses = objectParam(call.message.params, 'inputResponses');
      const changed = await this.tasks.change(task.id, async (live) => {
        if (live.status !== 'input_required') return undefined;
        const questions = await this.tasks.value(live, 'questions', call);
        const transcript = await this.tasks.value(live, 'transcript', call);
        return answered({ ...live, questions, transcript }, responses);
      });
      // Also if nothing changed: an earlier try may have stored the answers and got no further.
      await this.queue.enqueue(changed ?? task);
      return EMPTY;
    }),
    'tasks/cancel': this.#method(async ({ id }) => {
      const task = await this.tasks.change(id, (live) => ended(live, { status: 'cancelled' }));
      // If this is lost, the worker finds out when it next renews its lease.
      if (task) this.runtime.bus.announce('task-cancelled', { task: id });
      return EMPTY;
    }),
  };

  /** Filters the ids to those of this caller's tasks. */
  async ownedBy(call: Call, view: CatalogView, ids: readonly string[]): Promise<string[]> {
    const owned: string[] = [];
    for (const id of ids) if (await this.#find(call, view, id)) owned.push(id);
    return owned;
  }

  /** Sends a task's status to one subscriber, or to all of its subscribers in this process. */
  tell(id: string, subscriber?: Subscriber): void {
    const { notices } = this.runtime;
    const topic = taskTopic(id);
    const isWanted = (): boolean => subscriber?.topics.has(topic) ?? notices.byTopic.has(topic);
    const send = async (): Promise<void> => {
      // A status with a large value waits until there is room for it, for as long as anyone listens.
      for (; isWanted(); await sleep(WAIT_FOR_ROOM_MS, undefined, { ref: false })) {
        const task = await this.tasks.read(id);
        this.#watch(id, task);
        if (!task) return;
        const memory = this.tasks.accountFor(task);
        const { questions, result, error } = task.parts ?? {};
        const shown = task.status === 'input_required' ? questions : (result ?? error);
        if (!memory.setSize(shown?.bytes ?? 0)) continue;
        const detail = await this.#detailOf(task).finally(() => memory.give());
        for (const each of notices.byTopic.of(topic)) {
          if (!subscriber || each === subscriber) each.deliver('notifications/tasks', detail);
        }
        return;
      }
    };
    // When the store is back, the gap sends every status again.
    this.#inOrder.run(id, send).catch(() => {});
  }

  /** A task as its client sees it. A large value is fetched on the account of `call`. */
  async #detailOf(task: Task, call?: Call): Promise<JsonObject> {
    if (task.status === 'input_required') {
      const questions = await this.tasks.value(task, 'questions', call);
      const requests = questions.map(({ key, request }) => [wireKey(task, key), request]);
      return { ...summaryOf(task), inputRequests: Object.fromEntries(requests) };
    }
    if (task.status === 'working' || task.status === 'cancelled') return summaryOf(task);
    const name = task.status === 'failed' ? 'error' : 'result';
    return { ...summaryOf(task), [name]: await this.tasks.value(task, name, call) };
  }

  #method(use: (task: Task, call: Call) => Promise<MethodResult>): Method {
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

  /** A dead worker or a timeout is found by reading, and a client that listens need not poll. */
  #watch(id: string, task: Task | undefined): void {
    const { notices, limits } = this.runtime;
    clearTimeout(this.#checks.get(id));
    this.#checks.delete(id);
    if (!isLive(task)) return;
    const check = async (): Promise<void> => {
      if (!notices.byTopic.has(taskTopic(id))) return this.#watch(id, undefined);
      const now = await this.tasks.read(id).catch(() => task);
      this.queue.revive(now);
      this.#watch(id, now);
    };
    const leftMs = timeLeft(task);
    const waitMs = leftMs > 0 ? Math.min(leftMs, limits.leaseMs) : limits.leaseMs;
    this.#checks.set(id, after(waitMs, () => void check()).unref());
  }
}
