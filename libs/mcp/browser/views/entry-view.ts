import type { Entry } from '../client/catalog.js';
import type { Endpoint } from '../client/endpoint.js';
import { type Trial, trialOf } from '../client/trial.js';
import { button, codeBlock, fill, h, notice } from '../dom.js';
import { ValuesEditor } from '../forms/values-editor.js';
import { markdown } from '../markdown.js';
import { formatSize, objectOf, pretty, textOf } from '../text.js';
import { Run } from './run.js';

/** A filter is applied once the typing has paused for this long. */
const TYPING_MS = 300;

/** One entry: what it is, a form that tries it, and the latest try. */
export class EntryView {
  readonly element: HTMLElement;
  readonly #trial: Trial;
  readonly #editor: ValuesEditor;
  readonly #submit: HTMLButtonElement;
  readonly #cancel = button('Cancel', () => this.cancel());
  readonly #result = h('div', 'slot');
  #run: Run | undefined;
  #typing: ReturnType<typeof setTimeout> | undefined;

  /** `earlier` is the view of the entry as it was before the server changed it. */
  constructor(
    readonly entry: Entry,
    endpoint: Endpoint,
    earlier?: EntryView,
  ) {
    this.#trial = trialOf(entry, endpoint);
    this.#editor = new ValuesEditor(this.#trial.schema, { suggest: this.#trial.suggest });
    if (earlier) this.#editor.copy(earlier.#editor);
    this.#submit = h('button', 'primary', this.#trial.verb);
    this.#cancel.hidden = true;
    if (this.#trial.verb === 'Listen') this.#cancel.textContent = 'Stop';
    const form = h(
      'form',
      {
        className: 'card',
        'aria-label': 'Try it',
        onsubmit: (event) => {
          event.preventDefault();
          void this.#start();
        },
        oninput: () => {
          clearTimeout(this.#typing);
          this.#typing = setTimeout(() => this.#applyFilter(), TYPING_MS);
        },
        onkeydown: ({ key, ctrlKey, metaKey }) => {
          if (key === 'Enter' && (ctrlKey || metaKey)) void this.#start();
        },
      },
      h('header', '', h('h3', '', 'Try it'), this.#editor.modes),
      this.#editor.element,
      h('div', 'actions', this.#submit, this.#cancel),
    );
    const definition = h(
      'section',
      'card',
      h(
        'header',
        '',
        h('h3', '', entry.isAppOnly ? 'As a host gets it' : 'As a model gets it'),
        h('span', 'facts', formatSize(entry.bytes)),
      ),
      codeBlock(pretty(entry.listed)),
    );
    const columns = h('div', 'columns', h('div', 'stack', form, this.#result), definition);
    this.element = h('article', 'stack', introOf(entry), columns);
    this.element.onkeydown = ({ key }) => {
      if (key === 'Escape') this.cancel();
    };
  }

  get isRunning(): boolean {
    return this.#run !== undefined;
  }

  cancel(): void {
    this.#run?.cancel();
  }

  #applyFilter(): void {
    const values = this.#run && this.#trial.verb === 'Listen' && this.#editor.check();
    if (values) this.#run?.edit(values);
  }

  async #start(): Promise<void> {
    await this.#editor.ready;
    if (this.#run) return this.#applyFilter();
    const values = this.#editor.check();
    // An earlier result would look like the answer to these values.
    if (!values) return fill(this.#result);
    const run = new Run(values);
    fill(this.#result, run.element);
    this.#setRun(run);
    run.element.scrollIntoView({ block: 'nearest' });
    await run.start(this.#trial);
    run.element.scrollIntoView({ block: 'nearest' });
    this.#setRun(undefined);
    // The focus was on something that has gone, such as a question.
    const focused = document.activeElement;
    if (focused === document.body || focused === this.#cancel)
      this.#submit.focus({ preventScroll: true });
  }

  #setRun(run: Run | undefined): void {
    this.#run = run;
    // A button that is truly disabled would drop the keyboard's focus.
    this.#submit.ariaDisabled = String(run !== undefined);
    this.#cancel.hidden = !run;
  }
}

function introOf({
  kind,
  key,
  description,
  listed,
  toolset,
  scopes,
  warnings,
  isAppOnly,
}: Entry): HTMLElement {
  const { readOnlyHint, destructiveHint } = objectOf(listed.annotations);
  const badges = [
    readOnlyHint === true && h('span', 'badge good', 'read-only'),
    destructiveHint === true && h('span', 'badge error', 'destructive'),
    isAppOnly && h('span', 'badge warning', "for an app's view, hidden from the model"),
    ...scopes.map((scope) => h('span', 'badge', `scope ${scope}`)),
  ];
  return h(
    'header',
    'intro',
    h('p', 'eyebrow', [kind, toolset, textOf(listed.title)].filter(Boolean).join(' · ')),
    h('div', 'title', h('h2', { tabIndex: -1, className: 'name' }, key), badges),
    description !== '' && markdown(description),
    warnings.map((warning) => notice('warning', warning)),
  );
}
