import type {
  McpProgress,
  McpRoot,
  McpSampleParams,
  McpSampleResult,
} from '../../core/protocol/input.js';
import { isObject, type JsonObject, type MaybePromise } from '../../core/protocol/json.js';
import type { McpLogLevel } from '../../core/protocol/log-level.js';
import type { McpPrincipal } from '../../core/protocol/principal.js';
import type { McpEra } from '../../core/protocol/versions.js';
import { TASKS_EXTENSION } from '../../extensions/tasks/wire.js';
import type { Elicitation, InputRequest } from '../client/request.js';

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

/** Options of one request of a test client. */
export interface McpTestCallOptions {
  /**
   * Cancels the call in the way of the client's era. The promise rejects with the signal's reason.
   */
  signal?: AbortSignal;
  /** Receives what `ctx.progress` reports, also in a task. */
  onProgress?: (progress: McpProgress) => unknown;
  /** Goes into the request's `_meta`. */
  meta?: Readonly<JsonObject>;
}

export function principalOf(given: Partial<McpPrincipal> | undefined): McpPrincipal | undefined {
  return given && { subject: 'test', scopes: [], ...given };
}

export function capabilitiesOf(options: McpTestClientOptions, era: McpEra): JsonObject {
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

export async function answer(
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
