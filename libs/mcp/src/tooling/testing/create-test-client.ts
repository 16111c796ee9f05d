import type { INestApplication, INestApplicationContext } from '@nestjs/common';
import { ModulesContainer } from '@nestjs/core';
import { createServer, type IncomingMessage, request as httpRequest, type Server } from 'node:http';
import { type Duplex, duplexPair } from 'node:stream';
import { testCallers } from '../../auth/bearer.guard.js';
import { type Exchange, standInRequest, userOf } from '../../core/call/exchange.js';
import type { McpRoot, McpSampleParams, McpSampleResult } from '../../core/protocol/input.js';
import { isObject, type JsonObject, type MaybePromise } from '../../core/protocol/json.js';
import type { McpLogLevel } from '../../core/protocol/client.js';
import { parseJson } from '../../core/protocol/parse-json.js';
import type { McpPrincipal } from '../../core/protocol/principal.js';
import * as is from '../../core/protocol/rules.js';
import { type McpEra, serves } from '../../core/protocol/versions.js';
import type { Engine } from '../../core/server/engine.js';
import { MemoryChannel } from '../../core/server/memory-channel.js';
import { TASKS_EXTENSION } from '../../extensions/tasks/wire.js';
import { serverWithId } from '../../nest/lifecycle/several-servers.js';
import { McpServer, type Owner } from '../../nest/mcp-server.js';
import { readBody, type Transport } from '../client/client.js';
import { LegacyClient, ModernClient } from '../client/eras.js';
import type { Elicitation, InputRequest } from '../client/messages.js';
import { McpTestClient } from './test-client.js';

export const CLIENT_INFO = { name: 'nest-mcp-server test client', version: '1.0.0' };

/** Options of `createTestClient`. The client declares the capabilities that it has answers for. */
export interface McpTestClientOptions {
  /** Default: `'modern'`, unless the server serves only the legacy era. */
  era?: McpEra;
  /** The caller, taken as verified: by default the subject `'test'` with no scopes. */
  principal?: Partial<McpPrincipal>;
  /** Sent with every request. */
  headers?: Readonly<Record<string, string>>;
  /** The `id` of the server, in a module or an app that has several. */
  id?: string;
  /** For an `INestApplication`: where to send requests. Default: the endpoint's path. */
  path?: string;
  /** Answers `ctx.elicit`, for forms and URLs. */
  onElicit?: (
    question: Elicitation,
  ) => MaybePromise<{ action: 'accept' | 'decline' | 'cancel'; content?: object }>;
  /** Answers `ctx.sample`. A string is the model's text. */
  onSample?: (params: McpSampleParams) => MaybePromise<McpSampleResult | string>;
  /** Answers `ctx.roots`. */
  roots?: readonly McpRoot[];
  /** Gets what `ctx.log` sends. */
  onLog?: (message: { level: McpLogLevel; data: unknown }) => unknown;
  /** The least level that `onLog` gets. Default: `'debug'`. */
  logLevel?: McpLogLevel;
  /** Whether a modern client takes tasks. Default: `true`. */
  tasks?: boolean;
  /** Overrides the derived capabilities, such as `{ elicitation: { form: {} } }` for forms only. */
  capabilities?: Readonly<JsonObject>;
}

const RULES: is.OptionRules<McpTestClientOptions> = {
  era: is.oneOf('legacy', 'modern'),
  principal: is.object,
  headers: is.recordOf(is.text),
  id: is.name,
  path: is.name,
  onElicit: is.callback,
  onSample: is.callback,
  roots: is.listOf(is.object),
  onLog: is.callback,
  logLevel: is.name,
  tasks: is.flag,
  capabilities: is.object,
};

/**
 * A client for tests, which needs no port. Its requests pass the same guards, scopes and validation
 * as a real client's. Given the `INestApplication`, they also pass its middleware, and the verifier
 * unless there is a `principal`. A testing module or an app is initialized if it is not yet.
 */
export async function createTestClient(
  target: McpServer | INestApplicationContext | INestApplication,
  options: McpTestClientOptions = {},
): Promise<McpTestClient> {
  is.withErrorPrefix('createTestClient', () => is.checkOptions(options, RULES));
  if (!(target instanceof McpServer) && typeof target?.get !== 'function') {
    throw new TypeError(
      'createTestClient takes an McpServer, a compiled testing module or an INestApplication. Is an "await" missing?',
    );
  }
  const owner: Owner =
    target instanceof McpServer
      ? target.owner
      : serverWithId(target.get(ModulesContainer), options.id).host.instance;
  const app = 'getHttpServer' in target ? target : undefined;
  // A testing module is not initialized if its server has booted: an app that was made from it has
  // then run the hooks, though the module doesn't know that.
  if ('init' in target && (app || !owner.engine)) await target.init();
  const engine = await owner.ready();
  const principal = principalOf(options.principal);
  const transport = app
    ? await httpTransport(app, options.path ?? owner.http.path, principal)
    : memoryTransport(engine, principal);
  const { catalog, options: served } = engine.runtime;
  const era = options.era ?? (serves(served, 'modern') ? 'modern' : 'legacy');
  const { onLog, logLevel = 'debug' } = options;
  const client = new (era === 'legacy' ? LegacyClient : ModernClient)({
    // Both transports ignore the case of a header's name, and take the later of two.
    transport: (request) =>
      transport({ ...request, headers: { ...request.headers, ...options.headers } }),
    info: CLIENT_INFO,
    capabilities: capabilitiesOf(options, era),
    answer: (request) => answer(request, options),
    onLog,
    logLevel: onLog && logLevel,
    // A `tools/list` would give the schemas too, but guards would count it.
    schemaOf(method, name) {
      if (method === 'tools/call') return catalog.tools.get(name)?.input?.json;
      const events = catalog.lists.flatMap((list) => list.where(({ kind }) => kind === 'event'));
      return events.find(({ key }) => key === name)?.input?.json;
    },
  });
  return new McpTestClient(era, client);
}

export function principalOf(given: Partial<McpPrincipal> | undefined): McpPrincipal | undefined {
  return given && { subject: 'test', scopes: [], ...given };
}

function capabilitiesOf(options: McpTestClientOptions, era: McpEra): JsonObject {
  const { onElicit, onSample, roots, tasks = true, capabilities } = options;
  const given = isObject(capabilities?.extensions) ? capabilities.extensions : undefined;
  return {
    ...(onElicit && { elicitation: { form: {}, url: {} } }),
    ...(onSample && { sampling: { tools: {}, context: {} } }),
    ...(roots && { roots: {} }),
    ...capabilities,
    ...(tasks && era === 'modern' && { extensions: { [TASKS_EXTENSION]: {}, ...given } }),
  };
}

async function answer(
  { method, params }: InputRequest,
  { onElicit, onSample, roots }: McpTestClientOptions,
): Promise<object> {
  if (method === 'elicitation/create' && onElicit) return onElicit(params);
  if (method === 'sampling/createMessage' && onSample) return sampleOf(await onSample(params));
  if (method === 'roots/list' && roots) return { roots };
  throw new Error(
    `The server sent ${method}. Give the test client "onElicit", "onSample" or "roots".`,
  );
}

export function sampleOf<Other>(given: string | Other): McpSampleResult | Other {
  if (typeof given !== 'string') return given;
  return { role: 'assistant', model: 'test', content: { type: 'text', text: given } };
}

/** Sends requests straight to the engine, bypassing the app's middleware and the verifier. */
function memoryTransport(engine: Engine, principal: McpPrincipal | undefined): Transport {
  return async ({ verb, headers: sent, body = '', signal, onOpen, onStreamEvent }) => {
    // Events are delivered in a microtask, so that, as over a network, the client's callbacks never
    // run in the middle of a handler's statement.
    const channel = new MemoryChannel(
      (event) => void Promise.resolve(event).then(onStreamEvent),
      () => void Promise.resolve().then(onOpen),
    );
    const request = standInRequest(sent, userOf(principal));
    const { headers } = request;
    const exchange: Exchange = { transport: 'memory', channel, principal, request, headers };
    const serve = async (): ReturnType<Engine['receive']> => {
      if (verb === 'GET') return engine.openStream(exchange);
      if (verb === 'DELETE') return engine.endSession(exchange);
      const { depth, values } = engine.runtime.limits;
      return engine.receive(parseJson(body, depth, values), exchange);
    };
    const drop = (): void => channel.drop();
    signal?.addEventListener('abort', drop);
    const { status, text } = await serve().catch((error: unknown) =>
      engine.errorReply(error, exchange),
    );
    signal?.removeEventListener('abort', drop);
    return { status, text, headers: channel.headers };
  };
}

/** Sends real HTTP through the app's middleware, over a pair of streams in place of a port. */
async function httpTransport(
  app: INestApplication<Server>,
  path: string | undefined,
  principal?: McpPrincipal,
): Promise<Transport> {
  if (path === undefined || path.includes('/:')) {
    throw new Error(`createTestClient: give "path", with the parameters of ${path} filled in.`);
  }
  const adapter = app.getHttpAdapter();
  if (adapter.getType() === 'fastify') await adapter.getInstance().ready();
  const appServer = app.getHttpServer();
  // A plain server parses the requests, because the app's own server may expect TLS.
  const server = createServer((request, response) => appServer.emit('request', request, response));

  return async (request) => {
    const { verb, headers, body, signal } = request;
    const [near, far] = socketPair();
    const closed = new Promise((resolve) => far.once('close', resolve));
    if (principal) testCallers.set(far, principal);
    server.emit('connection', far);
    try {
      const options = { method: verb, path, headers: { host: 'localhost', ...headers }, signal };
      const response = await new Promise<IncomingMessage>((resolve, reject) => {
        httpRequest({ ...options, createConnection: () => near }, resolve)
          .on('error', reject)
          .end(body);
      });
      const type = response.headers['content-type'];
      const text = await readBody(type, response.setEncoding('utf8'), request);
      return { status: response.statusCode ?? 0, headers: response.headers, text };
    } finally {
      near.destroy();
      await closed;
    }
  };
}

function socketPair(): [Duplex, Duplex] {
  const [near, far] = duplexPair();
  near.once('close', () => far.destroy());
  // The client's side is ended, not destroyed, so that it can still read what the server wrote.
  far.once('close', () => near.readableEnded || near.destroyed || near.push(null));
  // Middleware expects a socket to have these members.
  const socket = { remoteAddress: '127.0.0.1', remoteFamily: 'IPv4' };
  const same = (): Duplex => far;
  return [
    near,
    Object.assign(far, socket, { setTimeout: same, setNoDelay: same, setKeepAlive: same }),
  ];
}
