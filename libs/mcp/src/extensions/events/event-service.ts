import { holderOf } from '../../core/call/calls.js';
import type { MethodResult } from '../../core/call/plan.js';
import { SetMap } from '../../core/call/set-map.js';
import { throttledLog } from '../../core/call/throttled-log.js';
import type { EntryList } from '../../core/catalog/entry-list.js';
import { ByteAccount } from '../../core/limits/byte-account.js';
import { UNKNOWN_CALLERS } from '../../core/limits/quota.js';
import type { Runtime } from '../../core/methods/runtime.js';
import type { StartedServer } from '../../core/server/extension.js';
import { MemoryQueue } from '../queue/memory-queue.js';
import { RunningJobs } from '../queue/queue.js';
import { groupOf, type Recipient, recipientOf, topicOf } from './audience.js';
import type { EventEntry } from './event-entry.js';
import type { McpEventsOptions } from './event-options.js';
import type { EventUse } from './event-request.js';
import { EventRoster } from './event-roster.js';
import { poll } from './feed.js';
import { MemoryLog } from './memory-log.js';
import { CONCURRENCY, type EventStore, type EventWork, unavailable } from './runner.js';
import { EventStream } from './stream.js';
import { TenantCheck } from './tenant-check.js';
import { WebhookMethods } from './webhook-methods.js';
import { WebhookSender } from './webhook-sender.js';
import { WebhookStore } from './webhook-store.js';
import { WebhookWorker } from './webhook-worker.js';

const DAY_MS = 24 * 60 * 60_000;

/** A process forgets its subscriptions when it ends, so its clients must come back soon. */
const IN_PROCESS_TTL_MS = 10 * 60_000;

/** The running parts of the extension. A server with no events never loads this file. */
export interface EventService {
  /** Resolves once the event is in the log, and its webhooks are sure to look at it. */
  append(event: EventEntry, to: Recipient, text: string): Promise<void>;
  poll(use: EventUse): Promise<MethodResult>;
  stream(use: EventUse): Promise<undefined>;
  subscribe(use: EventUse): Promise<MethodResult>;
  readonly webhooks: WebhookMethods;
  /** Deliveries that have begun get `limits.shutdownMs`, and the last calls may still emit. */
  close(lastCalls: Promise<void>): Promise<void>;
}

export async function startEvents(
  runtime: Runtime,
  server: StartedServer,
  events: EntryList<EventEntry>,
  { retainMs = DAY_MS, privateCallbacks = [], runner }: McpEventsOptions,
): Promise<EventService> {
  const { limits } = runtime;
  const report = throttledLog(runtime.log, 'Events could not be stored or delivered');
  const jobs = new RunningJobs(report);
  const work: EventWork = {
    server: server.name,
    retainMs,
    maxBytes: limits.heldBytes / 4,
    leaseMs: limits.leaseMs,
    run: ({ job }, runId) => jobs.run(() => worker.run(job, runId).then(() => 'done')),
    report,
  };
  const memory = new MemoryLog(retainMs, work.maxBytes);
  const { log, index, queue, concurrency } = runner
    ? await runner.start(work)
    : {
        log: memory,
        index: memory,
        queue: new MemoryQueue(work.run, CONCURRENCY),
        concurrency: CONCURRENCY,
      };
  const enqueue: EventStore['enqueue'] = (added, group) => {
    const queued = added.map((job) => ({ data: { job }, dueAt: job.dueAt }));
    return queue.add(queued, group).catch((error: unknown) => unavailable(work, error));
  };
  const store = { log, index, enqueue, concurrency };

  const sender = new WebhookSender(privateCallbacks, runtime.log);
  const webhooks = new WebhookStore(runtime, store, !runner);
  const roster = new EventRoster([...events.values()], store, work);
  const parts = { events, roster, runner: store, webhooks, sender };
  const worker = new WebhookWorker(runtime, server, parts);
  runtime.bus.onOwn('caller-disconnected', (named) => webhooks.disconnect(named));

  // A new event, from any replica, wakes this process's streams of its topic.
  const streams = new SetMap<string, EventStream>();
  const wake = (topic: string): void => streams.of(topic).forEach((stream) => stream.wake());
  const bus = runtime.busFor<{ 'event-appended': { topic: string } }>();
  bus.on('event-appended', ({ topic }) => wake(topic));
  bus.on('gap', () => [...streams.keys()].forEach(wake));

  for (const { key } of events.values()) {
    runtime.usage.offer({
      name: 'nest_mcp.event.webhooks',
      description: 'Webhook subscriptions to an event, on all replicas together.',
      unit: '{subscription}',
      attributes: { 'nest_mcp.event': key },
      read: () => index.count(topicOf(key, {})),
    });
  }
  // In process, no webhook outlives the code that declares its event.
  if (runner) await roster.start();
  // A delivery that a script cuts off is tried again, so webhooks need not wait for `listening`.
  const serving = server.isServer() ? server.appReady : undefined;
  void server.appReady.then(() => jobs.isOpen && queue.startWork(serving));

  // A quiet subscription moves on in the log at each refresh, so it must refresh within `retainMs`.
  const maxTtlMs = Math.min(runner ? DAY_MS : IN_PROCESS_TTL_MS, retainMs);
  const accountOf = ({ call }: EventUse): ByteAccount =>
    new ByteAccount(runtime.budget, holderOf(call, UNKNOWN_CALLERS));
  const methods = new WebhookMethods(runtime, log, webhooks, sender, maxTtlMs);
  const tenants = new TenantCheck(index, work, runtime.log);
  const hasLogin = ({ delivery, binding }: EventEntry): boolean =>
    delivery.includes('webhook') ||
    Boolean(runtime.hasOwnCaller || runtime.preparesRequestFor?.(binding)) ||
    // A worker does not see what the main file of a server sets up.
    (runner !== undefined && !server.isServer());
  const forSubscriber =
    <T>(serve: (use: EventUse) => T) =>
    (use: EventUse): T => {
      tenants.subscribed(recipientOf(use.call));
      return serve(use);
    };
  let isClosed = false;
  return {
    async append(event, to, text) {
      if (isClosed) throw new Error('the server has shut down.');
      await tenants.check(to, hasLogin(event));
      const topic = topicOf(event.key, to);
      const hasWebhooks = await log.append(topic, text);
      bus.announce('event-appended', { topic });
      if (hasWebhooks) await enqueue([{ type: 'fan-out', topic }], groupOf(topic));
    },
    poll: forSubscriber((use) => poll(use, log, accountOf(use), limits)),
    stream: forSubscriber((use) =>
      new EventStream(use, log, accountOf(use)).serve(streams, limits),
    ),
    subscribe: forSubscriber((use) => methods.subscribe(use)),
    webhooks: methods,
    async close(lastCalls) {
      roster.stop();
      queue.stopWork();
      await Promise.all([lastCalls, jobs.close(limits.shutdownMs, () => sender.abort())]);
      sender.abort();
      isClosed = true;
      await queue.close();
    },
  };
}
