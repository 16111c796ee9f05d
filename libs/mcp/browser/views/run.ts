import { ErrorCode } from '../../src/core/protocol/errors.js';
import type { McpProgress } from '../../src/core/protocol/input.js';
import { canonicalJson, type JsonObject } from '../../src/core/protocol/json.js';
import type { InputRequest, ServerMessage, TaskState } from '../../src/tooling/client/messages.js';
import { ServerError, type Traffic } from '../client/endpoint.js';
import type { Observer, Trial } from '../client/trial.js';
import { type Child, codeBlock, fill, h, notice } from '../dom.js';
import { Question } from '../forms/question.js';
import { counted, objectsIn, pretty, textOf } from '../text.js';
import { captioned, errorView, indented, resultView } from './result.js';

/** A stream may stay open for days, so only its latest messages stay on the page. */
const MAX_SHOWN = 200;
/** A raw message is cut here, since an upload is megabytes of Base64. */
const MAX_RAW_LENGTH = 200_000;
const MAY_HAVE_WRITTEN = 'The call may have taken effect. Check that before you send it again.';

/** One try of an entry, from its request to its end. */
export class Run implements Observer {
  readonly #abort = new AbortController();
  readonly #status = h('span', { role: 'status' });
  readonly #about = h('p', { className: 'hint', role: 'status', hidden: true });
  readonly #progress = h('div', 'progress');
  readonly #notices = h('div', 'stack');
  readonly #outcome = h('div', 'stack');
  readonly #summary = h('summary');
  readonly #traffic = h('div', 'stack');
  /** A question that is asked again comes back with what the user had filled in. */
  readonly #questions = new Map<string, Question>();
  #edits = new AbortController();
  #messages = 0;
  #task: TaskState | undefined;
  input: Observer['input'];

  readonly element = h(
    'section',
    { className: 'card', 'aria-label': 'Result' },
    h('header', '', h('h3', '', 'Result'), this.#status),
    h(
      'div',
      'stack',
      this.#about,
      this.#progress,
      this.#outcome,
      this.#notices,
      h('details', '', this.#summary, this.#traffic),
    ),
  );

  readonly options: Observer['options'] = {
    signal: this.#abort.signal,
    answer: (request) => this.#ask(request),
    asksAgain: (error) => this.#asksAgain(error),
    onProgress: (progress) => this.#showProgress(progress),
    onTask: (task) => this.#showTask(task),
    onLog: ({ level, data }) => {
      const line = captioned(`log ${level}`, codeBlock(textOf(data) || pretty(data)));
      addBounded(this.#notices, line, 'append');
    },
  };

  constructor(values: JsonObject) {
    this.input = { values, edited: this.#edits.signal };
  }

  /** Never rejects. */
  async start(trial: Trial): Promise<void> {
    const began = performance.now();
    const end = (status: string, tone: string, content: Child[]): void => {
      const time = trial.verb === 'Listen' ? '' : ` in ${Math.round(performance.now() - began)} ms`;
      this.#setStatus(status + time, tone);
      fill(this.#outcome, content);
      fill(this.#progress);
      if (!this.#task) this.#about.hidden = true;
    };
    this.#setStatus('Running');
    try {
      const result = await trial.run(this);
      const advice = trial.writes && wasCutOff(result) && notice('warning', MAY_HAVE_WRITTEN);
      if (result.isError) end('Failed', 'error', [advice, ...resultView(result)]);
      else end('Done', 'good', resultView(result));
    } catch (error) {
      const isCancelled = error === this.#abort.signal.reason;
      const details = isCancelled ? [] : errorView(error);
      // A refusal to report on a task, such as a rate limit's, says nothing of the task's work.
      const isKnown = isVerdict(error) && (!this.#task || this.#task.status === 'failed');
      if (trial.writes && !isKnown) {
        const status = isCancelled ? 'Cancelled' : 'No answer';
        end(status, 'warning', [notice('warning', MAY_HAVE_WRITTEN), ...details]);
      } else if (!isCancelled) end('Failed', 'error', details);
      else end(trial.verb === 'Listen' ? 'Stopped' : 'Cancelled', '', []);
    }
  }

  cancel(): void {
    this.#abort.abort();
  }

  /** Gives a subscription another filter. */
  edit(values: JsonObject): void {
    if (canonicalJson(values) === canonicalJson(this.input.values)) return;
    const earlier = this.#edits;
    this.#edits = new AbortController();
    this.input = { values, edited: this.#edits.signal };
    this.#setStatus('Applying the filter');
    earlier.abort();
  }

  readonly onTraffic = ({ direction, head, body }: Traffic): void => {
    const isLong = body.length > MAX_RAW_LENGTH;
    const shown = isLong ? `${body.slice(0, MAX_RAW_LENGTH)}… (cut here)` : indented(body);
    const text = [head, shown].filter(Boolean).join('\n\n');
    const caption = direction === 'sent' ? 'Sent' : 'Received';
    addBounded(this.#traffic, captioned(caption, codeBlock(text)), 'append');
    this.#summary.textContent = `Raw exchange, ${counted(++this.#messages, 'message')}`;
  };

  onEvent({ method, params }: ServerMessage): void {
    if (method === 'notifications/events/active') {
      const { values } = this.input;
      this.#setStatus('Listening', 'good');
      this.#about.textContent = `Filter: ${JSON.stringify(values)}`;
      this.#about.hidden = Object.keys(values).length === 0;
      fill(this.#outcome);
      const gap = 'The server restarted or dropped old events, so some may be missing here.';
      if (params.truncated) this.#addEvent(notice('warning', gap));
    } else if (method === 'notifications/events/event') {
      const time = new Date(params.timestamp).toLocaleTimeString();
      this.#addEvent(captioned(`${params.name} · ${time}`, codeBlock(pretty(params.data))));
    } else if (method === 'notifications/events/error') {
      this.#addEvent(notice('error', params.error.message));
    }
  }

  onInterrupted(refusal?: ServerError): void {
    this.#setStatus(refusal ? 'Waiting for a valid filter' : 'Reconnecting', 'warning');
    this.#about.hidden ||= refusal !== undefined;
    fill(this.#outcome, refusal && errorView(refusal));
  }

  #addEvent(item: HTMLElement): void {
    addBounded(this.#notices, item, 'prepend');
    item.scrollIntoView({ block: 'nearest' });
  }

  #showTask(task: TaskState): void {
    this.#task = task;
    this.#about.textContent = `Task ${task.taskId}: ${task.status}`;
    this.#about.hidden = false;
  }

  async #ask(request: InputRequest): Promise<JsonObject> {
    const key = JSON.stringify([request.method, request.params]);
    const earlier = this.#questions.get(key);
    const question = earlier && !earlier.element.parentNode ? earlier : new Question(request);
    this.#questions.set(key, question);
    this.#setStatus('Waiting for your answer', 'warning');
    // A task asks again after an invalid answer, and gives no reason.
    if (question === earlier && this.#task) {
      this.#outcome.append(
        notice('warning', 'The task asks again. It may have refused the answer.'),
      );
    }
    this.#outcome.append(question.element);
    const answer = await question.answer();
    question.element.remove();
    if (!this.#outcome.querySelector('form')) {
      fill(this.#outcome);
      this.#setStatus('Running');
    }
    return answer;
  }

  #asksAgain(error: unknown): boolean {
    const isBadAnswer =
      error instanceof ServerError &&
      error.code === ErrorCode.InvalidParams &&
      error.message.startsWith('The answer to ');
    if (isBadAnswer) fill(this.#outcome, notice('error', error.message));
    return isBadAnswer;
  }

  #showProgress({ progress, total, message }: McpProgress): void {
    const bar = h('progress', { 'aria-label': 'Progress' });
    if (total) Object.assign(bar, { max: total, value: progress });
    const text = [total ? `${progress} of ${total}` : `${progress}`, message].filter(Boolean);
    fill(this.#progress, bar, h('p', 'hint', text.join(' · ')));
  }

  #setStatus(text: string, tone = ''): void {
    this.#status.textContent = text;
    this.#status.className = `badge ${tone}`;
  }
}

/** Whether the server has said how the call ended. A gateway's 502 or 504 does not say that. */
function isVerdict(error: unknown): boolean {
  if (!(error instanceof ServerError)) return false;
  return error.code === undefined ? error.status < 500 : error.code !== ErrorCode.InternalError;
}

/** A timeout or a shutdown gives a tool's failure, although the handler may have gone on. */
function wasCutOff({ content }: JsonObject): boolean {
  return /^The (call timed out|server shut down) /.test(textOf(objectsIn(content)[0]?.text));
}

function addBounded(list: HTMLElement, item: HTMLElement, how: 'append' | 'prepend'): void {
  list[how](item);
  if (list.childElementCount <= MAX_SHOWN) return;
  (how === 'append' ? list.firstElementChild : list.lastElementChild)?.remove();
  list.dataset.note = `Only the last ${MAX_SHOWN} are kept.`;
}
