import { MemoryLog } from '../../libs/mcp/src/extensions/events/runner.js';
import { MemoryQueue } from '../../libs/mcp/src/extensions/queue/queue.js';
import { IN_PROCESS } from '../../libs/mcp/src/extensions/tasks/tasks.extension.js';

/** Runners in memory, which stand in for Redis where a serverless server has one instance. */
export const ONE_INSTANCE: any = {
  around: (_ctx, next) => next(),
  tasks: IN_PROCESS,
  events: {
    runner: {
      keeps: 'events',
      async start({ retainMs, run }) {
        const log = new MemoryLog(retainMs, 2 ** 20);
        return { log, queue: new MemoryQueue(run), concurrency: 10 };
      },
    },
  },
};
