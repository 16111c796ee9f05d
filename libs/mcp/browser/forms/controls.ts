// The control for one value.
import { canonicalJson, isObject, type JsonObject } from '../../src/core/protocol/json.js';
import { arrayOrEmpty } from '../../src/core/schema/json-types.js';
import { button, fill, h } from '../dom.js';
import { formatSize, pretty, textOf } from '../text.js';
import { type Choice, shown, typeOf } from './schema.js';

const DECIMAL = /^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$/i;
const TOO_LARGE = 'A number is too large to be sent exactly.';
/** A browser's tab stalls on a larger one, and no server takes it by default. */
const MAX_FILE_BYTES = 50_000_000;

export interface Control<Value = unknown> {
  readonly element: HTMLElement;
  /** Gives `undefined` for a value that is left out, and throws for text that is no value. */
  read(): Value;
  write(value: unknown): void;
  /** Has each field inside it show its own problem, and says whether there is none. */
  check?(): boolean;
}

export function parseJson(text: string): unknown {
  try {
    return JSON.parse(text, (_key, value: unknown) => {
      if (typeof value !== 'number' || Math.abs(value) <= Number.MAX_SAFE_INTEGER) return value;
      throw new RangeError(TOO_LARGE);
    });
  } catch (cause) {
    if (!(cause instanceof SyntaxError)) throw cause;
    const [, place = ''] = /(line \d+ column \d+)/.exec(cause.message) ?? [];
    throw new Error(`This is not valid JSON${place && ` at ${place}`}.`, { cause });
  }
}

function parseNumber(text: string): number {
  if (!DECIMAL.test(text)) throw new Error('This is not a number. Write one like 12 or 0.5.');
  if (Math.abs(Number(text)) > Number.MAX_SAFE_INTEGER) throw new Error(TOO_LARGE);
  return Number(text);
}

const isSame = (one: unknown, other: unknown): boolean =>
  canonicalJson(one) === canonicalJson(other);

export function oneChoice(choices: readonly Choice[], fallback: unknown): Control {
  const usual = choices.find(({ value }) => isSame(value, fallback));
  const titles = [usual ? `${usual.title} (default)` : '(not set)', ...choices.map((c) => c.title)];
  const select = h(
    'select',
    '',
    titles.map((title) => h('option', '', title)),
  );
  return {
    element: select,
    read: () => choices[select.selectedIndex - 1]?.value,
    write(given) {
      select.selectedIndex = choices.findIndex(({ value }) => isSame(value, given)) + 1;
    },
  };
}

export function severalChoices(choices: readonly Choice[], isRequired: boolean): Control {
  const boxes = choices.map((choice) => ({ ...choice, box: h('input', { type: 'checkbox' }) }));
  return {
    element: h(
      'div',
      'choices',
      boxes.map(({ box, title }) => h('label', 'chip', box, title)),
    ),
    read() {
      const values = boxes.filter(({ box }) => box.checked).map(({ value }) => value);
      return values.length > 0 || isRequired ? values : undefined;
    },
    write(given) {
      for (const { box, value } of boxes) {
        box.checked = arrayOrEmpty(given).some((each) => isSame(each, value));
      }
    },
  };
}

/** Takes text, a number, or any other value as JSON. */
export function textBox(schema: JsonObject): Control & { element: HTMLTextAreaElement } {
  const example = schema.default ?? arrayOrEmpty(schema.examples)[0];
  const type = typeOf(schema);
  const isText = type === 'string';
  const isNumber = type === 'integer' || type === 'number';
  const area = h('textarea', {
    rows: 1,
    spellcheck: false,
    autocapitalize: 'off',
    className: isText || isNumber ? '' : 'json',
    placeholder: example === undefined ? (isText || isNumber ? '' : 'JSON') : shown(example),
    onkeydown(event) {
      const isPlainEnter = event.key === 'Enter' && !event.shiftKey && !event.isComposing;
      if (!isPlainEnter || !(isText || isNumber)) return;
      event.preventDefault();
      area.form?.requestSubmit();
    },
  });
  return {
    element: area,
    read() {
      const text = isText ? area.value : area.value.trim();
      if (text === '') return undefined;
      return isText ? text : isNumber ? parseNumber(text) : parseJson(text);
    },
    write(value) {
      area.value = value === undefined ? '' : isText ? shown(value) : pretty(value);
    },
  };
}

/** The completions of what is typed into `area`, as buttons that fill it in. */
export function suggestions(
  area: HTMLTextAreaElement,
  suggest: (value: string) => Promise<string[]>,
): HTMLElement {
  const list = h('div', { className: 'choices', role: 'group', 'aria-label': 'Suggestions' });
  const choose = (value: string): void => {
    area.value = value;
    area.focus();
    area.dispatchEvent(new Event('input', { bubbles: true }));
  };
  const update = async (): Promise<void> => {
    const typed = area.value;
    // A server may have no completions. The try itself shows any other failure.
    const values = await suggest(typed).catch(() => []);
    if (typed !== area.value) return;
    const others = values.filter((value) => value !== typed).slice(0, 12);
    fill(
      list,
      others.map((value) => button(value, () => choose(value), 'chip')),
    );
  };
  area.onfocus = area.oninput = () => void update();
  return list;
}

/** Lets the user pick an upload. `waitFor` is told of the reading, which the form has to await. */
export function filePicker(id: string, waitFor: (reading: Promise<void>) => void): Control {
  let value: JsonObject | Error | undefined;
  const input = h('input', { id, type: 'file', onchange: () => waitFor(load()) });
  const about = h('span', 'facts');
  const load = async (): Promise<void> => {
    const file = input.files?.[0];
    about.textContent = file ? formatSize(file.size) : '';
    const read = file && (await uploadOf(file).catch((error: Error) => error));
    if (file === input.files?.[0]) value = read;
  };
  return {
    element: h('div', 'actions', input, about),
    read() {
      if (value instanceof Error) throw value;
      return value;
    },
    write(given) {
      if (isSame(given, value)) return;
      value = isObject(given) ? given : undefined;
      input.value = '';
      about.textContent = value ? `${textOf(value.file_name) || 'A file'}, from the JSON` : '';
    },
  };
}

function uploadOf(file: File): Promise<JsonObject> {
  return new Promise((resolve, reject) => {
    if (file.size > MAX_FILE_BYTES) throw new Error('The page sends no file of over 50 MB.');
    const reader = new FileReader();
    reader.onerror = () => reject(new Error("The file can't be read. Pick it again."));
    reader.onload = () => {
      const base64 = textOf(reader.result).split(';base64,')[1] ?? '';
      // A server takes an empty `base64` for one that was left out.
      const content = base64 ? { base64 } : { text: '' };
      resolve({ file_name: file.name, ...(file.type && { mime_type: file.type }), ...content });
    };
    reader.readAsDataURL(file);
  });
}
