import type { RedisNeeds } from './permissions.js';

/** Arguments: value, ttl, and the expected value unless the key must be absent. */
export const SWAP = `
if redis.call('GET', KEYS[1]) ~= (ARGV[3] or false) then return 0 end
redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2])
return 1`;

/** A pool is a sorted set of members by expiry, on Redis's clock. Arguments: member, size, ttl. */
export const ACQUIRE_SLOT = `
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
redis.call('ZREMRANGEBYSCORE', KEYS[1], '-inf', now)
local isNew = not redis.call('ZSCORE', KEYS[1], ARGV[1])
if isNew and redis.call('ZCARD', KEYS[1]) >= tonumber(ARGV[2]) then return 0 end
redis.call('ZADD', KEYS[1], now + ARGV[3], ARGV[1])
if redis.call('PTTL', KEYS[1]) < tonumber(ARGV[3]) then redis.call('PEXPIRE', KEYS[1], ARGV[3]) end
return 1`;

/** Gives how many members of a pool have not expired. */
export const COUNT = `
local time = redis.call('TIME')
return redis.call('ZCOUNT', KEYS[1], time[1] * 1000 + math.floor(time[2] / 1000) + 1, '+inf')`;

/**
 * A size index is a sorted set of members by expiry, and a hash of their bytes with the sum under
 * the empty name. Arguments: member, bytes, ttl, and the time now.
 */
export const SET_SIZE = `
local function put(member, bytes)
  local old = redis.call('HGET', KEYS[2], member) or 0
  local total = redis.call('HINCRBY', KEYS[2], '', bytes - old)
  if bytes > 0 then
    redis.call('HSET', KEYS[2], member, bytes)
    redis.call('ZADD', KEYS[1], ARGV[4] + ARGV[3], member)
  else
    redis.call('HDEL', KEYS[2], member)
    redis.call('ZREM', KEYS[1], member)
  end
  return total
end
local stale = redis.call('ZRANGEBYSCORE', KEYS[1], '-inf', ARGV[4], 'LIMIT', 0, 1000)
for _, member in ipairs(stale) do put(member, 0) end
local total = put(ARGV[1], tonumber(ARGV[2]))
if total <= 0 then
  redis.call('DEL', KEYS[1], KEYS[2])
elseif redis.call('PTTL', KEYS[2]) < tonumber(ARGV[3]) then
  for _, key in ipairs(KEYS) do redis.call('PEXPIRE', key, ARGV[3]) end
end
return total`;

/** All that the backplane and these scripts ask of Redis. */
export const NEEDS: RedisNeeds = {
  commands: `get KEY, set KEY 1, del KEY, pttl KEY, pexpire KEY 1, time,
    zadd KEY 1 1, zrem KEY 1, zcard KEY, zcount KEY 1 1, zscore KEY 1, zrange KEY 1 1,
    zrangebyscore KEY 1 1, zremrangebyscore KEY 1 1,
    hget KEY 1, hset KEY 1 1, hdel KEY 1, hincrby KEY 1 1`,
};
