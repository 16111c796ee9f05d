import { SetMap } from '../../core/call/set-map.js';
import type { Catalog } from '../../core/catalog/catalog.js';
import {
  descriptionOf,
  type ToolEntry,
  undescribedArguments,
} from '../../core/catalog/tool-entry.js';
import { limitsPassedBy } from './host-limits.js';

const OF_DESCRIPTION = {
  missing: 'Some hosts refuse a tool with no "description". Say what it does.',
  generated: 'Its description is only a verb and a path, or its name. Say what it is for.',
};

/** What a developer should mend in a tool, each with its kind. */
export function toolWarnings(tool: ToolEntry): [kind: string, text: string][] {
  const findings = tool.findings.filter(({ isFixed }) => !isFixed);
  const warnings = findings.map(({ rule, message }): [string, string] => [rule, message]);
  const kind = descriptionOf(tool);
  return kind === 'written' ? warnings : [...warnings, [kind, OF_DESCRIPTION[kind]]];
}

/** The warnings of all tools, in a list for each kind, and one if a client gets too many tools. */
export function catalogWarnings(
  { tools }: Catalog,
  defaultToolsets?: readonly string[],
): string[][] {
  const all = [...tools.values()].sort((a, b) => (a.key < b.key ? -1 : 1));
  const byKind = new SetMap<string, string>();
  for (const tool of all) {
    const subject = `tool ${tool.key} (${tool.declaredAt})`;
    for (const [kind, text] of toolWarnings(tool)) byKind.add(kind, `${subject}: ${text}`);
    const names = undescribedArguments(tool).join(', ');
    if (names) byKind.add('arguments', `${subject}: Arguments with no description: ${names}.`);
  }
  const count = all.filter(({ options }) => isDefault(options.toolset, defaultToolsets)).length;
  const limits = limitsPassedBy(count);
  const remedy = 'Group them with "toolset", and name fewer in "defaultToolsets".';
  const tooMany = `server: A client gets ${count} tools by default, but ${limits}. ${remedy}`;
  if (limits) byKind.add('count', tooMany);
  return [...byKind.keys()].map((kind) => [...byKind.of(kind)]);
}

/** Whether a client that chooses no toolset gets the entries of this one. */
export function isDefault(toolset?: string, defaultToolsets?: readonly string[]): boolean {
  return toolset === undefined || (defaultToolsets?.includes(toolset) ?? true);
}
