import bullmq from 'bullmq/package.json' with { type: 'json' };
import ioredis from 'ioredis/package.json' with { type: 'json' };
import { checkPeer } from '../../core/protocol/optional-peers.js';

checkPeer('bullmq', 'bullmq', bullmq.version);
checkPeer('bullmq', 'ioredis', ioredis.version);

export {
  bullmqEvents,
  type BullmqEventsOptions,
  bullmqTasks,
  type BullmqTasksOptions,
} from './runners.js';
