// Runs one server, and answers the benchmark's questions about this process.
import 'reflect-metadata';

const config = JSON.parse(process.argv[2]);
const { start } = await import(`./servers/${config.server}.js`);
const { http, bootMs, notify, probes: ownProbes } = await start(config);

const probes = {
  ...ownProbes,
  cpu() {
    const { user, system } = process.cpuUsage();
    return user + system;
  },
  memory() {
    globalThis.gc();
    globalThis.gc();
    return process.memoryUsage();
  },
  /** Times one notice up to the end of its writes, and counts how often it is serialized. */
  async notify(uri) {
    const { stringify } = JSON;
    let serialized = 0;
    JSON.stringify = (...args) => (serialized++, stringify(...args));
    const began = performance.now();
    notify(uri);
    await new Promise(setImmediate);
    JSON.stringify = stringify;
    return { ms: performance.now() - began, serialized };
  },
};

process.on('message', async ({ probe, argument }) => process.send(await probes[probe](argument)));
process.on('disconnect', () => process.exit());
process.send({ port: http?.address().port, bootMs });
