import type { Attributes } from '@opentelemetry/api';
import type { McpOutcome } from '../../core/call/telemetry.js';
import type { McpOperation } from '../../nest/options/telemetry.js';

/** Text is cut to this length, because a client could make an id or a URI megabytes long. */
const MAX_TEXT_LENGTH = 1024;

const TRANSPORTS: Record<McpOperation['transport'], Attributes> = {
  http: { 'network.transport': 'tcp', 'network.protocol.name': 'http' },
  stdio: { 'network.transport': 'pipe' },
  memory: {},
};

const NAME_ATTRIBUTES = new Map([
  ['tools/call', 'gen_ai.tool.name'],
  ['prompts/get', 'gen_ai.prompt.name'],
]);

const URI_METHODS = new Set(['resources/read', 'resources/subscribe', 'resources/unsubscribe']);

/** The conventions count these as the caller's mistakes, and not as the server's errors. */
const CALLER_FAULTS = new Set([-32700, -32600, -32601, -32602, -32002]);

export function spanName(operation: McpOperation): string {
  const { method, entry } = operation;
  return entry && NAME_ATTRIBUTES.has(method) ? `${method} ${entry}` : methodName(operation);
}

/**
 * The attributes for metrics. They hold only values that the server declared, so that no client can
 * add a time series.
 */
export function boundedAttributes(operation: McpOperation): Attributes {
  const { method, entry, protocolVersion, transport, httpVersion } = operation;
  const nameAttribute = NAME_ATTRIBUTES.get(method);
  return {
    'mcp.method.name': methodName(operation),
    'mcp.protocol.version': protocolVersion,
    ...TRANSPORTS[transport],
    ...(httpVersion && { 'network.protocol.version': httpVersion.replace(/^2\.0$/, '2') }),
    ...(nameAttribute && entry && { [nameAttribute]: entry }),
    ...(method === 'tools/call' && { 'gen_ai.operation.name': 'execute_tool' }),
  };
}

/** The attributes that differ for each request, and so belong on spans but not on metrics. */
export function requestAttributes(operation: McpOperation): Attributes {
  const { method, requestId, session, params, clientAddress } = operation;
  const uri = URI_METHODS.has(method) && params.uri;
  return {
    ...(requestId !== undefined && { 'jsonrpc.request.id': cut(String(requestId)) }),
    ...(session && { 'mcp.session.id': session }),
    ...(typeof uri === 'string' && { 'mcp.resource.uri': cut(uri) }),
    ...(clientAddress && { 'client.address': cut(clientAddress) }),
  };
}

/** Has `error.type` only if the operation failed. */
export function outcomeAttributes({ error, result }: McpOutcome): Attributes {
  if (error) {
    const code = String(error.code);
    const isOurs = !CALLER_FAULTS.has(error.code);
    return { 'rpc.status_code': code, ...(isOurs && { 'error.type': code }) };
  }
  return typeof result === 'object' && result.isError ? { 'error.type': 'tool_error' } : {};
}

export function cut(text: string, max = MAX_TEXT_LENGTH): string {
  // The text is copied, because a slice would keep all of it in memory until the span is exported.
  return text.length > max ? Buffer.from(text.slice(0, max)).toString() : text;
}

function methodName({ method, known }: McpOperation): string {
  return known ? method : '_OTHER';
}
