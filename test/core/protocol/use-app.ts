import { type AppSetup, type Era, type RunningApp, startApp } from '../../support/app.js';
import { Wire } from '../../support/wire.js';

/** An app for the enclosing `describe`, with a client of each era. Its fields are set by `beforeAll`. */
export function useApp(setup: AppSetup, { handshake = true } = {}) {
  const running = {} as RunningApp & Record<Era, Wire>;
  beforeAll(async () => {
    const app = await startApp(setup);
    const legacy = handshake ? await Wire.connect(app.url, 'legacy') : new Wire(app.url, 'legacy');
    Object.assign(running, app, { legacy, modern: new Wire(app.url, 'modern') });
  });
  afterAll(() => running.close());
  return running;
}

/** An app for one test. */
export async function withApp<T>(setup: AppSetup, use: (app: RunningApp) => Promise<T>) {
  const app = await startApp(setup);
  try {
    return await use(app);
  } finally {
    await app.close();
  }
}

/** What the server says it can do, as a client of `era` learns it. */
export async function capabilitiesOf(url: string, era: Era) {
  const wire = new Wire(url, era);
  const { result } = await (era === 'legacy' ? wire.initialize() : wire.request('server/discover'));
  return result.capabilities;
}

/** Matches an answer that is a JSON-RPC error with this status and code, and says `words`. */
export function refusal(status: number, code: number, words = '') {
  return {
    status,
    headers: { 'content-type': 'application/json', 'mcp-protocol-version': expect.any(String) },
    body: { jsonrpc: '2.0', error: { code, message: expect.stringContaining(words) } },
  };
}
