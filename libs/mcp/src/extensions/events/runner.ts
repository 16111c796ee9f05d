import type { McpBackplane } from '../../core/backplane/backplane.js';
import type { Holder } from '../../core/limits/quota.js';
import { tryLater } from '../../core/protocol/errors.js';
import type { Queue, QueueOwner, RunJob } from '../queue/queue.js';
import type { EventLog } from './event-log.js';

/** Keeps a server's events and runs its deliveries: what `bullmqEvents()` returns. */
export interface McpEventRunner {
  /** Tells it from a runner of tasks, which has the same shape. */
  readonly keeps: 'events';
  /** Where subscriptions are kept if the server has no `backplane` of its own. */
  readonly backplane?: McpBackplane;
  /** @internal Called at boot by each server that has events. A rejection fails the boot. */
  start(work: EventWork): Promise<StartedRunner>;
}

/** @internal What a server hands to its runner. */
export interface EventWork extends QueueOwner {
  readonly retainMs: number;
  readonly maxBytes: number;
  readonly run: RunJob<{ job: WebhookJob }>;
}

/** @internal */
export interface StartedRunner {
  readonly log: EventLog;
  readonly index: WebhookIndex;
  readonly queue: Queue<{ job: WebhookJob }>;
  readonly concurrency: number;
}

/** @internal What the parts of the service use of their runner. */
export interface EventStore extends Pick<StartedRunner, 'log' | 'index' | 'concurrency'> {
  enqueue(jobs: readonly WebhookJob[], group?: string): Promise<void>;
}

/**
 * @internal The ids of webhook subscriptions by topic, and the few names that replicas tell each
 * other. A member is forgotten when its time is up, and adding it again never shortens that time.
 */
export interface WebhookIndex {
  add(topics: readonly string[], id: string, ttlMs: number): Promise<void>;
  remove(topics: readonly string[], id: string): Promise<void>;
  members(topic: string): Promise<string[]>;
  count(topic: string): Promise<number>;
}

/** @internal */
export type WebhookJob = { readonly dueAt?: number } & (
  | { readonly type: 'fan-out'; readonly topic: string }
  | { readonly type: 'deliver'; readonly id: string }
  | EnvelopeJob
);

/** @internal A `gap` or `terminated` envelope. It carries its destination, which may have ended. */
export interface EnvelopeJob {
  readonly type: 'envelope';
  readonly id: string;
  readonly sealed: string;
  readonly webhookId: string;
  readonly body: string;
  readonly attempts: number;
  /** Whose quota the job counts against. A job that 0.2 queued has none. */
  readonly holder?: Holder;
}

/** The jobs that one process runs at once, by default. They mostly wait for an endpoint. */
export const CONCURRENCY = 1000;

/** @internal Turns a runner's failure into 503, as the backplane's are. */
export function unavailable(work: Pick<EventWork, 'report'>, error: unknown): never {
  work.report(error);
  throw tryLater(503, 'The store of events is unavailable.');
}
