import type { Call } from '../../core/call/call.js';
import type { MethodResult } from '../../core/call/plan.js';
import { checkStoresCarried } from '../../core/call/requester.js';
import { EntryList } from '../../core/catalog/entry-list.js';
import { listEntries, type Method, type MethodTable } from '../../core/methods/runtime.js';
import { checkParamHeaders, convertedArguments, planFor } from '../../core/methods/run-handler.js';
import type { Runtime } from '../../core/methods/runtime.js';
import { Meta, supports } from '../../core/protocol/client.js';
import { Refusal, tryLater } from '../../core/protocol/errors.js';
import { isObject, quote } from '../../core/protocol/json.js';
import { objectParam, stringParam } from '../../core/protocol/message.js';
import * as is from '../../core/protocol/rules.js';
import type { Extension } from '../../core/server/extension.js';
import { PRIVATE_ORIGINS_RULE } from '../../outbound/private-origins.js';
import { EMIT_RULES, eventKind, occurrenceText } from './event-entry.js';
import type { EventEntry, McpEmitOptions } from './event-entry.js';
import type { EventService } from './event-service.js';
import type { EventUse } from './feed.js';
import type { McpEventRunner } from './runner.js';
import { DELIVER_METHOD, EventErrorCode, EVENTS, unknownEvent } from './wire.js';

const WEBHOOK_METHODS = ['events/subscribe', 'events/unsubscribe'];
const NAMING_METHODS = [...WEBHOOK_METHODS, 'events/poll', 'events/stream', DELIVER_METHOD];

/** The module's option `events`. */
export interface McpEventsOptions {
  /** How long an event can be replayed, and so the longest life of a webhook. Default: 24 hours. */
  retainMs?: number;
  /** HTTPS origins of callbacks that may be at a private address. Default: none. */
  privateCallbacks?: readonly string[];
  /** What keeps and delivers events, such as `bullmqEvents({ connection })`. Default: in process. */
  runner?: McpEventRunner;
}

export const EVENTS_RULE = is.shape<McpEventsOptions>({
  retainMs: is.integerFrom(1000),
  privateCallbacks: PRIVATE_ORIGINS_RULE,
  runner: is.rule(
    'what bullmqEvents({ connection }) returns',
    (value) => isObject(value) && typeof value.start === 'function' && value.keeps === 'events',
  ),
});

export interface EventsExtension extends Extension {
  emit(name: string, payload: unknown, options: McpEmitOptions): Promise<void>;
}

/** Events: the app emits, and subscribers poll, hold a stream open, or get signed webhooks. */
export function eventsExtension(runtime: Runtime, events: McpEventsOptions = {}): EventsExtension {
  const list = new EntryList<EventEntry>('events');
  let started: EventService | undefined;
  const service = (): EventService => {
    if (!started) throw tryLater(503, 'The server is starting.');
    return started;
  };

  /** A method whose request names an event. The event's scopes and guards come before `run`. */
  function methodOf(run: (use: EventUse) => Promise<MethodResult | undefined>): Method {
    return (call, view) => {
      const name = stringParam(call.message.params, 'name');
      const sent = objectParam(call.message.params, 'arguments');
      const event = view.find(list, name);
      if (!event) throw unknownEvent(name);
      const args = convertedArguments(event, sent, runtime.limits) ?? {};
      const plan = planFor(event, { body: args }, (invocation) => {
        checkParamHeaders(call, event, args);
        service().tenants.subscribed(call);
        return run({ call, event, invocation, args });
      });
      const recheck = async (again: Call): Promise<void> => {
        if (!(await view.renewedFor(again)).sees(event)) throw unknownEvent(name);
        service().tenants.subscribed(call);
      };
      return Object.assign(plan, { reword: withEventCode, recheck });
    };
  }

  const stream = methodOf((use) => service().feeds.stream(use));
  const subscribe = methodOf((use) => service().webhooks.subscribe(use));
  const table: MethodTable = {
    'events/list': listEntries(list),
    'events/poll': methodOf((use) => service().feeds.poll(use)),
    'events/stream': (call, view) => ({
      ...stream(call, view),
      listens: true,
      interrupted: () => (call.listening ? streamResult(call) : undefined),
      revoked: () => streamResult(call),
    }),
    'events/subscribe': (call, view) => {
      const onRefused = async (): Promise<void> => started?.webhooks.endRefused(call);
      try {
        return { ...subscribe(call, view), onRefused };
      } catch (error) {
        // An event that is hidden from the caller is refused. One that this replica lacks, as during a
        // deploy, may still be offered by the others.
        if (!list.get(String(call.message.params.name))) throw error;
        return { onRefused, run: () => onRefused().then(() => Promise.reject(error)) };
      }
    },
    'events/unsubscribe': methodOf((use) => service().webhooks.unsubscribe(use)),
  };

  return {
    entryKinds: [eventKind(list, runtime)],
    // ChatGPT looks for `events`. Both forms are advertised, since clients ask before they tell.
    capabilities: () => (list.size > 0 ? { ...EVENTS.declared, events: {} } : undefined),
    methods: { modern: table, legacy: table },
    offersMethods: () => list.size > 0,
    nameParams: new Map(NAMING_METHODS.map((method) => [method, 'name'])),
    mayOmitName: (method, client) => WEBHOOK_METHODS.includes(method) && !supports(client, EVENTS),
    checkCatalog() {
      const [first] = list.values();
      if (first && !events.runner && runtime.store.backplane.shared)
        throw keptInProcess(first, 'the backplane is shared');
      for (const { declaredAt, binding, delivery } of events.runner ? list.values() : []) {
        if (!delivery.includes('webhook')) continue;
        checkStoresCarried(`${declaredAt}: for a webhook, it`, binding, runtime);
      }
    },
    async start(server) {
      const [first] = list.values();
      if (!first) return;
      if (!events.runner && runtime.options.serverless && server.isServer())
        throw keptInProcess(first, 'the server is serverless');
      const { startEvents } = await import('./event-service.js');
      started = await startEvents(runtime, server, list, events);
    },
    close: async (lastCalls) => started?.close(lastCalls),

    async emit(name, payload, options) {
      try {
        const event = list.get(name);
        if (!event) throw undeclared(list);
        // An unknown option is refused, because a `tenant` beside `to` would narrow nothing.
        is.checkOptions(options ?? {}, EMIT_RULES);
        const to = options.to === 'everyone' ? {} : options.to;
        await service().append(event, to, await occurrenceText(event, payload, options));
      } catch (cause) {
        throw new Error(`emit(${quote(String(name))}): ${is.messageOf(cause)}`, { cause });
      }
    },
  };
}

export function isEventsExtension(extension: Extension): extension is EventsExtension {
  return 'emit' in extension;
}

/** The extension has codes of its own for the core's refusals. Their status and challenge stay. */
function withEventCode(error: unknown): unknown {
  if (!(error instanceof Refusal) || error.details.code !== undefined) return error;
  const { status, message, details } = error;
  const { Forbidden, ResourceExhausted } = EventErrorCode;
  if (status === 401 || status === 403)
    return new Refusal(status, message, { ...details, code: Forbidden });
  if (status !== 429) return error;
  const data = { limit: details.limit ?? 'requests' };
  return new Refusal(status, message, { data, ...details, code: ResourceExhausted });
}

/** The last frame of a stream that the server ends. */
function streamResult({ message }: Call): MethodResult {
  return { result: { _meta: { [Meta.SubscriptionId]: message.id } } };
}

function undeclared(list: EntryList<EventEntry>): Error {
  const names = [...list.values()].map(({ key }) => key).join(', ');
  const remedy = names ? `Use one of: ${names}.` : "It has none: is the method's class a provider?";
  return new Error(`no @McpEvent of this server has that name. ${remedy}`);
}

function keptInProcess({ declaredAt }: EventEntry, cause: string): Error {
  return new Error(
    `${declaredAt}: ${cause}, but events would stay in the process that emits them. ` +
      'Set "events.runner" to bullmqEvents({ connection }).',
  );
}
