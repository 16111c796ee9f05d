import { randomBytes } from 'node:crypto';
import { getHeapStatistics } from 'node:v8';
import { Bus } from '../backplane/bus.js';
import { MemoryBackplane } from '../backplane/memory-backplane.js';
import { Notices } from '../backplane/notices.js';
import { Store } from '../backplane/store.js';
import type { Binding } from '../call/binding.js';
import { Calls } from '../call/calls.js';
import type { Exchange, Reply } from '../call/exchange.js';
import { defaultsFor, type Limits } from '../call/limits.js';
import { EMPTY } from '../call/plan.js';
import { failSafe, Usage } from '../call/telemetry.js';
import { Catalog } from '../catalog/catalog.js';
import { byFilter, byVisibleOption } from '../catalog/filter.js';
import { byReceivedHeaders } from '../catalog/header-arguments.js';
import { admittingLeftOutResults } from '../catalog/left-out-result.js';
import { ScopePolicy, withSecuritySchemes } from '../catalog/scope-policy.js';
import { byToolsets, checkDefaultToolsets } from '../catalog/toolsets.js';
import type { Era } from '../eras/era.js';
import { legacyEra, type LegacyEra } from '../eras/legacy/legacy.js';
import { isModern, modernEra, namesVersion } from '../eras/modern/modern.js';
import { MemoryQuota } from '../limits/byte-account.js';
import type { Framework, Method, Runtime, ServerOptions } from '../methods/runtime.js';
import { toolRunner, type ToolRunner } from '../methods/tools.js';
import { Refusal } from '../protocol/errors.js';
import { isObject } from '../protocol/json.js';
import { idOf, readMessage, type Message } from '../protocol/message.js';
import { NAME_PARAMS } from '../protocol/mirrored-headers.js';
import { Seal } from '../protocol/seal.js';
import { MODERN, serves, type Version } from '../protocol/versions.js';
import { Dispatcher, errorReply } from './dispatcher.js';
import type { Extension, StartedServer } from './extension.js';

const ignore: Method = () => ({ run: () => EMPTY });

/** The protocol's side of a server, as transports see it: a message in, a reply out. Never rejects. */
export class Engine {
  readonly runtime: Runtime;
  readonly extensions: readonly Extension[];
  readonly #namespace: string;
  readonly #runTool: ToolRunner;
  readonly #dispatcher: Dispatcher;
  readonly #modern: Era;
  readonly #legacy: LegacyEra;
  #hasFailed = false;
  #stopMeasuring: (() => void) | undefined;

  constructor(
    options: ServerOptions,
    id: string | undefined,
    framework: Framework,
    extensionsFor: (runtime: Runtime) => readonly Extension[],
  ) {
    this.#namespace = [options.name, id ?? []].flat().map(encodeURIComponent).join('/');
    const runtime = createRuntime(options, this.#namespace, framework);
    const extensions = extensionsFor(runtime);
    for (const extension of extensions) runtime.catalog.extend(extension);
    const wrappers = extensions.flatMap((each) => each.wrapToolRun ?? []);
    const adjusters = extensions.flatMap((each) => each.adjustView ?? []);
    const findLogins = (): readonly Binding[] => framework.loginGuardsIn?.(runtime.catalog) ?? [];

    this.runtime = runtime;
    this.extensions = extensions;
    this.#runTool = toolRunner(wrappers, options);
    this.#dispatcher = new Dispatcher(runtime, [
      ...adjusters,
      byToolsets(options.defaultToolsets),
      byVisibleOption,
      byReceivedHeaders(runtime.catalog),
      ...(options.filter ? [byFilter(options.filter, findLogins)] : []),
    ]);
    const added = extensions.flatMap((each) => [...(each.nameParams ?? [])]);
    const nameParams = new Map([...NAME_PARAMS, ...added]);
    const parts = { runtime, runTool: this.#runTool, extensions, nameParams };
    this.#modern = modernEra(parts);
    this.#legacy = legacyEra(parts);
  }

  /** Checks the declared entries as a whole. It connects to nothing. */
  checkCatalog(): void {
    for (const extension of this.extensions) extension.checkCatalog?.();
    checkDefaultToolsets(this.runtime.options.defaultToolsets ?? [], this.runtime.catalog);
  }

  /** Call it once the declared entries have been added. Work in the background waits for `appReady`. */
  async start(app: Pick<StartedServer, 'appReady' | 'isServer' | 'listening'>): Promise<void> {
    this.checkCatalog();
    await this.runtime.bus.start();
    const server: StartedServer = {
      name: this.#namespace,
      ...app,
      hooks: this.#modern.hooks,
      runTool: this.#runTool,
      dispatcher: this.#dispatcher,
    };
    try {
      for (const extension of this.extensions) await extension.start?.(server);
    } catch (error) {
      // Nest does not close an app that failed to boot, and connections keep the process alive.
      await this.close();
      this.#hasFailed = true;
      throw error;
    }
    const { options, usage } = this.runtime;
    this.#stopMeasuring = options.telemetry?.measure(this.#namespace, usage.gauges);
  }

  /** Requests are served until `lastArrival`, if it is given, and refused at once if not. */
  async close(lastArrival?: Promise<unknown>): Promise<void> {
    if (this.#hasFailed) return;
    this.#stopMeasuring?.();
    const lastCalls = this.runtime.calls.close(lastArrival);
    await Promise.all([
      lastCalls,
      ...this.extensions.flatMap((each) => each.close?.(lastCalls) ?? []),
    ]);
    await this.runtime.store.backplane.close();
  }

  /** Serves a parsed JSON-RPC message, or a batch of them. */
  receive(value: unknown, exchange: Exchange): Promise<Reply> {
    try {
      if (Array.isArray(value) && !exchange.inBatch) return this.#receiveBatch(value, exchange);
      const message = readMessage(value);
      const era = isModern(message, exchange) ? this.#modern : this.#legacy;
      if (era === this.#modern) exchange.channel.setHeader('MCP-Protocol-Version', MODERN.id);
      return this.#dispatcher.dispatch(era, methodFor(message, era), message, exchange);
    } catch (error) {
      return Promise.resolve(this.errorReply(error, exchange, value));
    }
  }

  /** Opens a session's notification stream, or resumes a call's. The reply comes when it ends. */
  openStream(exchange: Exchange): Promise<Reply> {
    return this.#forSession('GET', this.#legacy.openStream, exchange);
  }

  endSession(exchange: Exchange): Promise<Reply> {
    return this.#forSession('DELETE', this.#legacy.endSession, exchange);
  }

  /** The reply to something that went wrong before `value`, if there is one, could be served. */
  errorReply(error: unknown, exchange: Pick<Exchange, 'request'>, value?: unknown): Reply {
    this.runtime.usage.count(error);
    return errorReply(error, { id: idOf(value) }, exchange, this.runtime.log);
  }

  #receiveBatch(members: readonly unknown[], exchange: Exchange): Promise<Reply> {
    const batch: Message = { kind: 'transport', method: 'batch', params: {} };
    const hasModern = members.some((member) => isObject(member) && namesVersion(member.params));
    const isLegacy = !hasModern && this.#isLegacy(batch, exchange);
    const version = isLegacy ? this.#legacy.read(batch, exchange).version : MODERN;
    exchange.channel.setHeader('MCP-Protocol-Version', version.id);
    checkBatch(members, version, this.runtime.limits);
    const replies = members.map((member) => this.receive(member, memberExchange(exchange)));
    return Promise.all(replies).then(joinReplies);
  }

  async #forSession(verb: string, method: Method, exchange: Exchange): Promise<Reply> {
    const message: Message = { kind: 'transport', method: verb, params: {} };
    try {
      // A modern request has no session, which is what the method then tells it.
      const era = this.#isLegacy(message, exchange) ? this.#legacy : this.#modern;
      return await this.#dispatcher.dispatch(era, method, message, exchange);
    } catch (error) {
      return this.errorReply(error, exchange);
    }
  }

  /** Whether what only the legacy era has, a batch or a session's GET and DELETE, can be served. */
  #isLegacy(message: Message, exchange: Exchange): boolean {
    return serves(this.runtime.options, 'legacy') && !isModern(message, exchange);
  }
}

function methodFor({ kind, method }: Message, era: Era): Method {
  if (kind === 'response') return era.takeResponse;
  if (kind === 'request') return era.methods.get(method) ?? era.unknownMethod;
  // A request without an id is a notification too, and runs nothing.
  return (method.startsWith('notifications/') && era.methods.get(method)) || ignore;
}

function checkBatch(members: readonly unknown[], version: Version, { batch }: Limits): void {
  if (!version.hasBatches) {
    throw new Refusal(
      400,
      `Protocol version ${version.id} has no batches. Send one message at a time.`,
    );
  }
  if (members.length === 0) throw new Refusal(400, 'A batch must not be empty.');
  if (members.length > batch) {
    throw new Refusal(400, `A batch has at most ${batch} members (limits.batch).`, {
      limit: 'batch',
    });
  }
}

/** A member gets its own overlay on the request, so that what its guards set stays its own. */
function memberExchange(exchange: Exchange): Exchange {
  return {
    ...exchange,
    inBatch: true,
    request: exchange.request && Object.create(exchange.request),
  };
}

function joinReplies(replies: readonly Reply[]): Reply {
  const answered = replies.filter(({ text }) => text !== undefined);
  const [first] = answered;
  if (!first) return { status: 202 };
  const text = `[${answered.map((reply) => reply.text).join(',')}]`;
  // If all were turned away alike, the client needs the status: to log in, say, or to wait.
  const isRefused = first.status > 400 && replies.every(({ status }) => status === first.status);
  return isRefused ? { status: first.status, text, error: first.error } : { status: 200, text };
}

const DEFAULT_PAGE_SIZE = 1000;

/** `namespace` keeps this server's seals, keys and events apart from any other's. */
export function createRuntime(
  options: ServerOptions,
  namespace: string,
  framework: Framework,
): Runtime {
  const { log } = framework;
  const given = Object.entries(options.limits ?? {}).filter(([, value]) => value !== undefined);
  const defaults = defaultsFor(getHeapStatistics().heap_size_limit, !options.backplane?.shared);
  const limits = { ...defaults, ...Object.fromEntries(given) };
  const backplane = options.backplane ?? new MemoryBackplane(limits.heldBytes / 2);
  if (backplane.shared && options.secret === undefined) {
    throw new Error('a shared backplane needs a "secret", the same on every replica.');
  }
  const [secret = randomBytes(32).toString('hex'), ...older] = [options.secret ?? []].flat();
  const catalog = new Catalog(
    options.name,
    options.pageSize ?? DEFAULT_PAGE_SIZE,
    (text) => log.warn(text),
    framework.checkEntry,
  );
  catalog.extend(admittingLeftOutResults(options.maxResultChars));
  if (options.auth) catalog.extend(withSecuritySchemes(options.auth));
  const store = new Store(backplane, namespace, log);
  const bus = new Bus(store, log);
  const telemetry = options.telemetry && failSafe(options.telemetry, log);
  const usage = new Usage(log, (limit) => telemetry?.refused(namespace, limit));
  const calls = new Calls(limits, usage);
  const budget = new MemoryQuota(limits.heldBytes);
  usage.offerLimit('heldBytes', budget.max, () => budget.held);
  bus.on('cancelled', ({ peer, id }) => calls.cancel(peer, id));
  bus.on('caller-disconnected', (named) => calls.disconnect(named));
  bus.on('list-changed', ({ kind, tenant }) => {
    if (kind === 'tools') catalog.provided.drop(tenant);
  });
  bus.on('gap', () => catalog.provided.drop());
  const { schemaOptions, endpoint, fallback } = framework;
  const isProtected = (): boolean => Boolean(options.auth) || endpoint.guarded || fallback.guarded;

  return {
    ...framework,
    options: telemetry ? { ...options, telemetry } : options,
    limits,
    isProtected,
    appHooks: {
      log,
      limits,
      schemaOptions,
      around: options.around,
      asyncStores: framework.asyncStores ?? [],
      callerOf: options.callerOf,
      credentials: options.auth ? options.auth.credentials : undefined,
    },
    catalog,
    scopes: new ScopePolicy(options.auth, catalog),
    calls,
    budget,
    usage,
    store,
    bus,
    notices: new Notices(bus),
    sealFor: (purpose) => new Seal([secret, ...older], namespace, purpose),
  };
}
