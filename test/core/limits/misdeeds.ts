import { eventually } from '../../support/eventually.js';
import { textOf, Wire } from '../../support/wire.js';
import type { Fixture } from './fixture-process.js';
import { HANGS, RETURNS, SLIPS, THROWS } from './misbehaving.fixture.js';

const BOTH = ['legacy', 'modern'] as const;
const uri = 'mischief://1';
const completion = { ref: { type: 'ref/resource', uri: 'mischief://{id}' } };
const ANY_FAILURE = { ...THROWS, ...RETURNS };

const PLACES = [
  ['handler', 'tools/call', { name: 'mistool' }, BOTH, ANY_FAILURE],
  ['handler', 'prompts/get', { name: 'mistool' }, BOTH, ANY_FAILURE],
  ['handler', 'resources/read', { uri }, BOTH, ANY_FAILURE],
  ['around', 'tools/call', { name: 'mistool' }, BOTH, THROWS],
  ['guard', 'tools/call', { name: 'enhanced' }, BOTH, THROWS],
  ['interceptor', 'tools/call', { name: 'enhanced' }, BOTH, THROWS],
  ['list', 'resources/list', {}, BOTH, ANY_FAILURE],
  [
    'complete',
    'completion/complete',
    { ...completion, argument: { name: 'id', value: '' } },
    BOTH,
    THROWS,
  ],
  ['onListen', 'subscriptions/listen', { notifications: {} }, ['modern'], THROWS],
  ['onSubscribe', 'resources/subscribe', { uri }, ['legacy'], THROWS],
  ['onUnsubscribe', 'resources/unsubscribe', { uri }, ['legacy'], THROWS],
  ['onLogLevelSet', 'logging/setLevel', { level: 'debug' }, ['legacy'], THROWS],
] as const;

/** In a process of its own, since jest would outlive an unhandled rejection. */
export function misdeeds(fixture: () => Fixture) {
  const capabilities = { roots: {}, extensions: { 'io.modelcontextprotocol/tasks': {} } };
  const connect = (era: 'legacy' | 'modern') => Wire.connect(fixture().url, era, { capabilities });

  it.each(PLACES)(
    'masks whatever goes wrong in the %s of %s',
    async (place, method, params, eras, all) => {
      for (const era of eras) {
        const wire = await connect(era);
        for (const misdeed of Object.keys(all)) {
          const _meta = { place, misdeed };
          const { status, body } = await wire.request(method, { ...params, _meta }, { id: 7 });
          const told = body.result?.isError ? textOf(body.result) : body.error?.message;
          expect({ era, misdeed, status, id: body.id, told }).toEqual({
            era,
            misdeed,
            // A guard that could not decide is the server's failure, before any handler's.
            status: place === 'guard' && !misdeed.includes('data') ? 500 : 200,
            id: 7,
            told: expect.stringMatching(
              /^The request failed on the server. Reference: \S+( The tool has run, so any change that it makes has been made\.)?$/,
            ),
          });
        }
      }
    },
  );

  it('accepts a notification whatever its hook does', async () => {
    const wire = await connect('legacy');
    for (const misdeed of Object.keys(THROWS)) {
      const params = { progressToken: 1, progress: 1, _meta: { place: 'onProgress', misdeed } };
      const { status } = await wire.post({ method: 'notifications/progress', params });
      expect({ misdeed, status }).toEqual({ misdeed, status: 202 });
    }
  });

  it('ends a task whatever its handler does', async () => {
    const wire = await connect('modern');
    for (const misdeed of Object.keys(ANY_FAILURE)) {
      const _meta = { place: 'handler', misdeed };
      const { taskId } = (await wire.request('tools/call', { name: 'misjob', _meta })).result;
      const task = await eventually(async () => {
        const { result } = await wire.request('tasks/get', { taskId });
        expect({ misdeed, status: result.status }).not.toEqual({ misdeed, status: 'working' });
        return result;
      });
      expect(task.error ?? task.result.isError).toBeTruthy();
      expect(JSON.stringify(task)).not.toContain('secret');
    }
  });

  it.each(Object.keys(HANGS))('times out a handler that %s', async (misdeed) => {
    for (const era of BOTH) {
      const params = { name: 'hasty', _meta: { place: 'handler', misdeed } };
      const { result } = await (await connect(era)).request('tools/call', params);
      expect(textOf(result)).toBe('The call timed out after 30 ms (timeoutMs).');
    }
  });

  it.each(Object.keys(SLIPS))('sends only the result of a handler that %s', async (misdeed) => {
    for (const era of BOTH) {
      const logLevel = { 'io.modelcontextprotocol/logLevel': 'debug' };
      const _meta = { place: 'handler', misdeed, progressToken: 1, ...logLevel };
      const wire = await connect(era);
      if (era === 'legacy') await wire.request('logging/setLevel', { level: 'debug' });
      const { messages } = await wire.request('tools/call', { name: 'mistool', _meta });
      expect(messages.map(({ result }) => textOf(result))).toEqual(['behaved']);
    }
  });
}
