import { LRUCache } from 'lru-cache';
import { digest } from '../../core/protocol/seal.js';
import { groupOf } from '../../extensions/events/event-entry.js';
import {
  type EventLog,
  type EventWork,
  type LogEntry,
  type LogPage,
  type LogRange,
  unavailable,
} from '../../extensions/events/runner.js';
import type { FailFastRedis, RedisNeeds } from './fail-fast-redis.js';
import { NOW } from './redis-backplane.js';

export const EVENT_LOG_NEEDS: RedisNeeds = {
  multiKey: true,
  commands: `time, hmget KEY 1, hset KEY 1 1, pexpire KEY 1, pttl KEY, exists KEY, xadd KEY * 1 1,
    xrange KEY - +, zadd KEY 1 1, zrem KEY 1, zrangebyscore KEY 1 1, zremrangebyscore KEY 1 1,
    zcount KEY 1 1, zrange KEY 1 1, zincrby KEY 1 1, xtrim KEY MINID 1, xlen KEY, get KEY,
    set KEY 1, incrby KEY 1, del KEY`,
};

/**
 * Starts both of the log's scripts, whose first key is the clock and first argument `retainMs`.
 * The clock never goes back. Its `since` is when it began, so a Redis that has lost its data says so.
 * A position is the first part of a stream's id, and the field's name is the entry's format version.
 */
const CLOCK = `
local function whole(number) return string.format('%.0f', number) end
local time = redis.call('TIME')
local now = time[1] * 1000000 + time[2]
local stored = redis.call('HMGET', KEYS[1], 'head', 'since')
local head, since = tonumber(stored[1]) or 0, tonumber(stored[2]) or now
local function advance()
  head = math.max(head + 1, now)
  redis.call('HSET', KEYS[1], 'head', whole(head), 'since', whole(since))
  redis.call('PEXPIRE', KEYS[1], ARGV[1])
end`;

/**
 * Keys: the clock, the topic's stream and webhooks, and the quota's four. Arguments: retainMs, the
 * text, its tenant and the log's most bytes. This is the rule of `EvictingQuota`, run in Redis so that
 * replicas share it: the tenant that holds the most loses its oldest. A topic's floor is the last
 * position that it lost early. An event costs 512 bytes more than its text, so 1,000 drops make room.
 */
const APPEND = `${CLOCK}
if head == 0 then advance() end
advance()
local byAge, byTenant, sizes, total = unpack(KEYS, 4)
if redis.call('EXISTS', byAge) == 0 then redis.call('DEL', byTenant, sizes, total) end
local function count(tenant, bytes)
  redis.call('INCRBY', total, bytes)
  if redis.call('ZINCRBY', sizes, bytes, tenant) == '0' then redis.call('ZREM', sizes, tenant) end
end
local expired, size = whole(math.max(now - ARGV[1] * 1000, 0)), #ARGV[2] + 512
for _ = 1, 1000 do
  local stale = redis.call('ZRANGE', byAge, 0, expired, 'BYSCORE', 'LIMIT', 0, 1)[1]
  local largest = redis.call('ZRANGE', sizes, -1, -1)[1]
  if not stale and (not largest or redis.call('GET', total) + size <= tonumber(ARGV[4])) then break end
  local item = stale or redis.call('ZRANGE', byTenant, '[' .. largest, '+', 'BYLEX', 'LIMIT', 0, 1)[1]
  local tenant, position, bytes, stream = item:match('(%S+) (%d+) (%d+) (.+)')
  if not stale then redis.call('SET', stream .. ':floor', position, 'PX', ARGV[1]) end
  redis.call('XTRIM', stream, 'MINID', position .. '-1')
  if redis.call('XLEN', stream) == 0 then redis.call('DEL', stream) end
  for _, key in ipairs({ byAge, byTenant }) do redis.call('ZREM', key, item) end
  count(tenant, -bytes)
end
redis.call('XADD', KEYS[2], 'MINID', expired, whole(head) .. '-0', 'v1', ARGV[2])
local item = table.concat({ ARGV[3], whole(head), size, KEYS[2] }, ' ')
redis.call('ZADD', byAge, whole(head), item)
redis.call('ZADD', byTenant, 0, item)
count(ARGV[3], size)
for _, key in ipairs({ KEYS[2], unpack(KEYS, 4) }) do redis.call('PEXPIRE', key, ARGV[1]) end
return redis.call('EXISTS', KEYS[3])`;

/**
 * Keys: the clock and the topics' streams. Arguments: retainMs, the greatest age, the most
 * events and bytes, and the position unless it is the head. It merges the streams an entry at a
 * time, so that it stops at its page. Readers move the clock at most ten times a second.
 */
const READ = `${CLOCK}
if now - head > 100000 then advance() end
local after = tonumber(ARGV[5])
if not after or after > head then return { whole(head), whole(head), 0, {} } end
for index = 2, #KEYS do since = math.max(since, redis.call('GET', KEYS[index] .. ':floor') or 0) end
local start = math.min(math.max(after, since, now - ARGV[2] * 1000), head)
local entries, bytes, heads = {}, 0, {}
local function fetch(index, position)
  local entry = redis.call('XRANGE', KEYS[index], whole(position + 1), '+', 'COUNT', 1)[1]
  heads[index] = entry and { tonumber(entry[1]:sub(1, -3)), entry[2][1], entry[2][2] }
end
for index = 2, #KEYS do fetch(index, start) end
while true do
  local first
  for index, entry in pairs(heads) do
    if not first or entry[1] < heads[first][1] then first = index end
  end
  if not first then return { whole(start), whole(head), 0, entries } end
  local position, format, text = unpack(heads[first])
  bytes = bytes + #text
  if #entries >= tonumber(ARGV[3]) or bytes > tonumber(ARGV[4]) then
    return { whole(start), whole(head), 1, entries }
  end
  table.insert(entries, { whole(position), format, text })
  fetch(first, position)
end`;

/** Each key is a sorted set of ids by expiry, on Redis's clock. Arguments: the id and its ttl. */
const INDEX = `${NOW}
for _, key in ipairs(KEYS) do
  redis.call('ZREMRANGEBYSCORE', key, '-inf', now)
  redis.call('ZADD', key, 'GT', now + ARGV[2], ARGV[1])
  if redis.call('PTTL', key) < tonumber(ARGV[2]) then redis.call('PEXPIRE', key, ARGV[2]) end
end`;

const REMOVE = `for _, key in ipairs(KEYS) do redis.call('ZREM', key, ARGV[1]) end`;

const MEMBERS = `${NOW} return redis.call('ZRANGEBYSCORE', KEYS[1], now, '+inf')`;

const RECENT_BYTES = 4 * 1024 * 1024;

type ReadReply = [
  start: string,
  head: string,
  hasMore: 0 | 1,
  entries: [id: string, format: string, text: string][],
];

/** One server's events, in a Redis stream for each topic, and the index of its webhooks. */
export class RedisEventLog implements EventLog {
  /** Those who read an event at about the same time get one object, and so share its body. */
  readonly #recent = new LRUCache<string, LogEntry>({
    maxSize: RECENT_BYTES,
    sizeCalculation: ({ text }) => text.length,
  });

  constructor(
    private readonly redis: FailFastRedis,
    private readonly work: EventWork,
  ) {}

  async append(topic: string, text: string): Promise<boolean> {
    const names = [this.#clock, this.#name('event-log', topic), this.#name('webhooks', topic)];
    const { server, retainMs, maxBytes } = this.work;
    const quota = ['age', 'tenant', 'sizes', 'total'].map(
      (part) => `event-quota:${server}:v1.${part}`,
    );
    const args = [retainMs, text, groupOf(topic), maxBytes];
    return (await this.#run('write', APPEND, [...names, ...quota], ...args)) === 1;
  }

  async read(topics: readonly string[], range: LogRange): Promise<LogPage> {
    const { retainMs } = this.work;
    const names = [this.#clock, ...topics.map((topic) => this.#name('event-log', topic))];
    const maxAgeMs = Math.min(range.maxAgeMs ?? Infinity, retainMs);
    const args = [retainMs, maxAgeMs, range.events ?? 0, range.bytes ?? 0, range.after ?? ''];
    // A read moves the clock, and a cursor from a replaced primary would skip the new one's events.
    const reply = await this.#run('write', READ, names, ...args);
    const [start, head, more, found]: ReadReply = Object(reply);
    const entries = found.map(([id, format, text]) => {
      // During a deploy, another replica can serve it.
      if (format !== 'v1')
        unavailable(this.work, new Error('An event was stored by a newer release.'));
      const known = this.#recent.get(id);
      // After a failover, another event may have the same position.
      const entry = known?.text === text ? known : { position: parseInt(id, 10), text };
      this.#recent.set(id, entry);
      return entry;
    });
    const end = Number(more === 1 ? (entries.at(-1)?.position ?? start) : head);
    const truncated = range.after !== undefined && Number(start) !== range.after;
    return { start: Number(start), end, truncated, entries, hasMore: more === 1 };
  }

  async addMember(topics: readonly string[], id: string, ttlMs: number): Promise<void> {
    const names = topics.map((topic) => this.#name('webhooks', topic));
    await this.#run('write', INDEX, names, id, Math.max(1, Math.ceil(ttlMs)));
  }

  async removeMember(topics: readonly string[], id: string): Promise<void> {
    const names = topics.map((topic) => this.#name('webhooks', topic));
    await this.#run('write', REMOVE, names, id);
  }

  async members(topic: string): Promise<string[]> {
    const reply = await this.#run('send', MEMBERS, [this.#name('webhooks', topic)]);
    return Array.isArray(reply) ? reply.map(String) : [];
  }

  get #clock(): string {
    return `event-clock:${this.work.server}:v1`;
  }

  /** A topic holds a tenant's and a subject's text, so only its digest goes into a key. */
  #name(kind: string, topic: string): string {
    return `${kind}:${this.work.server}:v1.${digest(topic)}`;
  }

  #run(...script: Parameters<FailFastRedis['script']>): Promise<unknown> {
    return this.redis.script(...script).catch((error: unknown) => unavailable(this.work, error));
  }
}
