import { inScope } from '../call/binding.js';
import { Call } from '../call/call.js';
import type { Exchange, Reply } from '../call/exchange.js';
import { cancellation } from '../call/interruption.js';
import type { MethodResult, Plan } from '../call/plan.js';
import { type McpOutcome, type Operation, operationOf } from '../call/telemetry.js';
import { CatalogView, type ViewAdjuster } from '../catalog/view.js';
import type { Era } from '../eras/era.js';
import type { Method } from '../methods/method.js';
import type { Runtime } from '../methods/runtime.js';
import { type Message, isOneWay } from '../protocol/message.js';
import { authorizeEndpoint, authorizePlan, neededScopes } from './authorize.js';
import { isUnsure, type LatePlan, planLater } from './late-plan.js';
import { keepChecking } from './recheck.js';
import { replyToFailure, replyWith } from './reply.js';

/** Turns the end of a call into its outcome. `failed` also gets what `succeeded` throws. */
export interface Conclusion<T> {
  succeeded(result: MethodResult | undefined): T;
  failed(error: unknown): T;
}

/** Does what a call asks for. It calls `admit` once the caller is authorized. */
type Work = (admit: () => void) => Promise<MethodResult | undefined>;

/** While its view is being resolved, a request counts and is timed like one that uses no entry. */
const NO_PLAN_YET: Plan = { run: () => undefined };

/** A notification or a response names no entry, so nothing is looked up for it. */
const SEES_NOTHING: readonly ViewAdjuster[] = [() => ({ affects: () => true, shows: () => false })];

/** Serves one message: view, plan, authorize, run, reply. Every message of every transport comes here. */
export class Dispatcher {
  constructor(
    private readonly runtime: Pick<
      Runtime,
      | 'options'
      | 'log'
      | 'catalog'
      | 'scopes'
      | 'calls'
      | 'limits'
      | 'usage'
      | 'endpoint'
      | 'fallback'
    >,
    private readonly adjusters: readonly ViewAdjuster[],
  ) {}

  dispatch(era: Era, method: Method, message: Message, exchange: Exchange): Promise<Reply> {
    const call = new Call(message, exchange, era.read(message, exchange), era.hooks);
    exchange.channel.setHeader('MCP-Protocol-Version', call.negotiated.version.id);
    const adjusters = isOneWay(message) ? SEES_NOTHING : this.adjusters;
    const view = new CatalogView(this.runtime.catalog, adjusters, call);
    const plan = planOf(method, call, view);
    if (isUnsure(view)) return this.#dispatchLater(era, method, call, view);
    return this.#serve(era, call, plan, (admit) => this.#execute(era, call, view, plan, admit));
  }

  /**
   * Runs a plan that an earlier request was authorized for, with a call's clock, shutdown and
   * telemetry. No guard runs. `traced` adds to what telemetry is told.
   */
  runInBackground<T extends McpOutcome>(
    call: Call,
    plan: Plan,
    conclusion: Conclusion<T>,
    traced: Partial<Operation>,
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
    return telemetry?.observe({ ...operationOf(call, plan, true), ...traced }, run) ?? run();
  }

  /** Finding what this request names runs the app's code, so that is counted and timed as well. */
  async #dispatchLater(era: Era, method: Method, call: Call, view: CatalogView): Promise<Reply> {
    let late: LatePlan;
    try {
      late = await this.runtime.calls.run(call, NO_PLAN_YET, async (admit) => {
        await authorizeEndpoint(call, [], this.runtime);
        admit();
        return planLater(call, view, () => planOf(method, call, view), this.runtime);
      });
    } catch (error) {
      return this.#serve(era, call, NO_PLAN_YET, () => Promise.reject(error));
    }
    const { plan } = late;
    return this.#serve(era, call, plan, (admit) =>
      this.#execute(era, call, view, plan, admit, late),
    );
  }

  #serve(era: Era, call: Call, plan: Plan, work: Work): Promise<Reply> {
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
    era: Era,
    call: Call,
    view: CatalogView,
    plan: Plan,
    admit: () => void,
    late?: LatePlan,
  ): Promise<MethodResult | undefined> {
    const needed = neededScopes(plan);
    const atEndpoint = late ? undefined : authorizeEndpoint(call, needed, this.runtime);
    if (atEndpoint) await atEndpoint;
    const scope = late ? late.scope : call.scope;
    const authorized = late ? late.authorize() : authorizePlan(call, plan, needed, this.runtime);
    const invocation = authorized instanceof Promise ? await authorized : authorized;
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

/** A faulty request gets a plan too, so that it learns what is wrong only after passing the guards. */
function planOf(method: Method, call: Call, view: CatalogView): Plan {
  try {
    return method(call, view);
  } catch (error) {
    return { run: () => Promise.reject(error) };
  }
}
