import type {
  McpPromptResult,
  McpResourceInfo,
  McpResourceResult,
  McpToolResult,
} from '../../core/protocol/content.js';
import type { McpListenFilter } from '../../nest/options/server-options.js';
import type { JsonObject } from '../../core/protocol/json.js';
import type { McpEra } from '../../core/protocol/versions.js';
import { answerAll, type InputRequest } from './answers.js';
import type { McpTestListener } from './listener.js';
import type { EraClient } from './era-client.js';
import { unlessAborted } from './pending-request.js';
import { promptResultOf, resourceResultOf, toolResultOf, type WithText } from './results.js';
import { type McpTestSubscription, subscribe } from './subscription.js';
import type { McpTestCallOptions } from './test-options.js';
import { McpTestTask } from './test-task.js';

/** A handler that never stops asking should fail its test, not hang it. */
const MAX_ROUNDS = 50;

type Listed<Fields> = JsonObject & { name: string; title?: string; description?: string } & Fields;
type Complete<Result> = Result & { resultType?: 'complete' };
type ToolEnd = Complete<McpToolResult> | { resultType: 'task'; taskId: string };

interface InputRequired {
  resultType: 'input_required';
  inputRequests?: Record<string, InputRequest>;
  requestState?: string;
}

/**
 * A client with no port. A refusal or a JSON-RPC error rejects with an `McpTestError`; a tool that
 * fails resolves with `isError`.
 */
export class McpTestClient {
  readonly era: McpEra;
  readonly #eraClient: EraClient;

  /** @internal */
  constructor(era: McpEra, eraClient: EraClient) {
    this.era = era;
    this.#eraClient = eraClient;
  }

  /** The tools of every page. */
  listTools(): Promise<Listed<{ inputSchema: JsonObject; outputSchema?: JsonObject }>[]> {
    return this.#eraClient.list('tools/list', 'tools');
  }

  /** The resources of every page. */
  listResources(): Promise<McpResourceInfo[]> {
    return this.#eraClient.list('resources/list', 'resources');
  }

  /** The resource templates of every page. */
  listResourceTemplates(): Promise<Listed<{ uriTemplate: string }>[]> {
    return this.#eraClient.list('resources/templates/list', 'resourceTemplates');
  }

  /** The prompts of every page. */
  listPrompts(): Promise<Listed<{ arguments?: Listed<{ required?: boolean }>[] }>[]> {
    return this.#eraClient.list('prompts/list', 'prompts');
  }

  /** The events of every page. */
  listEvents(): Promise<
    Listed<{ delivery: string[]; inputSchema: JsonObject; payloadSchema: JsonObject }>[]
  > {
    return this.#eraClient.list('events/list', 'events');
  }

  /** Calls a tool, answers its questions, and waits for it if it goes on as a task. */
  async callTool(
    name: string,
    args: object = {},
    options: McpTestCallOptions = {},
  ): Promise<WithText<McpToolResult>> {
    const end = await this.#call(name, args, options);
    if (end.resultType !== 'task') return toolResultOf(end);
    const task = new McpTestTask(end.taskId, this.#eraClient);
    const { signal } = options;
    try {
      return await (signal ? unlessAborted(task.result(), signal) : task.result());
    } catch (error) {
      // The task is cancelled here, because the test never got its id. A failure to cancel is
      // ignored, so that the test sees the original error.
      await task.cancel().catch(() => {});
      throw error;
    }
  }

  /** Calls a tool that runs as a task, and gives the task without waiting for it. */
  async startTask(
    name: string,
    args: object = {},
    options: McpTestCallOptions = {},
  ): Promise<McpTestTask> {
    if (this.era === 'legacy') throw new Error('Only a client of the modern era gets tasks.');
    const end = await this.#call(name, args, options);
    if (end.resultType === 'task') return new McpTestTask(end.taskId, this.#eraClient);
    throw new Error(`${name} started no task. It answered: ${toolResultOf(end).text}`);
  }

  /** Reads a resource, and answers its questions. */
  async readResource(
    uri: string,
    options: McpTestCallOptions = {},
  ): Promise<WithText<McpResourceResult>> {
    type Read = Complete<McpResourceResult>;
    return resourceResultOf(await this.#rounds<Read>('resources/read', { uri }, options));
  }

  /** Gets a prompt, and answers its questions. */
  async getPrompt(
    name: string,
    args: object = {},
    options: McpTestCallOptions = {},
  ): Promise<WithText<McpPromptResult>> {
    const params = { name, arguments: args };
    type Got = Complete<McpPromptResult>;
    return promptResultOf(await this.#rounds<Got>('prompts/get', params, options));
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
    return (await this.#eraClient.request<Completed>('completion/complete', params)).completion;
  }

  /**
   * Subscribes to change notices in the way of the client's era. Once it resolves, no notice can be
   * missed.
   */
  listen(filter: McpListenFilter): Promise<McpTestListener> {
    return this.#eraClient.listen(filter);
  }

  /** Subscribes to an event, with these arguments. Once it resolves, no event can be missed. */
  subscribe(name: string, args: object = {}): Promise<McpTestSubscription> {
    return subscribe(this.#eraClient, { name, arguments: args });
  }

  /** Sends one request of any method, and gives its result as it is on the wire. */
  request<Result = JsonObject>(
    method: string,
    params: object = {},
    options?: McpTestCallOptions,
  ): Promise<Result> {
    return this.#eraClient.request(method, { ...params }, options);
  }

  /** Cancels its calls, and ends its subscriptions and its session. */
  close(): Promise<void> {
    return this.#eraClient.close();
  }

  #call(name: string, args: object, options: McpTestCallOptions): Promise<ToolEnd> {
    return this.#rounds<ToolEnd>('tools/call', { name, arguments: args }, options);
  }

  async #rounds<Result extends { resultType?: string }>(
    method: string,
    params: JsonObject,
    options: McpTestCallOptions,
  ): Promise<Result> {
    const eraClient = this.#eraClient;
    const signal = AbortSignal.any([eraClient.closed, options.signal ?? []].flat());
    let retry = {};
    for (let round = 0; round < MAX_ROUNDS; round++) {
      const sent = { ...params, ...retry };
      const result = await eraClient.request<Result | InputRequired>(method, sent, options);
      if (!needsInput(result)) return result;
      const { inputRequests = {}, requestState } = result;
      const answers = answerAll(inputRequests, eraClient.options);
      retry = { requestState, inputResponses: await unlessAborted(answers, signal) };
    }
    throw new Error(
      `The handler still asks after ${MAX_ROUNDS} rounds. A question whose text changes from one ` +
        'round to the next is asked again: put what varies into ctx.memo().',
    );
  }
}

function needsInput(result: { resultType?: string }): result is InputRequired {
  return result.resultType === 'input_required';
}
