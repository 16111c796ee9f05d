// What a server sends to a client.
import type { McpToolResult } from '../../core/protocol/content.js';
import type { McpProgress, McpSampleParams } from '../../core/protocol/input.js';
import type { JsonObject } from '../../core/protocol/json.js';
import type { McpLogLevel } from '../../core/protocol/client.js';
import type { RequestId } from '../../core/protocol/message.js';
import type { PROGRESS_KEY } from '../../extensions/tasks/wire.js';

/** A question to the user. It has a `requestedSchema` in form mode, and a `url` in URL mode. */
export interface Elicitation {
  mode: 'form' | 'url';
  message: string;
  requestedSchema?: JsonObject;
  url?: string;
}

/** What a server asks of a client. */
export type InputRequest =
  | { method: 'elicitation/create'; params: Elicitation }
  | { method: 'sampling/createMessage'; params: McpSampleParams }
  | { method: 'roots/list'; params?: undefined };

export type ErrorBody = { code?: number; message: string; data?: unknown };

/** One event, as a subscriber gets it. */
export type McpTestEvent = { eventId: string; name: string; timestamp: string; data: JsonObject };

/** A task, as `tasks/get` describes it. */
export type TaskState = {
  taskId: string;
  statusMessage?: string;
  pollIntervalMs?: number;
  _meta?: { [PROGRESS_KEY]?: McpProgress };
} & (
  | { status: 'working' | 'cancelled' }
  | { status: 'input_required'; inputRequests: Record<string, InputRequest> }
  | { status: 'completed'; result: McpToolResult }
  | { status: 'failed'; error: ErrorBody }
);

export type ListenFilter = {
  [Flag in `${'tools' | 'prompts' | 'resources'}ListChanged`]?: boolean;
} & { resourceSubscriptions?: readonly string[]; taskIds?: readonly string[] };

type Notification<Name extends string, Params> = {
  method: `notifications/${Name}`;
  params: Params;
};

/** What a server sends besides responses. */
export type ServerMessage =
  | (InputRequest & { id: RequestId })
  | Notification<'progress', McpProgress & { progressToken: RequestId }>
  | Notification<'message', { level: McpLogLevel; data: unknown }>
  | Notification<'subscriptions/acknowledged', { notifications: ListenFilter }>
  | Notification<`${string}/${'list_changed' | 'updated'}` | 'cancelled', JsonObject>
  | Notification<'tasks', TaskState>
  | Notification<'events/active' | 'events/heartbeat', { cursor: string; truncated?: boolean }>
  | Notification<'events/event', McpTestEvent & { cursor: string }>
  | Notification<'events/error' | 'events/terminated', { error: ErrorBody }>;

export type RpcResponse<Result> = { method?: undefined; result: Result; error?: ErrorBody };
