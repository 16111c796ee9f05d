import { ErrorCode } from '../../core/protocol/errors.js';
import type { McpProgress } from '../../core/protocol/input.js';
import type { JsonObject } from '../../core/protocol/json.js';
import type { OpenQuestion, Transcript } from '../../core/eras/modern/rounds.js';
import type { Requester } from '../../core/call/requester.js';
import { PROGRESS_KEY } from './wire.js';

/** */
export const TASK_LIMITS = {
  /** Tasks that have not ended, over all replicas. Default: 10,000. */
  tasks: 10_000,
  /** Stored tasks, ended ones too. Default: 256 MiB in a shared backplane, or half of `heldBytes`. */
  taskBytes: 256 * 1024 * 1024,
  /** A task's time, from its creation. Default: 24 hours. */
  taskMs: 24 * 60 * 60 * 1000,
};

const POLL_INTERVAL_MS = 1000;
/** How long an ended task stays readable at least, unless tasks are given less time than that. */
const GRACE_MS = 60 * 60 * 1000;
/** For one round. A tool that kills its worker must not take all of them down in turn. */
const MAX_LOST_WORKERS = 3;
/** A status message is a line for a person, and every poll moves it. */
const STATUS_MESSAGE_LENGTH = 2000;

/** What a task holds that may be large. */
export interface TaskValues {
  readonly args: JsonObject;
  /** Sealed to the task's id, since version 3. */
  readonly requester: Requester | string;
  readonly transcript: Transcript;
  readonly questions: readonly OpenQuestion[];
  readonly result: JsonObject;
  readonly error: { code: number; message: string; data?: unknown };
}

/** Each value that a task has is either in its record or in `parts`. */
interface TaskBase extends Partial<TaskValues> {
  readonly id: string;
  readonly tool: string;
  /** The `declaredAt` of the tool provider that gave the tool, since two of them may use one name. */
  readonly provider?: string;
  readonly scopes: readonly string[];
  /** The digest of its caller, if one was known. */
  readonly owner?: string;
  /** The digest of its caller's tenant, if there is one. */
  readonly tenant?: string;
  readonly createdAt: number;
  readonly updatedAt: number;
  readonly ttlMs: number;
  readonly statusMessage?: string;
  /** The handler's latest progress. A live task's status message is made from it. */
  readonly report?: McpProgress;
  /** Points at the values that are stored under keys of their own. */
  readonly parts?: { readonly [Name in keyof TaskValues]?: { id: string; bytes: number } };
}

export interface LiveTask extends TaskBase {
  readonly status: 'working' | 'input_required';
  /** Ends the result, and names the arguments that were ignored. */
  readonly note?: string;
  /** Whether the tool may be run again if its worker is lost. */
  readonly idempotent: boolean;
  readonly round: number;
  /** How often this round was claimed. */
  readonly attempts: number;
  /** How many of those claims lapsed. A worker that shuts down hands its round back instead. */
  readonly lostWorkers: number;
  /** The worker that has claimed this round, for as long as it keeps renewing. */
  readonly lease?: { readonly holder: string; readonly until: number };
}

type Ending =
  | { readonly status: 'completed'; readonly result: JsonObject }
  | { readonly status: 'failed'; readonly error: TaskValues['error'] }
  | { readonly status: 'cancelled' };

/** How a round leaves its task. One that is still `working` was stopped before its end. */
export type RoundEnd =
  | Ending
  | ({ readonly status: 'input_required' } & Pick<TaskValues, 'transcript' | 'questions'>)
  | { readonly status: 'working' };

/** An ended task keeps nothing of its arguments or its caller. */
export type Task = LiveTask | (TaskBase & Pick<Ending, 'status'>);

export function isLive(task: Task | undefined): task is LiveTask {
  return task?.status === 'working' || task?.status === 'input_required';
}

/** Whether the task is waiting for a worker. */
export function isUnclaimed(task: Task | undefined): task is LiveTask & { lease?: undefined } {
  return task?.status === 'working' && !task.lease;
}

export function failure(message: string): Ending {
  return { status: 'failed', error: { code: ErrorCode.InternalError, message } };
}

export const OUTCOME_UNKNOWN = failure(
  'The worker stopped before the task ended, so its outcome is unknown.',
);

function asStatusMessage(text: string): string {
  return text.length > STATUS_MESSAGE_LENGTH ? `${text.slice(0, STATUS_MESSAGE_LENGTH)}…` : text;
}

export function ended(task: LiveTask, ending: Ending): Task {
  const { id, tool, provider, scopes, owner, tenant, createdAt } = task;
  const kept = { id, tool, provider, scopes, owner, tenant, createdAt };
  const updatedAt = Date.now();
  const ttlMs = Math.max(task.ttlMs, updatedAt - createdAt + Math.min(task.ttlMs, GRACE_MS));
  const reason = ending.status === 'failed' ? asStatusMessage(ending.error.message) : undefined;
  return { ...kept, updatedAt, ttlMs, statusMessage: reason, ...ending };
}

/** Extends the lease, and notes the handler's latest progress. */
export function renewed(task: LiveTask, leaseMs: number, latest?: McpProgress): LiveTask {
  const now = Date.now();
  const lease = task.lease && { ...task.lease, until: now + leaseMs };
  const message = latest?.message && asStatusMessage(latest.message);
  const report = latest && { ...latest, message };
  const isNew = report && JSON.stringify(report) !== JSON.stringify(task.report);
  return isNew ? { ...task, lease, report, updatedAt: now } : { ...task, lease };
}

export function afterRound(task: LiveTask, end: RoundEnd): Task {
  if (end.status !== 'working' && end.status !== 'input_required') return ended(task, end);
  const mayRunAgain = task.idempotent && task.lostWorkers < MAX_LOST_WORKERS;
  if (end.status === 'working' && !mayRunAgain) return ended(task, OUTCOME_UNKNOWN);
  return { ...task, ...end, lease: undefined, updatedAt: Date.now() };
}

/** What the passing of time makes of a task, if anything has lapsed. No lease does before `notBefore`. */
export function lapsed(task: Task, notBefore: number): Task | undefined {
  if (!isLive(task)) return undefined;
  if (timeLeft(task) <= 0) {
    return ended(task, failure(`The task timed out after ${task.ttlMs} ms (limits.taskMs).`));
  }
  if (!task.lease || Math.max(task.lease.until, notBefore) > Date.now()) return undefined;
  return afterRound({ ...task, lostWorkers: task.lostWorkers + 1 }, { status: 'working' });
}

/**
 * Takes the answers to open questions, and ignores any other. With the last, the task goes on.
 * Gives nothing if no open question is answered.
 */
export function answered(
  task: LiveTask & Pick<TaskValues, 'questions' | 'transcript'>,
  responses: JsonObject,
): LiveTask | undefined {
  const isAnswered = ({ key }: OpenQuestion): boolean =>
    Object.hasOwn(responses, wireKey(task, key));
  const fresh = task.questions
    .filter(isAnswered)
    .map(({ key, digest }) => [key, { to: digest, value: responses[wireKey(task, key)] }] as const);
  if (fresh.length === 0) return undefined;
  const questions = task.questions.filter((question) => !isAnswered(question));
  const next = { status: 'working', round: task.round + 1, attempts: 0, lostWorkers: 0 } as const;
  return {
    ...task,
    ...(questions.length === 0 && next),
    questions,
    transcript: { ...task.transcript, answers: [...task.transcript.answers, ...fresh] },
    updatedAt: Date.now(),
  };
}

export function timeLeft({ createdAt, ttlMs }: Task): number {
  return createdAt + ttlMs - Date.now();
}

/** A live task is kept beyond its time, so that a client can still see that it timed out. */
export function storageTime(task: Task): number {
  return timeLeft(task) + (isLive(task) ? Math.min(task.ttlMs, GRACE_MS) : 0);
}

export function summaryOf(task: Task): JsonObject {
  const { report } = task;
  const count = report && [report.progress, report.total ?? []].flat().join(' of ');
  return {
    taskId: task.id,
    status: task.status,
    statusMessage: report?.message ?? count ?? task.statusMessage,
    createdAt: new Date(task.createdAt).toISOString(),
    lastUpdatedAt: new Date(task.updatedAt).toISOString(),
    ttlMs: task.ttlMs,
    pollIntervalMs: POLL_INTERVAL_MS,
    ...(report && { _meta: { [PROGRESS_KEY]: report } }),
  };
}

/** The extension forbids using a key twice in a task's life, even for the same question. */
export function wireKey({ round }: LiveTask, key: string): string {
  return `${key}.${round}`;
}
