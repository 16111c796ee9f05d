import { type Binding, inScope, type Permit, tryGuards } from '../call/binding.js';
import type { Call } from '../call/call.js';
import type { McpContext } from '../call/context.js';
import { toProtocolError } from '../call/failure.js';
import type { JsonObject, MaybePromise } from '../protocol/json.js';
import type { Entry } from './entry.js';
import type { McpToolAnnotations, ToolOptions } from './entry-options.js';
import type { ViewAdjuster, ViewAdjustment } from './view.js';

/** What `filter` is told of an entry. */
export interface McpEntrySummary {
  /** `tool`, `resource`, `prompt`, or an extension's own kind. */
  readonly kind: string;
  readonly name: string;
  readonly toolset?: string;
  readonly annotations?: Readonly<McpToolAnnotations>;
  readonly meta?: Readonly<JsonObject>;
}

/** Runs once for a request, and gives the test that each entry must pass with `true`. */
export type McpFilter = (
  ctx: McpContext,
) => MaybePromise<(entry: McpEntrySummary) => boolean | undefined>;

const everything = (): boolean => true;

/** Applies the option `filter`. Whatever goes wrong in it fails the request. */
export function byFilter(filter: McpFilter, findLogins: () => readonly Binding[]): ViewAdjuster {
  let logins: readonly Binding[] | undefined;
  return (call) => async () => {
    const login = await loginOf(call, (logins ??= findLogins()));
    const { context } = login?.invocation ?? call;
    const fail = (error: unknown): never => {
      throw toProtocolError(call.explain(error, 'The "filter"'));
    };
    const run = (): Promise<unknown> => call.run(() => filter(context), context);
    const test = await inScope(login?.scope, run).catch(fail);
    if (typeof test !== 'function') return fail(new Error('It must give a function of an entry.'));
    return {
      affects: everything,
      shows(entry) {
        try {
          return isTrue(test(summaryOf(entry.partOf ?? entry)), 'The function that it gave');
        } catch (error) {
          return fail(error);
        }
      },
    };
  };
}

/**
 * A request that uses no entry, such as a list, passes no entry's guards. So if the login is on the
 * entries, it is asked here, and `filter` gives one verdict for a user in every method.
 */
async function loginOf(call: Call, logins: readonly Binding[]): Promise<Permit | undefined> {
  if (call.exchange.principal || call.context.request?.user) return undefined;
  for (const login of logins) {
    const permit = await inScope(call.scope, () => tryGuards(call, login, { body: {} }));
    if (permit?.invocation.request.user) return permit;
  }
  return undefined;
}

function summaryOf({ kind, label, toolset, options }: Entry): McpEntrySummary {
  const { name = label, annotations, meta }: ToolOptions = options;
  return { kind, name, toolset, annotations, meta };
}

/** An entry whose `visible` fails is hidden. */
const BY_VISIBLE: ViewAdjustment = {
  affects: (entry) => entry.options.visible,
  shows(entry, call) {
    try {
      return isTrue(entry.options.visible?.(call.exchange.principal), 'It');
    } catch (error) {
      call.report(`${entry.declaredAt} is hidden, because "visible" failed`, error);
      return false;
    }
  },
};

export const byVisibleOption: ViewAdjuster = () => BY_VISIBLE;

function isTrue(verdict: unknown, subject: string): boolean {
  if (!(verdict instanceof Promise)) return verdict === true;
  verdict.catch(() => {});
  throw new Error(`${subject} returned a promise, and must decide at once.`);
}
