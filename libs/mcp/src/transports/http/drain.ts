import { EventEmitter, once } from 'node:events';
import type { IncomingMessage, Server as HttpServer, ServerResponse } from 'node:http';
import { Server, type Socket } from 'node:net';
import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises';
import type { Call } from '../../core/call/call.js';
import { MAX_DELAY_MS } from '../../core/call/timers.js';
import type { Runtime } from '../../core/methods/runtime.js';

/** Node's own time for an idle connection, by which a proxy that suits Node has let go of it. */
const IDLE_MS = 5000;
const CALM_TURN_MS = 0.2;
const CALM_WAIT_MS = 1000;
/** The part of `shutdownMs` in which answers are awaited. The rest is for the last arrivals. */
const ANSWER_SHARE = 0.9;

const PROXY_HEADERS = ['x-forwarded-for', 'x-forwarded-proto', 'x-real-ip', 'forwarded', 'via'];

const drains = new WeakMap<HttpServer, Drain>();

/** Takes an HTTP server out of service, so that each request is either served or not accepted. */
export class Drain extends EventEmitter<{ idle: [] }> {
  readonly #sockets = new Set<Socket>();
  readonly #runtimes: Runtime[] = [];
  #requests = 0;
  #isBehindProxy = false;
  #stopped: Promise<{ lastResponse: Promise<void> }> | undefined;

  /** The endpoints of one app share a drain, which lasts for the longest `drainMs` among them. */
  static of(server: HttpServer, runtime: Runtime): Drain {
    const drain = drains.get(server) ?? new Drain(server);
    drains.set(server, drain);
    drain.#runtimes.push(runtime);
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

  get #drainMs(): number {
    return Math.max(...this.#runtimes.map(({ limits }) => limits.drainMs));
  }

  async #stop(): Promise<{ lastResponse: Promise<void> }> {
    if (this.#drainMs > 0) await sleep(Math.min(this.#drainMs, MAX_DELAY_MS));
    const answers = this.#runtimes.flatMap(awaitedAnswers);
    const closing = Promise.all(answers).then(() => this.#closeListener());
    // Streams end only after this, so that their clients come back to another replica.
    if (answers.length === 0) await closing;
    return { lastResponse: closing.then(({ closed }) => this.#lastResponse(closed)) };
  }

  async #closeListener(): Promise<{ closed: Promise<unknown> }> {
    const { server } = this;
    await waitForAcceptLull(server);
    server.prependListener('request', (request: IncomingMessage, response: ServerResponse) => {
      if (request.httpVersionMajor === 1) response.setHeader('Connection', 'close');
    });
    const closed = once(server, 'close').catch(() => {});
    // HTTP's own `close` also cuts idle connections, on which a request may be on its way.
    Server.prototype.close.call(server);
    return { closed };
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
 * A legacy client may answer a call's question on a new connection. Unless another replica can relay
 * that answer, the server listens on until such calls have ended.
 */
function awaitedAnswers({ calls, store, limits }: Runtime): Promise<unknown>[] {
  const mayAsk = ({ message, negotiated: { session } }: Call): boolean =>
    message.kind === 'request' &&
    ['elicitation', 'sampling', 'roots'].some((name) => session?.client.capabilities[name]);
  const outcomes = store.backplane.shared ? [] : calls.outcomesOf(mayAsk);
  if (outcomes.length === 0) return [];
  const ms = Math.min(limits.shutdownMs * ANSWER_SHARE, MAX_DELAY_MS);
  return [Promise.race([Promise.allSettled(outcomes), sleep(ms, undefined, { ref: false })])];
}

/**
 * The system resets connections that it has accepted and Node has not yet taken, and a proxy can't
 * repeat a POST that it has sent on one. After a short turn that took none, there are likely none.
 */
async function waitForAcceptLull(server: HttpServer): Promise<void> {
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
