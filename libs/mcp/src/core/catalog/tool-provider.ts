import { type Binding, inScope, type Invocation, tryGuards } from '../call/binding.js';
import type { Call } from '../call/call.js';
import { toProtocolError } from '../call/failure.js';
import { warnOnce } from '../call/log.js';
import type { Caller } from '../call/login.js';
import { SetMap } from '../call/set-map.js';
import { EvictingQuota } from '../limits/evicting-quota.js';
import { isObject, type JsonObject, quote } from '../protocol/json.js';
import { isStandardSchema, type SchemaOptions } from '../schema/schema.js';
import type { Catalog } from './catalog.js';
import { cached, EntryList } from './entry-list.js';
import type { ToolEntry } from './tool-entry.js';

const DEFAULT_TTL_MS = 60_000;

/** Options of `@McpToolProvider`. */
export interface McpToolProviderOptions {
  /** Who shares what the method gives: all callers of one tenant, or one caller. */
  by: 'tenant' | 'caller';
  /** How long its tools are kept, unless `notifyListChanged` drops them. Default: one minute. */
  ttlMs?: number;
}

/** A method that gives tools, as the framework found it. */
export interface ToolProvider extends McpToolProviderOptions {
  /** Names the provider on every replica. */
  readonly declaredAt: string;
  readonly methodName: string;
  readonly schemaOptions: SchemaOptions;
  readonly binding: Binding;
  /** Puts one tool's handler under the method's guards. */
  bind(handler: Function): Binding;
}

type ToolList = EntryList<ToolEntry>;

/**
 * Estimates the heap that tools take. Zod takes about 55 bytes for each character of the JSON Schema
 * that it gives. Other text is held a few times, as an object and in serialized lists.
 */
export function heapBytesOf(list: ToolList): number {
  let bytes = 4096;
  for (const tool of list.values()) {
    const { input, output } = tool.options;
    const schemas = [
      isStandardSchema(input) && tool.input?.json,
      isStandardSchema(output) && tool.output?.json,
    ];
    bytes += 4096 + 8 * JSON.stringify(tool.describe(false)).length;
    bytes += 55 * JSON.stringify(schemas.filter(Boolean)).length;
  }
  return bytes;
}

/** What the providers give to one request. Each is asked once at most, and only if it is needed. */
export class ProvidedTools {
  /**
   * Why `find` is not sure yet: it `missed` a list that is not cached, or `guessed` a cached tool
   * whose provider's guards have yet to let the caller in.
   */
  doubt: 'missed' | 'guessed' | undefined;
  /** The list with the tool that the request names, held so that it finds the same each time. */
  found: ToolList | undefined;
  #name: string | undefined;
  #loaded: Map<ToolProvider, Promise<ToolList | undefined>> | undefined;

  constructor(
    private readonly catalog: Catalog,
    private readonly call: Call,
  ) {}

  /** Answers at once, with what is cached. Afterwards, see `doubt`. */
  find(name: string): ToolEntry | undefined {
    if (name === this.#name) return this.found?.get(name);
    this.#name = name;
    for (const provider of this.catalog.providers) {
      const list = this.#peek(provider);
      const tool = list?.get(name);
      if (list && !tool) continue;
      if (!list || provider.binding.guarded) this.doubt = list ? 'guessed' : 'missed';
      this.found = list;
      return tool;
    }
    return undefined;
  }

  /** Asks the providers for the tool, so that `find` is sure the next time. */
  async settle(): Promise<void> {
    this.doubt = this.found = undefined;
    for (const provider of this.catalog.providers) {
      const list = await this.#loadOnce(provider);
      if (!list?.get(this.#name ?? '')) continue;
      this.found = list;
      return;
    }
  }

  /** The tool of that name which the provider at `declaredAt` gives to this caller. */
  async findFrom(declaredAt: string, name: string): Promise<ToolEntry | undefined> {
    const provider = this.catalog.providers.find((each) => each.declaredAt === declaredAt);
    return provider && (this.#peek(provider) ?? (await this.#loadOnce(provider)))?.get(name);
  }

  /**
   * One tool, for work that an earlier request was authorized for. No guard runs, so what is built
   * here lacks whatever the guards set, and is not kept for other requests.
   */
  async findInBackground(provider: ToolProvider, name: string): Promise<ToolEntry | undefined> {
    const kept = this.#peek(provider)?.get(name);
    if (kept) return kept;
    const invocation = this.call.begin(provider.binding, { body: {}, isolation: 'check-only' });
    if (this.call.credentials) await invocation.prepare();
    return (await this.#build(provider, invocation)).get(name);
  }

  async loadAll(): Promise<ToolList[]> {
    const lists: (ToolList | undefined)[] = [];
    for (const provider of this.catalog.providers) lists.push(await this.#loadOnce(provider));
    return lists.filter((list) => list !== undefined);
  }

  /** The tools that are kept for a verified caller. It does not say that the guards let them in. */
  #peek(provider: ToolProvider): ToolList | undefined {
    const key = this.call.exchange.principal && this.#keyOf(provider, this.call.login.caller);
    return key === undefined ? undefined : this.catalog.provided.peek(key);
  }

  #loadOnce(provider: ToolProvider): Promise<ToolList | undefined> {
    return cached((this.#loaded ??= new Map()), provider, () => this.#load(provider));
  }

  /** The caller's tools. There are none if the guards refuse, or the tenant or caller is unknown. */
  async #load(provider: ToolProvider): Promise<ToolList | undefined> {
    const { call } = this;
    const { binding, ttlMs = DEFAULT_TTL_MS } = provider;
    const permit = await tryGuards(call, binding, { body: {} });
    if (!permit) return undefined;
    const caller = call.login.callerUnder(permit);
    const key = this.#keyOf(provider, caller);
    if (key === undefined) {
      if (permit.invocation.request.user) warnOnce(call.hooks.log, whyNoTools(provider));
      return undefined;
    }
    return this.catalog.provided.get({ key, tenant: caller?.tenant, ttlMs }, call, () =>
      inScope(permit.scope, () => this.#build(provider, permit.invocation)),
    );
  }

  #keyOf({ by, declaredAt }: ToolProvider, caller: Caller | undefined): string | undefined {
    const owner = by === 'caller' ? caller?.key : caller?.tenant;
    const issuer = this.call.exchange.principal?.issuer;
    return owner ? JSON.stringify([declaredAt, issuer, owner]) : undefined;
  }

  async #build(provider: ToolProvider, invocation: Invocation): Promise<ToolList> {
    const { context } = invocation;
    const { by, methodName, declaredAt } = provider;
    // There is a list for each of many tenants, so it keeps its descriptions and one listing more.
    const list = new EntryList<ToolEntry>('tools', 2);
    let hasReturned = false;
    const checkUse = (key: PropertyKey): void => {
      if (!hasReturned || SHARED_BY_TENANT.has(key)) return;
      throw new Error(
        `A handler read "${String(key)}" from the ctx of ${declaredAt}, which is that of the ` +
          "tenant's first caller. Use the handler's own second parameter.",
      );
    };
    const lent = by === 'tenant' ? guardedView(context, checkUse) : context;
    try {
      const given = await this.call.run(() => invocation.callMethod(methodName, [lent]), context);
      if (!Array.isArray(given)) throw new Error('It must return a list of tools.');
      for (const tool of given) this.#addOrReport(provider, list, tool);
      return list;
    } catch (error) {
      throw toProtocolError(this.call.explain(error, declaredAt));
    } finally {
      hasReturned = true;
    }
  }

  #addOrReport(provider: ToolProvider, list: ToolList, given: unknown): void {
    const { handler, name, ...options }: JsonObject = isObject(given) ? given : {};
    const label = typeof name === 'string' ? `the tool ${quote(name)}` : 'a tool';
    const { declaredAt, schemaOptions } = provider;
    try {
      if (typeof name !== 'string') throw new Error('it has no "name".');
      if (typeof handler !== 'function') throw new Error('its "handler" must be a function.');
      const binding = provider.bind(handler);
      const at = `${declaredAt}, in ${label}`;
      const origin = { declaredAt: at, provider: declaredAt, binding, schemaOptions };
      // V8 gives an object that begins with a spread and adds to it a hidden class of its own,
      // which slows every read once there are thousands. So nothing in a tool begins with one.
      const tool = this.catalog.buildTool({ name, ...options }, origin);
      for (const each of [name, ...(tool.options.aliases ?? [])]) {
        const declared = this.catalog.tools.get(each);
        if (declared) throw new Error(`${quote(each)} is taken by ${declared.declaredAt}.`);
      }
      list.add(tool, label, tool.options.aliases);
    } catch (error) {
      const { tenant } = this.call;
      const whose = tenant === undefined ? '' : ` for the tenant ${quote(tenant)}`;
      this.call.report(`${declaredAt} gave ${label}${whose}, which is left out`, error);
    }
  }
}

function whyNoTools({ by, declaredAt }: ToolProvider): string {
  const missing = by === 'tenant' ? 'tenant' : 'id';
  return `${declaredAt} gives no tools to a caller with no ${missing}. Have the verifier or "callerOf" give one.`;
}

/** The members of a context that lead to the caller, and those that a whole tenant shares. */
const LEADS_TO_CALLER = new Set<unknown>(['principal', 'request', 'user', 'claims', 'headers']);
const SHARED_BY_TENANT = new Set<unknown>(['principal', 'tenant', 'tenantId', 'issuer']);

/**
 * A tenant's tools outlive the request that built them, and serve other users. So a handler that
 * kept the method's `ctx`, or the principal or user in it, must not find the first caller there.
 */
function guardedView<T extends object>(value: T, check: (key: PropertyKey) => void): T {
  // The target is a copy, since a proxy must give the very members of a frozen one.
  return new Proxy<T>(Object.setPrototypeOf({ ...value }, Object.getPrototypeOf(value)), {
    get(_copy, key) {
      check(key);
      const member: unknown = Reflect.get(value, key);
      if (LEADS_TO_CALLER.has(key) && isObject(member)) return guardedView(member, check);
      const isMethod = typeof member === 'function' && key !== 'constructor';
      return isMethod ? (...args: unknown[]) => (check(key), member.apply(value, args)) : member;
    },
    set: (_copy, key, member) => (check(key), Reflect.set(value, key, member)),
  });
}

/** Whose a value is, and for how long it is kept. */
interface Ownership {
  readonly key: string;
  readonly tenant: string | undefined;
  readonly ttlMs: number;
}

/** A value that is being built, or is kept. */
interface Item<T> {
  /** Gives nothing if the call that was building has been stopped. */
  readonly outcome: Promise<T | undefined>;
  value?: T;
  expiresAt: number;
  drop: () => void;
}

/** It stands apart, since a closure that saw the call would keep its request as long as the value. */
const stopOf = (call: Pick<Call, 'onStop'>): Promise<undefined> =>
  new Promise((resolve) => call.onStop(() => resolve(undefined)));

/** Keeps what providers gave. Past `capacity` in the sum of sizes, the largest tenant loses its oldest. */
export class ProviderCache<T> {
  readonly #items = new Map<string, Item<T>>();
  /** Lets one tenant's values be dropped without a look at any other's. */
  readonly #byTenant = new SetMap<string | undefined, Item<T>>();
  readonly #quota: EvictingQuota;

  constructor(
    capacity: number,
    private readonly sizeOf: (value: T) => number,
  ) {
    this.#quota = new EvictingQuota(capacity);
  }

  peek(key: string): T | undefined {
    return this.#fresh(key)?.value;
  }

  /** Concurrent calls share one build. If the call that builds is stopped, another takes over. */
  async get(owner: Ownership, call: Pick<Call, 'onStop'>, build: () => Promise<T>): Promise<T> {
    const { key, tenant, ttlMs } = owner;
    const known = this.#fresh(key);
    if (known) return (await known.outcome) ?? this.get(owner, call, build);
    this.#items.get(key)?.drop();
    const built = build();
    const forget = (): void => {
      if (this.#items.get(key) === item) this.#items.delete(key);
      this.#byTenant.delete(tenant, item);
    };
    const outcome = Promise.race([built, stopOf(call)]);
    const item: Item<T> = { outcome, expiresAt: Infinity, drop: forget };
    this.#items.set(key, item);
    this.#byTenant.add(tenant, item);
    outcome.then((value) => {
      if (!value || this.#items.get(key) !== item) return forget();
      item.drop = this.#quota.add(this.sizeOf(value), { tenant: tenant ?? key }, forget, ttlMs);
      item.value = value;
      item.expiresAt = Date.now() + ttlMs;
    }, forget);
    return (await outcome) ?? built;
  }

  /** Drops everything, or what may be one tenant's. A build that has begun is not kept either. */
  drop(tenant?: string): void {
    const tenants = tenant === undefined ? [...this.#byTenant.keys()] : [tenant, undefined];
    for (const each of tenants) for (const item of this.#byTenant.of(each)) item.drop();
  }

  #fresh(key: string): Item<T> | undefined {
    const item = this.#items.get(key);
    return item && item.expiresAt > Date.now() ? item : undefined;
  }
}
