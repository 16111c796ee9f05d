import type { Redis } from 'ioredis';
import { lookup } from 'node:dns/promises';
import { withTimeout } from '../../core/call/timers.js';
import { messageOf } from '../../core/protocol/rules.js';
import { type NodeAddress, textOf } from './cluster-map.js';
import { createClient, type RedisSettings } from './target.js';

/** How long the Sentinels' count of replicas is trusted. They look for new ones every ten seconds. */
const COUNT_MS = 5000;
/** A replica that lags holds up the connection for this long, and then the Sentinels decide. */
const REPLICA_MS = 100;
/** A Sentinel that has failed is left alone for this long. */
const RETRY_MS = 2000;

type Fields = Partial<Record<string, string>>;

/** What one Sentinel knows. During a failover, `primary` is the old one and `current` the new. */
interface Report {
  readonly primary: Fields;
  readonly current: NodeAddress;
  readonly replicas: readonly Fields[];
  readonly sentinels: readonly Fields[];
}

/**
 * In a planned failover the old primary takes writes for a second or more after its replica has been
 * promoted, and they are thrown away. So a write counts once every replica has it. If a replica is
 * missing, it counts once the Sentinels say that this node is still their primary.
 */
export class Sentinels {
  readonly #clients = new Map<string, Redis>();
  /** For each connection, the primary's address as the Sentinels spell it. */
  readonly #addresses = new WeakMap<object, string>();
  #discovered: readonly NodeAddress[] = [];
  #replicas = { known: 0, inSync: 0, until: 0 };

  constructor(
    private readonly client: Redis,
    private readonly settings: RedisSettings,
  ) {}

  /** Rejects if a failover may throw away what the client has written so far. */
  async confirmWrites(): Promise<void> {
    const { known, inSync, until } = this.#replicas;
    const confirmed = inSync > 0 ? await this.client.wait(inSync, REPLICA_MS).catch(() => 0) : 0;
    if (known === 0 || confirmed < known || performance.now() > until) await this.checkPrimary();
  }

  /** Passes if no Sentinel answers, since none can then promote a replica either. */
  async checkPrimary(): Promise<void> {
    const { stream } = this.client;
    if (!stream.writable) throw new Error('the connection has closed');
    const reports = await this.#reports();
    const epochOf = ({ primary }: Report): number => Number(primary['config-epoch']);
    const [latest] = reports.toSorted((a, b) => epochOf(b) - epochOf(a));
    if (!latest) return;
    const address = textOf(latest.current);
    if (this.#addresses.get(stream) !== address && !(await this.#isConnectedTo(latest.current))) {
      stream.destroy();
      throw new Error(`Sentinel has made ${address} the primary`);
    }
    this.#addresses.set(stream, address);
    const isReplacing = ({ primary }: Report): boolean =>
      /failover_in_progress/.test(primary.flags ?? '') && textOf(addressOf(primary)) === address;
    if (reports.some(isReplacing)) throw new Error('Sentinel is replacing the primary');
    const inSync = latest.replicas.filter(isInSync);
    const until = performance.now() + COUNT_MS;
    this.#replicas = { known: latest.replicas.length, inSync: inSync.length, until };
  }

  close(): void {
    for (const client of this.#clients.values()) client.disconnect();
  }

  /** All Sentinels are asked, because only the one that leads a failover knows of it at first. */
  async #reports(): Promise<Report[]> {
    const { sentinels = [], updateSentinels = true } = this.settings.redis;
    const given = sentinels.map(({ host = 'localhost', port = 26379 }) => ({ host, port }));
    const asked = new Set<string>();
    const askNew = async (addresses: readonly NodeAddress[]): Promise<Report[]> => {
      const fresh = addresses.filter((each) => !asked.has(textOf(each)) && asked.add(textOf(each)));
      return (await Promise.all(fresh.map((each) => this.#ask(each)))).flat();
    };
    const reports = await askNew([...given, ...this.#discovered]);
    if (!updateSentinels) return reports;
    const others = reports.flatMap((report) =>
      report.sentinels.filter(({ flags }) => !flags?.includes('s_down')),
    );
    this.#discovered = others.map((each) =>
      this.settings.cluster.reachable(this.client, addressOf(each)),
    );
    return [...reports, ...(await askNew(this.#discovered))];
  }

  async #ask(address: NodeAddress): Promise<Report[]> {
    const sentinel = this.#clients.get(textOf(address)) ?? this.#connect(address);
    const name = this.settings.redis.name ?? '';
    const topics = ['master', 'get-master-addr-by-name', 'replicas', 'sentinels'];
    const asked = Promise.all(topics.map((topic) => sentinel.call('sentinel', topic, name)));
    try {
      const answers = await withTimeout(this.settings.timeoutMs / 3, asked);
      const [primary, [host, port], replicas, sentinels] = Object(answers);
      const lists = { replicas: replicas.map(fieldsOf), sentinels: sentinels.map(fieldsOf) };
      return [{ primary: fieldsOf(primary), current: { host, port: Number(port) }, ...lists }];
    } catch (error) {
      // Such a Sentinel is up, and could lead a failover unseen.
      if (messageOf(error).startsWith('NOPERM')) throw error;
      sentinel.disconnect();
      return [];
    }
  }

  #connect(address: NodeAddress): Redis {
    const { redis } = this.settings;
    const { sentinelUsername: username, sentinelPassword: password, sentinelTLS: tls } = redis;
    const options = { ...address, username, password, tls, family: redis.family };
    const sentinel = createClient(
      { ...this.settings, redis: options },
      { retryStrategy: () => null, enableReadyCheck: false },
    );
    const forget = (): unknown => this.#clients.delete(textOf(address));
    this.#clients.set(textOf(address), sentinel);
    return sentinel.once('end', () => setTimeout(forget, RETRY_MS).unref());
  }

  async #isConnectedTo(announced: NodeAddress): Promise<boolean> {
    const { host, port } = this.settings.cluster.reachable(this.client, announced);
    const { remoteAddress, remotePort } = this.client.stream;
    const found = await lookup(host, { all: true });
    return Number(port) === remotePort && found.some(({ address }) => address === remoteAddress);
  }
}

/** Sentinel gives a record as a list of names and values. */
function fieldsOf(list: readonly string[]): Fields {
  return Object.fromEntries(list.flatMap((name, at) => (at % 2 ? [] : [[name, list[at + 1]]])));
}

function addressOf({ ip = '', port }: Fields): NodeAddress {
  return { host: ip, port: Number(port) };
}

function isInSync(replica: Fields): boolean {
  return replica.flags === 'slave' && replica['master-link-status'] === 'ok';
}
