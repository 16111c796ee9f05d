import { overLimit } from '../protocol/errors.js';
import type { Call } from './call.js';
import type { Limits } from './limits.js';
import { Tally } from './tally.js';

/** Calls of one kind, counted in all, for each caller and for each tenant. */
export class Lane {
  /** Each call's caller, from when it has been admitted as one. */
  readonly #callers = new Map<Call, string | undefined>();
  readonly #tenants = new WeakMap<Call, string | undefined>();
  readonly #shares = { perCaller: new Tally(), perTenant: new Tally() };

  constructor(
    private readonly label: string,
    private readonly limits: Limits,
    /** The limit on their number in all, if there is one. */
    private readonly option?: 'inFlight' | 'streams',
  ) {}

  get size(): number {
    return this.#callers.size;
  }

  get calls(): Call[] {
    return [...this.#callers.keys()];
  }

  has(call: Call): boolean {
    return this.#callers.has(call);
  }

  callerOf(call: Call): string | undefined {
    return this.#callers.get(call);
  }

  /** What the busiest caller or tenant has. */
  most(share: 'perCaller' | 'perTenant'): number {
    return this.#shares[share].largest;
  }

  enter(call: Call): void {
    const { option, size } = this;
    if (option && size >= this.limits[option]) {
      throw overLimit(503, option, `The server has ${size} ${this.label}`);
    }
    this.#callers.set(call, undefined);
    // A verified caller is counted at once, so that calls waiting in a slow guard count too.
    if (!call.exchange.principal || !this.option) return;
    try {
      this.admit(call);
    } catch (error) {
      this.#callers.delete(call);
      throw error;
    }
  }

  /** Counts a call against the shares of its caller, if one is known, unless it already counts. */
  admit(call: Call): void {
    const { caller } = call;
    if (caller === undefined || this.#callers.get(call) !== undefined) return;
    const { perCaller, perTenant } = this.limits;
    const tenant = perTenant === Infinity ? undefined : call.tenant;
    if (this.#shares.perCaller.of(caller) >= perCaller) {
      throw overLimit(429, 'perCaller', `You have ${perCaller} ${this.label}`);
    }
    if (this.#shares.perTenant.of(tenant) >= perTenant) {
      throw overLimit(429, 'perTenant', `Your tenant has ${perTenant} ${this.label}`);
    }
    this.#callers.set(call, caller);
    if (tenant !== undefined) this.#tenants.set(call, tenant);
    this.#count(call, caller, 1);
  }

  leave(call: Call): void {
    const caller = this.#callers.get(call);
    this.#callers.delete(call);
    if (caller !== undefined) this.#count(call, caller, -1);
  }

  #count(call: Call, caller: string, change: number): void {
    this.#shares.perCaller.add(caller, change);
    this.#shares.perTenant.add(this.#tenants.get(call), change);
  }
}
