import { EventEmitter, once } from 'node:events';
import type { IncomingMessage, Server as HttpServer, ServerResponse } from 'node:http';
import { Server, type Socket } from 'node:net';
import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises';
import type { Call } from '../../core/call/call.js';
import { after, MAX_DELAY_MS } from '../../core/call/timers.js';
import type { Runtime } from '../../core/methods/runtime.js';
import { memoize } from '../../core/schema/memoize.js';
import type { Engine } from '../../core/server/engine.js';
import type { BodyReader } from './body-reader.js';
import { hasStubSocket, isClosed, LINGER_MS } from './http-channel.js';

/** Node's own time for an idle connection, by which a proxy that suits Node has let go of it. */
const IDLE_MS = 5000;
const CALM_TURN_MS = 0.2;
const CALM_WAIT_MS = 1000;
/** The part of `shutdownMs` in which answers are awaited. The rest is for the last arrivals. */
const ANSWER_SHARE = 0.9;

const PROXY_HEADERS = ['x-forwarded-for', 'x-forwarded-proto', 'x-real-ip', 'forwarded', 'via'];

/** Takes an HTTP server out of service, so that each request is either served or not accepted. */
export class Drain extends EventEmitter<{ idle: [] }> {
  /** The endpoints of one app share a drain, which lasts for the longest `drainMs` among them. */
  static readonly of = memoize((server: HttpServer) => new Drain(server));
  readonly runtimes: Runtime[] = [];
  readonly #sockets = new Set<Socket>();
  /** The open responses, each with the runtime of its endpoint. */
  readonly #responses = new Map<ServerResponse, Runtime>();
  #isBehindProxy = false;
  #stopped: Promise<void> | undefined;
  #lastResponse: Promise<void> | undefined;

  private constructor(private readonly server: HttpServer) {
    super();
    server.on('connection', (socket: Socket) => {
      this.#sockets.add(socket.once('close', () => this.#sockets.delete(socket)));
    });
  }

  /** Follows a request to an endpoint, from its arrival until its response has been sent. */
  track(response: ServerResponse, runtime: Runtime): void {
    if (this.#responses.has(response) || isClosed(response)) return;
    const { headers } = response.req;
    this.#isBehindProxy ||= PROXY_HEADERS.some((name) => headers[name] !== undefined);
    this.#responses.set(response, runtime);
    ensureClose(response);
    response.on('close', () => {
      this.#responses.delete(response);
      if (this.#responses.size === 0 && this.#stopped) this.emit('idle');
    });
  }

  /** Closes one endpoint. The first to close also stops the server. */
  async close(engine: Engine, bodies: BodyReader): Promise<void> {
    if (this.server.listening) this.#stopped ??= this.#stop();
    await this.#stopped;
    await engine.close(this.#lastResponse);
    bodies.close();
    // The last responses are waited for, so that the server finds its sockets idle.
    const isOwn = (each: ServerResponse): boolean => this.#responses.get(each) === engine.runtime;
    const open = [...this.#responses.keys()].filter(isOwn);
    const deadline = after(LINGER_MS, () => open.forEach((response) => response.destroy()));
    await Promise.allSettled(open.map((response) => once(response, 'close')));
    clearTimeout(deadline);
    this.#closeIdleConnections();
  }

  /**
   * Serves as usual for `drainMs`, in which a balancer sees that the process is not ready. Then it
   * stops listening, so that a proxy which polls nothing turns to another replica too. Each open
   * connection closes after its next response.
   */
  async #stop(): Promise<void> {
    const drainMs = Math.max(...this.runtimes.map(({ limits }) => limits.drainMs));
    if (drainMs > 0) await sleep(Math.min(drainMs, MAX_DELAY_MS));
    const closed = once(this.server, 'close').catch(() => {});
    const answers = this.runtimes.flatMap(awaitedAnswers);
    const stopped = Promise.all(answers).then(() => closeListener(this.server));
    this.#lastResponse = stopped.then(async () => {
      if (this.#responses.size > 0) await once(this, 'idle');
      // A proxy can't repeat a POST whose connection was cut, so it gets to close its own first.
      if (this.#isBehindProxy || drainMs > 0) {
        await Promise.race([closed, sleep(IDLE_MS, undefined, { ref: false })]);
      }
      while (this.#responses.size > 0) await once(this, 'idle');
      this.#closeIdleConnections();
    });
    // Streams end only after this, so that their clients come back to another replica.
    if (answers.length === 0) await stopped;
  }

  /** `fetch` opens a spare socket that never sends a byte, which Node does not count as idle. */
  #closeIdleConnections(): void {
    this.server.closeIdleConnections?.();
    for (const socket of this.#sockets) if (socket.bytesRead === 0) socket.destroy();
  }
}

/**
 * Whatever a request holds is released on `close`. Node emits none on a stub socket, and none for a
 * pipelined response whose socket closes while it waits behind another.
 */
function ensureClose(response: ServerResponse): void {
  if (hasStubSocket(response)) response.once('finish', () => response.emit('close'));
  if (response.socket) return;
  const close = (): boolean => response.destroy().emit('close');
  const socket = response.req.socket.setMaxListeners(0).on('close', close);
  response.once('socket', () => socket.off('close', close));
}

async function closeListener(server: HttpServer): Promise<void> {
  await waitForAcceptLull(server);
  server.prependListener('request', (request: IncomingMessage, response: ServerResponse) => {
    if (request.httpVersionMajor === 1) response.setHeader('Connection', 'close');
  });
  // HTTP's own `close` also cuts idle connections, on which a request may be on its way.
  Server.prototype.close.call(server);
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
