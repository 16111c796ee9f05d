import { canonicalJson, isObject, type JsonObject } from '../../src/core/protocol/json.js';
import { messageOf } from '../../src/core/protocol/rules.js';
import { fill, h, notice, switcher } from '../dom.js';
import { objectOf, pretty } from '../text.js';
import { parseJson } from './controls.js';
import { type Field, type FormContext, objectFields } from './fields.js';

/** With one of these, a schema that names no property may still take some. */
const OPENINGS = ['anyOf', 'oneOf', 'allOf', '$ref', 'additionalProperties', 'patternProperties'];

/** Takes the values of an object schema, through a form or as plain JSON. */
export class ValuesEditor {
  readonly element: HTMLElement;
  readonly modes: HTMLElement;
  readonly #fields: Field<JsonObject>;
  readonly #json = h('textarea', {
    className: 'json whole',
    spellcheck: false,
    hidden: true,
    'aria-label': 'Values as JSON',
  });
  readonly #problem = h('div');

  /** Resolves once the files that the user has picked are read. */
  ready: Promise<unknown> = Promise.resolve();

  constructor(schema: JsonObject, options: Pick<FormContext, 'checksLimits' | 'suggest'>) {
    const waitFor = (work: Promise<void>): void =>
      void (this.ready = Promise.all([this.ready, work]));
    this.#fields = objectFields(schema, { ...options, root: schema, waitFor });
    const hasFields = Object.keys(objectOf(schema.properties)).length > 0;
    const needsJson = !hasFields && OPENINGS.some((keyword) => schema[keyword]);
    if (!hasFields) {
      const hint = needsJson
        ? 'These values can only be given as JSON.'
        : 'There is nothing to fill in.';
      this.#fields.element.append(h('p', 'hint', hint));
    }
    const initial = needsJson ? 'JSON' : 'Form';
    this.modes = switcher(
      'Way of input',
      ['Form', 'JSON'],
      (mode) => this.#switchTo(mode),
      initial,
    );
    this.#switchTo(initial);
    this.element = h('div', 'editor', this.#fields.element, this.#json, this.#problem);
  }

  /** Gives the values to send. Otherwise the fields say what is missing or wrong. */
  check(): JsonObject | undefined {
    fill(this.#problem);
    if (!this.#json.hidden || this.#fields.check()) return this.#read();
    const invalid = this.element.querySelector<HTMLElement>('[aria-invalid]');
    (invalid?.querySelector<HTMLElement>('input, button') ?? invalid)?.focus();
    return undefined;
  }

  /** Takes over what the user had entered for an earlier version of the schema. */
  copy(earlier: ValuesEditor): void {
    const values = earlier.#read();
    if (!values) return;
    this.#json.value = pretty(values);
    this.#fields.write(values);
  }

  #read(): JsonObject | undefined {
    fill(this.#problem);
    try {
      const values = this.#json.hidden ? this.#fields.read() : parseJson(this.#json.value);
      if (isObject(values)) return values;
      throw new Error('The JSON must be an object.');
    } catch (error) {
      if (this.#json.hidden) this.#fields.check();
      else fill(this.#problem, notice('error', messageOf(error)));
      return undefined;
    }
  }

  #switchTo(mode: string): boolean {
    const toForm = mode === 'Form';
    if (toForm === this.#json.hidden) return true;
    const values = this.#read();
    if (!values) return false;
    if (!toForm) this.#json.value = pretty(values);
    else if (!this.#fillForm(values)) return false;
    this.#json.hidden = toForm;
    this.#fields.element.hidden = !toForm;
    return true;
  }

  /** The switch is refused if the form would lose or change a value. */
  #fillForm(values: JsonObject): boolean {
    this.#fields.write(values);
    let lost = Object.keys(values);
    try {
      const held = this.#fields.read();
      lost = lost.filter((name) => canonicalJson(held[name]) !== canonicalJson(values[name]));
    } catch {
      // A value of the wrong type can't even be read back.
    }
    if (lost.length === 0) return true;
    fill(
      this.#problem,
      notice('error', `The form can't hold this JSON as it is: ${lost.join(', ')}.`),
    );
    return false;
  }
}
