import { McpContext } from '../../core/call/context.js';
import type { Runtime } from '../../core/methods/runtime.js';
import type { MaybePromise } from '../../core/protocol/json.js';
import type { McpPrincipal } from '../../core/protocol/principal.js';
import { randomId } from '../../core/protocol/seal.js';
import { MODERN } from '../../core/protocol/versions.js';

/**
 * Runs the app's callback `name` inside `around`. The OAuth routes come before the app's
 * middleware, so nothing else could open the context that its ORM needs.
 */
export async function insideAround<T>(
  { options: { around } }: Runtime,
  name: string,
  callback: () => MaybePromise<T>,
  principal?: McpPrincipal,
): Promise<T> {
  if (!around) return callback();
  // What `around` returns is not used, so that it can't turn a refusal into a user.
  const results: Promise<T>[] = [];
  const run = async (): Promise<T> => callback();
  let cause: unknown;
  try {
    await around(new CallbackContext(name, principal), () => (results[0] = run()));
  } catch (error) {
    // A 403 of `around`'s own would pass for a user who is gone, and hosts would drop their tokens.
    if (results[0]) throw error;
    cause = error;
  }
  if (results[0]) return results[0];
  const remedy = "Have it call next() where ctx.method is 'oauth'.";
  throw new Error(`"around" did not run "${name}". ${remedy}`, { cause });
}

const noClient = (): Promise<never> =>
  Promise.reject(new Error('A callback of oauthServer has no client to ask.'));

/** What `around` sees of a callback that belongs to no call. */
class CallbackContext extends McpContext {
  readonly method = 'oauth';
  readonly request = undefined;
  readonly era = 'modern';
  readonly protocolVersion = MODERN.id;
  readonly client = { capabilities: {} };
  readonly meta = {};
  readonly callId = randomId();
  readonly signal = new AbortController().signal;
  readonly elicit = noClient;
  readonly sample = noClient;
  readonly roots = noClient;

  constructor(
    readonly name: string,
    readonly principal: McpPrincipal | undefined,
  ) {
    super();
  }

  async memo<T>(_key: string, work: () => MaybePromise<T>): Promise<T> {
    return work();
  }

  async detach(): Promise<void> {}
  progress(): void {}
  log(): void {}
  disconnect(): void {}
}
