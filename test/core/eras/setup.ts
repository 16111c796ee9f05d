import {
  type Adapter,
  type AppSetup,
  type Era,
  type RunningApp,
  startApp,
} from '../../support/app.js';
import { Wire, type WireOptions, type WireResponse } from '../../support/wire.js';
import { LiveFixture } from './live.fixture.js';

const hook = () => {};

/** Turns on logs and change notices in both eras. */
export const HOOKS = { logging: true, onListen: hook, onSubscribe: hook, onLogLevelSet: hook };

export const CAPABLE = {
  capabilities: { elicitation: { form: {}, url: {} }, sampling: {}, roots: {} },
};

export function startLive(
  adapter: Adapter,
  options: AppSetup['options'] = {},
  rest: AppSetup = {},
) {
  const providers = [LiveFixture, ...(rest.providers ?? [])];
  return startApp({ ...rest, adapter, providers, options: { auth: false, ...options } });
}

/** One app with the fixture, for the tests of the enclosing `describe`. */
export function useLive(...setup: Parameters<typeof startLive>) {
  let running: RunningApp;
  beforeAll(async () => void (running = await startLive(...setup)));
  afterAll(() => running.close());
  return {
    get app() {
      return running;
    },
    steer: () => running.app.get(LiveFixture).steer(),
    connect: (era: Era, options?: WireOptions) => Wire.connect(running.url, era, options),
  };
}

/** Starts a call of `hold` that asks for progress, and so is a stream from its start. */
export function openHold(wire: Wire, args: object, id: string | number = 'held') {
  const params = { name: 'hold', arguments: args, _meta: { progressToken: 'p' } };
  return wire.open('tools/call', params, { id });
}

export function cancel(wire: Wire, requestId: unknown) {
  return wire.post({ method: 'notifications/cancelled', params: { requestId } });
}

/** Opens a stream of notices as the wire's era does, with every list and these URIs. */
export async function openNotices(wire: Wire, uris: string[] = []): Promise<WireResponse> {
  if (wire.era === 'legacy') {
    for (const uri of uris) await wire.request('resources/subscribe', { uri });
    return wire.get();
  }
  const lists = { toolsListChanged: true, promptsListChanged: true, resourcesListChanged: true };
  const notifications = { ...lists, resourceSubscriptions: uris };
  const stream = await wire.open('subscriptions/listen', { notifications });
  await stream.next();
  return stream;
}
