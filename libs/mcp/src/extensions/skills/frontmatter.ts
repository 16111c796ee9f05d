import { parseDocument } from 'yaml';
import { decodeText } from '../../core/protocol/bytes.js';
import { isObject, quote } from '../../core/protocol/json.js';
import type { Frontmatter } from './skill.js';

const BLOCK = /^---[ \t]*(\n(?:.*?\n)??)---[ \t]*(?:\n|$)/s;
const NAME = /^(?=.{1,64}$)[a-z\d]+(-[a-z\d]+)*$/;
const MAX_DESCRIPTION = 1024;

/** Reads the frontmatter of the SKILL.md in `folder`, and holds it to the Agent Skills format. */
export function frontmatterOf(bytes: Buffer, folder: string): Frontmatter {
  const text = decodeText(bytes);
  if (text === undefined) throw new Error('it is not UTF-8. Save it in that encoding.');
  const yaml = BLOCK.exec(text.replaceAll('\r\n', '\n'))?.[1];
  if (yaml === undefined) {
    throw new Error('it must begin with YAML frontmatter between two lines of "---".');
  }
  const fields = parse(yaml);
  if (!isObject(fields)) throw new Error('its frontmatter needs a "name" and a "description".');
  const { name, description } = fields;
  if (typeof name !== 'string' || !NAME.test(name)) {
    throw new Error(
      'its "name" must be up to 64 lower-case letters and digits, with single hyphens between them.',
    );
  }
  if (name !== folder) {
    throw new Error(`its "name" is "${name}", but its folder is ${quote(folder)}. Rename one.`);
  }
  const isText = typeof description === 'string' && description.trim() !== '';
  if (!isText || Array.from(description).length > MAX_DESCRIPTION) {
    throw new Error(`its "description" must be a text of 1 to ${MAX_DESCRIPTION} characters.`);
  }
  return { ...fields, name, description };
}

/** `yaml` begins with the end of the file's first line, so errors have the file's line numbers. */
function parse(yaml: string): unknown {
  const document = parseDocument(yaml, { resolveKnownTags: false, stringKeys: true });
  const [fault] = [...document.errors, ...document.warnings];
  if (fault) throw new Error(`its frontmatter is not valid YAML: ${fault.message}`);
  // Hosts compare the JSON that they are sent with the file, so JSON must be able to hold all of it.
  const json = JSON.stringify(document.toJS(), (key, value: unknown) => {
    if (typeof value !== 'number' || Number.isFinite(value)) return value;
    throw new Error(`its frontmatter's ${quote(key)} is ${value}, which JSON lacks. Quote it.`);
  });
  return JSON.parse(json);
}
