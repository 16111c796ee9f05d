import { isDate } from 'node:util/types';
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
import { isAudience, type McpEventAudience } from './audience.js';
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
      key: options.name,
      label: options.name,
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
