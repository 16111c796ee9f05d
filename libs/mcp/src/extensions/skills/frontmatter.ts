import { isScalar, parseDocument } from 'yaml';
import { decodeText } from '../../core/protocol/bytes.js';
import { isObject, type JsonObject, quote } from '../../core/protocol/json.js';
import type { ProblemList, Frontmatter, SkillFile } from './skill.js';

const BLOCK = /^---[ \t]*(\n(?:.*?\n)??)---[ \t]*(?:\n|$)/s;
const NAME = /^(?=.{1,64}$)[a-z\d]+(-[a-z\d]+)*$/;
const MAX_DESCRIPTION = 1024;

/** Reads the frontmatter of the SKILL.md in `folder`, and holds it to the Agent Skills format. */
export function frontmatterOf(
  { path, content }: SkillFile,
  folder: string,
  problems: ProblemList,
): Frontmatter | undefined {
  const fields = problems.attempt(path, () =>
    parse(yamlIn(content), (problem) => problems.add(path, problem)),
  );
  if (!fields) return undefined;
  const name = problems.attempt(path, () => nameIn(fields, folder));
  const description = problems.attempt(path, () => descriptionIn(fields));
  return name && description ? { ...fields, name, description } : undefined;
}

function nameIn({ name }: JsonObject, folder: string): string {
  if (typeof name !== 'string' || !NAME.test(name)) {
    throw new Error(
      'its "name" must be up to 64 lower-case letters and digits, with single hyphens between them.',
    );
  }
  if (name === folder) return name;
  throw new Error(`its "name" is "${name}", but its folder is ${quote(folder)}. Rename one.`);
}

function descriptionIn({ description }: JsonObject): string {
  const isText = typeof description === 'string' && description.trim() !== '';
  if (isText && Array.from(description).length <= MAX_DESCRIPTION) return description;
  throw new Error(`its "description" must be a text of 1 to ${MAX_DESCRIPTION} characters.`);
}

/** The YAML starts at the first line's break, so errors have the file's line numbers. */
function yamlIn(content: SkillFile['content']): string {
  const text = decodeText(Buffer.from(content));
  if (text === undefined) throw new Error('it is not UTF-8. Save it in that encoding.');
  const yaml = BLOCK.exec(text.replaceAll('\r\n', '\n'))?.[1];
  if (yaml !== undefined) return yaml;
  throw new Error('it must begin with YAML frontmatter between two lines of "---".');
}

function parse(yaml: string, report: (problem: string) => void): JsonObject {
  const document = parseDocument(yaml, { resolveKnownTags: false, stringKeys: true });
  const [fault] = [...document.errors, ...document.warnings];
  // The rest of the message shows the position over several lines.
  if (fault)
    throw new Error(`its frontmatter is not valid YAML: ${fault.message.replace(/:?\n.*/s, '.')}`);
  const description = document.get('description', true);
  const end = isScalar(description) && description.type === 'PLAIN' && description.range?.[1];
  if (end && /^[ \t]*\n?[ \t]+#/.test(yaml.slice(end))) {
    report('its "description" is cut at " #", where YAML starts a comment. Put it in quotes.');
  }
  // Hosts compare the JSON that they are sent with the file, so JSON must be able to hold all of it.
  const json = JSON.stringify(document.toJS(), (key, value: unknown) => {
    if (typeof value !== 'number' || Number.isFinite(value)) return value;
    throw new Error(`its frontmatter's ${quote(key)} is ${value}, which JSON lacks. Quote it.`);
  });
  const fields: unknown = JSON.parse(json);
  if (isObject(fields)) return fields;
  throw new Error('its frontmatter needs a "name" and a "description".');
}
