import { isDate } from 'node:util/types';
import type { Call } from '../../core/call/call.js';
import { hasTenantField } from '../../core/call/login.js';
import type { EntryKind } from '../../core/catalog/catalog.js';
import type { EntryList } from '../../core/catalog/entry-list.js';
import { type McpEntryOptions, ENTRY_RULES } from '../../core/catalog/entry-options.js';
import { baseDescription, baseEntry, type Entry, type Origin } from '../../core/catalog/entry.js';
import type { Runtime } from '../../core/methods/runtime.js';
import { isObject } from '../../core/protocol/json.js';
import * as is from '../../core/protocol/rules.js';
import { digest, randomId } from '../../core/protocol/seal.js';
import { compileOutput } from '../../core/schema/compile/compile.js';
import type { McpSchema, OutputSchema } from '../../core/schema/schema.js';
import type { EventLog } from './runner.js';
import { type DeliveryMode, EVENT_BYTES, type Occurrence } from './wire.js';

const NO_ARGUMENTS = { type: 'object', properties: {} };
const MAX_ID_LENGTH = 256;
const AUDIENCES = '{ tenant }, { subject, tenant? } or "everyone", with strings that are not empty';

/** Options of `@McpEvent`. `input` describes a subscriber's arguments. */
export interface McpEventOptions extends McpEntryOptions {
  /** What `emit` and subscribers call it, such as `order.shipped`. */
  name: string;
  /** When it happens, written for the model. */
  description: string;
  /** Published as `payloadSchema`. Payloads are checked against it, and hold only what it declares. */
  payload: McpSchema;
}

/** Whom an event may reach. A `subject` without a `tenant` is a caller who has no tenant. */
export type McpEventAudience =
  | { readonly tenant: string; readonly subject?: never }
  | { readonly subject: string; readonly tenant?: string }
  | 'everyone';

/** Options of `McpServer.emit`. */
export interface McpEmitOptions {
  to: McpEventAudience;
  /** The `eventId`, by which clients drop duplicates. Default: a random one. */
  id?: string;
  /** The event's `timestamp`. It changes neither its order nor how long it is kept. Default: now. */
  occurredAt?: Date;
}

/** The decorator notes its method's name under this key, which no user can set as an option. */
export const METHOD_NAME = Symbol('methodName');

type DeclaredOptions = McpEventOptions & { readonly [METHOD_NAME]: string };

export interface EventEntry extends Entry {
  readonly methodName: string;
  /** A digest of its name and input schema, which differs between replicas that disagree on those. */
  readonly revision: string;
  readonly payload: OutputSchema;
  readonly delivery: readonly DeliveryMode[];
}

const RULES: is.OptionRules<McpEventOptions> = {
  ...ENTRY_RULES,
  description: is.required(is.name),
  payload: is.required(ENTRY_RULES.input),
};

export const EMIT_RULES: is.OptionRules<McpEmitOptions> = {
  to: is.required(is.rule(AUDIENCES, isAudience)),
  id: is.rule(
    `a string of 1 to ${MAX_ID_LENGTH} characters`,
    (value) => typeof value === 'string' && value !== '' && value.length <= MAX_ID_LENGTH,
  ),
  occurredAt: is.rule('a valid Date', (value) => isDate(value) && !Number.isNaN(value.getTime())),
};

export function eventKind(list: EntryList<EventEntry>, runtime: Runtime): EntryKind<EventEntry> {
  const build = (options: DeclaredOptions, origin: Origin): EventEntry => {
    const base = baseEntry(options, origin);
    const payload = compileOutput(options.payload);
    if (payload.json.type !== 'object') {
      throw new Error('"payload" must describe an object. Put any other value in a property.');
    }
    const { serverless, auth, callerOf } = runtime.options;
    const delivery: DeliveryMode[] = serverless ? ['poll'] : ['poll', 'push'];
    // A webhook belongs to a caller, so it is offered only where something may say who is calling.
    if (auth || callerOf || runtime.endpoint.guarded || origin.binding.guarded)
      delivery.push('webhook');
    const inputSchema = base.input?.json ?? NO_ARGUMENTS;
    const described = { delivery, inputSchema, payloadSchema: payload.json };
    return {
      ...base,
      kind: 'event',
      methodName: options[METHOD_NAME],
      revision: digest(JSON.stringify([options.name, inputSchema])),
      payload,
      delivery,
      describe: () => ({ ...baseDescription(options), ...described }),
    };
  };
  return { name: 'event', list, rules: RULES, build };
}

/** Checks and strips a payload as a tool's output is, and gives the JSON of the event. */
export async function occurrenceText(
  event: EventEntry,
  payload: unknown,
  { id: eventId = `evt_${randomId()}`, occurredAt = new Date() }: McpEmitOptions,
): Promise<string> {
  const timestamp = occurredAt.toISOString();
  const verdict = await event.payload.shape(payload);
  if (!verdict.ok || !isObject(verdict.value)) {
    const problems = verdict.ok ? [{ path: '', message: 'must be an object' }] : verdict.problems;
    const shown = problems
      .slice(0, 5)
      .map(({ path, message }) => `${path || 'the payload'}: ${message}`);
    throw new TypeError(
      `the payload breaks what ${event.declaredAt} declares. ${shown.join('; ')}`,
    );
  }
  const occurrence: Occurrence = { eventId, name: event.key, timestamp, data: verdict.value };
  const text = JSON.stringify(occurrence);
  // The cursor needs a little of a webhook's body.
  if (Buffer.byteLength(text) > EVENT_BYTES - 64) {
    throw new RangeError(
      'the event is over 256 KiB. Send a summary, and let a tool read the rest.',
    );
  }
  return text;
}

/** Who is subscribing, as far as is known. */
export interface Recipient {
  readonly subject?: string;
  readonly tenant?: string;
}

export function recipientOf({ login: { caller } }: Call): Recipient {
  return { subject: caller?.subject, tenant: caller?.tenant };
}

/**
 * The topic of one event for one audience. Logs, streams and webhooks are all found by topic, so an
 * event costs nothing for those outside its audience.
 */
export function topicOf(event: string, { subject, tenant }: Recipient): string {
  return JSON.stringify([event, tenant ?? null, subject ?? null]);
}

/** Whose turns in the queue, and whose part of the log, a topic takes: its tenant's or subject's. */
export function groupOf(topic: string): string {
  const [, tenant, subject]: (string | null)[] = JSON.parse(topic);
  return digest(JSON.stringify(tenant ?? [subject]));
}

/** The topics of all the audiences that a subscriber is in. */
export function topicsFor(event: string, { subject, tenant }: Recipient): string[] {
  const topics = [topicOf(event, {})];
  if (tenant !== undefined) topics.push(topicOf(event, { tenant }));
  if (subject !== undefined) topics.push(topicOf(event, { subject, tenant }));
  return topics;
}

/** A field that is missing by mistake must never widen the audience. */
function isAudience(to: unknown): boolean {
  if (!isObject(to)) return to === 'everyone';
  const { subject, tenant, ...others } = to;
  if (Object.keys(others).length > 0) return false;
  if (!('subject' in to)) return is.name.test(tenant);
  return is.name.test(subject) && (tenant === undefined || is.name.test(tenant));
}

/** No event has this topic. Its members are the kinds of subscriber that the server has had. */
const SUBSCRIBERS = JSON.stringify({ subscribers: true });
const EVER_MS = 365 * 24 * 60 * 60_000;
/** A deploy may have given callers a tenant, so older subscribers are no reason to refuse. */
const LATELY_MS = 60 * 60_000;
const RENEW_MS = 60_000;

const MISMATCHES = {
  'with a tenant':
    '"to" names a tenant, but no subscriber has one, so it would reach nobody. Have the verifier ' +
    'or "callerOf" give each caller a "tenant", which may be undefined for some, or write ' +
    '"to: { subject }" or "everyone".',
  'without a tenant':
    '"to: { subject }" reaches only a caller who has no tenant, and every subscriber has one. ' +
    'Write "to: { subject, tenant }", also where that tenant may be undefined.',
};

type Kind = keyof typeof MISMATCHES;

/**
 * Refuses an `emit` whose audience disagrees with the app's login on whether there are tenants. What
 * subscribers show of that login is kept in the log's index, because the process that emits may
 * serve none of them.
 */
export class TenantCheck {
  /** When this process last noted each kind of subscriber, or read that there has been one. */
  readonly #notedAt = new Map<Kind, number>();

  constructor(
    private readonly log: EventLog,
    private readonly report: (error: unknown) => void,
  ) {}

  subscribed({ login, exchange, hooks }: Call): void {
    // An anonymous caller says nothing of the app's users.
    if (!login.caller) return;
    if (login.caller.tenant !== undefined) return this.#note('with a tenant');
    this.#note('without a tenant');
    // An empty field, as an administrator may have, shows that other users have a tenant.
    if (hasTenantField(exchange.principal, login.request, hooks.callerOf))
      this.#note('with a tenant');
  }

  /** `mayGiveTenants` is false if the app's set-up shows that no login can. */
  async check(to: Recipient, mayGiveTenants: boolean): Promise<void> {
    const mayMiss = to.tenant !== undefined || (to.subject !== undefined && !('tenant' in to));
    const kind = to.tenant === undefined ? 'without a tenant' : 'with a tenant';
    if (!mayMiss || this.#notedAt.has(kind)) return;
    const seen = await this.log.members(SUBSCRIBERS);
    if (seen.includes(kind)) return void this.#notedAt.set(kind, 0);
    const isImpossible = to.tenant !== undefined && !mayGiveTenants;
    if (isImpossible || seen.includes('lately')) throw new Error(MISMATCHES[kind]);
  }

  #note(kind: Kind): void {
    if (Date.now() < (this.#notedAt.get(kind) ?? 0) + RENEW_MS) return;
    this.#notedAt.set(kind, Date.now());
    this.log
      .addMember([SUBSCRIBERS], kind, EVER_MS)
      .then(() => this.log.addMember([SUBSCRIBERS], 'lately', LATELY_MS))
      .catch(this.report);
  }
}
