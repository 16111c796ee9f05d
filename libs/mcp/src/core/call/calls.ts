import { type Holder, LocalQuota, NOBODY } from '../limits/quota.js';
import { shuttingDown } from '../protocol/errors.js';
import type { RequestId } from '../protocol/message.js';
import type { Call } from './call.js';
import { matchesCaller, type NamedCaller } from './login.js';
import { cancellation, Revocation, shutdown, timeout } from './failure.js';
import type { Limits } from './limits.js';
import { after, cancelTimer, MAX_DELAY_MS } from './timers.js';
import type { CallLimits } from './plan.js';
import { SetMap } from './set-map.js';
import type { Usage } from './telemetry.js';

/** A call from when it gets its slot until its work settles. */
interface Running {
  readonly call: Call;
  readonly limits: CallLimits;
  readonly quota: LocalQuota;
  /** A slot counts against a caller only once that caller is known. */
  holder: Holder;
  isAdmitted: boolean;
  releaseBytes?: () => void;
  timer?: NodeJS.Timeout;
  outcome?: Promise<unknown>;
}

/** Everything that this process is serving: counts it, times it, and stops it. */
export class Calls {
  readonly #requests: LocalQuota;
  readonly #streams: LocalQuota;
  // Counted apart, so that a full server still takes the cancellations and answers that empty it.
  readonly #oneWay: LocalQuota;
  readonly #background: LocalQuota;
  readonly #running = new Set<Running>();
  readonly #byIdScope = new SetMap<string, Running>();
  #closing = false;
  #refusing = false;

  constructor(
    private readonly limits: Limits,
    usage: Pick<Usage, 'offerLimit'>,
  ) {
    const { perCaller, perTenant } = limits;
    const quota = (unit: string, limit: 'inFlight' | 'streams', max = limits[limit]): LocalQuota =>
      new LocalQuota({ limit, unit, max, perCaller, perTenant });
    this.#requests = quota('calls in flight', 'inFlight');
    this.#streams = quota('open streams', 'streams');
    this.#oneWay = quota('notifications in flight', 'inFlight');
    this.#background = quota('calls in the background', 'inFlight', Infinity);
    usage.offerLimit('inFlight', limits.inFlight, () => this.inFlight);
    usage.offerLimit('streams', limits.streams, () => this.streams);
    for (const share of ['perCaller', 'perTenant'] as const) {
      const level = share === 'perCaller' ? 'caller' : 'tenant';
      const read = (): number =>
        Math.max(this.#requests.largest(level), this.#streams.largest(level));
      if (Number.isFinite(limits[share])) usage.offerLimit(share, limits[share], read);
    }
  }

  get inFlight(): number {
    return this.#requests.held;
  }

  get streams(): number {
    return this.#streams.held;
  }

  get closing(): boolean {
    return this.#closing;
  }

  /**
   * Settles as `work` does, or rejects as soon as the call is stopped. `work` calls `admit` once
   * the caller is authorized. A call keeps its slot until `work` settles, stopped or not.
   */
  run<T>(call: Call, limits: CallLimits, work: (admit: () => void) => Promise<T>): Promise<T> {
    const running = this.#enter(call, limits);
    this.#setClock(running, limits.timeoutMs ?? this.limits.timeoutMs);
    return (running.outcome = new Promise<T>((resolve, reject) => {
      call.onStop((reason) => (cancelTimer(running.timer), reject(reason)));
      work(() => admit(running)).then(
        (value) => (this.#leave(running), resolve(value)),
        (error: unknown) => (this.#leave(running), reject(error)),
      );
    }));
  }

  /** The outcomes of the running calls that pass `test`. */
  outcomesOf(test: (call: Call) => boolean): Promise<unknown>[] {
    return [...this.#running].flatMap(({ call, outcome }) => (test(call) && outcome) || []);
  }

  /** Stops the call with this id in one session or connection, and says whether there was one. */
  cancel(idScope: string, id: RequestId): boolean {
    const found = [...this.#byIdScope.of(idScope)].filter(({ call }) => call.message.id === id);
    for (const { call } of found) call.stop(cancellation());
    return found.length > 0;
  }

  /** Stops the calls and streams of one session or connection. */
  cancelAll(idScope: string): void {
    for (const { call, limits } of this.#byIdScope.of(idScope)) {
      if (call.message.kind === 'request' || limits.listens) {
        call.stop(cancellation('The session ended.'));
      }
    }
  }

  /** Marks the calls of the callers that are named, and ends their streams. */
  disconnect(named: NamedCaller): void {
    for (const { call, limits, holder } of this.#running) {
      if (!holder.caller) continue;
      if (!matchesCaller(named, call.login.caller, call.exchange.principal)) continue;
      call.isDisconnected = true;
      if (limits.listens) call.stop(new Revocation('The caller was disconnected.'));
    }
  }

  /**
   * Ends the streams, and gives running calls `shutdownMs`. New requests are refused, unless
   * `lastArrival` says that they are about to stop by themselves.
   */
  async close(lastArrival?: Promise<unknown>): Promise<void> {
    this.#closing = true;
    for (const { call, limits } of this.#running) if (limits.listens) call.stop(shutdown());
    let deadline: NodeJS.Timeout | undefined;
    const timeUp = new Promise((resolve) => {
      deadline = after(this.limits.shutdownMs, () => resolve(undefined));
    });
    if (lastArrival) await Promise.race([lastArrival, timeUp]);
    this.#refusing = true;
    void timeUp.then(() => this.#running.forEach(({ call }) => call.stop(shutdown())));
    await Promise.allSettled(this.outcomesOf(() => true));
    clearTimeout(deadline);
  }

  #enter(call: Call, limits: CallLimits): Running {
    const quota = this.#quotaFor(call, limits);
    if (this.#refusing && quota !== this.#oneWay) throw shuttingDown();
    // A verified caller is counted at once, so that calls waiting in a slow guard count too.
    const holder = call.exchange.principal && !limits.inBackground ? holderOf(call) : NOBODY;
    const shortage = quota.take(1, holder);
    if (shortage) throw quota.refusal(shortage, holder);
    const running: Running = { call, limits, quota, holder, isAdmitted: false };
    try {
      running.releaseBytes = holdBytes(call, limits);
    } catch (error) {
      quota.count(-1, holder);
      throw error;
    }
    this.#running.add(running);
    if (call.idScope) this.#byIdScope.add(call.idScope, running);
    // A stream that opens during the drain ends like the others, and its client goes elsewhere.
    if (this.#closing && limits.listens) setImmediate(() => call.stop(shutdown()));
    return running;
  }

  #quotaFor(call: Call, limits: CallLimits): LocalQuota {
    if (limits.listens) return this.#streams;
    if (limits.inBackground) return this.#background;
    return call.message.kind === 'request' ? this.#requests : this.#oneWay;
  }

  #leave(running: Running): void {
    const { call, quota, holder, timer, releaseBytes } = running;
    cancelTimer(timer);
    releaseBytes?.();
    quota.count(-1, holder);
    this.#running.delete(running);
    if (call.idScope) this.#byIdScope.delete(call.idScope, running);
  }

  /** One timer has two jobs: it turns a silent call into a stream, and times the call out. */
  #setClock(running: Running, leftMs: number): void {
    const { call, limits } = running;
    const ms = Math.min(leftMs, limits.inBackground ? MAX_DELAY_MS : this.limits.keepAliveMs);
    running.timer = after(ms, () => {
      if (call.listening) return;
      if (ms === leftMs) {
        const option = limits.timeoutMs ? 'timeoutMs' : 'limits.timeoutMs';
        const timeoutMs = limits.timeoutMs ?? this.limits.timeoutMs;
        return call.stop(limits.timedOut?.() ?? timeout(timeoutMs, option));
      }
      this.#setClock(running, leftMs - ms);
      if (running.isAdmitted && call.live && !limits.listens) call.stream.open();
    });
  }
}

/** Counts a call's message and what its plan holds. Gives a function that releases them. */
function holdBytes(call: Call, { holdsBytes }: CallLimits): (() => void) | undefined {
  const { hold, account, principal } = call.exchange;
  if (principal) account?.assignTo(holderOf(call));
  if (!holdsBytes || !account) return hold?.();
  account.resize(0, holdsBytes);
  const release = hold?.();
  return () => {
    release?.();
    account.give(holdsBytes);
  };
}

/** Moves the call's slot and bytes to the share of the caller whom its guards have logged in. */
function admit(running: Running): void {
  const { call, quota } = running;
  const holder = running.holder === NOBODY ? holderOf(call) : NOBODY;
  if (holder !== NOBODY) {
    quota.move(1, NOBODY, holder);
    running.holder = holder;
    call.exchange.account?.assignTo(holder);
  }
  running.isAdmitted = true;
}

export function holderOf({ login: { caller } }: Call, anonymous = NOBODY): Holder {
  return caller ? { caller: caller.key, tenant: caller.tenant } : anonymous;
}
