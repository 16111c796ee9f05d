import type {
  McpContent,
  McpPromptResult,
  McpResourceInfo,
  McpResourceResult,
  McpToolResult,
} from '../../core/protocol/content.js';
import { Meta } from '../../core/protocol/client.js';
import type { McpListenFilter } from '../../nest/options/module-options.js';
import type { JsonObject } from '../../core/protocol/json.js';
import type { McpEra } from '../../core/protocol/versions.js';
import { type Client, type McpTestCallOptions, McpTestError } from '../client/client.js';
import type { McpTestEvent, TaskState } from '../client/messages.js';
import { callTool, followTask, openStream, subscribe, type ToolEnd } from '../client/streams.js';

const POLL_MS = 20;

type Listed<Fields> = JsonObject & { name: string; title?: string; description?: string } & Fields;

/** `text` joins the result's text, a line for each block. It is not enumerable, so `toEqual` skips it. */
type WithText<Result> = Result & { readonly text: string };

/** A change notice, such as `notifications/resources/updated` with its `uri`. */
export interface McpTestNotice {
  method: string;
  params: JsonObject;
}

/** An open subscription of a test client. Notices wait in it until they are asked for. */
export interface McpTestListener {
  /** What the server agreed to send. */
  readonly filter: McpListenFilter;
  /** The next notice, or `undefined` once the subscription has ended. */
  next(): Promise<McpTestNotice | undefined>;
  close(): Promise<void>;
}

/** A test client's subscription to an event. Events wait in it until they are asked for. */
export interface McpTestSubscription {
  /**
   * The next event, or `undefined` once the subscription has ended. Rejects if the event's method
   * failed, or the server terminated the subscription.
   */
  next(): Promise<McpTestEvent | undefined>;
  close(): Promise<void>;
}

/** A task that a test client has started. */
export interface McpTestTask {
  readonly id: string;
  /** Its state at this moment. */
  get(): Promise<TaskState>;
  cancel(): Promise<void>;
  /** Answers its questions and waits for its result. Rejects if it fails or is cancelled. */
  result(): Promise<WithText<McpToolResult>>;
}

/**
 * A client with no port. A refusal or a JSON-RPC error rejects with an `McpTestError`; a tool that
 * fails resolves with `isError`.
 */
export class McpTestClient {
  readonly era: McpEra;
  readonly #client: Client;

  /** @internal */
  constructor(era: McpEra, client: Client) {
    this.era = era;
    this.#client = client;
  }

  /** The tools of every page. */
  listTools(): Promise<Listed<{ inputSchema: JsonObject; outputSchema?: JsonObject }>[]> {
    return this.#client.list('tools/list', 'tools');
  }

  /** The resources of every page. */
  listResources(): Promise<McpResourceInfo[]> {
    return this.#client.list('resources/list', 'resources');
  }

  /** The resource templates of every page. */
  listResourceTemplates(): Promise<Listed<{ uriTemplate: string }>[]> {
    return this.#client.list('resources/templates/list', 'resourceTemplates');
  }

  /** The prompts of every page. */
  listPrompts(): Promise<Listed<{ arguments?: Listed<{ required?: boolean }>[] }>[]> {
    return this.#client.list('prompts/list', 'prompts');
  }

  /** The events of every page. */
  listEvents(): Promise<
    Listed<{ delivery: string[]; inputSchema: JsonObject; payloadSchema: JsonObject }>[]
  > {
    return this.#client.list('events/list', 'events');
  }

  /** Calls a tool, answers its questions, and waits for it if it goes on as a task. */
  async callTool(
    name: string,
    args: object = {},
    options: McpTestCallOptions = {},
  ): Promise<WithText<McpToolResult>> {
    return toolResultOf(await callTool(this.#client, { name, arguments: args }, options));
  }

  /** Calls a tool that runs as a task, and gives the task without waiting for it. */
  async startTask(
    name: string,
    args: object = {},
    options: McpTestCallOptions = {},
  ): Promise<McpTestTask> {
    if (this.era === 'legacy') throw new Error('Only a client of the modern era gets tasks.');
    const client = this.#client;
    const end = await client.call<ToolEnd>('tools/call', { name, arguments: args }, options);
    if (end.resultType !== 'task') {
      throw new Error(`${name} started no task. It answered: ${toolResultOf(end).text}`);
    }
    const { taskId } = end;
    const { onProgress } = options;
    return {
      id: taskId,
      get: () => client.request('tasks/get', { taskId }),
      cancel: () => client.request('tasks/cancel', { taskId }).then(() => {}),
      result: async () => toolResultOf(await followTask(client, taskId, { onProgress })),
    };
  }

  /** Reads a resource, and answers its questions. */
  async readResource(
    uri: string,
    options: McpTestCallOptions = {},
  ): Promise<WithText<McpResourceResult>> {
    const result = await this.#client.call<McpResourceResult>('resources/read', { uri }, options);
    return plain(result, result.contents);
  }

  /** Gets a prompt, and answers its questions. */
  async getPrompt(
    name: string,
    args: object = {},
    options: McpTestCallOptions = {},
  ): Promise<WithText<McpPromptResult>> {
    const params = { name, arguments: args };
    const result = await this.#client.call<McpPromptResult>('prompts/get', params, options);
    const blocks = result.messages.map(({ content }) => content);
    return plain(result, blocks);
  }

  /** Completes `argument` of a prompt or a template from `value`. `known` holds the other arguments. */
  async complete(
    entry: { prompt: string } | { template: string },
    argument: string,
    value = '',
    known: Readonly<Record<string, string>> = {},
  ): Promise<{ values: string[]; total?: number; hasMore?: boolean }> {
    const ref =
      'prompt' in entry
        ? { type: 'ref/prompt', name: entry.prompt }
        : { type: 'ref/resource', uri: entry.template };
    const params = { ref, argument: { name: argument, value }, context: { arguments: known } };
    type Completed = { completion: { values: string[] } };
    return (await this.#client.request<Completed>('completion/complete', params)).completion;
  }

  /**
   * Subscribes to change notices in the way of the client's era. Once it resolves, no notice can be
   * missed.
   */
  async listen(notifications: McpListenFilter): Promise<McpTestListener> {
    const stream = await openStream((options) => this.#client.listen(notifications, options));
    const next = async (): Promise<McpTestNotice | undefined> => {
      const message = await stream.next();
      const { _meta, ...params }: JsonObject = { ...message?.params };
      return message && { method: message.method, params };
    };
    return { ...stream, next };
  }

  /** Subscribes to an event, with these arguments. Once it resolves, no event can be missed. */
  async subscribe(name: string, args: object = {}): Promise<McpTestSubscription> {
    const stream = await subscribe(this.#client, { name, arguments: args }, { pollMs: POLL_MS });
    const read = async (): Promise<McpTestEvent | undefined> => {
      const message = await stream.next();
      if (!message) return undefined;
      const { method, params } = message;
      if (method === 'notifications/events/error' || method === 'notifications/events/terminated') {
        throw new McpTestError(params.error);
      }
      if (method !== 'notifications/events/event') return read();
      const { eventId, timestamp, data } = params;
      return { eventId, name, timestamp, data };
    };
    // Two readers take turns, so that they get the events in the order in which they asked.
    let last: ReturnType<typeof read> = Promise.resolve(undefined);
    return { next: () => (last = last.then(read, read)), close: stream.close };
  }

  /** Sends one request of any method, and gives its result as it is on the wire. */
  request<Result = JsonObject>(
    method: string,
    params: object = {},
    options?: McpTestCallOptions,
  ): Promise<Result> {
    return this.#client.request(method, { ...params }, options);
  }

  /** Cancels its calls, and ends its subscriptions and its session. */
  close(): Promise<void> {
    return this.#client.close();
  }
}

function toolResultOf(result: McpToolResult): WithText<McpToolResult> {
  return plain(result, result.content);
}

/** Drops what the modern era adds to a result, so that one assertion holds in both eras. */
function plain<Result extends { _meta?: JsonObject }>(
  result: Result,
  blocks: readonly (McpContent | McpResourceResult['contents'][number])[],
): WithText<Result> {
  const text = blocks.flatMap((block) => ('text' in block ? block.text : [])).join('\n');
  const copy = { ...result, text };
  const { [Meta.ServerInfo]: _identity, ...meta } = result._meta ?? {};
  for (const key of ['resultType', 'ttlMs', 'cacheScope', '_meta'])
    Reflect.deleteProperty(copy, key);
  if (Object.keys(meta).length > 0) copy._meta = meta;
  return Object.defineProperty(copy, 'text', { enumerable: false });
}
