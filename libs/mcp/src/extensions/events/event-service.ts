import { TENANTLESS_VERIFIERS } from '../../core/call/login.js';
import { throttledLog } from '../../core/call/log.js';
import { every } from '../../core/call/timers.js';
import type { EntryList } from '../../core/catalog/entry-list.js';
import type { Runtime } from '../../core/methods/runtime.js';
import type { StartedServer } from '../../core/server/extension.js';
import { MemoryQueue, RunningJobs } from '../queue/queue.js';
import { type EventEntry, groupOf, type Recipient, TenantCheck, topicOf } from './event-entry.js';
import type { McpEventsOptions } from './events.extension.js';
import { Feeds } from './feed.js';
import { CONCURRENCY, type EventWork, MemoryLog, type StartedRunner } from './runner.js';
import { WebhookMethods } from './webhook-methods.js';
import { WebhookSender } from './webhook-sender.js';
import { WebhookStore } from './webhook-store.js';
import { WebhookWorker } from './webhook-worker.js';

const DAY_MS = 24 * 60 * 60_000;

/** A process forgets its subscriptions when it ends, so its clients must come back soon. */
const IN_PROCESS_TTL_MS = 10 * 60_000;

export type EventService = Awaited<ReturnType<typeof startEvents>>;

/** Gives the running parts of the extension. A server with no events never loads this file. */
export async function startEvents(
  runtime: Runtime,
  server: StartedServer,
  events: EntryList<EventEntry>,
  { retainMs = DAY_MS, privateCallbacks = [], runner }: McpEventsOptions,
) {
  const { limits } = runtime;
  const report = throttledLog(runtime.log, 'Events could not be stored or delivered');
  const jobs = new RunningJobs();
  const work: EventWork = {
    server: server.name,
    retainMs,
    maxBytes: limits.heldBytes / 4,
    leaseMs: limits.leaseMs,
    run: ({ job }, runId) => jobs.run(() => worker.run(job, runId)),
    report,
  };
  const started: StartedRunner = (await runner?.start(work)) ?? {
    log: new MemoryLog(retainMs, work.maxBytes),
    queue: new MemoryQueue(work.run, CONCURRENCY),
    concurrency: CONCURRENCY,
  };
  const { log, queue } = started;
  const sender = new WebhookSender(runtime, privateCallbacks, jobs.signal);
  const webhooks = new WebhookStore(runtime, started, work, !runner);
  const worker = new WebhookWorker(runtime, server, events, webhooks, sender);
  // A quiet subscription moves on in the log at each refresh, so it must refresh within `retainMs`.
  const maxTtlMs = Math.min(runner ? DAY_MS : IN_PROCESS_TTL_MS, retainMs);
  const tenants = new TenantCheck(log, report);

  for (const { key } of events.values()) {
    runtime.usage.offer({
      name: 'nest_mcp.event.webhooks',
      description: 'Webhook subscriptions to an event, on all replicas together.',
      unit: '{subscription}',
      attributes: { 'nest_mcp.event': key },
      read: async () => (await log.members(topicOf(key, {}))).length,
    });
  }
  // In process, no webhook outlives the code that declares its event.
  if (runner) {
    const timer = every(limits.leaseMs, () => void worker.announce().catch(report)).unref();
    jobs.signal.addEventListener('abort', () => clearInterval(timer));
    // A server starts while its store is down.
    await worker.announce().catch(report);
  }
  // A delivery that a script cuts off is tried again, so webhooks need not wait for `listening`.
  const serving = server.isServer() ? server.appReady : undefined;
  void server.appReady.then(() => jobs.isOpen && queue.startWork?.(serving));

  const mayGiveTenants = ({ binding }: EventEntry): boolean => {
    const { auth, callerOf } = runtime.options;
    // A worker does not see what the main file of a server sets up.
    if (runtime.hasOwnCaller || (runner && !server.isServer())) return true;
    if (auth && !TENANTLESS_VERIFIERS.has(Object(Reflect.get(auth, 'verifier')))) return true;
    // The app's own login counts only for a request that has no token.
    const needsToken = auth && !auth.anonymous;
    return !needsToken && Boolean(callerOf ?? runtime.preparesRequestFor?.(binding));
  };
  return {
    feeds: new Feeds(runtime, log),
    webhooks: new WebhookMethods(runtime, webhooks, sender, maxTtlMs),
    tenants,
    /** Resolves once the event is in the log, and its webhooks are sure to look at it. */
    async append(event: EventEntry, to: Recipient, text: string): Promise<void> {
      if (jobs.signal.aborted) throw new Error('the server has shut down.');
      await tenants.check(to, mayGiveTenants(event));
      const topic = topicOf(event.key, to);
      const hasWebhooks = await log.append(topic, text);
      runtime.bus.announce('event-appended', { topic });
      if (hasWebhooks) await webhooks.enqueue([{ type: 'fan-out', topic }], groupOf(topic));
    },
    /** Deliveries that have begun get `limits.shutdownMs`, and the last calls may still emit. */
    close: (lastCalls: Promise<void>) => jobs.close(queue, lastCalls, limits.shutdownMs),
  };
}
