import ioredis from 'ioredis/package.json' with { type: 'json' };
import type { McpBackplane } from '../../core/backplane/backplane.js';
import { checkPeer } from '../../core/protocol/optional-peers.js';
import { checkOptions, withErrorPrefix } from '../../core/protocol/rules.js';
import { RedisBackplane } from './redis-backplane.js';
import { BACKPLANE_RULES, settingsOf, TARGET_RULE } from './target.js';
import type { RedisBackplaneOptions, RedisTarget } from './target.js';

checkPeer('redis', 'ioredis', ioredis.version);

export type { RedisBackplaneOptions, RedisTarget };

/**
 * Lets any replica serve any request: `McpModule.forRoot({ secret, backplane: redisBackplane(url) })`.
 * It opens two connections of its own when the app boots, and closes them with the app.
 */
export function redisBackplane(
  connection: RedisTarget,
  options: RedisBackplaneOptions = {},
): McpBackplane {
  withErrorPrefix('redisBackplane', () => {
    checkOptions({ connection }, { connection: TARGET_RULE });
    checkOptions(options, BACKPLANE_RULES);
  });
  return new RedisBackplane(settingsOf(connection, options));
}
