import { ProviderCache } from './tool-provider.js';

const NEVER_STOPPED = { onStop() {} };
const sizeOf = ({ size }) => size;
const owner = (tenant: string, ttlMs = 1000) => ({ key: tenant, tenant, ttlMs });
const put = (cache, tenant: string, size: number, ttlMs?: number) =>
  cache.get(owner(tenant, ttlMs), NEVER_STOPPED, async () => ({ size }));

it('past its capacity, the cache lets go of the oldest among equal tenants', async () => {
  const cache = new ProviderCache(100, sizeOf);
  for (const tenant of 'abcd') await put(cache, tenant, 30);
  expect(['a', 'b', 'c', 'd'].filter((key) => cache.peek(key))).toEqual(['b', 'c', 'd']);
});

it("a tenant's many callers evict only each other", async () => {
  const cache = new ProviderCache(100, sizeOf);
  await put(cache, 'quiet', 30, 60_000);
  const callers = Array.from({ length: 50 }, (_, n) => `caller ${n}`);
  for (const key of callers)
    await cache.get({ ...owner('busy', 60_000), key }, NEVER_STOPPED, async () => ({ size: 10 }));
  expect(cache.peek('quiet')).toEqual({ size: 30 });
  expect(callers.filter((key) => cache.peek(key))).toEqual(callers.slice(-6));
});

it('a value that is larger than the cache is kept, and not built for every request', async () => {
  const cache = new ProviderCache(5, sizeOf);
  await put(cache, 'a', 9);
  expect(await put(cache, 'a', 1)).toEqual({ size: 9 });
});

it("a tenant's change drops its values and those of no tenant, and frees their room", async () => {
  const cache = new ProviderCache(4, sizeOf);
  const owners = { ann: 'acme', bo: 'acme', cy: 'bolt', di: undefined };
  for (const [key, tenant] of Object.entries(owners))
    await cache.get({ key, tenant, ttlMs: 1000 }, NEVER_STOPPED, async () => ({ size: 1 }));
  cache.drop('acme');
  await put(cache, 'core', 3);
  expect(Object.keys(owners).filter((key) => cache.peek(key))).toEqual(['cy']);
});

it('a value whose time is up is built again', async () => {
  const cache = new ProviderCache(5, sizeOf);
  expect(await put(cache, 'a', 1, 0)).toEqual({ size: 1 });
  expect(await put(cache, 'a', 2)).toEqual({ size: 2 });
  expect(await put(cache, 'a', 3)).toEqual({ size: 2 });
});

it('a build that began before a change is neither kept nor shared afterwards', async () => {
  const cache = new ProviderCache(5, sizeOf);
  let finish;
  const stale = cache.get(
    owner('a'),
    NEVER_STOPPED,
    () => new Promise((resolve) => (finish = resolve)),
  );
  cache.drop('a');
  expect(await put(cache, 'a', 2)).toEqual({ size: 2 });
  finish({ size: 1 });
  await stale;
  expect(cache.peek('a')).toEqual({ size: 2 });
});

it('a waiting call takes over from one that was stopped while it built', async () => {
  const cache = new ProviderCache(5, sizeOf);
  let stop;
  void cache.get(
    owner('a'),
    { onStop: (listener) => (stop = listener) },
    () => new Promise(() => {}),
  );
  const waiting = put(cache, 'a', 2);
  stop();
  expect(await waiting).toEqual({ size: 2 });
});
