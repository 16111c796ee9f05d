import { every } from '../../core/call/timers.js';
import { topicOf } from './audience.js';
import type { EventEntry } from './event-entry.js';
import type { EventWork, EventStore } from './runner.js';

/** The topics under which the index keeps names and revisions. No event has such a topic. */
const OFFERED = JSON.stringify({ events: 'offered' });
const KNOWN = JSON.stringify({ events: 'known' });

/** An event that no replica has offered for this many leases is gone, and not just restarting. */
const GRACE_LEASES = 10;

/**
 * Knows which events the running replicas offer. A replica that lacks an event, or a revision of one,
 * can't tell by itself whether a deploy has removed it or is adding it.
 */
export class EventRoster {
  #timer: NodeJS.Timeout | undefined;

  constructor(
    private readonly events: readonly Pick<EventEntry, 'key' | 'revision'>[],
    private readonly runner: Pick<EventStore, 'index' | 'enqueue'>,
    private readonly work: Pick<EventWork, 'leaseMs' | 'retainMs' | 'report'>,
  ) {}

  /** It never rejects, because a server starts while its store is down. */
  async start(): Promise<void> {
    const { leaseMs, report } = this.work;
    this.#timer = every(leaseMs, () => void this.#renew().catch(report)).unref();
    await this.#offer().catch(report);
  }

  stop(): void {
    clearInterval(this.#timer);
  }

  async isOffered(nameOrRevision: string): Promise<boolean> {
    return (await this.runner.index.members(OFFERED)).includes(nameOrRevision);
  }

  async #offer(): Promise<void> {
    const { index } = this.runner;
    const graceMs = GRACE_LEASES * this.work.leaseMs;
    // A name stays known for as long as a webhook to it can last.
    const knownMs = graceMs + this.work.retainMs;
    const offered = this.events.flatMap(({ key, revision }) => [key, revision]);
    await Promise.all(offered.map((each) => index.add([OFFERED], each, graceMs)));
    await Promise.all(this.events.map(({ key }) => index.add([KNOWN], key, knownMs)));
  }

  /** Nothing emits an event that is gone, so its webhooks are woken here, and their jobs end them. */
  async #renew(): Promise<void> {
    await this.#offer();
    const { index } = this.runner;
    const known = await index.members(KNOWN);
    const offered = await index.members(OFFERED);
    for (const name of known.filter((each) => !offered.includes(each))) {
      await this.runner.enqueue([{ type: 'fan-out', topic: topicOf(name, {}) }]);
      await index.remove([KNOWN], name);
    }
  }
}
