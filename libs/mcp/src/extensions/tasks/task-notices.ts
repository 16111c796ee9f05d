import { setTimeout as sleep } from 'node:timers/promises';
import { after } from '../../core/call/timers.js';
import type { TaskRuntime } from './task-runtime.js';
import { notice, type Subscriber } from '../../core/backplane/notices.js';
import { KeyedMutex } from '../../core/backplane/keyed-mutex.js';
import { ByteAccount } from '../../core/limits/byte-account.js';
import type { TaskQueue } from './task-queue.js';
import type { TaskStore } from './task-store.js';
import { holderOf, isLive, type Task, timeLeft } from './task.js';

const RETRY_MS = 250;

export const taskTopic = (id: string): string => `task ${id}`;

/** A task's status, for the listen streams that this process holds. */
export class TaskNotices {
  readonly #checks = new Map<string, NodeJS.Timeout>();
  /** A status that has a large value must not be overtaken by the next one. */
  readonly #inOrder = new KeyedMutex();

  constructor(
    private readonly runtime: Pick<TaskRuntime, 'limits' | 'bus' | 'notices' | 'budget'>,
    private readonly tasks: TaskStore,
    private readonly queue: TaskQueue,
  ) {
    const { bus, notices } = runtime;
    bus.on('task-changed', ({ task }) => notices.has(taskTopic(task)) && this.tell(task));
    bus.on('gap', () => notices.watched(taskTopic).forEach((id) => this.tell(id)));
  }

  /** Sends a task's status to one subscriber, or to all of its subscribers. */
  tell(id: string, subscriber?: Subscriber): void {
    // When the store is back, the gap sends every status again.
    this.#inOrder.run(id, () => this.#send(id, subscriber)).catch(() => {});
  }

  close(): void {
    for (const check of this.#checks.values()) clearTimeout(check);
    this.#checks.clear();
  }

  /** A status with a large value waits until there is room for it, for as long as anyone listens. */
  async #send(id: string, subscriber: Subscriber | undefined): Promise<void> {
    const { notices, budget } = this.runtime;
    const topic = taskTopic(id);
    const isWanted = (): boolean => subscriber?.topics.has(topic) ?? notices.has(topic);
    for (; isWanted(); await sleep(RETRY_MS, undefined, { ref: false })) {
      const task = await this.tasks.read(id);
      this.#watch(id, task);
      if (!task) return;
      const memory = new ByteAccount(budget, holderOf(task));
      if (!memory.setSize(detailBytesOf(task))) continue;
      const detail = await this.tasks.detailOf(task).finally(() => memory.give());
      const status = notice('notifications/tasks', detail);
      if (!subscriber) notices.deliver(topic, status);
      else if (isWanted()) subscriber.deliver(status);
      return;
    }
  }

  /** A dead worker or a timeout is found by reading, and a client that listens need not poll. */
  #watch(id: string, task: Task | undefined): void {
    const { notices, limits } = this.runtime;
    clearTimeout(this.#checks.get(id));
    this.#checks.delete(id);
    if (!isLive(task) || !notices.has(taskTopic(id))) return;
    const check = async (): Promise<void> => {
      const now = await this.tasks.read(id).catch(() => task);
      if (now) this.queue.revive(now);
      this.#watch(id, now);
    };
    const leftMs = timeLeft(task);
    const waitMs = leftMs > 0 ? Math.min(leftMs, limits.leaseMs) : limits.leaseMs;
    this.#checks.set(id, after(waitMs, () => void check()).unref());
  }
}

/** The size of the large value that `detailOf` fetches, if it fetches one. */
function detailBytesOf({ status, parts }: Task): number {
  const part = status === 'input_required' ? parts?.questions : (parts?.result ?? parts?.error);
  return part?.bytes ?? 0;
}
