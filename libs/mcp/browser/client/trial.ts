import { ErrorCode } from '../../src/core/protocol/errors.js';
import type { JsonObject } from '../../src/core/protocol/json.js';
import { type CallOptions, pause } from '../../src/tooling/client/client.js';
import type { ServerMessage, TaskState } from '../../src/tooling/client/messages.js';
import { callTool, subscribe } from '../../src/tooling/client/streams.js';
import { objectOf, objectsIn, textOf } from '../text.js';
import type { Entry } from './catalog.js';
import { type Endpoint, ServerError, type Traffic } from './endpoint.js';
import { expand, variablesSchema } from './uri-template.js';

const RECONNECT_MS = 500;
const LONGEST_TIMER_MS = 2 ** 31 - 1;

/** Follows one try, and answers for the user. */
export interface Observer {
  readonly options: CallOptions & { readonly signal: AbortSignal };
  /** The form's values. `edited` aborts when the user has replaced them. */
  readonly input: { readonly values: JsonObject; readonly edited: AbortSignal };
  readonly onTraffic: (traffic: Traffic) => void;
  onEvent(message: ServerMessage): void;
  /** The subscription is down, and waits for the server or for a filter that it accepts. */
  onInterrupted(refusal?: ServerError): void;
}

/** Gives the completions of one argument. `known` holds the others. */
export type Suggest = (name: string, value: string, known: JsonObject) => Promise<string[]>;

/** How one entry is tried. */
export interface Trial {
  /** The label of the button. */
  readonly verb: 'Call' | 'Get' | 'Read' | 'Listen';
  readonly schema: JsonObject;
  /** Whether a try may change something. */
  readonly writes?: boolean;
  readonly suggest?: Suggest;
  run(observer: Observer): Promise<JsonObject>;
}

export function trialOf({ kind, key, listed }: Entry, endpoint: Endpoint): Trial {
  const calling =
    (method: string, paramsOf: (values: JsonObject) => JsonObject): Trial['run'] =>
    async (observer) => {
      const params = paramsOf(observer.input.values);
      return (await endpoint.client()).call(method, params, optionsOf(observer, endpoint));
    };
  const suggesting =
    (ref: JsonObject): Suggest =>
    async (name, value, known) => {
      const params = { ref, argument: { name, value }, context: { arguments: known } };
      const client = await endpoint.client();
      type Completed = { completion: { values: string[] } };
      return (await client.request<Completed>('completion/complete', params)).completion.values;
    };
  const schema = objectOf(listed.inputSchema);
  switch (kind) {
    case 'tool': {
      const writes = objectOf(listed.annotations).readOnlyHint !== true;
      return { verb: 'Call', schema, writes, run: (observer) => call(key, endpoint, observer) };
    }
    case 'prompt':
      return {
        verb: 'Get',
        schema: promptSchema(objectsIn(listed.arguments)),
        suggest: suggesting({ type: 'ref/prompt', name: key }),
        run: calling('prompts/get', (values) => ({ name: key, arguments: values })),
      };
    case 'resource':
      return {
        verb: 'Read',
        schema: variablesSchema(key),
        suggest: suggesting({ type: 'ref/resource', uri: key }),
        run: calling('resources/read', (values) => ({ uri: expand(key, values) })),
      };
    case 'skill': {
      const file = { enum: objectsIn(listed.resources).map(({ uri }) => uri), default: key };
      const run = calling('resources/read', (values) => ({ uri: values.file ?? key }));
      return { verb: 'Read', schema: { properties: { file } }, run };
    }
    case 'event':
      return { verb: 'Listen', schema, run: (observer) => listen(key, endpoint, observer) };
  }
}

function optionsOf({ options, onTraffic }: Observer, endpoint: Endpoint): CallOptions {
  return { ...options, transport: endpoint.transport(onTraffic) };
}

function promptSchema(list: readonly JsonObject[]): JsonObject {
  const properties = list.map(({ name, description }) => [
    textOf(name),
    { type: 'string', description },
  ]);
  const required = list.filter((each) => each.required).map(({ name }) => name);
  return { type: 'object', properties: Object.fromEntries(properties), required };
}

async function call(name: string, endpoint: Endpoint, observer: Observer): Promise<JsonObject> {
  const client = await endpoint.client();
  const options = optionsOf(observer, endpoint);
  let taskId: string | undefined;
  const onTask = (task: TaskState): void => {
    ({ taskId } = task);
    options.onTask?.(task);
  };
  try {
    const params = { name, arguments: observer.input.values };
    return { ...(await callTool(client, params, { ...options, onTask })) };
  } catch (error) {
    // The task may have ended before the cancellation reached it, so the server is asked.
    if (taskId && options.signal?.aborted) {
      onTask(await client.request('tasks/get', { taskId }, { transport: options.transport }));
    }
    throw error;
  }
}

/** Goes on from its cursor after a lost connection or an edited filter, until it is cancelled. */
async function listen(name: string, endpoint: Endpoint, observer: Observer): Promise<never> {
  let cursor: string | undefined;
  let wasAway = false;
  for (;;) {
    observer.options.signal.throwIfAborted();
    const { values, edited } = observer.input;
    const signal = AbortSignal.any([observer.options.signal, edited]);
    let refusal: ServerError | undefined;
    try {
      const options = { ...optionsOf(observer, endpoint), signal };
      const params = { name, arguments: values, cursor };
      const stream = await subscribe(await endpoint.client(), params, options);
      for (let message; (message = await stream.next());) {
        if (message.method === 'notifications/events/terminated') {
          throw new ServerError(message.params.error);
        }
        const { cursor: reached, truncated } = objectOf(message.params);
        cursor = textOf(reached) || cursor;
        // A server that restarts between two polls shows it only by the events that it has lost.
        if (wasAway || truncated) endpoint.onReconnect();
        wasAway = false;
        observer.onEvent(message);
      }
    } catch (error) {
      const isFinal = error instanceof ServerError && error.status < 500 && error.status !== 429;
      if (isFinal && cursor && error.code === ErrorCode.InvalidParams) refusal = error;
      else if (!signal.aborted && (isFinal || !cursor)) {
        if (wasAway) endpoint.onReconnect();
        throw error;
      }
    }
    if (signal.aborted) continue;
    if (refusal && wasAway) endpoint.onReconnect();
    wasAway = !refusal;
    observer.onInterrupted(refusal);
    await pause(refusal ? LONGEST_TIMER_MS : RECONNECT_MS, signal);
  }
}
