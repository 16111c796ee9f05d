import type { Catalog } from '../../../core/catalog/catalog.js';
import { descriptionOf, undescribedArguments } from '../../../core/catalog/descriptions.js';
import type { ToolEntry } from '../../../core/catalog/tool-entry.js';
import { limitsPassedBy } from './host-limits.js';

/** Warnings of one `kind` say the same of different tools or places. */
export interface Warning {
  readonly kind: string;
  readonly text: string;
}

const OF_DESCRIPTION = {
  missing: 'Some hosts refuse a tool with no "description". Say what it does.',
  generated: 'Its description is only a verb and a path, or its name. Say what it is for.',
  written: undefined,
};

/** What a developer should mend in a tool. */
export function toolWarnings(tool: ToolEntry): readonly string[] {
  return warningsOf(tool).map(({ text }) => text);
}

/** The warnings of all tools, and one if the list that a client gets by default is too long. */
export function catalogWarnings(
  { tools }: Catalog,
  defaultToolsets: readonly string[] | undefined,
): Warning[] {
  const all = [...tools.values()].sort((a, b) => (a.key < b.key ? -1 : 1));
  const count = all.filter(({ options }) => isDefault(options.toolset, defaultToolsets)).length;
  const own = all.flatMap((tool) => {
    const warnings = warningsOf(tool);
    const names = undescribedArguments(tool).join(', ');
    if (names)
      warnings.push({ kind: 'arguments', text: `Arguments with no description: ${names}.` });
    return warnings.map(({ kind, text }) => ({
      kind,
      text: `tool ${tool.key} (${tool.declaredAt}): ${text}`,
    }));
  });
  const limits = limitsPassedBy(count);
  if (!limits) return own;
  const remedy = 'Group them with "toolset", and name fewer in "defaultToolsets".';
  const text = `server: A client gets ${count} tools by default, but ${limits}. ${remedy}`;
  return [...own, { kind: 'count', text }];
}

function warningsOf(tool: ToolEntry): Warning[] {
  const findings = tool.findings.filter(({ isFixed }) => !isFixed);
  const warnings = findings.map(({ rule, message }) => ({ kind: rule, text: message }));
  const kind = descriptionOf(tool);
  const text = OF_DESCRIPTION[kind];
  return text ? [...warnings, { kind, text }] : warnings;
}

/** Whether a client that chooses no toolset gets the entries of this one. */
export function isDefault(
  toolset: string | undefined,
  defaultToolsets: readonly string[] | undefined,
): boolean {
  return toolset === undefined || (defaultToolsets?.includes(toolset) ?? true);
}
