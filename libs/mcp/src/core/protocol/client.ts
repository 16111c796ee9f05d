import { invalidParams } from './errors.js';
import { isObject, isStringArray, type JsonObject } from './json.js';

/** The reserved keys of `_meta`. */
export const Meta = {
  Version: 'io.modelcontextprotocol/protocolVersion',
  ClientInfo: 'io.modelcontextprotocol/clientInfo',
  Capabilities: 'io.modelcontextprotocol/clientCapabilities',
  LogLevel: 'io.modelcontextprotocol/logLevel',
  ServerInfo: 'io.modelcontextprotocol/serverInfo',
  SubscriptionId: 'io.modelcontextprotocol/subscriptionId',
} as const;

/** What a client says of itself. None of it is verified. */
export interface McpClient {
  readonly name?: string;
  readonly version?: string;
  /** In the legacy era it holds only the capabilities that the server relies on. */
  readonly capabilities: Readonly<JsonObject>;
}

export function readClient(info: unknown, capabilities: JsonObject): McpClient {
  const { name, version } = isObject(info) ? info : {};
  return {
    name: typeof name === 'string' ? name : undefined,
    version: typeof version === 'string' ? version : undefined,
    capabilities,
  };
}

/** Something that a client may support. */
export interface Capability {
  /** What an error calls it. */
  readonly name: string;
  /** The part of a client's capabilities that declares it. */
  readonly declared: JsonObject;
}

/** The capabilities that the core relies on. */
export const CAPABILITIES = {
  formElicitation: { name: 'form elicitation', declared: { elicitation: { form: {} } } },
  urlElicitation: { name: 'URL elicitation', declared: { elicitation: { url: {} } } },
  sampling: { name: 'sampling', declared: { sampling: {} } },
  samplingTools: { name: 'sampling with tools', declared: { sampling: { tools: {} } } },
  samplingContext: { name: 'sampling with context', declared: { sampling: { context: {} } } },
  roots: { name: 'roots', declared: { roots: {} } },
} as const satisfies Record<string, Capability>;

export function supports({ capabilities }: McpClient, capability: Capability): boolean {
  const { elicitation } = capabilities;
  // An elicitation capability that names no mode dates from when forms were the only one.
  if (capability === CAPABILITIES.formElicitation && isObject(elicitation) && !elicitation.url)
    return true;
  return contains(capabilities, capability.declared);
}

function contains(declared: unknown, needed: unknown): boolean {
  if (isStringArray(needed)) {
    return isStringArray(declared) && needed.every((item) => declared.includes(item));
  }
  return (
    isObject(declared) &&
    isObject(needed) &&
    Object.keys(needed).every((key) => contains(declared[key], needed[key]))
  );
}

const LOG_LEVELS = [
  'debug',
  'info',
  'notice',
  'warning',
  'error',
  'critical',
  'alert',
  'emergency',
] as const;

/** The severities of RFC 5424. */
export type McpLogLevel = (typeof LOG_LEVELS)[number];

export function findLogLevel(value: unknown): McpLogLevel | undefined {
  return LOG_LEVELS.find((known) => known === value);
}

export function readLogLevel(value: unknown): McpLogLevel {
  const level = findLogLevel(value);
  if (!level) throw invalidParams(`A log level is one of ${LOG_LEVELS.join(', ')}.`);
  return level;
}

export function reaches(level: McpLogLevel, threshold: McpLogLevel): boolean {
  return LOG_LEVELS.indexOf(level) >= LOG_LEVELS.indexOf(threshold);
}
