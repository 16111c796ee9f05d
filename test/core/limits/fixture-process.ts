import type { McpLimits } from 'nest-mcp-server';
import assert from 'node:assert/strict';
import { eventually } from '../../support/eventually.js';
import { startProcess } from '../../support/process.js';
import { http, textOf, Wire } from '../../support/wire.js';

export const MIB = 1024 * 1024;

export type Fixture = Awaited<ReturnType<typeof startFixture>>;

/** The fixture in a process of its own, which dies if its heap outgrows `heapMiB`. */
export async function startFixture(
  adapter: string,
  limits: Partial<McpLimits> = {},
  heapMiB = 128,
  file = 'test/core/limits/serve.ts',
) {
  const running = await startProcess(
    file,
    { ADAPTER: adapter, LIMITS: JSON.stringify(limits), NO_COLOR: '1' },
    ['--expose-gc', `--max-old-space-size=${heapMiB}`],
  );
  const probe = async (method: string, path: string) =>
    (await (await http(new URL(path, running.url).href, { method })).whole()).body;
  const state = () => probe('GET', '/state');
  return {
    ...running,
    state,
    stateAfterGc: () => probe('GET', '/state?gc=1'),
    openGate: () => probe('POST', '/gate'),
    reaches: (isThere: (state: any) => boolean) =>
      eventually(async () => {
        const seen = await state();
        assert.ok(isThere(seen), `${String(isThere)} never held: ${JSON.stringify(seen)}`);
      }),
    async servesOthers() {
      const { result } = await new Wire(running.url, 'modern').call('echo', { text: 'hello' });
      assert.equal(textOf(result), 'hello');
    },
  };
}
