import { type Catalog, KINDS } from '../client/catalog.js';
import { h, notice } from '../dom.js';
import { markdown } from '../markdown.js';
import { counted, formatSize, textOf } from '../text.js';
import { hostSettings } from './host-settings.js';
import { hashOf } from './sidebar.js';

/** What the page opens with: the server, how to connect to it, and what needs mending. */
export function overview({ about, entries, failures }: Catalog, endpoint: URL): HTMLElement {
  const { info, instructions, version } = about;
  const totals = KINDS.flatMap((kind) => {
    const own = entries.filter((entry) => entry.kind === kind);
    const bytes = own.reduce((sum, entry) => sum + entry.bytes, 0);
    if (own.length === 0) return [];
    return h(
      'li',
      '',
      h('strong', '', counted(own.length, kind)),
      h('span', 'facts', formatSize(bytes)),
    );
  });
  const warnings = entries.flatMap((entry) =>
    entry.warnings.map((warning) =>
      h('li', '', h('a', { href: hashOf(entry), className: 'name' }, entry.key), ` ${warning}`),
    ),
  );
  return h(
    'article',
    'stack overview',
    h(
      'header',
      'intro',
      h('p', 'eyebrow', `MCP server · protocol ${version}`),
      h('h2', { tabIndex: -1 }, textOf(info.title ?? info.name)),
      Boolean(info.description) && markdown(textOf(info.description)),
    ),
    failures.map(({ method, message }) => notice('error', `${method} failed: ${message}`)),
    totals.length > 0
      ? h('ul', 'totals', totals)
      : h('p', 'hint', 'It lists nothing for this caller.'),
    hostSettings(textOf(info.name), endpoint, entries),
    instructions !== '' &&
      h('section', 'card', h('h3', '', 'Instructions for the model'), markdown(instructions)),
    warnings.length > 0 &&
      h(
        'details',
        { className: 'card', open: warnings.length <= 10 },
        h('summary', 'warning', counted(warnings.length, 'warning')),
        h('ul', 'warnings', warnings),
      ),
  );
}
