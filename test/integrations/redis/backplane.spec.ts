import { Cluster, Redis } from 'ioredis';
import type { McpBackplane } from 'nest-mcp-server';
import { bullmqTasks } from 'nest-mcp-server/bullmq';
import { redisBackplane } from 'nest-mcp-server/redis';
import { MemoryBackplane } from '../../../libs/mcp/src/core/backplane/memory-backplane.js';
import { deferred } from '../../support/deferred.js';
import { eventually } from '../../support/eventually.js';
import { describeWith } from '../../support/programs.js';
import { PATIENT, type RunningRedis, startRedis } from '../../support/redis.js';

const HOUR = 3_600_000;
const TEXT = 'line\r\nbreak \0 "quote" \u{1f600} *';
const ignore = () => {};

/** `one` and `other` are the same backplane as two of its users see it. */
function contract(connect: () => Promise<McpBackplane[]>) {
  let one: McpBackplane;
  let other: McpBackplane;
  beforeAll(async () => void ([one, other] = (await connect()) as [McpBackplane, McpBackplane]));

  it('keeps any text under a key, until it is replaced or deleted', async () => {
    expect(await other.get('a:text')).toBeUndefined();
    for (const text of [TEXT, '', 'x'.repeat(1_000_000)]) {
      await one.set('a:text', text, HOUR);
      expect(await other.get('a:text')).toBe(text);
    }
    await one.delete('a:text');
    await one.delete('a:text');
    expect(await other.get('a:text')).toBeUndefined();
  });

  it('forgets a key after the time of its last write', async () => {
    await one.set('a:kept', 'old', 20);
    await one.set('a:kept', 'new', Number.MAX_SAFE_INTEGER);
    await one.set('a:swapped', 'old', HOUR);
    await one.swap('a:swapped', 'old', 'new', 30);
    await one.set('a:brief', 'value', 30);
    await eventually(async () => expect(await other.get('a:brief')).toBeUndefined());
    expect([await other.get('a:swapped'), await other.get('a:kept')]).toEqual([undefined, 'new']);
  });

  it('swaps only what is expected, and tells nothing from an empty text', async () => {
    expect(await one.swap('a:swap', '', 'no', HOUR)).toBe(false);
    expect(await one.swap('a:swap', undefined, '', HOUR)).toBe(true);
    expect(await other.swap('a:swap', undefined, 'no', HOUR)).toBe(false);
    expect(await other.swap('a:swap', '', TEXT, HOUR)).toBe(true);
    expect(await one.swap('a:swap', TEXT, 'last', HOUR)).toBe(true);
    expect(await other.get('a:swap')).toBe('last');
  });

  it('lets one of many swaps win, and as many claims as there are places', async () => {
    const race = async (act: (backplane: McpBackplane, name: string) => Promise<boolean>) => {
      const all = Array.from({ length: 50 }, (_, n) => act(n % 2 ? one : other, `${n}`));
      return (await Promise.all(all)).filter(Boolean).length;
    };
    expect(await race((each, name) => each.swap('a:race', undefined, name, HOUR))).toBe(1);
    expect(await race((each, name) => each.acquireSlot('pool:race', name, 7, HOUR))).toBe(7);
  });

  it('renews a place for its member, and frees it on release or expiry', async () => {
    const claim = (member: string, ttlMs = HOUR) => other.acquireSlot('pool:two', member, 2, ttlMs);
    expect([await claim('a'), await claim('b'), await claim('c')]).toEqual([true, true, false]);
    expect(await claim('a', Number.MAX_SAFE_INTEGER)).toBe(true);
    await one.releaseSlot('pool:two', 'b');
    await one.releaseSlot('pool:two', 'stranger');
    expect(await claim('c', 30)).toBe(true);
    await eventually(async () => expect(await claim('d')).toBe(true));
    expect(await claim('e')).toBe(false);
  });

  it('counts the places of a pool that have not expired', async () => {
    await one.acquireSlot('pool:count', 'a', 9, HOUR);
    await one.acquireSlot('pool:count', 'b', 9, 1);
    await eventually(async () => expect(await other.countSlots('pool:count')).toBe(1));
  });

  it('sums the sizes in an index, and forgets those that have expired', async () => {
    await one.setSize('ledger:a', 'large', 2 ** 40, HOUR);
    await one.setSize('ledger:a', 'gone', 5, HOUR);
    await one.setSize('ledger:a', 'changed', 7, HOUR);
    expect(await other.setSize('ledger:a', 'changed', 1, HOUR)).toBe(2 ** 40 + 6);
    await one.setSize('ledger:a', 'gone', 0, 1);
    await one.setSize('ledger:a', 'brief', 100, 1);
    await eventually(async () =>
      expect(await other.setSize('ledger:a', 'last', 2, HOUR)).toBe(2 ** 40 + 3),
    );
    expect(await other.setSize('ledger:none', 'none', 0, 1)).toBe(0);
  });

  it("delivers a topic's messages in order, once to each of its subscribers", async () => {
    const heard: string[][] = [[], [], []];
    await one.subscribe('news', (message) => heard[0]!.push(message), ignore);
    await other.subscribe('news', (message) => heard[1]!.push(message), ignore);
    await other.subscribe('new*', (message) => heard[2]!.push(message), ignore);
    for (const message of ['first', TEXT, 'last']) await one.publish('news', message);
    const all = ['first', TEXT, 'last'];
    await eventually(() => expect(heard).toEqual([all, all, []]));
  });
}

describe('the backplane of one process', () => {
  const backplane = new MemoryBackplane(2 ** 24);
  contract(async () => [backplane, backplane]);

  it('refuses new keys of a kind that is full, and takes those of another', async () => {
    const small = new MemoryBackplane(1000);
    await small.set('task:1', 'x'.repeat(800), HOUR);
    await expect(small.set('task:2', 'x', HOUR)).rejects.toThrow('limits.heldBytes');
    await expect(small.set('level:0', '語'.repeat(400), HOUR)).rejects.toThrow('full');
    await small.set('level:1', 'x', HOUR);
    await small.delete('task:1');
    await small.set('task:2', 'x', HOUR);
  });
});

describeWith('redis-server', 'the backplane on Redis', () => {
  let redis: RunningRedis;
  const opened: McpBackplane[] = [];
  async function open(backplane: McpBackplane, warn: (text: string) => void = ignore) {
    opened.push(backplane);
    await backplane.open!(warn);
    return backplane;
  }
  beforeAll(async () => void (redis = await startRedis()));
  afterAll(async () => {
    await Promise.all(opened.map((backplane) => backplane.close()));
    await redis.stop();
  });

  contract(() =>
    Promise.all([
      open(redisBackplane(redis.url, PATIENT)),
      open(redisBackplane(redis.url, PATIENT)),
    ]),
  );

  it('keeps prefixes and databases apart, for keys and for messages', async () => {
    const targets = [
      redisBackplane(redis.url, { ...PATIENT, prefix: 'blue' }),
      redisBackplane({ host: '127.0.0.1', port: redis.port }, { ...PATIENT, prefix: 'green' }),
      redisBackplane(`${redis.url}/1`, { ...PATIENT, prefix: 'blue' }),
    ];
    const heard: string[] = [];
    for (const [n, backplane] of targets.entries()) {
      await open(backplane);
      await backplane.subscribe('news', (message) => heard.push(`${n} heard ${message}`), ignore);
      expect(await backplane.swap('a:key', undefined, `${n}`, HOUR)).toBe(true);
    }
    for (const [n, backplane] of targets.entries()) await backplane.publish('news', `${n}`);
    await eventually(() =>
      expect(heard.toSorted()).toEqual(['0 heard 0', '1 heard 1', '2 heard 2']),
    );
    expect(await redis.client.get('green:a:key')).toBe('1');
  });

  it("borrows the options of the app's client, and leaves the client alone", async () => {
    const client = new Redis(redis.url, { keyPrefix: 'shop:', stringNumbers: true });
    const backplane = await open(redisBackplane(client, PATIENT));
    expect(await backplane.swap('a:key', undefined, 'value', HOUR)).toBe(true);
    await backplane.close();
    expect(await client.get('mcp:a:key')).toBe('value');
    await client.quit();
  });

  it('stays open until the last server has closed it, and opens again for the next app', async () => {
    const backplane = await open(await open(redisBackplane(redis.url, PATIENT)));
    await backplane.close();
    await backplane.set('a:shared', 'value', HOUR);
    await backplane.close();
    await expect(backplane.get('a:shared')).rejects.toThrow('not open');
    expect(await (await open(backplane)).get('a:shared')).toBe('value');
  });

  it.each(['normal', 'pubsub'])('reports a gap when only its %s connection drops', async (type) => {
    const backplane = await open(redisBackplane(redis.url, PATIENT));
    const [gap, message] = [deferred(), deferred<string>()];
    await backplane.subscribe('gaps', message.resolve, gap.resolve);
    await redis.client.call('CLIENT', 'KILL', 'TYPE', type);
    await gap.promise;
    await backplane.publish('gaps', 'again');
    expect(await message.promise).toBe('again');
  });

  it('fails the boot for a wrong password or a forbidden channel, and never repeats a password', async () => {
    await redis.client.call(
      'ACL',
      'SETUSER',
      'app',
      'on',
      '>right',
      '~*',
      '+@all',
      'resetchannels',
    );
    const as = (password: string) =>
      redisBackplane(`redis://app:${password}@127.0.0.1:${redis.port}`, PATIENT);
    const error = await open(as('mistaken')).catch((thrown) => thrown);
    expect(error.message).toMatch(/^Redis refused the connection: WRONGPASS/);
    expect(error.message).not.toContain('mistaken');
    const deaf = await open(as('right'));
    await expect(deaf.subscribe('news', ignore, ignore)).rejects.toThrow('refused to subscribe');
  });

  it('fails the boot for a database that Redis lacks, rather than use database 0', async () => {
    await expect(open(redisBackplane(`${redis.url}/99`, PATIENT))).rejects.toThrow(
      'Redis refused the connection: ERR DB index is out of range',
    );
  });

  it('fails the boot for a Redis that evicts keys, and for no other', async () => {
    await redis.client.config('SET', 'maxmemory-policy', 'volatile-lru');
    await open(redisBackplane(redis.url, PATIENT));
    await redis.client.config('SET', 'maxmemory', '1gb');
    await expect(open(redisBackplane(redis.url, PATIENT))).rejects.toThrow('noeviction');
  });
});

describe('a mistake in the options', () => {
  const url = 'redis://127.0.0.1:1';
  const cluster = new Cluster([], { lazyConnect: true });

  it.each<any>([undefined, '', 'localhost:6379', 'http://cache', { host: undefined }, cluster])(
    'is named if it is in the connection (%#)',
    (connection) => {
      expect(() => redisBackplane(connection)).toThrow(/^redisBackplane: "connection" must be/);
      expect(() => bullmqTasks({ connection })).toThrow(/^bullmqTasks: "connection" must be/);
    },
  );

  it.each<any>([
    { prefix: '' },
    { prefix: 'a b' },
    { prefix: '{}' },
    { prefix: '{a}{b}' },
    { timeoutMs: 0 },
    { waitForReplicas: -1 },
    { concurrency: 0 },
    { ttl: 1 },
  ])('is named if it is %j', (options) => {
    const name = `"${Object.keys(options)[0]}"`;
    expect(() => redisBackplane(url, options)).toThrow(name);
    expect(() => bullmqTasks({ connection: url, ...options })).toThrow(name);
  });
});
