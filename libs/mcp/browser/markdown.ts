// The Markdown that descriptions use. It is built as elements, so markup in it stays text, and an
// image is only a link.
import { type Child, h } from './dom.js';

const INLINE =
  /\\([\\`*_[\]])|`([^`]+)`|!?\[([^[\]]+)\]\(([^\s()]+)\)|\*\*(\S[^]{0,500}?)\*\*|(?<![\w*])([*_])([^\s*_][^\n*_]*)(?<!\s)\6(?![\w*])|(https?:\/\/[^\s<>]*[\w/])/g;
const BLOCK =
  /^ *```.*\n([^]*?)^ *``` *$|^#{1,6} +(.+)|((?:^ *(?:[-*+]|\d+[.)]) .*(?:\n|$)(?:^ +(?![-*+] |\d+[.)] )\S.*(?:\n|$))*)+)|((?:^\|.*\| *(?:\n|$)){2,})|(^.*\S.*(?:\n(?! *(?:```|#{1,6} |[-*+] |\d+[.)] |\|)).*\S.*)*)/gm;

export function markdown(text: string, className = 'prose'): HTMLElement {
  const blocks = [...text.replaceAll('\r\n', '\n').matchAll(BLOCK)].map(
    ([, code, heading, list, table, paragraph = '']) => {
      if (code !== undefined) return h('pre', '', code);
      if (heading) return h('h4', '', inline(heading));
      if (table) return tableOf(table);
      if (!list) return h('p', '', inline(paragraph));
      const items = list.split(/^ *(?:[-*+]|\d+[.)]) /m).slice(1);
      const rows = items.map((item) => h('li', '', inline(item.trim())));
      const start = Number.parseInt(list);
      return Number.isNaN(start) ? h('ul', '', rows) : h('ol', { start }, rows);
    },
  );
  return h('div', `${className} markdown`, blocks);
}

export function inline(text: string): Child[] {
  const children: Child[] = [];
  let end = 0;
  for (const match of text.matchAll(INLINE)) {
    const [whole, escaped, code, label, target, strong, , emphasis, url] = match;
    children.push(
      text.slice(end, match.index),
      escaped,
      code && h('code', '', code),
      strong && h('strong', '', inline(strong)),
      emphasis && h('em', '', inline(emphasis)),
      target && (linkTo(target, label) ?? whole),
      url && linkTo(url),
    );
    end = match.index + whole.length;
  }
  return [...children, text.slice(end)];
}

/** Gives nothing for a URL that is not on the web, such as `javascript:`. */
export function linkTo(href: string, label = href): HTMLElement | undefined {
  if (!/^https?:\/\//i.test(href)) return undefined;
  return h('a', { href, title: href, target: '_blank', rel: 'noopener noreferrer' }, label);
}

function tableOf(text: string): HTMLElement {
  const lines = text
    .trim()
    .split('\n')
    .filter((line, index) => index !== 1 || /[^\s|:-]/.test(line));
  const rows = lines.map((line, index) => {
    const cells = line
      .trim()
      .slice(1, -1)
      .split(/(?<!\\)\|/);
    const tag = index === 0 ? 'th' : 'td';
    return h(
      'tr',
      '',
      cells.map((cell) => h(tag, '', inline(cell.trim().replaceAll('\\|', '|')))),
    );
  });
  return h('table', '', rows);
}
