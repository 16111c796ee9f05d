import { spawn, spawnSync } from 'node:child_process';
import { once } from 'node:events';
import { availableParallelism } from 'node:os';
import { fileURLToPath } from 'node:url';

const canPin = availableParallelism() > 1 && spawnSync('taskset', ['-c', '1', 'true']).status === 0;

/** Servers get one core and the load another, where the system can arrange that. */
export function onCore(core, command, args) {
  return canPin ? ['taskset', ['-c', String(core), command, ...args]] : [command, args];
}

/** Starts a server in a process of its own. `BENCH_NODE_FLAGS=--cpu-prof` profiles it. */
export async function startServer(config) {
  const script = fileURLToPath(new URL('serve.js', import.meta.url));
  const flags = ['--expose-gc', ...(process.env.BENCH_NODE_FLAGS?.split(' ') ?? [])];
  const child = spawn(...onCore(0, process.execPath, [...flags, script, JSON.stringify(config)]), {
    stdio: ['pipe', config.stdio ? 'pipe' : 'ignore', 'inherit', 'ipc'],
    env: { ...process.env, NODE_ENV: 'production' },
  });
  const exited = once(child, 'exit');
  const nextMessage = async () => {
    const message = await Promise.race([once(child, 'message'), exited.then(() => undefined)]);
    if (!message) throw new Error(`The server ${JSON.stringify(config)} exited.`);
    return message[0];
  };
  const { port, bootMs } = await nextMessage();
  return {
    url: `http://127.0.0.1:${port}/mcp`,
    bootMs,
    child,
    ask(probe, argument) {
      child.send({ probe, argument });
      return nextMessage();
    },
    async stop() {
      child.disconnect();
      await exited;
    },
  };
}
