import type { Call } from '../../core/call/call.js';
import { holderOf } from '../../core/call/calls.js';
import { after } from '../../core/call/timers.js';
import type { MethodResult } from '../../core/call/plan.js';
import { throttledLog } from '../../core/call/throttled-log.js';
import type { McpGauge } from '../../core/call/usage.js';
import type { EntryList } from '../../core/catalog/entry-list.js';
import { ByteAccount } from '../../core/limits/byte-account.js';
import type { Runtime } from '../../core/methods/runtime.js';
import { tryLater } from '../../core/protocol/errors.js';
import type { StartedServer } from '../../core/server/extension.js';
import { MemoryQueue } from '../queue/memory-queue.js';
import { groupOf, type Recipient, recipientOf, topicOf } from './audience.js';
import type { EventEntry } from './event-entry.js';
import type { McpEventsOptions } from './event-options.js';
import type { EventUse } from './event-request.js';
import { EventRoster } from './event-roster.js';
import { poll } from './feed.js';
import { MemoryLog } from './memory-log.js';
import {
  CONCURRENCY,
  type EventStore,
  type EventWork,
  type StartedRunner,
  type WebhookIndex,
  type WebhookJob,
} from './runner.js';
import { EventStream } from './stream.js';
import { TenantCheck } from './tenant-check.js';
import { TopicWatchers } from './topic-watchers.js';
import { WebhookMethods } from './webhook-methods.js';
import { WebhookSender } from './webhook-sender.js';
import { WebhookStore } from './webhook-store.js';
import { WebhookWorker } from './webhook-worker.js';

const DAY_MS = 24 * 60 * 60_000;

/** A process forgets its subscriptions when it ends, so its clients must come back soon. */
const IN_PROCESS_TTL_MS = 10 * 60_000;

/** All that runs for a server that has events. One that has none never loads it. */
export class EventService {
  readonly #webhookMethods: WebhookMethods;
  readonly #roster: EventRoster;
  readonly #tenants: TenantCheck;
  readonly #store: EventStore;
  readonly #watchers: TopicWatchers;
  readonly #sender: WebhookSender;
  readonly #worker: WebhookWorker;
  readonly #running = new Set<Promise<unknown>>();
  #state: 'open' | 'closing' | 'closed' = 'open';

  static async start(
    runtime: Runtime,
    server: StartedServer,
    events: EntryList<EventEntry>,
    { retainMs = DAY_MS, privateCallbacks = [], runner }: McpEventsOptions,
  ): Promise<EventService> {
    const { limits, log } = runtime;
    const report = throttledLog(log, 'Events could not be stored or delivered');
    const work: EventWork = {
      server: server.name,
      retainMs,
      leaseMs: limits.leaseMs,
      run: ({ job }, runId) => service.#run(job, runId),
      report,
    };
    const started = runner ? await runner.start(work) : startInProcess(work, limits.heldBytes / 4);
    // A quiet subscription moves on in the log at each refresh, so it must refresh within `retainMs`.
    const maxTtlMs = Math.min(runner ? DAY_MS : IN_PROCESS_TTL_MS, retainMs);
    const settings = { privateCallbacks, maxTtlMs, work };
    const service: EventService = new EventService(runtime, server, events, started, settings);
    // In process, no webhook outlives the code that declares its event.
    if (runner) await service.#roster.start();
    return service;
  }

  private constructor(
    private readonly runtime: Runtime,
    server: StartedServer,
    events: EntryList<EventEntry>,
    private readonly started: StartedRunner,
    private readonly settings: {
      privateCallbacks: readonly string[];
      maxTtlMs: number;
      work: EventWork;
    },
  ) {
    const runner = (this.#store = storeOf(started, settings.work.report));
    const sender = new WebhookSender(settings.privateCallbacks, runtime.log);
    const webhooks = new WebhookStore(runtime, runner);
    this.#sender = sender;
    runtime.bus.onOwn('caller-disconnected', (named) => webhooks.disconnect(named));
    this.#watchers = new TopicWatchers(runtime.busFor());
    const declared = [...events.values()];
    this.#roster = new EventRoster(declared, runner, settings.work);
    this.#tenants = new TenantCheck(runner.index, settings.work);
    this.#worker = new WebhookWorker(runtime, server, {
      events,
      roster: this.#roster,
      runner,
      webhooks,
      sender,
    });
    this.#webhookMethods = new WebhookMethods(
      runtime,
      runner.log,
      webhooks,
      sender,
      settings.maxTtlMs,
    );
    for (const { key } of declared) runtime.usage.offer(webhookGauge(key, runner.index));
    void server.appReady.then(
      () => this.#state === 'open' && started.queue.startWork(server.isServer()),
    );
  }

  /** Resolves once the event is in the log, and its webhooks are sure to look at it. */
  async append({ key, delivery }: EventEntry, to: Recipient, text: string): Promise<void> {
    if (this.#state === 'closed') throw new Error('the server has shut down.');
    await this.#tenants.check(to, delivery.includes('webhook'));
    const topic = topicOf(key, to);
    const hasWebhooks = await this.#store.log.append(topic, text);
    this.#watchers.announce(topic);
    if (hasWebhooks) await this.#store.enqueue([{ type: 'fan-out', topic }], groupOf(topic));
  }

  poll(use: EventUse): Promise<MethodResult> {
    this.#tenants.subscribed(recipientOf(use.call));
    return poll(use, this.#store.log, this.runtime);
  }

  stream(use: EventUse): Promise<undefined> {
    this.#tenants.subscribed(recipientOf(use.call));
    const account = new ByteAccount(this.runtime.budget, holderOf(use.call));
    return new EventStream(use, this.#store.log, account).serve(
      this.#watchers,
      this.runtime.limits,
    );
  }

  subscribe(use: EventUse): Promise<MethodResult> {
    this.#tenants.subscribed(recipientOf(use.call));
    return this.#webhookMethods.subscribe(use);
  }

  endRefused(call: Call): Promise<void> {
    return this.#webhookMethods.endRefused(call);
  }

  unsubscribe(use: EventUse): Promise<MethodResult> {
    return this.#webhookMethods.unsubscribe(use);
  }

  /** Deliveries that have begun get `limits.shutdownMs`, and the last calls may still emit. */
  async close(lastCalls: Promise<void>): Promise<void> {
    this.#state = 'closing';
    this.#roster.stop();
    this.started.queue.stopWork();
    const deadline = after(this.runtime.limits.shutdownMs, () => this.#sender.abort());
    await Promise.all([lastCalls, ...this.#running]);
    clearTimeout(deadline);
    this.#sender.abort();
    this.#state = 'closed';
    await this.started.queue.close();
  }

  async #run(job: WebhookJob, runId: string): Promise<'done' | 'later'> {
    if (this.#state !== 'open') return 'later';
    const running = this.#worker.run(job, runId).then(
      () => 'done' as const,
      (error: unknown) => (this.settings.work.report(error), 'later' as const),
    );
    this.#running.add(running);
    return running.finally(() => this.#running.delete(running));
  }
}

function webhookGauge(event: string, index: WebhookIndex): McpGauge {
  return {
    name: 'nest_mcp.event.webhooks',
    description: 'Webhook subscriptions to an event, on all replicas together.',
    unit: '{subscription}',
    attributes: { 'nest_mcp.event': event },
    read: () => index.count(topicOf(event, {})),
  };
}

/** Keeps events and retries in this process's memory, so they end with it. */
function startInProcess(work: EventWork, maxBytes: number): StartedRunner {
  const log = new MemoryLog(work.retainMs, maxBytes);
  const queue = new MemoryQueue(work.run, CONCURRENCY);
  return { log, index: log, queue, concurrency: CONCURRENCY };
}

/** Turns a runner's failures into 503, as the backplane's are. */
function storeOf(runner: StartedRunner, report: EventWork['report']): EventStore {
  const refuse = (error: unknown): never => {
    report(error);
    throw tryLater(503, 'The store of events is unavailable.');
  };
  const { log, index, queue, concurrency } = runner;
  return {
    concurrency,
    log: {
      append: (...args) => log.append(...args).catch(refuse),
      read: (...args) => log.read(...args).catch(refuse),
    },
    index: {
      add: (...args) => index.add(...args).catch(refuse),
      remove: (...args) => index.remove(...args).catch(refuse),
      members: (...args) => index.members(...args).catch(refuse),
      count: (...args) => index.count(...args).catch(refuse),
    },
    enqueue: (jobs, group) =>
      queue
        .add(
          jobs.map((job) => ({ data: { job }, dueAt: job.dueAt })),
          group,
        )
        .catch(refuse),
  };
}
