import { Records } from '../../backplane/store.js';
import type { Call } from '../../call/call.js';
import type { StreamEvent } from '../../call/exchange.js';
import { badAnswer, InputStrategy, type Question } from '../../call/questions.js';
import { SharedQuota } from '../../limits/quota.js';
import type { Method, Runtime } from '../../methods/runtime.js';
import { CAPABILITIES } from '../../protocol/client.js';
import { McpToolError } from '../../protocol/errors.js';
import { isObject, isStringArray, type JsonObject, quote } from '../../protocol/json.js';
import { notificationText, requestText } from '../../protocol/message.js';
import { randomId } from '../../protocol/seal.js';
import type { Version } from '../../protocol/versions.js';
import { arrayOrEmpty } from '../../schema/json-types.js';
import { listProblems } from '../../schema/problems.js';
import { action, type WithInput } from '../era.js';
import { isOverLimit, type Sessions } from './sessions.js';

const QUESTION_ID = /^[\w-]{22}$/;
/** Any client can send answers, so only those of a form's size are stored. */
const MAX_STORED_LENGTH = 16_384;
/** A client that fills in forms by itself may repeat its mistake for ever. */
const MAX_TRIES = 3;

const CALL_ENDED = new Error('The call ended before the client answered.');
const INPUT_ENDED = 'This call needs input, and the client can send no more.';

/** For each open question, by `<session>.<question>`, what takes the client's response. */
type Waiters = Map<string, (response: JsonObject) => void>;

/** Input in mid-call over a stream: a request goes down, and the handler waits for the response. */
export function liveQuestions(
  { limits, store, bus }: Runtime,
  sessions: Sessions,
): { withInput: WithInput; takeResponse: Method } {
  const waiters: Waiters = new Map();
  const ttlMs = 2 * limits.leaseMs;
  // An answer is stored too, for a replica that may be missing events just then.
  const answers = new Records<{ response: JsonObject }>(store, 'answer', () => ttlMs);
  const quota = { limit: 'inFlight', unit: 'stored answers', max: limits.inFlight };
  const slots = new SharedQuota(store, 'answer', quota);

  bus.on('answered', ({ session, response }) => {
    waiters.get(`${session}.${String(response.id)}`)?.(response);
  });
  bus.on('gap', () => {
    for (const [key, settle] of waiters) {
      const stored = answers.read(key).catch(() => undefined);
      void stored.then((found) => found && settle(found.response));
    }
  });

  const withInput: WithInput = (call, run) => (invocation) => {
    call.input = new LiveInput(call, waiters, limits.problems);
    return run(invocation);
  };

  /** Takes a client's response to whichever replica waits for it. */
  const takeResponse = action(async (call) => {
    const [{ session }, response] = [call.negotiated, call.message.params];
    if (!session || typeof response.id !== 'string' || !QUESTION_ID.test(response.id)) return;
    const key = `${session.id}.${response.id}`;
    const settle = waiters.get(key);
    if (settle || !store.backplane.shared) return settle?.(response);
    try {
      if (JSON.stringify(response).length <= MAX_STORED_LENGTH) {
        await slots.acquireSlot(sessions.holderOf(call, session), key, ttlMs);
        await answers.write(key, { response });
      }
    } catch (error) {
      // An answer beyond its sender's share is passed on all the same, but with no stored copy.
      if (!isOverLimit(error)) throw error;
    }
    await bus.emit('answered', { session: session.id, response });
  });

  return { withInput, takeResponse };
}

class LiveInput extends InputStrategy {
  /** For each open question, how to give up on it. */
  #open: Set<() => void> | undefined;

  constructor(
    private readonly call: Call,
    private readonly waiters: Waiters,
    private readonly maxProblems: number,
  ) {
    super();
  }

  /** The client can't check every rule of a form, nor resend an answer, so its user is asked again. */
  async ask<T>(key: string, question: Question<T>): Promise<T> {
    for (let tries = 1, { params } = question; ; tries++) {
      const { error, result } = await this.#request({ ...question, params });
      if (isObject(error)) {
        const reason = typeof error.message === 'string' ? error.message : '';
        throw new McpToolError(`The client could not answer ${quote(key)}: ${quote(reason)}`);
      }
      const verdict = await question.read(result);
      if (verdict.ok) return verdict.value;
      const content = isObject(result) && result.action === 'accept' && (result.content ?? {});
      if (params.mode !== 'form' || !isObject(content) || tries === MAX_TRIES) {
        throw badAnswer(key, verdict.problems, this.maxProblems);
      }
      const problems = listProblems(verdict.problems, this.maxProblems);
      params = formAgain(question.params, content, problems);
    }
  }

  override end(): void {
    this.#open?.forEach((giveUp) => giveUp());
  }

  #request(question: Question<unknown>): Promise<JsonObject> {
    const { call, waiters } = this;
    const { stream, exchange, negotiated } = call;
    const open = (this.#open ??= new Set());
    if (!call.live) throw call.reason ?? CALL_ENDED;
    if (!stream.reachable || exchange.channel.isBuffered) {
      throw new McpToolError('This call needs input, and has no event stream to ask for it on.');
    }
    const inputEnded = exchange.connection?.inputEnded;
    if (inputEnded?.aborted) throw new McpToolError(INPUT_ENDED);
    const params = paramsFor(negotiated.version, question);
    const id = randomId();
    const key = `${negotiated.session?.id}.${id}`;
    const identity = params.mode === 'url' ? { elicitationId: id } : undefined;
    const text = requestText(id, question.method, { ...params, ...identity });
    const event: StreamEvent = { kind: 'message', text };

    return new Promise((resolve, reject) => {
      const close = (): void => {
        waiters.delete(key);
        open.delete(giveUp);
        inputEnded?.removeEventListener('abort', giveUp);
        stream.withdraw(event);
      };
      const giveUp = (): void => {
        close();
        // This notice makes the client take its form down.
        const cancelled = notificationText('notifications/cancelled', { requestId: id });
        stream.send({ kind: 'notice', text: cancelled });
        reject(inputEnded?.aborted ? new McpToolError(INPUT_ENDED) : (call.reason ?? CALL_ENDED));
      };
      inputEnded?.addEventListener('abort', giveUp);
      open.add(giveUp);
      waiters.set(key, (response) => {
        close();
        resolve(response);
      });
      stream.send(event);
    });
  }
}

const SAMPLING_KINDS: readonly unknown[] = ['text', 'image', 'audio'];

/** A question's params as the client's version spells them. Throws if that version has no way to. */
function paramsFor(version: Version, question: Question<unknown>): JsonObject {
  const { method, params, needs } = question;
  if (!version.asksPlainly) return params;
  if (params.mode === 'form') {
    const requestedSchema = withFields(params, (name, field) => plainField(name, field, version));
    return { message: params.message, requestedSchema };
  }
  // A client that has declared sampling with tools knows lists of content, whatever its version.
  if (method === 'sampling/createMessage' && !needs.includes(CAPABILITIES.samplingTools)) {
    const messages = arrayOrEmpty(params.messages).filter(isObject);
    return { ...params, messages: messages.flatMap((each) => oneForEachBlock(each, version)) };
  }
  return params;
}

/** The same form once more: it says what was wrong, and holds what the user had filled in. */
function formAgain(form: JsonObject, content: JsonObject, problems: string): JsonObject {
  const requestedSchema = withFields(form, (name, field) => {
    const value = content[name];
    const type = isStringArray(value) ? 'array' : typeof value;
    const fits = type === (field.type === 'integer' ? 'number' : field.type);
    return fits ? { ...field, default: value } : field;
  });
  const message = `${String(form.message)}\n\nPlease correct your answer:\n${problems}`;
  return { ...form, message, requestedSchema };
}

/** A form's schema, with each of its fields changed. */
function withFields(
  { requestedSchema }: JsonObject,
  change: (name: string, field: JsonObject) => JsonObject,
): JsonObject {
  const schema = isObject(requestedSchema) ? requestedSchema : {};
  const fields = Object.entries(isObject(schema.properties) ? schema.properties : {});
  const changed = fields.map(([name, field]) => [name, isObject(field) && change(name, field)]);
  return { ...schema, properties: Object.fromEntries(changed) };
}

function plainField(name: string, field: JsonObject, version: Version): JsonObject {
  if (field.type === 'array') throw tooOld(version, `the multiple choice ${quote(name)} in a form`);
  const { oneOf, ...rest } = field;
  if (!oneOf) return field;
  const choices = arrayOrEmpty(oneOf).filter(isObject);
  return {
    ...rest,
    enum: choices.map((choice) => choice.const),
    enumNames: choices.map((choice) => choice.title),
  };
}

function oneForEachBlock(message: JsonObject, version: Version): JsonObject[] {
  return [message.content].flat().map((content) => {
    const kind = String(isObject(content) ? content.type : content);
    if (SAMPLING_KINDS.includes(kind) && !version.lacks.includes(kind)) {
      return { ...message, content };
    }
    throw tooOld(version, `${quote(kind)} content in a sampling request`);
  });
}

function tooOld({ id }: Version, what: string): McpToolError {
  return new McpToolError(`This needs a newer client: protocol version ${id} can't carry ${what}.`);
}
