import { type Entry, type Kind, KINDS } from '../client/catalog.js';
import { h } from '../dom.js';
import { namesIn } from '../forms/schema.js';
import { counted, formatSize, objectOf, objectsIn, textOf } from '../text.js';

interface Row {
  readonly link: HTMLAnchorElement;
  /** What a search looks through. */
  readonly words: string;
}

interface Group {
  readonly element: HTMLElement;
  readonly count: HTMLElement;
  readonly rows: readonly Row[];
}

const STEPS: Readonly<Record<string, number>> = { ArrowDown: 1, ArrowUp: -1 };

export function hashOf({ kind, key }: Entry): string {
  return `#${kind}/${encodeURIComponent(key)}`;
}

/** The list of entries. Its rows are made once, and a search only hides some. */
export class Sidebar {
  readonly element: HTMLElement;
  readonly #search = h('input', {
    type: 'search',
    placeholder: 'Search',
    'aria-label': 'Search',
    'aria-keyshortcuts': '/',
  });
  readonly #found = h('p', { className: 'hint found', role: 'status' });
  readonly #groups: readonly Group[];
  #shown: HTMLAnchorElement[] = [];

  /** It keeps the search of the list that it replaces. */
  constructor(entries: readonly Entry[], earlier?: Sidebar) {
    if (earlier) this.#search.value = earlier.#search.value;
    this.#groups = KINDS.flatMap((kind) => groupsOf(kind, entries));
    this.#search.oninput = () => this.#filter();
    this.element = h(
      'nav',
      { 'aria-label': 'Entries', onkeydown: (event) => this.#onKey(event) },
      h('div', 'search', this.#search, h('kbd', { 'aria-hidden': 'true' }, '/')),
      this.#found,
      h(
        'div',
        { className: 'groups', tabIndex: -1 },
        this.#groups.map(({ element }) => element),
      ),
    );
    this.#filter();
  }

  focusSearch(): void {
    this.#search.focus();
    this.#search.select();
  }

  mark(hash: string): void {
    for (const { link } of this.#groups.flatMap(({ rows }) => rows)) {
      link.ariaCurrent = link.getAttribute('href') === hash ? 'page' : null;
    }
    this.#setTabStop()?.scrollIntoView({ block: 'nearest' });
  }

  #filter(): void {
    const terms = this.#search.value.toLowerCase().split(/\s+/).filter(Boolean);
    this.#shown = this.#groups.flatMap(({ element, count, rows }) => {
      for (const { link, words } of rows)
        link.hidden = !terms.every((term) => words.includes(term));
      const shown = rows.map(({ link }) => link).filter(({ hidden }) => !hidden);
      count.textContent = String(shown.length);
      element.hidden = shown.length === 0;
      return shown;
    });
    this.#found.textContent = terms.length > 0 ? counted(this.#shown.length, 'result') : '';
    this.#setTabStop();
  }

  /** The list is one stop for the Tab key, however long it is. The arrow keys move inside it. */
  #setTabStop(): HTMLAnchorElement | undefined {
    const stop = this.#shown.find(({ ariaCurrent }) => ariaCurrent) ?? this.#shown[0];
    for (const link of this.#shown) link.tabIndex = link === stop ? 0 : -1;
    return stop;
  }

  #onKey(event: KeyboardEvent): void {
    const step = STEPS[event.key];
    if (event.key === 'Enter' && event.target === this.#search) this.#shown[0]?.click();
    if (!step) return;
    event.preventDefault();
    const next = this.#shown.findIndex((link) => link === event.target) + step;
    (next < 0 ? this.#search : this.#shown[next])?.focus();
  }
}

function groupsOf(kind: Kind, entries: readonly Entry[]): Group[] {
  const own = entries.filter((entry) => entry.kind === kind);
  const toolsets = [...new Set(own.map(({ toolset = '' }) => toolset))].sort();
  return toolsets.map((name) => {
    const rows = own.filter(({ toolset = '' }) => toolset === name).map(rowOf);
    const count = h('span', 'facts');
    const heading = h(
      'h2',
      '',
      h('span', 'eyebrow', `${kind}s`),
      name !== '' && h('span', 'toolset', name),
      count,
    );
    return {
      element: h(
        'section',
        '',
        heading,
        rows.map(({ link }) => link),
      ),
      count,
      rows,
    };
  });
}

function rowOf(entry: Entry): Row {
  const { kind, key, description, toolset, warnings, bytes, listed, isAppOnly } = entry;
  const label = counted(warnings.length, 'warning');
  const link = h(
    'a',
    { href: hashOf(entry), title: key },
    h('span', 'name', textOf(objectOf(listed.frontmatter).name) || key),
    isAppOnly && h('span', 'badge', 'app only'),
    warnings.length > 0 &&
      h('span', { className: 'dot', role: 'img', title: label, 'aria-label': label }),
    h('span', 'facts', formatSize(bytes)),
  );
  const words = [
    kind,
    key,
    textOf(listed.title),
    description,
    toolset,
    ...namesIn(listed.inputSchema),
    ...objectsIn(listed.arguments).map(({ name }) => textOf(name)),
    isAppOnly ? 'app only' : '',
    warnings.length > 0 ? label : '',
  ];
  return { link, words: words.join(' ').toLowerCase() };
}
