import type { Requester } from '../../core/call/requester.js';
import type { JsonObject } from '../../core/protocol/json.js';
import { groupOf, type Recipient, topicOf } from './audience.js';
import type { DialectName } from './dialect.js';
import type { Destination, FailureCategory } from './webhook-sender.js';

/** A webhook subscription, as it is stored. */
export interface Webhook {
  readonly id: string;
  readonly event: string;
  /** The `revision` of the event that accepted the arguments. */
  readonly revision?: string;
  readonly dialect: DialectName;
  /** The digest of the caller. */
  readonly owner: string;
  readonly recipient: Recipient;
  /** The digest of its event, URL and arguments, by which a refused refresh finds it. */
  readonly address?: string;
  /** Random. It tells this subscription from a later one with the same id, and seeds message ids. */
  readonly salt: string;
  readonly expiresAt: number;
  /** `WebhookSecrets`, sealed to `id`. */
  readonly sealed: string;
  /** Every event up to here is settled, or is in `retries`. */
  readonly position: number;
  readonly retries: readonly Retry[];
  /** An event was given up or lost since the last refresh. */
  readonly hasGap?: boolean;
  /** The run of a job that is sending for it. */
  readonly lease?: { readonly holder: string; readonly until: number };
  readonly status: DeliveryStatus;
}

/** What only the server may read of a subscription. The URL may be a secret too. */
export interface WebhookSecrets {
  readonly destination: Destination;
  readonly args: JsonObject;
  readonly requester: Requester;
}

export interface Retry {
  readonly position: number;
  readonly attempts: number;
  readonly dueAt: number;
}

export interface DeliveryStatus {
  readonly lastDeliveryAt?: string;
  readonly lastError: FailureCategory | null;
  readonly failedSince?: string;
}

/** The waits between five attempts. */
const RETRY_DELAYS_MS = [1000, 10_000, 60_000, 300_000];

/** When to try again after this many attempts, unless they were the last. */
export function retryAt(attempts: number): number | undefined {
  const delayMs = RETRY_DELAYS_MS[attempts - 1];
  return delayMs === undefined ? undefined : Date.now() + delayMs;
}

/** The position up to which every event is acknowledged or given up, so a client may keep it. */
export function watermarkOf({
  position,
  retries,
}: {
  position: number;
  retries: readonly { position: number }[];
}): number {
  return Math.min(position, ...retries.map((retry) => retry.position - 1));
}

export function queueGroupOf({ event, recipient }: Pick<Webhook, 'event' | 'recipient'>): string {
  return groupOf(topicOf(event, recipient));
}

export function isHeldByAnother({ lease }: Webhook, runId: string): boolean {
  return lease !== undefined && lease.holder !== runId && lease.until > Date.now();
}

export function statusAfter(status: DeliveryStatus, failure?: FailureCategory): DeliveryStatus {
  const now = new Date().toISOString();
  if (!failure) return { lastDeliveryAt: now, lastError: null };
  return { ...status, lastError: failure, failedSince: status.failedSince ?? now };
}
