import type { Redis, RedisOptions } from 'ioredis';
import { isIP } from 'node:net';
import { checkServerIdentity, type ConnectionOptions } from 'node:tls';

export interface NodeAddress {
  readonly host: string;
  readonly port: number;
}

/** A prefix with a hash tag, such as `{mcp}`, puts all of its keys into one slot. */
const HAS_HASH_TAG = /^[^{]*\{[^}]+\}/;
const MOVED = /^MOVED \d+ (.*):(\d+)$/;
/** The errors of a Redis that may give another answer later. */
const NOT_YET = /^(LOADING|BUSY|MASTERDOWN|NOAUTH|ERR max number of clients)/;

/**
 * Makes a Redis Cluster look like one Redis. All keys share a slot, and every client follows the
 * node that owns it. Scripts, `WAIT` and the noticing of an outage then work as on a single Redis,
 * and a URL needs no option that says which kind it is.
 */
export class ClusterMap {
  readonly #clients = new Set<Redis>();
  /** The clients whose next connection goes to the slot's owner. */
  readonly #redirected = new WeakSet<Redis>();
  #nodes: readonly NodeAddress[] = [];
  #nextNode = 0;
  #isCluster: boolean | undefined;

  /** `seeds` are the addresses that the app gave, which may outlive the nodes behind them. */
  constructor(
    private readonly prefix: string,
    private readonly seeds: readonly NodeAddress[],
    private readonly options: Pick<RedisOptions, 'natMap' | 'tls'>,
  ) {
    if (seeds.length > 1) this.#nodes = seeds;
  }

  get isCluster(): boolean {
    return this.#isCluster === true;
  }

  /** The name under which Redis stores `name`. It is known once a client has been ready. */
  key(name: string): string {
    if (this.#isCluster === undefined) throw new Error('Redis has not been reached yet.');
    const needsTag = this.#isCluster && !HAS_HASH_TAG.test(this.prefix);
    return `${needsTag ? `{${this.prefix}}` : this.prefix}:${name}`;
  }

  /** Asks a client that has just connected whether this is a Cluster, and for its nodes. */
  async learnFrom(client: Redis): Promise<void> {
    if (this.#isCluster === false) return;
    const isOneRedis = !this.#isCluster && (await this.#takesAnyKeys(client));
    const ranges = isOneRedis ? undefined : await unlessRefused(client.cluster('SLOTS'));
    const nodes = ranges?.flatMap(([, , ...owners]) =>
      owners.map(([host, port]) => this.reachable(client, { host, port })),
    );
    this.#isCluster ??= Boolean(nodes?.length);
    if (!nodes?.length) return;
    const all = [...this.seeds, ...nodes];
    this.#nodes = [...new Map(all.map((node) => [textOf(node), node])).values()];
  }

  /** Sends the client to another node whenever it loses one, since any node can name the owner. */
  guide(client: Redis): void {
    client.on('connecting', () => this.#clients.add(client));
    client.on('end', () => this.#clients.delete(client));
    client.on('close', () => {
      if (this.#redirected.delete(client) || this.#nodes.length === 0) return;
      const next = this.#nodes[this.#nextNode++ % this.#nodes.length];
      if (next) this.#aim(client, next);
    });
  }

  /** If the error names another node as the slot's owner, sends every client there. */
  follow(sender: Redis, { message }: Error): boolean {
    const [, host = '', port] = MOVED.exec(message) ?? [];
    if (!this.isCluster || port === undefined) return false;
    const owner = this.reachable(sender, { host, port: Number(port) });
    for (const client of this.#clients) {
      if (textOf(addressIn(client.options)) === textOf(owner)) continue;
      this.#aim(client, owner);
      if (client.status !== 'ready' && client.status !== 'connect') continue;
      this.#redirected.add(client);
      if (client !== sender) client.disconnect(true);
    }
    return true;
  }

  /** A Cluster may announce IP addresses, while its certificate has only the seed's name. */
  #aim(client: Redis, node: NodeAddress): void {
    const { tls } = this.options;
    const servername = this.seeds.find(({ host }) => !isIP(host))?.host;
    const asSeed: ConnectionOptions = {
      servername,
      checkServerIdentity: (name, certificate) =>
        checkServerIdentity(name, certificate) && checkServerIdentity(node.host, certificate),
    };
    Object.assign(client.options, node, {
      tls: tls && isIP(node.host) ? Object.assign(asSeed, tls) : tls,
    });
  }

  /** A Cluster refuses a command whose keys are in several slots. */
  async #takesAnyKeys(client: Redis): Promise<boolean> {
    if (HAS_HASH_TAG.test(this.prefix)) return false;
    const keys = ['a', 'b', 'c'].map((name) => `${this.prefix}:${name}`);
    return (await unlessRefused(client.exists(keys))) !== undefined;
  }

  /** A node that gives no host means the one that the client has reached it at. */
  reachable(client: Redis, { host, port }: NodeAddress): NodeAddress {
    const address = { host: host || addressIn(client.options).host, port };
    const { natMap } = this.options;
    const text = textOf(address);
    return (typeof natMap === 'function' ? natMap(text) : natMap?.[text]) ?? address;
  }
}

export function addressIn({ host = 'localhost', port = 6379 }: RedisOptions): NodeAddress {
  return { host, port };
}

/** Gives nothing if Redis refuses the command for good. */
function unlessRefused<T>(reply: Promise<T>): Promise<T | undefined> {
  return reply.catch((error: Error) => {
    if (error.name !== 'ReplyError' || NOT_YET.test(error.message)) throw error;
    return undefined;
  });
}

export function textOf({ host, port }: NodeAddress): string {
  return `${host}:${port}`;
}
