import { Client, parseJSONRPCMessage } from '@modelcontextprotocol/client';
import * as tasks from '@modelcontextprotocol/core/ext/tasks';
import { EVENT_NOTIFICATIONS, EVENT_RESULTS } from './event-types.js';
import { CACHE_HINTS, SKILL_RESULTS } from './skill-types.js';

/** The official client keeps the types of each era in a codec, which only a subclass can reach. */
class Judge extends Client {
  codecFor(version: string) {
    this._negotiatedProtocolVersion = version;
    return this._wireCodec() as any;
  }
}

const judge = new Judge({ name: 'judge', version: '1.0.0' });

const TASK_RESULTS: Record<string, any> = {
  'tasks/get': tasks.GetTaskResultSchema,
  'tasks/update': tasks.UpdateTaskResultSchema,
  'tasks/cancel': tasks.CancelTaskResultSchema,
};

/**
 * Throws unless the official client's types for `version` admit this message from a server.
 * `methodOf` tells which request a response answers, where that is known.
 */
export function checkMessage(
  message: any,
  version: string,
  methodOf: (id: unknown) => string | undefined,
) {
  if (Array.isArray(message)) {
    for (const member of message) checkMessage(member, version, methodOf);
    return;
  }
  try {
    parseJSONRPCMessage(message);
    const codec = judge.codecFor(version);
    const { jsonrpc: _jsonrpc, id, ...rest } = message;
    if ('result' in message) checkResult(codec, methodOf(id), message.result);
    else if (EVENT_NOTIFICATIONS[message.method])
      EVENT_NOTIFICATIONS[message.method].parse(message.params);
    else if (message.method === 'notifications/tasks') checkTask(codec, message.params);
    else if (message.method && 'id' in message) must(codec.validateRequest(message.method, rest));
    else if (message.method) must(codec.validateNotification(message.method, rest));
  } catch (error: any) {
    const text = JSON.stringify(message).slice(0, 1000);
    throw new Error(`The official client of ${version} rejects ${text}: ${error.message}`);
  }
}

function checkResult(codec: any, method: string | undefined, result: any) {
  if (method === undefined) return;
  if (method === 'tools/call' && result.resultType === 'task' && codec.era >= '2026') {
    tasks.CreateTaskResultSchema.parse(result);
    return;
  }
  const decoded = codec.decodeResult(method, result);
  if (decoded.kind === 'invalid') throw decoded.error;
  if (decoded.kind === 'input_required') checkQuestions(codec, result.inputRequests);
  else if (EVENT_RESULTS[method]) EVENT_RESULTS[method].parse(result);
  else if (SKILL_RESULTS[method]) SKILL_RESULTS[method].parse(result);
  else if (!TASK_RESULTS[method]) must(codec.validateResult(method, decoded.result));
  else TASK_RESULTS[method].parse(result);
  if (SKILL_RESULTS[method] && codec.era >= '2026') CACHE_HINTS.parse(result);
  if (method === 'tasks/get') checkQuestions(codec, result.inputRequests);
}

function checkTask(codec: any, task: any) {
  tasks.DetailedTaskSchema.parse(task);
  checkQuestions(codec, task.inputRequests);
}

function checkQuestions(codec: any, requests: Record<string, any> = {}) {
  for (const request of Object.values(requests)) {
    must(codec.validateInputRequest(request.method, request));
  }
}

function must(verdict: { ok: boolean; reason?: string; message?: string }) {
  if (!verdict.ok) throw new Error(verdict.message ?? verdict.reason);
}
