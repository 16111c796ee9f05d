import { type Holder, LocalQuota, NOBODY } from '../limits/quota.js';
import { shuttingDown } from '../protocol/errors.js';
import type { RequestId } from '../protocol/message.js';
import type { Call } from './call.js';
import { matchesCaller, type NamedCaller } from './caller.js';
import { cancellation, Revocation, shutdown, timeout } from './interruption.js';
import type { Limits } from './limits.js';
import { after, MAX_DELAY_MS } from './timers.js';
import type { CallLimits } from './plan.js';
import { SetMap } from './set-map.js';
import type { Usage } from './usage.js';

/** The slots for calls of one kind. A slot counts against a caller only once that caller is known. */
interface Slots {
  readonly quota: LocalQuota;
  readonly holders: Map<Call, Holder>;
}

/** Everything that this process is serving: counts it, times it, and stops it. */
export class Calls {
  readonly #requests: Slots;
  readonly #streams: Slots;
  // Counted apart, so that a full server still takes the cancellations and answers that empty it.
  readonly #oneWay: Slots;
  readonly #background: Slots;
  readonly #byIdScope = new SetMap<string, Call>();
  readonly #unanswered = new Map<Promise<unknown>, Call>();
  #closing = false;
  #refusing = false;

  constructor(
    private readonly limits: Limits,
    usage: Pick<Usage, 'offerLimit'>,
  ) {
    const { perCaller, perTenant } = limits;
    const slots = (unit: string, limit: 'inFlight' | 'streams', max = limits[limit]): Slots => ({
      quota: new LocalQuota({ limit, unit, max, perCaller, perTenant }),
      holders: new Map(),
    });
    this.#requests = slots('calls in flight', 'inFlight');
    this.#streams = slots('open streams', 'streams');
    this.#oneWay = slots('notifications in flight', 'inFlight');
    this.#background = slots('calls in the background', 'inFlight', Infinity);
    usage.offerLimit('inFlight', limits.inFlight, () => this.inFlight);
    usage.offerLimit('streams', limits.streams, () => this.streams);
    for (const share of ['perCaller', 'perTenant'] as const) {
      const level = share === 'perCaller' ? 'caller' : 'tenant';
      const read = (): number =>
        Math.max(this.#requests.quota.largest(level), this.#streams.quota.largest(level));
      if (Number.isFinite(limits[share])) usage.offerLimit(share, limits[share], read);
    }
  }

  get inFlight(): number {
    return this.#requests.quota.held;
  }

  get streams(): number {
    return this.#streams.quota.held;
  }

  get closing(): boolean {
    return this.#closing;
  }

  /**
   * Settles as `work` does, or rejects as soon as the call is stopped. `work` calls `admit` once
   * the caller is authorized. A call keeps its slot until `work` settles, stopped or not.
   */
  run<T>(call: Call, callLimits: CallLimits, work: (admit: () => void) => Promise<T>): Promise<T> {
    const slots = this.#enter(call, callLimits);
    let release: (() => void) | undefined;
    try {
      release = holdBytes(call, callLimits);
    } catch (error) {
      this.#leave(slots, call);
      throw error;
    }
    let admitted = false;
    const stopClock = this.#startClock(call, callLimits, () => admitted);

    const admit = (): void => {
      assignToCaller(slots, call);
      if (!call.exchange.principal) chargeCaller(call);
      admitted = true;
    };
    const outcome = new Promise<T>((resolve, reject) => {
      const answered = (): void => {
        stopClock();
        this.#unanswered.delete(outcome);
      };
      const leave = (): void => {
        answered();
        release?.();
        this.#leave(slots, call);
      };
      call.onStop((reason) => {
        queueMicrotask(answered);
        reject(reason);
      });
      work(admit).then(
        (value) => (leave(), resolve(value)),
        (error: unknown) => (leave(), reject(error)),
      );
    });
    this.#unanswered.set(outcome, call);
    return outcome;
  }

  /** The outcomes of the running calls that pass `test`. */
  outcomesOf(test: (call: Call) => boolean): Promise<unknown>[] {
    return [...this.#unanswered].flatMap(([outcome, call]) => (test(call) ? [outcome] : []));
  }

  /** Stops the call with this id in one session or connection, and says whether there was one. */
  cancel(idScope: string, id: RequestId): boolean {
    let found = false;
    for (const call of this.#byIdScope.of(idScope)) {
      if (call.message.id !== id) continue;
      call.stop(cancellation());
      found = true;
    }
    return found;
  }

  /** Stops the calls and streams of one session or connection. */
  cancelAll(idScope: string): void {
    for (const call of this.#byIdScope.of(idScope)) {
      if (call.message.kind === 'request' || this.#streams.holders.has(call)) {
        call.stop(cancellation('The session ended.'));
      }
    }
  }

  /** Ends the streams of the callers that are named. */
  disconnect(named: NamedCaller): void {
    for (const [call, { caller }] of this.#streams.holders) {
      if (!caller || !matchesCaller(named, call.login.caller, call.exchange.principal)) continue;
      call.stop(new Revocation('The caller was disconnected.'));
    }
  }

  /**
   * Ends the streams, and gives running calls `shutdownMs`. New requests are refused, unless
   * `lastArrival` says that they are about to stop by themselves.
   */
  async close(lastArrival?: Promise<unknown>): Promise<void> {
    this.#closing = true;
    const stopAll = (...kinds: Slots[]): void => {
      for (const call of kinds.flatMap(({ holders }) => [...holders.keys()])) call.stop(shutdown());
    };
    let deadline: NodeJS.Timeout | undefined;
    const timeUp = new Promise((resolve) => {
      deadline = after(this.limits.shutdownMs, () => resolve(undefined));
    });
    if (lastArrival) {
      stopAll(this.#streams);
      await Promise.race([lastArrival, timeUp]);
    }
    this.#refusing = true;
    stopAll(this.#streams);
    void timeUp.then(() => stopAll(this.#requests, this.#oneWay, this.#background));
    await Promise.allSettled(this.#unanswered.keys());
    clearTimeout(deadline);
  }

  #enter(call: Call, callLimits: CallLimits): Slots {
    const slots = this.#slotsFor(call, callLimits);
    if (this.#refusing && slots !== this.#oneWay) throw shuttingDown();
    // A verified caller is counted at once, so that calls waiting in a slow guard count too.
    const holder = call.exchange.principal && slots !== this.#background ? holderOf(call) : NOBODY;
    const shortage = slots.quota.take(1, holder);
    if (shortage) throw slots.quota.refusal(shortage, holder);
    slots.holders.set(call, holder);
    // A stream that opens during the drain ends like the others, and its client goes elsewhere.
    if (this.#closing && callLimits.listens) setImmediate(() => call.stop(shutdown()));
    const { idScope } = call;
    if (idScope) this.#byIdScope.add(idScope, call);
    return slots;
  }

  #slotsFor(call: Call, callLimits: CallLimits): Slots {
    if (callLimits.listens) return this.#streams;
    if (callLimits.inBackground) return this.#background;
    return call.message.kind === 'request' ? this.#requests : this.#oneWay;
  }

  #leave(slots: Slots, call: Call): void {
    slots.quota.count(-1, slots.holders.get(call) ?? NOBODY);
    slots.holders.delete(call);
    const { idScope } = call;
    if (idScope) this.#byIdScope.delete(idScope, call);
  }

  /** One timer has two jobs: it turns a silent call into a stream, and times the call out. */
  #startClock(call: Call, callLimits: CallLimits, isAdmitted: () => boolean): () => void {
    const keepAliveMs = callLimits.inBackground ? MAX_DELAY_MS : this.limits.keepAliveMs;
    const timeoutMs = callLimits.timeoutMs ?? this.limits.timeoutMs;
    let leftMs = timeoutMs;
    let timer: NodeJS.Timeout;
    const wait = (): void => {
      const ms = Math.min(leftMs, keepAliveMs);
      leftMs -= ms;
      timer = after(ms, () => {
        if (call.listening) return;
        if (leftMs === 0) {
          const option = callLimits.timeoutMs ? 'timeoutMs' : 'limits.timeoutMs';
          call.stop(callLimits.timedOut?.() ?? timeout(timeoutMs, option));
          return;
        }
        if (isAdmitted() && call.live && !callLimits.listens) call.stream.open();
        wait();
      });
    };
    wait();
    return () => clearTimeout(timer);
  }
}

/** Counts a call's message and what its plan holds. Gives a function that releases them. */
function holdBytes(call: Call, { holdsBytes }: CallLimits): (() => void) | undefined {
  const { hold, account, principal } = call.exchange;
  if (principal) chargeCaller(call);
  if (!holdsBytes || !account) return hold?.();
  account.resize(0, holdsBytes);
  const release = hold?.();
  return () => {
    release?.();
    account.give(holdsBytes);
  };
}

function chargeCaller(call: Call): void {
  if (call.caller) call.exchange.account?.assignTo(holderOf(call));
}

function assignToCaller({ quota, holders }: Slots, call: Call): void {
  if (holders.get(call) !== NOBODY || !call.caller) return;
  const holder = holderOf(call);
  quota.move(1, NOBODY, holder);
  holders.set(call, holder);
}

export function holderOf({ caller, tenant }: Call, anonymous = NOBODY): Holder {
  return caller ? { caller, tenant } : anonymous;
}
