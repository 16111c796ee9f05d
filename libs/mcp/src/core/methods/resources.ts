import { inScope, type Permit } from '../call/binding.js';
import type { Call } from '../call/call.js';
import { tryGuards } from '../call/guards.js';
import type { ScopePolicy } from '../catalog/scope-policy.js';
import type { Limits } from '../call/limits.js';
import { clientFailure } from '../call/failure.js';
import { checkAndDropNulls } from '../protocol/content-rules.js';
import { isResourceResult, type McpResourceResult } from '../protocol/content.js';
import { invalidParams, paramsOverLimit, type McpProtocolError } from '../protocol/errors.js';
import { type JsonObject, quote } from '../protocol/json.js';
import { stringParam } from '../protocol/message.js';
import type { ResourceEntry } from '../catalog/entry.js';
import { base64Of } from '../schema/output/built-ins.js';
import { toJson } from '../schema/output/to-json.js';
import { convertedArguments, orProtocolError, planFor, runHandler } from './run-handler.js';
import type { CacheHints } from './cache-hints.js';
import type { Method } from './method.js';
import { textOf } from './tool-result.js';
import type { CatalogView } from '../catalog/view.js';

/** A resource, with what its guards will see. */
export interface ResourceUse {
  readonly uri: string;
  readonly entry: ResourceEntry;
  readonly body: JsonObject;
  readonly params: JsonObject;
  isolation?: 'one-of-many';
}

export function readResource(limits: Limits, cacheHints: CacheHints): Method {
  return (call, view) => {
    const uri = stringParam(call.message.params, 'uri');
    const use = resourceUse(view, uri, limits);
    if (!use) throw notFound(uri);
    const { entry, body } = use;

    return planFor(entry, use, (invocation) =>
      orProtocolError(call, entry.declaredAt, async () => {
        const value = await runHandler(call, limits, entry, invocation, body).catch(
          (error: unknown) => {
            const fault = clientFailure(error);
            throw fault?.status === 404 ? notFound(uri, fault.message) : error;
          },
        );
        if (value === undefined || value === null) throw notFound(uri);
        return {
          result: resourceResult(entry, uri, value),
          cache: cacheHints.forRead(view, entry),
        };
      }),
    );
  };
}

export function resourceUse(
  view: CatalogView,
  uri: string,
  limits: Limits,
): ResourceUse | undefined {
  const { uriLength } = limits;
  if (uri.length > uriLength) {
    throw paramsOverLimit(
      'uriLength',
      `The URI is longer than ${uriLength} characters (limits.uriLength).`,
    );
  }
  const found = view.catalog.findResource(uri, (entry) => view.sees(entry));
  if (!found) return undefined;
  const { value: entry, variables } = found;
  const body = convertedArguments(entry, variables, limits) ?? { ...variables };
  return { uri, entry, params: variables, body };
}

/** Asks a resource's scopes and guards for a verdict without which the request can go on. */
export async function permitFor(
  call: Call,
  { entry, body, params }: Omit<ResourceUse, 'uri'>,
  scopes: ScopePolicy,
): Promise<Permit | undefined> {
  if (scopes.refusal(call.exchange, entry.scopes)) return undefined;
  return inScope(call.scope, () => tryGuards(call, entry.binding, { body, params }));
}

export function notFound(uri: string, detail?: string): McpProtocolError {
  const reason = detail && detail !== 'Not Found' ? ` ${detail}` : '';
  return invalidParams(`Resource not found: ${quote(uri)}.${reason}`, { uri });
}

function resourceResult(entry: ResourceEntry, uri: string, value: unknown): McpResourceResult {
  const _meta = entry.contentsMeta;
  const blob = base64Of(value);
  if (blob !== undefined) {
    const mimeType = entry.mimeType ?? 'application/octet-stream';
    return { contents: [{ uri, mimeType, blob, _meta }] };
  }
  const json = toJson(value);
  if (json === undefined) throw new Error('It returned a value that is not JSON.');
  if (isResourceResult(json)) {
    checkAndDropNulls(json, 'the result');
    for (const contents of json.contents) checkAndDropNulls(contents, 'its contents');
    const defaults = { mimeType: entry.mimeType, _meta };
    return { ...json, contents: json.contents.map((contents) => ({ ...defaults, ...contents })) };
  }
  const mimeType = entry.mimeType ?? (typeof json === 'string' ? 'text/plain' : 'application/json');
  return { contents: [{ uri, mimeType, text: textOf(json), _meta }] };
}
