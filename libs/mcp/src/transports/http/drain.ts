import { EventEmitter, once } from 'node:events';
import type { IncomingMessage, Server as HttpServer, ServerResponse } from 'node:http';
import { Server, type Socket } from 'node:net';
import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises';
import { MAX_DELAY_MS } from '../../core/call/timers.js';

/** Node's own time for an idle connection, by which a proxy that suits Node has let go of it. */
const IDLE_MS = 5000;
const CALM_TURN_MS = 0.2;
const CALM_WAIT_MS = 1000;

const PROXY_HEADERS = ['x-forwarded-for', 'x-forwarded-proto', 'x-real-ip', 'forwarded', 'via'];

const drains = new WeakMap<HttpServer, Drain>();

/** Takes an HTTP server out of service, so that each request is either served or not accepted. */
export class Drain extends EventEmitter<{ idle: [] }> {
  readonly #sockets = new Set<Socket>();
  #requests = 0;
  #drainMs = 0;
  #isBehindProxy = false;
  #stopped: Promise<{ lastResponse: Promise<void> }> | undefined;

  /** The endpoints of one app share a drain, which lasts for the longest `drainMs` among them. */
  static of(server: HttpServer, drainMs: number): Drain {
    const drain = drains.get(server) ?? new Drain(server);
    drains.set(server, drain);
    drain.#drainMs = Math.max(drain.#drainMs, drainMs);
    return drain;
  }

  private constructor(private readonly server: HttpServer) {
    super();
    server.on('connection', (socket: Socket) => {
      this.#sockets.add(socket.once('close', () => this.#sockets.delete(socket)));
    });
  }

  /** Counts a request to an endpoint, from its arrival until its response has been sent. */
  track({ headers }: IncomingMessage, response: ServerResponse): void {
    if (response.destroyed) return;
    this.#isBehindProxy ||= PROXY_HEADERS.some((name) => headers[name] !== undefined);
    this.#requests++;
    response.once('close', this.#onResponse);
  }

  /**
   * Serves as usual for `drainMs`, in which a balancer sees that the process is not ready. Then it
   * stops listening, so that a proxy which polls nothing turns to another replica too. Each open
   * connection closes after its next response. Gives nothing if the server never listened.
   */
  stopListening(): Promise<{ lastResponse: Promise<void> }> | undefined {
    if (this.server.listening) this.#stopped ??= this.#stop();
    return this.#stopped;
  }

  /** `fetch` opens a spare socket that never sends a byte, which Node does not count as idle. */
  closeIdleConnections(): void {
    this.server.closeIdleConnections?.();
    for (const socket of this.#sockets) if (socket.bytesRead === 0) socket.destroy();
  }

  readonly #onResponse = (): void => {
    if (--this.#requests === 0 && this.#stopped) this.emit('idle');
  };

  async #stop(): Promise<{ lastResponse: Promise<void> }> {
    const { server } = this;
    if (this.#drainMs > 0) await sleep(Math.min(this.#drainMs, MAX_DELAY_MS));
    await calmMoment(server);
    server.prependListener('request', (request: IncomingMessage, response: ServerResponse) => {
      if (request.httpVersionMajor === 1) response.setHeader('Connection', 'close');
    });
    const closed = once(server, 'close').catch(() => {});
    // HTTP's own `close` also cuts idle connections, on which a request may be on its way.
    Server.prototype.close.call(server);
    return { lastResponse: this.#lastResponse(closed) };
  }

  async #lastResponse(closed: Promise<unknown>): Promise<void> {
    if (this.#requests > 0) await once(this, 'idle');
    // A proxy can't repeat a POST whose connection was cut, so it gets to close its own first.
    if (this.#isBehindProxy || this.#drainMs > 0) {
      await Promise.race([closed, sleep(IDLE_MS, undefined, { ref: false })]);
    }
    while (this.#requests > 0) await once(this, 'idle');
    this.closeIdleConnections();
  }
}

/**
 * The system resets connections that it has accepted and Node has not yet taken, and a proxy can't
 * repeat a POST that it has sent on one. After a short turn that took none, there are likely none.
 */
async function calmMoment(server: HttpServer): Promise<void> {
  let isCalm = false;
  const disturb = (): void => void (isCalm = false);
  server.on('connection', disturb);
  await nextTurn();
  for (const end = performance.now() + CALM_WAIT_MS; !isCalm && performance.now() < end;) {
    const start = performance.now();
    isCalm = true;
    await nextTurn();
    if (performance.now() - start > CALM_TURN_MS) isCalm = false;
  }
  server.off('connection', disturb);
}
