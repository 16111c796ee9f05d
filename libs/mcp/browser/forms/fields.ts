// The fields for a schema. They leave an argument's limits to the server: its verdict is the point.
import type { JsonObject } from '../../src/core/protocol/json.js';
import { messageOf } from '../../src/core/protocol/rules.js';
import { arrayOrEmpty } from '../../src/core/schema/json-types.js';
import type { Suggest } from '../client/trial.js';
import { button, fill, h } from '../dom.js';
import { markdown } from '../markdown.js';
import { objectOf, pretty, textOf } from '../text.js';
import {
  type Control,
  filePicker,
  oneChoice,
  severalChoices,
  suggestions,
  textBox,
} from './controls.js';
import { brokenLimit, choicesIn, limitsOf, resolved, typeOf } from './schema.js';

export interface FormContext {
  readonly root: JsonObject;
  /** A question's limits are checked here, because a bad answer may end its call. */
  readonly checksLimits?: boolean;
  readonly suggest?: Suggest;
  readonly waitFor: (work: Promise<void>) => void;
  /** The `$ref` of each object around this field. One that contains itself is taken as JSON. */
  readonly trail?: readonly unknown[];
}

export type Field<Value = unknown> = Required<Control<Value>>;

let lastId = 0;

export function objectFields(schema: JsonObject, context: FormContext): Field<JsonObject> {
  const known = (except: string): JsonObject => {
    const others = fields.filter(([name]) => name !== except);
    const values = others.map(([name, field]) => [name, readOrNothing(field)]);
    return Object.fromEntries(values.filter(([, value]) => typeof value === 'string'));
  };
  const fields = Object.entries(objectOf(schema.properties)).map(
    ([name, property]): readonly [string, Field] => {
      const isRequired = arrayOrEmpty(schema.required).includes(name);
      const { suggest } = context;
      const complete = suggest && ((value: string) => suggest(name, value, known(name)));
      return [name, labelled(name, property, isRequired, context, complete)];
    },
  );
  return {
    element: h(
      'div',
      'fields',
      fields.map(([, { element }]) => element),
    ),
    read() {
      const values = fields.map(([name, field]) => [name, field.read()]);
      return Object.fromEntries(values.filter(([, value]) => value !== undefined));
    },
    write(values) {
      const given = new Map(Object.entries(objectOf(values)));
      for (const [name, field] of fields) field.write(given.get(name));
    },
    check: () => fields.map(([, field]) => field.check()).every(Boolean),
  };
}

function readOrNothing(control: Control): unknown {
  try {
    return control.read();
  } catch {
    return undefined;
  }
}

function labelled(
  name: string,
  property: unknown,
  isRequired: boolean,
  context: FormContext,
  complete?: (value: string) => Promise<string[]>,
): Field {
  const schema = resolved(property, context.root);
  const id = `field-${++lastId}`;
  const control = controlFor(schema, isRequired, id, context);
  const { element } = control;
  // The server fills in a default only for a value that may be left out.
  if (isRequired && schema.default !== undefined) control.write(schema.default);

  const type = isFile(schema) ? 'file' : typeOf(schema) || (choicesIn(schema) ? 'choice' : 'JSON');
  const facts = [type, isRequired && 'required', ...limitsOf(schema)].filter(Boolean);
  const title = [h('code', '', name), h('span', 'facts', facts.join(' · '))];
  const about = textOf(schema.description ?? schema.title);
  // The last line of a file's description tells a model how to write one as JSON.
  const hint = markdown(isFile(schema) ? about.replace(/^A file\..*$/m, '') : about, 'hint');
  const problem = h('div', { className: 'problem', id: `${id}-problem`, role: 'alert' });
  const input = isFile(schema) ? element.querySelector('input') : element;
  const isGroup = input instanceof HTMLDivElement;
  hint.id = `${id}-hint`;
  input?.setAttribute('id', id);
  input?.setAttribute('aria-describedby', `${problem.id} ${hint.id}`);

  const show = (text = ''): void => {
    problem.textContent = text;
    if (input) input.ariaInvalid = text ? 'true' : null;
  };
  element.addEventListener('input', () => show());
  const problemOf = (): string | undefined => {
    try {
      const value = control.read();
      if (value === undefined) return isRequired ? 'This is required.' : undefined;
      const limit = context.checksLimits && brokenLimit(schema, value);
      return limit ? `This needs: ${limit}.` : undefined;
    } catch (error) {
      return messageOf(error);
    }
  };
  const offered =
    complete && element instanceof HTMLTextAreaElement && suggestions(element, complete);
  return {
    element: isGroup
      ? h('fieldset', 'field', h('legend', '', title), hint, element, problem)
      : h('div', 'field', h('label', { htmlFor: id }, title), element, problem, offered, hint),
    read: () => control.read(),
    write(value) {
      show();
      control.write(value);
    },
    check() {
      if (control.check?.() === false) return false;
      show(problemOf());
      return problem.textContent === '';
    },
  };
}

function isFile({ properties }: JsonObject): boolean {
  return ['base64', 'file_name', 'mime_type'].every((name) => name in objectOf(properties));
}

function controlFor(
  schema: JsonObject,
  isRequired: boolean,
  id: string,
  context: FormContext,
): Control {
  if (isFile(schema)) return filePicker(id, context.waitFor);
  const choices = choicesIn(schema);
  if (choices) return oneChoice(choices, isRequired ? undefined : schema.default);
  const { root, trail = [] } = context;
  const type = typeOf(schema);
  if (type === 'array' && schema.items && !schema.prefixItems) {
    const items = resolved(schema.items, root);
    const several = typeOf(items) !== 'boolean' && choicesIn(items);
    if (several) return severalChoices(several, isRequired);
    // A row is made only when the user asks, so it may contain its own kind.
    const fewest = isRequired && !trail.includes(items.$ref) ? Number(schema.minItems ?? 0) : 0;
    return rows(items, isRequired, fewest, { ...context, trail: [] });
  }
  const hasFields = type === 'object' && Object.keys(objectOf(schema.properties)).length > 0;
  if (!hasFields || trail.includes(schema.$ref)) return textBox(schema);

  const inner = objectFields(schema, { ...context, trail: trail.concat(schema.$ref ?? []) });
  const untouched = pretty(inner.read());
  const isLeftOut = (): boolean => !isRequired && pretty(readOrNothing(inner)) === untouched;
  return {
    ...inner,
    read: () => (isLeftOut() ? undefined : inner.read()),
    check: () => isLeftOut() || inner.check(),
  };
}

/** A list, with a row for each item. It starts with `fewest` rows, but no more than ten. */
function rows(items: JsonObject, isRequired: boolean, fewest: number, context: FormContext): Field {
  const list = h('div', 'fields');
  let all: { field: Field; element: HTMLElement }[] = [];
  const changed = (): void => {
    fill(
      list,
      all.map(({ element }) => element),
    );
    for (const [index, row] of all.entries()) {
      row.element.querySelector('code')?.replaceChildren(`item ${index + 1}`);
    }
    list.dispatchEvent(new Event('input', { bubbles: true }));
  };
  const add = (): Field => {
    const field = labelled('item', items, true, context);
    const remove = button('Remove', () => {
      all = all.filter((row) => row.field !== field);
      changed();
      more.focus();
    });
    all.push({ field, element: h('div', 'row', field.element, remove) });
    return field;
  };
  const more = button('Add an item', () => {
    const { element } = add();
    changed();
    element.querySelector<HTMLElement>('input, select, textarea')?.focus();
  });
  while (all.length < Math.min(fewest, 10)) add();
  changed();
  return {
    element: h('div', 'rows', list, more),
    read: () =>
      all.length > 0 || isRequired ? all.map(({ field }) => field.read() ?? null) : undefined,
    write(values) {
      all = [];
      for (const value of arrayOrEmpty(values)) add().write(value);
      changed();
    },
    check: () => all.map(({ field }) => field.check()).every(Boolean),
  };
}
