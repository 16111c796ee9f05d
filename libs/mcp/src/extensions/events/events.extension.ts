import { checkStoresCarried } from '../../core/call/requester.js';
import type { EntryList } from '../../core/catalog/entry-list.js';
import type { Origin } from '../../core/catalog/entry.js';
import { methodNotFound } from '../../core/eras/era.js';
import { requireStream } from '../../core/eras/open-stream.js';
import { listEntries, type Method, type MethodTable } from '../../core/methods/method.js';
import type { Runtime } from '../../core/methods/runtime.js';
import { tryLater } from '../../core/protocol/errors.js';
import { quote } from '../../core/protocol/json.js';
import { messageOf } from '../../core/protocol/rules.js';
import type { Extension } from '../../core/server/extension.js';
import { declaresEvents, DIALECTS } from './dialect.js';
import { type EventEntry, eventKind, occurrenceText } from './event-entry.js';
import { type McpEmitOptions, type McpEventsOptions, readEmitOptions } from './event-options.js';
import { eventPlanner, streamResult } from './event-request.js';
import type { EventService } from './event-service.js';
import { type DeliveryMode, EVENT_NAME_PARAMS, unsupportedMode } from './wire.js';

const WEBHOOK_METHODS = ['events/subscribe', 'events/unsubscribe'];

/** What the extension reads of the module's options. */
export interface EventOptions {
  readonly events?: McpEventsOptions;
}

export interface EventsExtension extends Extension {
  emit(name: string, payload: unknown, options: McpEmitOptions): Promise<void>;
}

/** Events: the app emits, and subscribers poll, hold a stream open, or get signed webhooks. */
export function eventsExtension(runtime: Runtime, { events = {} }: EventOptions): EventsExtension {
  const list = runtime.catalog.newList<EventEntry>('events');
  let started: EventService | undefined;
  const service = (): EventService => {
    if (!started) throw tryLater(503, 'The server is starting.');
    return started;
  };

  const planOf = eventPlanner(list, runtime.limits);
  const table: MethodTable = {
    'events/list': listEntries(list, runtime.cacheHints),
    'events/poll': (call, view) => planOf(call, view, (use) => service().poll(use)),
    'events/stream': (call, view) => ({
      ...planOf(call, view, (use) => {
        const isOffered = use.event.delivery.includes('push') && !call.exchange.channel.isBuffered;
        if (!isOffered) throw unsupportedMode('push');
        requireStream(call);
        return service().stream(use);
      }),
      listens: true,
      interrupted: () => (call.listening ? streamResult(call) : undefined),
      revoked: () => streamResult(call),
    }),
    'events/subscribe': (call, view) => {
      const onRefused = async (): Promise<void> => started?.webhooks.endRefused(call);
      try {
        return { ...planOf(call, view, (use) => service().subscribe(use)), onRefused };
      } catch (error) {
        // The event may be one that this caller no longer sees.
        return { onRefused, run: () => onRefused().then(() => Promise.reject(error)) };
      }
    },
    'events/unsubscribe': (call, view) =>
      planOf(call, view, (use) => service().webhooks.unsubscribe(use)),
  };
  const offered = (unknown: Method): MethodTable =>
    Object.fromEntries(
      Object.entries(table).map(([name, method]): [string, Method] => [
        name,
        (call, view) => (list.size > 0 ? method : unknown)(call, view),
      ]),
    );

  return {
    entryKinds: [eventKind(list, (origin) => deliveryOf(runtime, origin))],
    capabilities: () =>
      list.size > 0
        ? { ...DIALECTS.specification.capability, ...DIALECTS.chatgpt.capability }
        : undefined,
    methods: { modern: offered(methodNotFound(404)), legacy: offered(methodNotFound(200)) },
    nameParams: EVENT_NAME_PARAMS,
    mayOmitName: (method, client) => WEBHOOK_METHODS.includes(method) && !declaresEvents(client),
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
        const { to, id, occurredAt } = readEmitOptions(options);
        await service().append(event, to, await occurrenceText(event, payload, id, occurredAt));
      } catch (cause) {
        throw new Error(`emit(${quote(String(name))}): ${messageOf(cause)}`, { cause });
      }
    },
  };
}

export function isEventsExtension(extension: Extension): extension is EventsExtension {
  return 'emit' in extension;
}

function undeclared(list: EntryList<EventEntry>): Error {
  const names = [...list.values()].map(({ key }) => key).join(', ');
  const remedy = names ? `Use one of: ${names}.` : "It has none: is the method's class a provider?";
  return new Error(`no @McpEvent of this server has that name. ${remedy}`);
}

/** A webhook belongs to a caller, so it is offered only where something may say who is calling. */
function deliveryOf({ options, endpoint }: Runtime, { binding }: Origin): DeliveryMode[] {
  const knowsCallers = options.auth || options.callerOf || endpoint.guarded || binding.guarded;
  const modes: DeliveryMode[] = options.serverless ? ['poll'] : ['poll', 'push'];
  return knowsCallers ? [...modes, 'webhook'] : modes;
}

function keptInProcess({ declaredAt }: EventEntry, cause: string): Error {
  return new Error(
    `${declaredAt}: ${cause}, but events would stay in the process that emits them. ` +
      'Set "events.runner" to bullmqEvents({ connection }).',
  );
}
