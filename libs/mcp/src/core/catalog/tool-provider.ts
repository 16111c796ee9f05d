import { type Binding, inScope, type Invocation, type Permit } from '../call/binding.js';
import type { Call } from '../call/call.js';
import type { Caller } from '../call/caller.js';
import { toProtocolError } from '../call/failure.js';
import { tryGuards } from '../call/guards.js';
import { warnOnce } from '../call/log.js';
import { isObject, type JsonObject, quote } from '../protocol/json.js';
import { isStandardSchema } from '../schema/dto-class.js';
import type { SchemaOptions } from '../schema/schema.js';
import type { Catalog } from './catalog.js';
import type { EntryList } from './entry-list.js';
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
export interface ProviderSource extends McpToolProviderOptions {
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

/** Builds the tools of a tenant or a caller, and keeps them. */
export class ToolProvider {
  /** Names the provider on every replica. */
  readonly declaredAt: string;
  readonly binding: Binding;

  constructor(
    private readonly source: ProviderSource,
    private readonly catalog: Catalog,
  ) {
    this.declaredAt = source.declaredAt;
    this.binding = source.binding;
  }

  /** The tools that are kept for a verified caller. It does not say that the guards let them in. */
  peek(call: Call): ToolList | undefined {
    const key = call.exchange.principal && this.#keyOf(call, call.login.caller);
    return key === undefined ? undefined : this.catalog.provided.peek(key);
  }

  /** The caller's tools. There are none if the guards refuse, or the tenant or caller is unknown. */
  async load(call: Call): Promise<ToolList | undefined> {
    const permit = await tryGuards(call, this.binding, { body: {} });
    if (!permit) return undefined;
    const caller = call.login.callerUnder(permit);
    const key = this.#keyOf(call, caller);
    if (key === undefined) return this.#warnIfTenantless(call, permit);
    const owner = { key, tenant: caller?.tenant, ttlMs: this.source.ttlMs ?? DEFAULT_TTL_MS };
    return this.catalog.provided.get(owner, call, () =>
      inScope(permit.scope, () => this.#build(call, permit.invocation)),
    );
  }

  /**
   * One tool, for work that an earlier request was authorized for. No guard runs, so what is built
   * here lacks whatever the guards set, and is not kept for other requests.
   */
  async findInBackground(call: Call, name: string): Promise<ToolEntry | undefined> {
    const kept = this.peek(call)?.get(name);
    if (kept) return kept;
    const invocation = call.begin(this.binding, { body: {}, isolation: 'check-only' });
    if (call.credentials) await invocation.prepare();
    return (await this.#build(call, invocation)).get(name);
  }

  #keyOf({ exchange }: Call, caller: Caller | undefined): string | undefined {
    const { by, declaredAt } = this.source;
    const owner = by === 'caller' ? caller?.key : caller?.tenant;
    return owner ? JSON.stringify([declaredAt, exchange.principal?.issuer, owner]) : undefined;
  }

  async #build(call: Call, invocation: Invocation): Promise<ToolList> {
    const { context } = invocation;
    const { by, methodName } = this.source;
    // There is a list for each of many tenants, so it keeps its descriptions and one listing more.
    const list = this.catalog.newList<ToolEntry>('tools', 2);
    let hasReturned = false;
    const checkUse = (key: PropertyKey): void => {
      if (!hasReturned || SHARED_BY_TENANT.has(key)) return;
      throw new Error(
        `A handler read "${String(key)}" from the ctx of ${this.declaredAt}, which is that of the ` +
          "tenant's first caller. Use the handler's own second parameter.",
      );
    };
    const lent = by === 'tenant' ? guardedView(context, checkUse) : context;
    try {
      const given = await call.run(() => invocation.callMethod(methodName, [lent]), context);
      if (!Array.isArray(given)) throw new Error('It must return a list of tools.');
      for (const tool of given) this.#addOrReport(list, tool, call);
      return list;
    } catch (error) {
      throw toProtocolError(call.explain(error, this.declaredAt));
    } finally {
      hasReturned = true;
    }
  }

  #addOrReport(list: ToolList, given: unknown, call: Call): void {
    const { handler, name, ...options }: JsonObject = isObject(given) ? given : {};
    const label = typeof name === 'string' ? `the tool ${quote(name)}` : 'a tool';
    const { declaredAt, schemaOptions } = this.source;
    try {
      if (typeof name !== 'string') throw new Error('it has no "name".');
      if (typeof handler !== 'function') throw new Error('its "handler" must be a function.');
      const binding = this.source.bind(handler);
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
      const { tenant } = call;
      const whose = tenant === undefined ? '' : ` for the tenant ${quote(tenant)}`;
      call.report(`${declaredAt} gave ${label}${whose}, which is left out`, error);
    }
  }

  #warnIfTenantless({ hooks }: Call, { invocation }: Permit): undefined {
    if (!invocation.request.user) return;
    const missing = this.source.by === 'tenant' ? 'tenant' : 'id';
    warnOnce(
      hooks.log,
      `${this.declaredAt} gives no tools to a caller with no ${missing}. Have the verifier or ` +
        '"callerOf" give one.',
    );
  }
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
  #loaded: Map<ToolProvider, ToolList | undefined> | undefined;

  constructor(
    private readonly providers: readonly ToolProvider[],
    private readonly call: Call,
  ) {}

  /** Answers at once, with what is cached. Afterwards, see `doubt`. */
  find(name: string): ToolEntry | undefined {
    if (name === this.#name) return this.found?.get(name);
    this.#name = name;
    for (const provider of this.providers) {
      const list = provider.peek(this.call);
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
    for (const provider of this.providers) {
      const list = await this.#load(provider);
      if (!list?.get(this.#name ?? '')) continue;
      this.found = list;
      return;
    }
  }

  /** The tool of that name which the provider at `declaredAt` gives to this caller. */
  async findFrom(declaredAt: string, name: string): Promise<ToolEntry | undefined> {
    const provider = this.providers.find((each) => each.declaredAt === declaredAt);
    return provider && (provider.peek(this.call) ?? (await this.#load(provider)))?.get(name);
  }

  async loadAll(): Promise<ToolList[]> {
    const lists: (ToolList | undefined)[] = [];
    for (const provider of this.providers) lists.push(await this.#load(provider));
    return lists.filter((list) => list !== undefined);
  }

  async #load(provider: ToolProvider): Promise<ToolList | undefined> {
    const loaded = (this.#loaded ??= new Map<ToolProvider, ToolList | undefined>());
    if (!loaded.has(provider)) loaded.set(provider, await provider.load(this.call));
    return loaded.get(provider);
  }
}
