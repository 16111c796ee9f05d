// A contract as a reference for people to read.
import { isObject, type JsonObject } from '../../core/protocol/json.js';
import { memberOf } from '../../core/schema/json-schema/subschemas.js';
import { choicesOf, arrayOrEmpty, statedTypes } from '../../core/schema/json-types.js';
import { type McpContract, type McpContractEntry, SECTIONS } from '../contract/contract.js';

const SCHEMAS = { inputSchema: 'Argument', outputSchema: 'Output', payloadSchema: 'Payload' };
const LIMIT = /^((exclusiveM|m)(in|ax)\w+|multipleOf|pattern|format|default)$/;

export function markdownOf(contract: McpContract): string {
  const { name, title = name, version, description, instructions, scopes } = contract.server;
  const blocks = [
    `# ${inline(title)} ${inline(version)}`,
    text(description),
    text(instructions),
    codeList('Every request needs the scopes', scopes),
    ...SECTIONS.flatMap(({ field, noun, key }) => [
      contract[field].length > 0 ? `## ${noun.replace(/^./, (first) => first.toUpperCase())}s` : '',
      ...contract[field].flatMap((entry) => entryBlocks(entry, key)),
    ]),
  ];
  return `${blocks.filter(Boolean).join('\n\n')}\n`;
}

function entryBlocks(entry: McpContractEntry, key: string): string[] {
  const hints = isObject(entry.annotations) ? entry.annotations : {};
  const facts = [
    hints.readOnlyHint === true && 'Read-only.',
    hints.destructiveHint === true && 'Destructive.',
    entry.hidden && 'Hidden from some callers.',
    entry.task && `${entry.task === 'required' ? 'Runs' : 'May run'} as a task.`,
    codeList('Type', entry.mimeType),
    codeList('Toolset', entry.toolset),
    codeList('Scopes', entry.scopes),
    codeList('Aliases', entry.aliases),
    codeList('Delivery', entry.delivery),
  ];
  return [
    `### ${code(entry[key])}`,
    entry.title ? `**${inline(entry.title)}**` : '',
    text(entry.description ?? memberOf(entry.frontmatter, 'description')),
    facts.filter(Boolean).join(' '),
    ...Object.entries(SCHEMAS).map(([member, heading]) => tableOf(heading, entry[member])),
  ];
}

function tableOf(heading: string, schema: unknown): string {
  if (!isObject(schema)) return '';
  const rows = rowsOf(schema, '');
  if (rows.length === 0) return schema.properties ? '' : `${heading}: ${typeOf(schema)}.`;
  const lines = [[heading, 'Type', 'Required', 'Description'], Array(4).fill('---'), ...rows];
  return lines.map((cells) => `| ${cells.join(' | ')} |`).join('\n');
}

/** One row for each property, at any depth. */
function rowsOf(schema: unknown, path: string): string[][] {
  if (!isObject(schema)) return [];
  const properties = Object.entries(isObject(schema.properties) ? schema.properties : {});
  const isRequired = (name: string): boolean => arrayOrEmpty(schema.required).includes(name);
  const own = properties
    .sort(([a], [b]) => Number(isRequired(b)) - Number(isRequired(a)))
    .flatMap(([name, property]) => {
      const at = path ? `${path}.${name}` : name;
      const row = [code(at), typeOf(property), isRequired(name) ? 'yes' : 'no', notesOf(property)];
      return [row.map((cell) => cell.replaceAll('|', '\\|')), ...rowsOf(property, at)];
    });
  const inBranches = branchesOf(schema).flatMap((branch) => rowsOf(branch, path));
  return [...own, ...rowsOf(schema.items, `${path}[]`), ...inBranches];
}

function typeOf(schema: unknown): string {
  if (!isObject(schema)) return 'any';
  const choices = choicesOf(schema)?.map((value) => code(JSON.stringify(value)));
  const types = statedTypes(schema)?.map((type) =>
    type === 'array' ? `list of ${typeOf(schema.items)}` : type,
  );
  const names = choices ?? types ?? branchesOf(schema).map(typeOf);
  return [...new Set(names)].join(' or ') || (schema.$ref ? code(schema.$ref) : 'any');
}

function branchesOf({ anyOf, oneOf, allOf }: JsonObject): readonly unknown[] {
  return arrayOrEmpty(anyOf ?? oneOf ?? allOf);
}

function notesOf(schema: unknown): string {
  if (!isObject(schema)) return '';
  const limits = Object.entries(schema)
    .filter(([keyword]) => LIMIT.test(keyword))
    .map(([keyword, value]) => `${keyword} ${code(JSON.stringify(value))}`);
  const description = inline(schema.description);
  return limits.length > 0 ? `${description} (${limits.join(', ')})`.trim() : description.trim();
}

function codeList(label: string, values: unknown): string {
  return values === undefined ? '' : `${label}: ${[values].flat().map(code).join(', ')}.`;
}

/** The fence is longer than any run of backticks in the value. */
function code(value: unknown): string {
  const content = String(value).replaceAll(/\s*[\r\n]\s*/g, ' ');
  const longest = Math.max(0, ...(content.match(/`+/g) ?? []).map(({ length }) => length));
  const [fence, pad] = ['`'.repeat(longest + 1), longest > 0 ? ' ' : ''];
  return fence + pad + content + pad + fence;
}

/** A description is shown as it was written, and can't open a tag, a link or a heading. */
function text(value: unknown): string {
  if (typeof value !== 'string') return '';
  return value.replaceAll(/[\\`*<[~&]|(?<![\p{L}\p{N}])_|(?<=^ *)(#|[=-](?=[=-]* *$))/gmu, '\\$&');
}

function inline(value: unknown): string {
  return text(value).replaceAll(/\s*[\r\n]\s*/g, ' ');
}
