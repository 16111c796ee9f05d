import { directStream, type Exchange } from '../../call/exchange.js';
import type { Negotiated } from '../../call/call.js';
import { type MethodResult, resultJson } from '../../call/plan.js';
import type { Method, Runtime } from '../../methods/runtime.js';
import { findLogLevel, Meta, readClient } from '../../protocol/client.js';
import { ErrorCode, Refusal } from '../../protocol/errors.js';
import { isObject, quote } from '../../protocol/json.js';
import type { Message } from '../../protocol/message.js';
import {
  checkStandardHeaders,
  headerMismatch,
  headerOf,
  NAME_PARAMS,
} from '../../protocol/mirrored-headers.js';
import { findVersion, MODERN, serves, supportedVersions } from '../../protocol/versions.js';
import { type Era, type EraParts, methodsOf } from '../era.js';
import { capabilities, isServerless, serverInfo, unsupportedVersion } from '../era.js';
import { listen } from './listen.js';
import { inRounds } from './rounds.js';

/** 2026-07-28: every request stands alone. */
export function modernEra(parts: EraParts): Era {
  const { runtime, nameParams } = parts;
  return {
    hooks: {
      ...runtime.appHooks,
      nameParams,
      streamFor: (call) => directStream(call.exchange.channel),
      lacks: ({ name, declared }) =>
        new Refusal(400, `This needs a client that supports ${name}.`, {
          code: ErrorCode.MissingCapability,
          data: { requiredCapabilities: declared },
        }),
    },
    ...methodsOf('modern', parts, inRounds(runtime), {
      'server/discover': discover(parts),
      'subscriptions/listen': listen(parts),
    }),
    takeResponse() {
      const message = `In ${MODERN.id} a client sends no responses: it retries with answers.`;
      throw new Refusal(400, message);
    },
    read: (message, exchange) => negotiate(message, exchange, parts),
    encode: encoder(runtime),
  };
}

export function isModern({ params }: Message, { headers }: Exchange): boolean {
  if (namesVersion(params)) return true;
  return findVersion(headerOf(headers, 'mcp-protocol-version'))?.era === 'modern';
}

/** Only a modern client puts its version into `_meta`. */
export function namesVersion(params: unknown): boolean {
  return isObject(params) && isObject(params._meta) && params._meta[Meta.Version] !== undefined;
}

function discover(parts: EraParts): Method {
  const { options, catalog } = parts.runtime;
  const listens = Boolean(options.onListen);
  const streamed = { listChanged: listens, subscribe: listens, log: options.logging };
  return ({ exchange }, view) => ({
    run() {
      const can = isServerless(options, exchange) ? {} : streamed;
      const result = {
        supportedVersions: supportedVersions(options),
        capabilities: capabilities('modern', parts, can),
        instructions: options.instructions,
      };
      return { result, cache: view.hintForLists(...catalog.lists) };
    },
  });
}

/** The order of the checks is the one that the conformance suite expects. */
function negotiate(
  message: Message,
  { headers }: Exchange,
  { runtime: { options }, extensions, nameParams }: EraParts,
): Negotiated {
  const meta = isObject(message.params._meta) ? message.params._meta : {};
  // The specification asks nothing of a notification's `_meta` or headers.
  if (message.kind !== 'request') return { version: MODERN, client: readClient({}, {}), meta };

  const { [Meta.Version]: requested, [Meta.Capabilities]: declared } = meta;
  const { [Meta.ClientInfo]: info, [Meta.LogLevel]: level } = meta;
  if (typeof requested !== 'string') throw badMeta(Meta.Version, 'a string');
  if (!isObject(declared)) throw badMeta(Meta.Capabilities, 'an object');
  if (!isObject(info ?? {})) throw badMeta(Meta.ClientInfo, 'an object');
  const logLevel = findLogLevel(level);
  if (!logLevel && (level ?? null) !== null)
    throw badMeta(Meta.LogLevel, 'a log level, such as "info"');
  const sent = headerOf(headers, 'mcp-protocol-version');
  if (headers && sent !== requested) {
    const problem = sent && `says ${quote(sent)}, but "_meta" says ${quote(requested)}`;
    throw headerMismatch('MCP-Protocol-Version', problem || 'is missing');
  }
  const version = findVersion(requested);
  if (version?.era !== 'modern' || !serves(options, 'modern')) {
    throw unsupportedVersion(requested, options);
  }
  const client = readClient(info, declared);
  if (headers) {
    const isOmitted =
      headers['mcp-name'] === undefined &&
      extensions.some((each) => each.mayOmitName?.(message.method, client));
    checkStandardHeaders(headers, message, true, isOmitted ? NAME_PARAMS : nameParams);
  }
  return { version, client, meta, logLevel: options.logging ? logLevel : undefined };
}

function badMeta(key: string, expected: string): Refusal {
  const code = ErrorCode.InvalidParams;
  return new Refusal(400, `params._meta["${key}"] must be ${expected}.`, { code });
}

function encoder({ options, isProtected }: Runtime): Era['encode'] {
  const { ttlMs = 0, scope } = options.cache ?? {};
  const identity = { [Meta.ServerInfo]: serverInfo(options) };
  const tail = `"resultType":"complete","_meta":${JSON.stringify(identity)}}`;

  return (given: MethodResult): string => {
    const { result, cache: own } = given;
    const cache = own && {
      ttlMs: own.ttlMs ?? ttlMs,
      cacheScope: isProtected() ? 'private' : (own.scope ?? scope ?? own.defaultScope ?? 'private'),
    };
    if (typeof result !== 'string' && (result._meta ?? result.resultType)) {
      const _meta = { ...(isObject(result._meta) && result._meta), ...identity };
      return JSON.stringify({ resultType: 'complete', ...result, ...cache, _meta });
    }
    // The usual case: the fields of every result are spliced in, so a list stays serialized.
    const json = resultJson(given);
    const hint = cache ? `"ttlMs":${cache.ttlMs},"cacheScope":"${cache.cacheScope}",` : '';
    return `${json.slice(0, -1)}${json === '{}' ? '' : ','}${hint}${tail}`;
  };
}
