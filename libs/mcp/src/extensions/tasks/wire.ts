import type { Capability } from '../../core/protocol/client.js';

export const TASKS_EXTENSION = 'io.modelcontextprotocol/tasks';

/** Where a task's `_meta` has its progress, since the extension has only a status message. */
export const PROGRESS_KEY = 'nest-mcp-server/progress';

export const TASKS: Capability = {
  name: 'the tasks extension',
  declared: { extensions: { [TASKS_EXTENSION]: {} } },
};
