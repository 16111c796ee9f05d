import { TENANTLESS_VERIFIERS } from '../../core/call/caller.js';
import { throttledLog } from '../../core/call/throttled-log.js';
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
import { OFFERED, WebhookWorker } from './webhook-worker.js';

const DAY_MS = 24 * 60 * 60_000;

/** A process forgets its subscriptions when it ends, so its clients must come back soon. */
const IN_PROCESS_TTL_MS = 10 * 60_000;

/** Under this topic, the index has the events that were offered while a webhook can last. */
const KNOWN = JSON.stringify({ events: 'known' });
/** An event that no replica has offered for this many leases is gone, and not just restarting. */
const GRACE_LEASES = 10;

/** The running parts of the extension. A server with no events never loads this file. */
export interface EventService {
  readonly feeds: Feeds;
  readonly webhooks: WebhookMethods;
  readonly tenants: TenantCheck;
  /** Resolves once the event is in the log, and its webhooks are sure to look at it. */
  append(event: EventEntry, to: Recipient, text: string): Promise<void>;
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
      read: () => log.countMembers(topicOf(key, {})),
    });
  }
  // In process, no webhook outlives the code that declares its event.
  if (runner) {
    const timer = every(limits.leaseMs, () => void announce(events, webhooks).catch(report));
    timer.unref();
    jobs.signal.addEventListener('abort', () => clearInterval(timer));
    // A server starts while its store is down.
    await announce(events, webhooks).catch(report);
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
    async append(event, to, text) {
      if (jobs.signal.aborted) throw new Error('the server has shut down.');
      await tenants.check(to, mayGiveTenants(event));
      const topic = topicOf(event.key, to);
      const hasWebhooks = await log.append(topic, text);
      runtime.bus.announce('event-appended', { topic });
      if (hasWebhooks) await webhooks.enqueue([{ type: 'fan-out', topic }], groupOf(topic));
    },
    close: (lastCalls) => jobs.close(queue, lastCalls, limits.shutdownMs),
  };
}

/**
 * Tells the other replicas which events this one offers. A replica that lacks an event, or a revision
 * of one, can't tell by itself whether a deploy has removed it or is adding it.
 */
async function announce(events: EntryList<EventEntry>, webhooks: WebhookStore): Promise<void> {
  const { log } = webhooks.runner;
  const graceMs = GRACE_LEASES * webhooks.work.leaseMs;
  const announcing = events.values().flatMap(({ key, revision }) => [
    log.addMember([OFFERED], key, graceMs),
    log.addMember([OFFERED], revision, graceMs),
    // A name stays known for as long as a webhook to it can last.
    log.addMember([KNOWN], key, graceMs + webhooks.work.retainMs),
  ]);
  await Promise.all(announcing);
  // Nothing emits an event that is gone, so its webhooks are woken here, and their jobs end them.
  const known = await log.members(KNOWN);
  const offered = await log.members(OFFERED);
  for (const name of known.filter((each) => !offered.includes(each))) {
    await webhooks.enqueue([{ type: 'fan-out', topic: topicOf(name, {}) }]);
    await log.removeMember([KNOWN], name);
  }
}
