import type { Negotiated } from '../../call/call.js';
import type { Exchange, Session } from '../../call/exchange.js';
import { EMPTY, resultJson } from '../../call/plan.js';
import { runHook } from '../../methods/run-handler.js';
import {
  cancel,
  capabilities,
  type Era,
  type EraExtension,
  isServerless,
  methodNotFound,
  methodsOf,
  nameParamsOf,
  serverInfo,
  sharedMethods,
  unsupportedVersion,
} from '../era.js';
import { liveQuestions } from './live-questions.js';
import type { Method, MethodTable } from '../../methods/method.js';
import type { Runtime } from '../../methods/runtime.js';
import { Resumption } from './resumption.js';
import { SessionRecords } from './session-records.js';
import { type KeptCapability, Sessions } from './sessions.js';
import { requireStream } from '../open-stream.js';
import { sessionStreams, subscriptionMethods } from './session-streams.js';
import type { ToolRunner } from '../../methods/tools.js';
import type { ServerOptions } from '../../methods/options.js';
import { readClient } from '../../protocol/client.js';
import { McpToolError, Refusal } from '../../protocol/errors.js';
import { isObject } from '../../protocol/json.js';
import { readLogLevel } from '../../protocol/log-level.js';
import { isRequestId, type Message, objectParam, stringParam } from '../../protocol/message.js';
import { checkStandardHeaders, headerOf } from '../../protocol/mirrored-headers.js';
import {
  ASSUMED_LEGACY,
  findVersion,
  MODERN,
  NEWEST_LEGACY,
  serves,
} from '../../protocol/versions.js';

const UNKNOWN_CLIENT = readClient({}, Object.freeze({}));

export interface LegacyEra extends Era {
  /** HTTP's GET: the session's notification stream, or the rest of a call's. */
  readonly openStream: Method;
  /** HTTP's DELETE. */
  readonly endSession: Method;
}

/** The part of an extension that the legacy era reads. */
export interface LegacyExtension extends EraExtension {
  /** A capability of the client that its session remembers. */
  readonly sessionCapability?: KeptCapability;
}

/** 2024-11-05 to 2025-11-25: a handshake opens a session. */
export function legacyEra(
  runtime: Runtime,
  runTool: ToolRunner,
  extensions: readonly LegacyExtension[],
): LegacyEra {
  const { options } = runtime;
  const records = new SessionRecords(runtime);
  const kept = extensions.flatMap((each) => each.sessionCapability ?? []);
  const sessions = new Sessions(runtime, records, kept);
  const openNotices = sessionStreams(runtime, records);
  const { asking, takeResponse } = liveQuestions(runtime, records);
  const resumption = new Resumption(runtime);
  // With no session, nothing is known of a legacy client's capabilities.
  const since = options.serverless ? `, and protocol version ${MODERN.id}` : '';
  const own: MethodTable = {
    ...sharedMethods('legacy', runtime, runTool, asking),
    initialize: initialize(options, sessions, extensions),
    ping: () => ({ run: () => EMPTY }),
    ...subscriptionMethods(runtime, records),
    'logging/setLevel': setLogLevel(options, records),
    'notifications/canceled': cancel(runtime),
    'notifications/progress': takeProgress(options),
  };

  return {
    hooks: {
      ...runtime.appHooks,
      nameParams: nameParamsOf(extensions),
      streamFor: (call) => resumption.streamFor(call),
      lacks: ({ name }) => new McpToolError(`This needs a client that supports ${name}${since}.`),
    },
    methods: methodsOf('legacy', own, extensions),
    unknownMethod: methodNotFound(200),
    takeResponse,
    read: (message, exchange) => negotiate(message, exchange, options, sessions),
    admit: (call) => call.negotiated.session && sessions.admit(call, call.negotiated.session),
    encode: resultJson,

    openStream(call, view) {
      const session = sessionOf(call.negotiated);
      requireStream(call);
      const lastEventId = headerOf(call.exchange.headers, 'last-event-id');
      return lastEventId
        ? resumption.resume(call, session, lastEventId)
        : openNotices(call, view, session);
    },
    endSession(call) {
      const session = sessionOf(call.negotiated);
      return { run: () => records.end(call, session).then(() => EMPTY) };
    },
  };
}

function negotiate(
  message: Message,
  exchange: Exchange,
  options: ServerOptions,
  sessions: Sessions,
): Negotiated {
  const { headers, connection } = exchange;
  const { kind, method, params } = message;
  const named = headerOf(headers, 'mcp-protocol-version');
  const isHandshake = method === 'initialize';
  const isRefused = kind === 'request' && !serves(options, 'legacy');
  if (isRefused || (named !== undefined && !findVersion(named))) {
    const asked = isHandshake ? params.protocolVersion : undefined;
    const requested = named ?? (typeof asked === 'string' ? asked : ASSUMED_LEGACY.id);
    throw unsupportedVersion(requested, options);
  }
  if (headers && (kind === 'request' || kind === 'notification')) {
    checkStandardHeaders(headers, message, false);
  }
  const meta = isObject(params._meta) ? params._meta : {};
  // A handshake starts afresh, even from a client that still sends the id of a dead session.
  if (isHandshake) {
    const asked = findVersion(params.protocolVersion);
    const version = asked?.era === 'legacy' ? asked : NEWEST_LEGACY;
    return { version, client: UNKNOWN_CLIENT, meta };
  }
  // Some serverless platforms put an id of their own into this header.
  const sealed = options.serverless ? undefined : headerOf(headers, 'mcp-session-id');
  const session = sealed ? sessions.open(sealed) : connection?.session;
  const version = session?.version ?? findVersion(named) ?? ASSUMED_LEGACY;
  return { version, client: session?.client ?? UNKNOWN_CLIENT, meta, session };
}

function sessionOf({ session }: Negotiated): Session {
  if (session) return session;
  throw notAllowed();
}

export function notAllowed(): Refusal {
  const message = 'This endpoint takes POST. GET and DELETE are for a session, by Mcp-Session-Id.';
  return new Refusal(405, message, { headers: { Allow: 'POST' } });
}

function initialize(
  options: ServerOptions,
  sessions: Sessions,
  extensions: readonly EraExtension[],
): Method {
  return (call, view) => ({
    run() {
      const { params } = call.message;
      const { onSubscribe, onLogLevelSet, instructions } = options;
      if (call.exchange.inBatch) throw new Refusal(400, '"initialize" cannot be part of a batch.');
      stringParam(params, 'protocolVersion');
      const client = readClient(params.clientInfo, objectParam(params, 'capabilities'));
      const hasSession = !isServerless(options, call.exchange) && sessions.start(call, client);
      const streamed = { listChanged: true, subscribe: !!onSubscribe, log: !!onLogLevelSet };
      const result = {
        protocolVersion: call.negotiated.version.id,
        capabilities: capabilities('legacy', view.catalog, extensions, hasSession ? streamed : {}),
        serverInfo: serverInfo(options),
        instructions,
      };
      return { result };
    },
  });
}

function setLogLevel({ onLogLevelSet }: ServerOptions, records: SessionRecords): Method {
  return (call) => ({
    async run() {
      const level = readLogLevel(call.message.params.level);
      if (!onLogLevelSet) return EMPTY;
      await runHook(call, 'onLogLevelSet', () => onLogLevelSet({ level }, call.context));
      if (call.negotiated.session) await records.setLogLevel(call, call.negotiated.session, level);
      return EMPTY;
    },
  });
}

function takeProgress({ onProgress }: ServerOptions): Method {
  return (call) => ({
    async run() {
      const { progressToken, progress, total, message } = call.message.params;
      if (!onProgress || !isRequestId(progressToken) || typeof progress !== 'number') return EMPTY;
      const params = {
        progressToken,
        progress,
        ...(typeof total === 'number' && { total }),
        ...(typeof message === 'string' && { message }),
      };
      await runHook(call, 'onProgress', () => onProgress(params, call.context));
      return EMPTY;
    },
  });
}
