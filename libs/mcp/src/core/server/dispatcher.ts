import { inScope, type Invocation } from '../call/binding.js';
import { Call } from '../call/call.js';
import { tokenIn, withoutSecrets } from '../call/credentials.js';
import type { Exchange, Reply } from '../call/exchange.js';
import { cancellation, explain, Interruption, Revocation } from '../call/failure.js';
import { oneLine, type Log } from '../call/log.js';
import type { Execution, MethodResult, Plan } from '../call/plan.js';
import type { BackgroundCall } from '../call/requester.js';
import { operationOf, type McpOutcome, type Operation } from '../call/telemetry.js';
import { CatalogView, type ViewAdjuster } from '../catalog/view.js';
import type { Era } from '../eras/era.js';
import type { Method, Runtime } from '../methods/runtime.js';
import {
  ErrorCode,
  McpProtocolError,
  McpToolError,
  Refusal,
  statusOf,
} from '../protocol/errors.js';
import { quote } from '../protocol/json.js';
import { errorText, isOneWay, resultText, type Message } from '../protocol/message.js';
import {
  authorizeEndpoint,
  authorizeEntries,
  authorizeThenConfirm,
  keepChecking,
} from './authorize.js';

/** Turns the end of a call into its outcome. `failed` also gets what `succeeded` throws. */
export interface Conclusion<T> {
  succeeded(result: MethodResult | undefined): T;
  failed(error: unknown): T;
}

/** Does what a call asks for. It calls `admit` once the caller is authorized. */
type Work = (admit: () => void) => Promise<MethodResult | undefined>;

/** One request on its way through the dispatcher. */
interface RequestInFlight {
  readonly era: Era;
  readonly method: Method;
  readonly call: Call;
  readonly view: CatalogView;
}

/** The plan of a request that failed while a provider was asked for its tool. */
const NO_PLAN_YET: Plan = { run: () => undefined };

/** A notification or a response names no entry, so nothing is looked up for it. */
const SEES_NOTHING: readonly ViewAdjuster[] = [() => ({ affects: () => true, shows: () => false })];

/** Serves one message: view, plan, authorize, run, reply. Every message of every transport comes here. */
export class Dispatcher {
  constructor(
    private readonly runtime: Runtime,
    private readonly adjusters: readonly ViewAdjuster[],
  ) {}

  dispatch(era: Era, method: Method, message: Message, exchange: Exchange): Promise<Reply> {
    const call = new Call(message, exchange, era.read(message, exchange), era.hooks);
    exchange.channel.setHeader('MCP-Protocol-Version', call.negotiated.version.id);
    const adjusters = isOneWay(message) ? SEES_NOTHING : this.adjusters;
    const view = new CatalogView(this.runtime.catalog, adjusters, call);
    const served = { era, method, call, view };
    const plan = planOf(served);
    if (view.provided?.doubt === 'missed') return this.#dispatchProvided(served);
    return this.#serve(served, plan, (admit) => this.#execute(served, plan, admit));
  }

  /**
   * Runs a plan that an earlier request was authorized for, with a call's clock, shutdown and
   * telemetry, and in that request's async context. No guard runs. `traced` adds to the telemetry.
   */
  runInBackground<T extends McpOutcome>(
    call: BackgroundCall,
    plan: Plan,
    conclusion: Conclusion<T>,
    traced?: Partial<Operation>,
  ): Promise<T> {
    const [use] = plan.uses ?? [];
    const work = async (): Promise<MethodResult | undefined> => {
      const invocation = use && call.begin(use.entry.binding, use);
      // No store holds the app's credential, so the app is asked for it again.
      if (call.credentials) await invocation?.prepare();
      return plan.run(invocation);
    };
    const run = (): Promise<T> =>
      this.#run(call, { ...plan, inBackground: true }, work, conclusion);
    const { telemetry } = this.runtime.options;
    const observed = (): Promise<T> =>
      telemetry?.observe({ ...operationOf(call, plan, true), ...traced }, run) ?? run();
    return inScope(call.original?.scope, observed).finally(() => call.finish({ status: 200 }));
  }

  /** Asking a provider for the tool runs the app's code, so that is counted and timed as well. */
  async #dispatchProvided(served: RequestInFlight): Promise<Reply> {
    const { call, view } = served;
    try {
      await this.runtime.calls.run(call, {}, async (admit) => {
        await authorizeEndpoint(call, {}, this.runtime);
        admit();
        await inScope(call.scope, () => view.provided?.settle());
      });
    } catch (error) {
      return this.#serve(served, NO_PLAN_YET, () => Promise.reject(error));
    }
    const plan = planOf(served);
    return this.#serve(served, plan, (admit) => this.#execute(served, plan, admit, true));
  }

  #serve({ era, call }: RequestInFlight, plan: Plan, work: Work): Promise<Reply> {
    const { message, exchange } = call;
    // Only a client with a session can come back for the result, so only its call outlives a drop.
    if (plan.listens || (message.kind === 'request' && !call.negotiated.session)) {
      exchange.channel.onDrop(() => call.stop(cancellation('The client closed the connection.')));
    }
    const conclusion: Conclusion<Reply & McpOutcome> = {
      succeeded: (result) => call.finish(replyWith(result, era, call)),
      failed: (error) => call.finish(replyToFailure(error, era, call, plan)),
    };
    const { telemetry } = this.runtime.options;
    if (!telemetry || message.kind === 'response' || message.kind === 'transport') {
      return this.#run(call, plan, work, conclusion);
    }
    const operation = operationOf(call, plan, era.methods.has(message.method));
    return telemetry.observe(operation, () => this.#run(call, plan, work, conclusion));
  }

  async #run<T>(call: Call, plan: Plan, work: Work, conclusion: Conclusion<T>): Promise<T> {
    try {
      return conclusion.succeeded(await this.runtime.calls.run(call, plan, work));
    } catch (error) {
      this.runtime.usage.count(error);
      return conclusion.failed(error);
    }
  }

  /** The plan runs in the async scope that its guards left, so their stores reach the handler. */
  async #execute(
    served: RequestInFlight,
    first: Plan,
    admit: () => void,
    hasPassedEndpoint = false,
  ): Promise<MethodResult | undefined> {
    const { era, call, view } = served;
    const { runtime } = this;
    let plan = first;
    let { scope } = call;
    let invocation: Invocation | undefined;
    try {
      const atEndpoint = hasPassedEndpoint ? undefined : authorizeEndpoint(call, plan, runtime);
      if (atEndpoint) await atEndpoint;
      scope = call.scope;
      if (view.isProvisional) {
        const again = (): Plan => planOf(served);
        ({ plan, invocation } = await authorizeThenConfirm(call, view, first, again, runtime));
      } else {
        const authorized = authorizeEntries(call, plan, runtime);
        invocation = authorized instanceof Promise ? await authorized : authorized;
      }
    } catch (error) {
      if (plan.onRefused && isDenial(error)) await plan.onRefused();
      throw error;
    }
    const admission = inScope(scope, () => era.admit?.(call));
    if (admission) await admission;
    const checks = inScope(call.scope, () => view.check());
    if (checks) await checks;
    if (call.reason) throw call.reason;
    admit();
    const stopChecks = plan.listens && keepChecking(call, plan, this.runtime);
    try {
      return await inScope(call.scope, () => plan.run(invocation));
    } finally {
      if (stopChecks) stopChecks();
    }
  }
}

/** A rate limit or an outage says nothing of what the caller may do. */
function isDenial(error: unknown): boolean {
  return error instanceof McpProtocolError && statusOf(error) !== 429 && statusOf(error) < 500;
}

/** A faulty request gets a plan too, so that it learns what is wrong only after passing the guards. */
function planOf({ method, call, view }: RequestInFlight): Plan {
  try {
    return method(call, view);
  } catch (error) {
    return { run: () => Promise.reject(error) };
  }
}

/** The reply to a call that has ended. With no result, it is a status alone. */
function replyWith(given: MethodResult | undefined, era: Era, call: Call): Reply & McpOutcome {
  const { id } = call.message;
  if (id === undefined || !given) return { status: isOneWay(call.message) ? 202 : 200 };
  const text = resultText(id, era.encode(given));
  const { result, followUp, standIn: shorter } = given;
  const standIn = shorter && ((reason: string) => replyWith(shorter(reason), era, call));
  return { status: 200, text, result, followUp, standIn };
}

/** The reply to a call that threw or was interrupted. Its plan may have a result for the latter. */
function replyToFailure(error: unknown, era: Era, call: Call, plan: Execution): Reply {
  const { message, exchange, hooks } = call;
  const failed = error instanceof McpToolError ? plan.interrupted?.(error) : undefined;
  if (failed) return replyWith(failed, era, call);
  if (!(error instanceof Interruption)) {
    return errorReply(plan.reword?.(error) ?? error, message, exchange, hooks.log);
  }
  if (error instanceof Revocation) return replyWith(plan.revoked?.(), era, call);
  if (error.name === 'AbortError') return replyWith(undefined, era, call);
  const result = plan.interrupted?.(error);
  if (result ?? call.listening) return replyWith(result, era, call);
  const failure = new McpProtocolError(ErrorCode.InternalError, error.message);
  return errorReply(failure, message, exchange, hooks.log);
}

/** The reply to whatever was thrown. `about` is as much of the message as could be read. */
export function errorReply(
  thrown: unknown,
  about: Partial<Pick<Message, 'id' | 'kind' | 'method'>>,
  { request }: Pick<Exchange, 'request'>,
  log: Log,
): Reply {
  const mask = (cause: unknown, status: number): Refusal =>
    new Refusal(status, explain(cause, 'An MCP request', log, tokenIn(request)).message, {
      code: ErrorCode.InternalError,
    });
  let error = thrown instanceof McpProtocolError ? thrown : mask(thrown, 500);
  let text: string;
  try {
    text = errorText(about.id, error);
  } catch (cause) {
    // The app gave its error `data` that is not JSON.
    error = mask(cause, 200);
    text = errorText(about.id, error);
  }
  const status = statusOf(error);
  const subject = about.method ? quote(about.method) : 'a request';
  const reason = quote(withoutSecrets(String(error.message), tokenIn(request)));
  log.debug(oneLine(`Refused ${subject} (${status}, ${error.code}): ${reason}`));
  // An error with the status 200 is a JSON-RPC response, which only a request may get.
  return isOneWay(about) && status === 200 ? { status: 202, error } : { status, text, error };
}
