import type { JsonObject } from '../../src/core/protocol/json.js';
import type { InputRequest } from '../../src/tooling/client/messages.js';
import { button, type Child, h } from '../dom.js';
import { linkTo } from '../markdown.js';
import { pretty } from '../text.js';
import { ValuesEditor } from './values-editor.js';

const REPLY = { properties: { reply: { type: 'string' } }, required: ['reply'] };

/** The form for something that the server asks in mid-call. It stays until its answer is valid. */
export class Question {
  readonly element: HTMLFormElement;
  #give: (answer: JsonObject) => void = () => {};

  constructor(request: InputRequest) {
    if (request.method !== 'elicitation/create') {
      const heading = h('h4', '', 'The server asks a model. Reply in its place.');
      this.element = this.#form(
        [heading, h('pre', '', pretty(request.params))],
        REPLY,
        (values) => ({
          role: 'assistant',
          model: 'none',
          content: { type: 'text', text: values?.reply },
        }),
      );
      return;
    }
    const { message, url, requestedSchema } = request.params;
    this.element = this.#form(
      [h('h4', '', message), url && h('p', '', linkTo(url) ?? url)],
      requestedSchema,
      (content) => ({ action: 'accept', content }),
      button('Decline', () => this.#give({ action: 'decline' })),
      button('Dismiss', () => this.#give({ action: 'cancel' })),
    );
  }

  answer(): Promise<JsonObject> {
    this.element.querySelector<HTMLElement>('input, select, textarea, button')?.focus();
    this.element.scrollIntoView({ block: 'nearest' });
    return new Promise((resolve) => (this.#give = resolve));
  }

  #form(
    intro: Child[],
    schema: JsonObject | undefined,
    accept: (values: JsonObject | undefined) => JsonObject,
    ...refusals: Child[]
  ): HTMLFormElement {
    const editor = schema && new ValuesEditor(schema, { checksLimits: true });
    const onsubmit = (event: Event): void => {
      event.preventDefault();
      const values = editor?.check();
      if (values || !editor) this.#give(accept(values));
    };
    return h(
      'form',
      { className: 'question', 'aria-label': 'Question from the server', onsubmit },
      intro,
      editor?.element,
      h('div', 'actions', h('button', 'primary', 'Answer'), refusals),
    );
  }
}
