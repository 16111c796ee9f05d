import type { McpBackplane } from '../../core/backplane/backplane.js';
import type { Holder } from '../../core/limits/quota.js';
import { tryLater } from '../../core/protocol/errors.js';
import type { Queue, QueueOwner, RunJob } from '../queue/queue.js';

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
  readonly queue: Queue<{ job: WebhookJob }>;
  readonly concurrency: number;
}

/**
 * The events of all topics, in one order. A position is a time in microseconds on the
 * log's clock, raised where needed to be unique. So one number is a position in any set of topics,
 * and tells its age.
 *
 * Its index has the ids of webhooks by topic, and the few names that replicas tell each other.
 */
export interface EventLog {
  /** `text` is the JSON of an `Occurrence`. Says whether the topic may have webhooks. */
  append(topic: string, text: string): Promise<boolean>;
  /** Gives the first entries of the topics that come after `LogSlice.start`, in order. */
  read(topics: readonly string[], range: LogRange, most: PageSize): Promise<LogSlice>;
  /** A member is forgotten when its time is up, and adding it again never shortens that time. */
  addMember(topics: readonly string[], member: string, ttlMs: number): Promise<void>;
  removeMember(topics: readonly string[], member: string): Promise<void>;
  members(topic: string): Promise<string[]>;
  countMembers(topic: string): Promise<number>;
}

export interface PageSize {
  readonly events: number;
  readonly bytes: number;
}

export interface LogRange {
  /** Without it, reading starts at the head. */
  readonly after?: number;
  readonly maxAgeMs?: number;
}

export interface LogEntry {
  readonly position: number;
  readonly text: string;
}

export interface LogSlice {
  /** `after`, or else the nearest position from which nothing is missing or too old. */
  readonly start: number;
  /** Every later event gets a higher position. */
  readonly head: number;
  readonly entries: LogEntry[];
  readonly hasMore: boolean;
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
