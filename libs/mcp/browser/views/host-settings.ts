import { limitsPassedBy } from '../../src/tooling/contract/host-limits.js';
import type { Entry } from '../client/catalog.js';
import { codeBlock, fill, h, notice, switcher } from '../dom.js';
import { counted, formatSize, objectOf, pretty } from '../text.js';

/** For each host, where its setting goes and the setting itself. */
const HOSTS: Readonly<Record<string, (name: string, url: string) => [string, string]>> = {
  'Claude Code': (name, url) => [
    'Run this in a terminal.',
    `claude mcp add --transport http ${name} '${url.replaceAll("'", '%27')}'`,
  ],
  Cursor: (name, url) => [
    'Put this into .cursor/mcp.json.',
    pretty({ mcpServers: { [name]: { url } } }),
  ],
  'VS Code': (name, url) => [
    'Put this into .vscode/mcp.json.',
    pretty({ servers: { [name]: { type: 'http', url } } }),
  ],
  'Claude, ChatGPT': (_name, url) => [
    'Add a connector with this URL. They connect from their own servers, so it must be public and HTTPS.',
    url,
  ],
};

/** The settings to paste into a host, for the toolsets that the user ticks. */
export function hostSettings(
  serverName: string,
  endpoint: URL,
  entries: readonly Entry[],
): HTMLElement {
  const name = serverName.replaceAll(/[^\w-]+/g, '-').replace(/^-+/, '') || 'server';
  const toolsets = [...new Set(entries.flatMap(({ toolset }) => toolset ?? []))].sort();
  const boxes = toolsets.map((value) => h('input', { type: 'checkbox', value }));
  const readOnly = h('input', { type: 'checkbox' });
  const output = h('div', 'stack');
  const total = h('span', { className: 'facts', role: 'status' });
  let host = 'Claude Code';

  function update(): void {
    const chosen = boxes.filter(({ checked }) => checked).map(({ value }) => value);
    const query = [
      chosen.length > 0 && `toolsets=${chosen.map(encodeURIComponent).join(',')}`,
      readOnly.checked && 'readonly=true',
    ].filter(Boolean);
    const url = endpoint.href + (query.length > 0 ? `?${query.join('&')}` : '');
    const [advice, setting = ''] = HOSTS[host]?.(name, url) ?? [];
    const tools = entries.filter(
      ({ kind, toolset, isDefault, isAppOnly, listed }) =>
        kind === 'tool' &&
        !isAppOnly &&
        (toolset && chosen.length > 0 ? chosen.includes(toolset) : isDefault) &&
        (!readOnly.checked || objectOf(listed.annotations).readOnlyHint === true),
    );
    const limits = limitsPassedBy(tools.length);
    fill(
      output,
      h('p', 'hint', advice),
      codeBlock(setting),
      limits !== '' &&
        notice('warning', `This is ${counted(tools.length, 'tool')}, but ${limits}.`),
    );
    const bytes = tools.reduce((sum, tool) => sum + tool.bytes, 0);
    total.textContent = `${counted(tools.length, 'tool')}, ${formatSize(bytes)}`;
  }

  const hosts = switcher('Host', Object.keys(HOSTS), (chosen) => {
    host = chosen;
    update();
  });
  update();
  return h(
    'section',
    { className: 'card', 'aria-label': 'Connect a host', onchange: update },
    h('header', '', h('h3', '', 'Connect a host'), total),
    boxes.length > 0 &&
      h(
        'fieldset',
        'choices',
        h('legend', 'hint', "Toolsets. With none ticked, a host gets the server's default."),
        boxes.map((box) => h('label', 'chip', box, box.value)),
      ),
    h('div', 'choices', h('label', 'chip', readOnly, 'Read-only tools only')),
    hosts,
    output,
  );
}
