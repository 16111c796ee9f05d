import type { Call, Negotiated } from '../../call/call.js';
import type { Exchange } from '../../call/exchange.js';
import { EMPTY, resultJson } from '../../call/plan.js';
import { runHook } from '../../methods/run-handler.js';
import { action, type Era, type EraParts, methodsOf } from '../era.js';
import { capabilities, isServerless, serverInfo, unsupportedVersion } from '../era.js';
import { liveQuestions } from './live-questions.js';
import type { Method, ServerOptions } from '../../methods/runtime.js';
import { Resumption } from './resumption.js';
import { SessionIds, Sessions } from './sessions.js';
import { requireStream } from '../open-stream.js';
import { sessionStreams, subscriptionMethods } from './session-streams.js';
import { readClient, readLogLevel } from '../../protocol/client.js';
import { McpToolError, Refusal } from '../../protocol/errors.js';
import { isObject } from '../../protocol/json.js';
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

/** 2024-11-05 to 2025-11-25: a handshake opens a session. */
export function legacyEra(parts: EraParts): LegacyEra {
  const { runtime, extensions } = parts;
  const { options } = runtime;
  const sessions = new Sessions(runtime);
  const ids = new SessionIds(runtime, extensions);
  const openNotices = sessionStreams(runtime, sessions);
  const { withInput, takeResponse } = liveQuestions(runtime, sessions);
  const resumption = new Resumption(runtime);
  // With no session, nothing is known of a legacy client's capabilities.
  const since = options.serverless ? `, and protocol version ${MODERN.id}` : '';

  return {
    hooks: {
      ...runtime.appHooks,
      nameParams: parts.nameParams,
      streamFor: (call) => resumption.streamFor(call),
      lacks: ({ name }) => new McpToolError(`This needs a client that supports ${name}${since}.`),
    },
    ...methodsOf('legacy', parts, withInput, {
      initialize: initialize(parts, ids),
      ping: () => ({ run: () => EMPTY }),
      ...subscriptionMethods(runtime, sessions),
      'logging/setLevel': setLogLevel(options, sessions),
      'notifications/progress': action((call) => takeProgress(call, options)),
    }),
    takeResponse,
    read: (message, exchange) => negotiate(message, exchange, options, ids),
    admit: (call) => call.negotiated.session && sessions.admit(call, call.negotiated.session),
    encode: resultJson,

    openStream(call, view) {
      const { session } = call.negotiated;
      if (!session) throw notAllowed();
      requireStream(call);
      const lastEventId = headerOf(call.exchange.headers, 'last-event-id');
      return lastEventId
        ? resumption.resume(call, session, lastEventId)
        : openNotices(call, view, session);
    },
    endSession: action((call) => {
      if (!call.negotiated.session) throw notAllowed();
      return sessions.end(call, call.negotiated.session);
    }),
  };
}

function negotiate(
  message: Message,
  exchange: Exchange,
  options: ServerOptions,
  ids: SessionIds,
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
  const session = sealed ? ids.open(sealed) : connection?.session;
  const version = session?.version ?? findVersion(named) ?? ASSUMED_LEGACY;
  return { version, client: session?.client ?? UNKNOWN_CLIENT, meta, session };
}

export function notAllowed(): Refusal {
  const message = 'This endpoint takes POST. GET and DELETE are for a session, by Mcp-Session-Id.';
  return new Refusal(405, message, { headers: { Allow: 'POST' } });
}

function initialize(parts: EraParts, ids: SessionIds): Method {
  const { options } = parts.runtime;
  return (call) => ({
    run() {
      const { params } = call.message;
      const { onSubscribe, onLogLevelSet, instructions } = options;
      if (call.exchange.inBatch) throw new Refusal(400, '"initialize" cannot be part of a batch.');
      stringParam(params, 'protocolVersion');
      const client = readClient(params.clientInfo, objectParam(params, 'capabilities'));
      const hasSession = !isServerless(options, call.exchange) && ids.issue(call, client);
      const streamed = { listChanged: true, subscribe: !!onSubscribe, log: !!onLogLevelSet };
      const result = {
        protocolVersion: call.negotiated.version.id,
        capabilities: capabilities('legacy', parts, hasSession ? streamed : {}),
        serverInfo: serverInfo(options),
        instructions,
      };
      return { result };
    },
  });
}

function setLogLevel({ onLogLevelSet }: ServerOptions, sessions: Sessions): Method {
  return action(async (call) => {
    const level = readLogLevel(call.message.params.level);
    if (!onLogLevelSet) return;
    if (onLogLevelSet !== true)
      await runHook(call, 'onLogLevelSet', () => onLogLevelSet({ level }, call.context));
    if (call.negotiated.session) await sessions.setLogLevel(call, call.negotiated.session, level);
  });
}

async function takeProgress(call: Call, { onProgress }: ServerOptions): Promise<void> {
  const { progressToken, progress, total, message } = call.message.params;
  if (!onProgress || !isRequestId(progressToken) || typeof progress !== 'number') return;
  const params = {
    progressToken,
    progress,
    ...(typeof total === 'number' && { total }),
    ...(typeof message === 'string' && { message }),
  };
  await runHook(call, 'onProgress', () => onProgress(params, call.context));
}
