import { randomBytes } from 'node:crypto';
import { getHeapStatistics } from 'node:v8';
import { Bus } from '../backplane/bus.js';
import { MemoryBackplane } from '../backplane/memory-backplane.js';
import { Store } from '../backplane/store.js';
import { MemoryQuota } from '../limits/byte-account.js';
import { Calls } from '../call/calls.js';
import { defaultsFor } from '../call/limits.js';
import type { ServerOptions } from '../methods/options.js';
import type { Framework, Runtime } from '../methods/runtime.js';
import { ScopePolicy, withSecuritySchemes } from '../catalog/scope-policy.js';
import { Notices } from '../backplane/notices.js';
import { failSafe } from '../call/telemetry.js';
import { Usage } from '../call/usage.js';
import { Seal } from '../protocol/seal.js';
import { Catalog } from '../catalog/catalog.js';
import { admittingLeftOutResults } from '../catalog/left-out-result.js';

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
