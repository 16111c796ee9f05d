import type { McpContext } from '../core/call/context.js';
import { type Exchange, standInRequest, userOf } from '../core/call/exchange.js';
import { logError, warnOnce } from '../core/call/log.js';
import type { JsonObject } from '../core/protocol/json.js';
import { reparseJson } from '../core/protocol/parse-json.js';
import type { McpPrincipal } from '../core/protocol/principal.js';
import { type McpEra, serves } from '../core/protocol/versions.js';
import type { Declaration, McpPromptOptions } from '../core/catalog/entry-options.js';
import type { McpResourceOptions, McpToolOptions } from './options/module-options.js';
import { LIST_KINDS, type McpListKind } from '../core/catalog/catalog.js';
import type { McpInfer, McpSchema } from '../core/schema/schema.js';
import type { Engine } from '../core/server/engine.js';
import { MemoryChannel } from '../core/server/memory-channel.js';
import type { McpEmitOptions } from '../extensions/events/event-entry.js';
import { isEventsExtension } from '../extensions/events/events.extension.js';

/** Returns a value, a promise or an Observable, as a decorated method does. */
export type McpHandler<Input> = (input: Input, ctx: McpContext) => unknown;

/** One of the tools that a method with `@McpToolProvider` returns. */
export interface McpProvidedTool<Input = JsonObject> extends McpToolOptions {
  name: string;
  handler(input: Input, ctx: McpContext): unknown;
}

/** Options of `McpServer.handle`. */
export interface McpHandleOptions {
  /** The caller, whom you have verified. Its scopes and expiry are checked. */
  principal?: McpPrincipal;
  /** What guards and decorators see as the request's headers. */
  headers?: Readonly<Record<string, string>>;
  /** Cancels the request. */
  signal?: AbortSignal;
  /** Gets the progress, log messages and notices that precede the response. */
  onNotification?: (notification: JsonObject) => void;
}

/** What `McpServer.health` gives. */
export interface McpHealth {
  /** Whether a load balancer should send requests to this process. */
  ready: boolean;
  state: 'starting' | 'serving' | 'closing';
  /** The calls in flight and the open streams of this process. */
  inFlight: number;
  streams: number;
}

/** @internal What the framework does for a server. */
export interface Owner {
  /** There from the boot on. */
  readonly engine: Engine | undefined;
  readonly state: McpHealth['state'];
  /** Its `path` is where the endpoint is mounted, once it is. */
  readonly http: { readonly path: string | undefined };
  /** Boots the server if the app has not, as in a testing module that was only compiled. */
  ready(): Promise<Engine>;
  /** In an app that Nest only previews, it fills the catalogue and starts nothing. */
  preview(): Promise<Engine>;
  /** Gives a function that removes the entry, and says whether it was still there. */
  add(declaration: Declaration, handler: McpHandler<never>): () => boolean;
}

/** A running server: inject it to add entries, announce changes, or answer a message yourself. */
export class McpServer {
  /** @internal */
  readonly owner: Owner;

  /** @internal */
  constructor(owner: Owner) {
    this.owner = owner;
  }

  /** Adds a tool to this process, and gives a function that removes it. */
  addTool<const Schema extends McpSchema = JsonObject>(
    options: Omit<McpToolOptions, 'input'> & { name: string; input?: Schema },
    handler: McpHandler<McpInfer<Schema>>,
  ): () => void {
    return this.#add('tools', { kind: 'tool', options }, handler);
  }

  /** Adds a resource or a template to this process, and gives a function that removes it. */
  addResource<const Schema extends McpSchema = JsonObject>(
    options: Omit<McpResourceOptions, 'input'> & { input?: Schema },
    handler: McpHandler<McpInfer<Schema>>,
  ): () => void {
    const named = { ...options, name: options.name ?? options.uri };
    return this.#add('resources', { kind: 'resource', options: named }, handler);
  }

  /** Adds a prompt to this process, and gives a function that removes it. */
  addPrompt<const Schema extends McpSchema = JsonObject>(
    options: Omit<McpPromptOptions, 'input'> & { name: string; input?: Schema },
    handler: McpHandler<McpInfer<Schema>>,
  ): () => void {
    return this.#add('prompts', { kind: 'prompt', options }, handler);
  }

  /** Tells the subscribers of exactly this URI, on every replica: with `tenant`, only that tenant's. */
  notifyResourceUpdated(uri: string, { tenant }: { tenant?: string } = {}): void {
    this.#busFor(['legacy', 'modern'], tenant)?.announce('resource-updated', { uri, tenant });
  }

  /**
   * Tells clients, on every replica, to fetch a list again: with `tenant`, only that tenant's.
   * For `tools`, it also drops what tool providers gave.
   */
  notifyListChanged(kind: McpListKind, { tenant }: { tenant?: string } = {}): void {
    if (!LIST_KINDS.includes(kind)) {
      throw new TypeError('notifyListChanged() takes "tools", "resources" or "prompts".');
    }
    if (tenant !== undefined && typeof tenant !== 'string') {
      throw new TypeError(
        'notifyListChanged() takes a string as "tenant", as the principal has it.',
      );
    }
    this.#busFor(['modern'], tenant)?.announce('list-changed', { kind, tenant });
  }

  /**
   * Sends an event that an `@McpEvent` declares to its subscribers among `to`. Resolves once it is
   * stored. Rejects if the name, the payload or `to` is wrong, or the store is unavailable.
   */
  async emit(name: string, payload: object, options: McpEmitOptions): Promise<void> {
    const { extensions } = await this.owner.ready();
    for (const events of extensions.filter(isEventsExtension))
      await events.emit(name, payload, options);
  }

  /**
   * For a readiness probe. It does no I/O, and an outage of Redis does not change it: that would
   * take every replica out at once, although plain calls still work.
   */
  health(): McpHealth {
    const { state, engine } = this.owner;
    const { inFlight = 0, streams = 0 } = engine?.runtime.calls ?? {};
    return { ready: state === 'serving', state, inFlight, streams };
  }

  /**
   * Ends a caller's streams and event subscriptions, on every replica. With no `tenant`, it means
   * this subject in every tenant. Rejects if the other replicas can't be told.
   */
  async disconnect(caller: { subject: string; tenant?: string }): Promise<void> {
    const { subject, tenant } = caller ?? {};
    if (typeof subject !== 'string' || !subject || typeof (tenant ?? '') !== 'string') {
      throw new TypeError('disconnect() takes { subject, tenant? }, and both are strings.');
    }
    const { bus } = (await this.owner.ready()).runtime;
    await bus.emit('caller-disconnected', { subject, tenant: tenant ?? undefined });
  }

  /**
   * Answers one JSON-RPC message with no HTTP and no session, under the same guards and scopes.
   * Gives the response, or `undefined` for a notification or a cancelled request.
   */
  async handle(message: unknown, options: McpHandleOptions = {}): Promise<JsonObject | undefined> {
    const engine = await this.owner.ready();
    const { limits, log } = engine.runtime;
    const { principal, headers, signal, onNotification } = options;
    const channel = new MemoryChannel(
      onNotification &&
        (({ text }): void => {
          try {
            onNotification(JSON.parse(text));
          } catch (error) {
            logError(log, 'onNotification failed', error);
          }
        }),
    );
    const request = headers && standInRequest(headers, userOf(principal));
    const exchange: Exchange = { transport: 'memory', channel, principal, request };
    const drop = (): void => channel.drop();
    if (signal?.aborted) drop();
    signal?.addEventListener('abort', drop);

    const receive = async (): ReturnType<Engine['receive']> =>
      engine.receive(reparseJson(message, limits.depth, limits.values), exchange);
    const { text } = await receive().catch((error: unknown) =>
      engine.errorReply(error, exchange, message),
    );
    signal?.removeEventListener('abort', drop);
    return text === undefined ? undefined : JSON.parse(text);
  }

  #add(kind: McpListKind, declaration: Declaration, handler: McpHandler<never>): () => void {
    // The entry is in this process alone, so only its own clients are told.
    const tell = (): void => this.owner.engine?.runtime.notices.listChanged(kind);
    const remove = this.owner.add(declaration, handler);
    tell();
    return () => {
      if (remove()) tell();
    };
  }

  /** Gives the bus for a notice that needs a hook in these eras, and warns if it may go unheard. */
  #busFor(eras: McpEra[], tenant: string | undefined): Engine['runtime']['bus'] | undefined {
    if (!this.owner.engine) return undefined;
    const { options, log, bus } = this.owner.engine.runtime;
    for (const era of eras) {
      const hook = era === 'legacy' ? 'onSubscribe' : 'onListen';
      if (options[hook] || options.serverless || !serves(options, era)) continue;
      warnOnce(log, `Clients of the ${era} era can't get this notice. Set "${hook}" to true.`);
    }
    // With neither option, a caller has a tenant only if the app's own login happens to give one.
    if (tenant === undefined || options.auth || options.callerOf) return bus;
    warnOnce(
      log,
      'A notice for a tenant reaches only callers whose req.user has a field such as tenantId. ' +
        'If yours have none, leave "tenant" out, or name it in "callerOf".',
    );
    return bus;
  }
}
