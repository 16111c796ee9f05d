import {
  type CallHandler,
  type ExecutionContext,
  Injectable,
  UseGuards,
  UseInterceptors,
} from '@nestjs/common';
import {
  McpContext,
  type McpModuleOptions,
  McpPrompt,
  McpProtocolError,
  McpResource,
  McpTool,
} from 'nest-mcp-server';
import { NEVER, Observable } from 'rxjs';
import { aborted } from '../../support/deferred.js';

type Misdeed = (ctx: McpContext) => any;

const explode = () => {
  throw new Error('secret');
};
const throwing = (make: () => unknown) => () => {
  throw make();
};
const cycle = () => {
  const value = { secret: {} };
  value.secret = value;
  return value;
};
const revoked = () => {
  const { proxy, revoke } = Proxy.revocable({}, {});
  revoke();
  return proxy;
};
const trapped = (...names: string[]) =>
  Object.defineProperties(
    new Error(),
    Object.fromEntries(names.map((name) => [name, { get: explode }])),
  );

/** Each fails the request, wherever it is done. */
export const THROWS: Record<string, Misdeed> = {
  'throws a string': throwing(() => 'secret'),
  'throws undefined': throwing(() => undefined),
  'throws null': throwing(() => null),
  'throws a symbol': throwing(() => Symbol('secret')),
  'throws a bare object': throwing(() => Object.create(null)),
  'throws a cycle': throwing(cycle),
  'throws a revoked proxy': throwing(revoked),
  'throws an error whose getters throw': throwing(() => trapped('stack', 'message', 'name')),
  'throws an error whose data is not JSON': throwing(() => new McpProtocolError(1, 'No.', cycle())),
  'rejects with a number': () => Promise.reject(42),
  // oxlint-disable-next-line unicorn/no-thenable
  'gives a thenable that throws': () => ({ then: explode }),
  'overflows the stack': function recur() {
    return recur() + 1;
  },
};

/** Each fails the request if a handler does it. */
export const RETURNS: Record<string, Misdeed> = {
  'returns a cycle': cycle,
  'returns a toJSON that throws': () => ({ toJSON: explode }),
  'returns a getter that throws': () =>
    Object.defineProperty({}, 'key', { get: explode, enumerable: true }),
  'returns a revoked proxy': revoked,
  'returns 100,000 nested arrays': () =>
    Array.from({ length: 100_000 }).reduce((inner) => [inner], []),
  'returns an Observable that fails': () => new Observable(explode),
};

/** Each ends in the call's timeout. */
export const HANGS: Record<string, Misdeed> = {
  'never settles': () => new Promise(() => {}),
  'returns an Observable that never ends': () => NEVER,
  'rejects after its timeout': (ctx) => aborted(ctx.signal).then(explode),
  'has abort listeners that throw and reject': ({ signal }) => {
    signal.addEventListener('abort', explode);
    signal.addEventListener('abort', async () => explode());
    signal.addEventListener('abort', { handleEvent: explode });
    signal.onabort = explode;
    return aborted(signal);
  },
};

/** Each leaves the call's result as it is. */
export const SLIPS: Record<string, Misdeed> = {
  'uses its context after its end': (ctx) =>
    void setImmediate(() => {
      ctx.progress({ progress: 1 });
      ctx.log('error', 'late');
      ctx.disconnect();
      void ctx.roots('late');
      void ctx.detach();
      void ctx.memo('late', explode);
    }),
  'reports progress that is no number': (ctx) => ctx.progress({ progress: NaN, total: Infinity }),
  'logs what is not JSON': (ctx) => ctx.log('error', cycle()),
};

const MISDEEDS = { ...THROWS, ...RETURNS, ...HANGS, ...SLIPS };

/** A request says in its `_meta` what goes wrong, and in which `place`. */
function misbehave(place: string, ctx: McpContext): any {
  return ctx.meta.place === place ? MISDEEDS[String(ctx.meta.misdeed)]!(ctx) : undefined;
}

export const MISBEHAVING_HOOKS = {
  onListen: (_filter, ctx) => misbehave('onListen', ctx),
  onSubscribe: (_params, ctx) => misbehave('onSubscribe', ctx),
  onUnsubscribe: (_params, ctx) => misbehave('onUnsubscribe', ctx),
  onLogLevelSet: (_params, ctx) => misbehave('onLogLevelSet', ctx),
  onProgress: (_params, ctx) => misbehave('onProgress', ctx),
  around: (ctx, next) => misbehave('around', ctx) ?? next(),
} satisfies Partial<McpModuleOptions>;

const guard = {
  canActivate: (host: ExecutionContext) => misbehave('guard', host.getArgByIndex(3)) ?? true,
};
const interceptor = {
  intercept: (host: ExecutionContext, next: CallHandler) =>
    misbehave('interceptor', host.getArgByIndex(3)) ?? next.handle(),
};

@Injectable()
export class Misbehaving {
  @McpTool({ description: 'Misbehaves.' })
  @McpTool({ name: 'hasty', description: 'Misbehaves, with little time.', timeoutMs: 30 })
  @McpTool({ name: 'misjob', description: 'Misbehaves, as a task.', task: 'required' })
  @McpPrompt({ description: 'Misbehaves.' })
  mistool(ctx: McpContext) {
    return misbehave('handler', ctx) ?? 'behaved';
  }

  @McpTool({ description: 'Has enhancers that misbehave.' })
  @UseGuards(guard)
  @UseInterceptors(interceptor)
  enhanced() {
    return 'behaved';
  }

  @McpResource({
    uri: 'mischief://{id}',
    list: (ctx: McpContext) => misbehave('list', ctx) ?? [],
    complete: { id: (_value, _known, ctx) => misbehave('complete', ctx) ?? [] },
  })
  mischief(ctx: McpContext) {
    return misbehave('handler', ctx) ?? 'behaved';
  }
}
