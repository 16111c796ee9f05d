// What a client follows over time: change notices, events and tasks.
import type { McpToolResult } from '../../core/protocol/content.js';
import type { JsonObject } from '../../core/protocol/json.js';
import { PROGRESS_KEY } from '../../extensions/tasks/wire.js';
import { type CallOptions, type Client, McpTestError, pause } from './client.js';
import type { ListenFilter, McpTestEvent, ServerMessage, TaskState } from './messages.js';

const UNSUPPORTED_DELIVERY = -32026;

/** An open subscription. Messages wait in it until they are asked for. */
export interface Stream {
  /** The change notices that the server agreed to send. */
  readonly filter: ListenFilter;
  /** The next message, or `undefined` after the end. It has one reader at a time. */
  readonly next: () => Promise<ServerMessage | undefined>;
  readonly close: () => Promise<void>;
}

/** Sends a request that stays open. Resolves at its first message, which says that it is active. */
export function openStream(
  send: (options: CallOptions) => Promise<unknown>,
  options: CallOptions = {},
): Promise<Stream> {
  const queue = new TransformStream<ServerMessage, ServerMessage>();
  const [reader, writer] = [queue.readable.getReader(), queue.writable.getWriter()];
  const next: Stream['next'] = async () => (await reader.read()).value;
  const stop = new AbortController();
  const signal = AbortSignal.any([stop.signal, options.signal ?? []].flat());
  return new Promise((resolve, reject) => {
    const close = async (): Promise<void> => {
      stop.abort();
      await ended;
    };
    const onNotice = (message: ServerMessage): void => {
      const isAck = message.method === 'notifications/subscriptions/acknowledged';
      if (!isAck) void writer.write(message);
      resolve({ filter: isAck ? message.params.notifications : {}, next, close });
    };
    const ended = send({ ...options, signal, onNotice })
      .then(() => reject(new Error('The server ended the stream at once.')), reject)
      .finally(() => void writer.close());
  });
}

/** Opens a stream of events. Where the server has none, polls give the same messages. */
export async function subscribe(
  client: Client,
  params: JsonObject,
  options: CallOptions & { pollMs?: number },
): Promise<Stream> {
  try {
    return await openStream((own) => client.request('events/stream', params, own), options);
  } catch (error) {
    if (!(error instanceof McpTestError) || error.code !== UNSUPPORTED_DELIVERY) throw error;
  }
  type Page = { events: McpTestEvent[]; cursor: string; truncated: boolean; nextPollMs: number };
  const stop = new AbortController();
  const signal = client.signalOf(options, stop.signal);
  const poll = (cursor: unknown): Promise<Page> =>
    client.request('events/poll', { ...params, cursor, maxEvents: 1 }, options);
  let page = await poll(params.cursor);
  let isActive = false;
  const next = async (): Promise<ServerMessage | undefined> => {
    while (!signal.aborted) {
      const { cursor, truncated, events, nextPollMs } = page;
      if (!isActive) {
        isActive = true;
        return { method: 'notifications/events/active', params: { cursor, truncated } };
      }
      const event = events.shift();
      if (event) return { method: 'notifications/events/event', params: { ...event, cursor } };
      page = await poll(cursor);
      isActive = !page.truncated;
      if (page.events.length === 0) await pause(options.pollMs ?? nextPollMs, signal);
    }
    return undefined;
  };
  return { filter: {}, next, close: async () => stop.abort() };
}

/** Answers a task's questions and gives its result. It polls only if it can't listen. */
export async function followTask(
  client: Client,
  taskId: string,
  options: CallOptions,
): Promise<McpToolResult> {
  const get = (): Promise<TaskState> => client.request('tasks/get', { taskId }, options);
  const opened = openStream((own) => client.listen({ taskIds: [taskId] }, own), options);
  const stream = await opened.catch(() => undefined);
  let reported: string | undefined;
  try {
    for (;;) {
      const notice = stream?.filter.taskIds?.length ? await stream.next() : undefined;
      // A notice may be older than the last answer, so questions are always read anew.
      const isTold =
        notice?.method === 'notifications/tasks' && notice.params.status !== 'input_required';
      const task = isTold ? notice.params : await get();
      options.onTask?.(task);
      if (task.status === 'completed') return task.result;
      if (task.status === 'failed') throw new McpTestError(task.error);
      if (task.status === 'cancelled') throw new Error('The task was cancelled.');
      const report = task._meta?.[PROGRESS_KEY];
      if (report && JSON.stringify(report) !== reported) await options.onProgress?.(report);
      reported = JSON.stringify(report);
      if (task.status === 'input_required') {
        const inputResponses = await client.answerAll(task.inputRequests, options);
        await client.request('tasks/update', { taskId, inputResponses }, options);
      } else if (!notice) await pause(task.pollIntervalMs ?? 1000, client.signalOf(options));
    }
  } finally {
    await stream?.close();
  }
}

/** What a call's last round gives: a result, or the task that the call goes on as. */
export type ToolEnd =
  (McpToolResult & { resultType?: 'complete' }) | (TaskState & { resultType: 'task' });

/** Calls a tool, answers its questions, and waits for it if it goes on as a task. */
export async function callTool(
  client: Client,
  params: JsonObject,
  options: CallOptions,
): Promise<McpToolResult> {
  const end = await client.call<ToolEnd>('tools/call', params, options);
  if (end.resultType !== 'task') return end;
  const { taskId } = end;
  options.onTask?.(end);
  try {
    return await followTask(client, taskId, options);
  } catch (error) {
    // A task outlives its requests, so it has to be told to stop. A failure to do so is ignored, so
    // that the caller sees the original error.
    const { transport } = options;
    await client.request('tasks/cancel', { taskId }, { transport }).catch(() => {});
    throw error;
  }
}
