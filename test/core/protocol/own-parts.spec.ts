import { McpTool } from 'nest-mcp-server';
import { MemoryBackplane } from '../../../libs/mcp/src/core/backplane/memory-backplane.js';
import { startApp } from '../../support/app.js';
import { SILENT_TELEMETRY } from '../../support/telemetry.js';

class Reports {
  @McpTool({ task: 'required' })
  report() {}
}

const withoutLedgers = () =>
  Object.assign(new MemoryBackplane(1e6), { countSlots: undefined, setSize: undefined });
const start = async () => ({ async enqueue() {}, async close() {} });

it.each<[string, object, string]>([
  [
    'a backplane',
    { backplane: withoutLedgers() },
    'McpBackplane lacks methods. Implement: countSlots, setSize.',
  ],
  [
    "a runner's backplane",
    { tasks: { start, backplane: withoutLedgers() } },
    'McpBackplane lacks methods. Implement: countSlots, setSize.',
  ],
  ["a runner's queue", { tasks: { start } }, 'McpTaskQueue lacks methods. Implement: backlog.'],
  [
    'telemetry',
    { telemetry: { ...SILENT_TELEMETRY, refused: undefined } },
    'McpTelemetry lacks methods. Implement: refused.',
  ],
])('the boot fails, and names the methods that %s lacks', async (_part, options, message) => {
  await expect(startApp({ providers: [Reports], options })).rejects.toThrow(message);
});
