import { isUtf8 } from 'node:buffer';
import { existsSync, readdirSync, readFileSync, realpathSync, statSync } from 'node:fs';
import { basename, dirname, extname, isAbsolute, join, relative, resolve, sep } from 'node:path';
import { fileURLToPath } from 'node:url';
import { isScalar, parseDocument } from 'yaml';
import yamlPackage from 'yaml/package.json' with { type: 'json' };
import { ENTRY_RULES } from '../../core/catalog/entry-options.js';
import { decodeText } from '../../core/protocol/bytes.js';
import { isObject, type JsonObject, quote } from '../../core/protocol/json.js';
import { checkPeer } from '../../core/protocol/optional-peers.js';
import { checkOptions, withErrorPrefix } from '../../core/protocol/rules.js';
import type { Mistakes } from '../../core/server/extension.js';
import { filesIn, MANIFEST } from './skills.extension.js';
import type { McpSkills, McpSkillsOptions, SkillFile, SkillFolder } from './skills.extension.js';

checkPeer('skills', 'yaml', yamlPackage.version);

export type { McpSkills, McpSkillsOptions };

/** The extension's limits for one skill. A host need not load a larger one. */
const MAX_FILES = 512;
const MAX_BYTES = 16 * 1024 * 1024;

const FRONTMATTER = /^---[ \t]*(\n(?:.*?\n)??)---[ \t]*(?:\n|$)/s;
const NAME = /^(?=.{1,64}$)[a-z\d]+(-[a-z\d]+)*$/;
const MAX_DESCRIPTION = 1024;

const MIME_TYPES = new Map([
  ['.md', 'text/markdown'],
  ['.html', 'text/html'],
  ['.css', 'text/css'],
  ['.csv', 'text/csv'],
  ['.js', 'text/javascript'],
  ['.py', 'text/x-python'],
  ['.sh', 'text/x-shellscript'],
  ['.json', 'application/json'],
  ['.xml', 'application/xml'],
  ['.yaml', 'application/yaml'],
  ['.yml', 'application/yaml'],
  ['.pdf', 'application/pdf'],
  ['.svg', 'image/svg+xml'],
  ['.png', 'image/png'],
  ['.jpg', 'image/jpeg'],
  ['.jpeg', 'image/jpeg'],
  ['.gif', 'image/gif'],
  ['.webp', 'image/webp'],
]);

interface Node extends Pick<SkillFile, 'path' | 'segments'> {
  /** The real paths from the given directory down to this one. */
  readonly trail: readonly string[];
}

/**
 * Serves each folder with a SKILL.md, at or below `directory`, as a skill. The files are read when
 * the app boots. A relative path starts at the working directory.
 */
export function skillsFrom(directory: string | URL, options: McpSkillsOptions = {}): McpSkills {
  const { scopes, visible, toolset } = ENTRY_RULES;
  withErrorPrefix('skillsFrom()', () => checkOptions(options, { scopes, visible, toolset }));
  if (!directory) throw new TypeError('skillsFrom() takes the path or file: URL of a directory.');
  const path = resolve(typeof directory === 'string' ? directory : fileURLToPath(directory));
  return { directory: path, options, read: (mistakes) => readSkills(path, mistakes) };
}

/** Reads every skill at or below a directory. It notes each mistake with its path, and reads on. */
function readSkills(directory: string, mistakes: Mistakes): SkillFolder[] {
  const real = mistakes.attempt(directory, () => realpathSync(directory));
  if (real === undefined) return [];
  // The given directory may be a skill itself.
  const segments = existsSync(join(directory, MANIFEST)) ? [basename(directory)] : [];
  const skills = readFolder({ path: directory, segments, trail: [real] }, false, mistakes);
  if (skills.length === 0) mistakes.fail(directory, `no folder in it has a ${MANIFEST}.`);
  for (const skill of skills) {
    const files = filesIn(skill);
    const bytes = files.reduce((sum, { content }) => sum + Buffer.byteLength(content), 0);
    if (files.length <= MAX_FILES && bytes <= MAX_BYTES) continue;
    const limits = `A skill may have ${MAX_FILES} files and 16 MiB.`;
    mistakes.fail(skill.path, `it has ${files.length} files and ${bytes} bytes. ${limits}`);
  }
  return skills;
}

/** Gives the folder if it is a skill or inside one, and else the skills below it. */
function readFolder(folder: Node, isInSkill: boolean, mistakes: Mistakes): SkillFolder[] {
  const names = mistakes.attempt(folder.path, () => readdirSync(folder.path).sort()) ?? [];
  const children = names
    .filter((name) => !isHidden(name))
    .flatMap(
      (name) => mistakes.attempt(join(folder.path, name), () => childOf(folder, name)) ?? [],
    );
  const isServed = isInSkill || names.includes(MANIFEST);
  const folders = children.filter(isFolder).flatMap((each) => readFolder(each, isServed, mistakes));
  if (!isServed) {
    const misnamed = names.find((name) => /^skill\.md(\.txt)?$/i.test(name));
    if (misnamed) mistakes.fail(join(folder.path, misnamed), `its name must be ${MANIFEST}.`);
    return folders;
  }
  const files = children
    .filter((child) => !isFolder(child))
    .flatMap((child) => mistakes.attempt(child.path, () => readFile(child)) ?? []);
  const manifest = files.find(({ path }) => basename(path) === MANIFEST);
  const frontmatter = manifest && frontmatterOf(manifest, mistakes);
  return [{ ...folder, frontmatter, files, folders }];
}

function readFile({ path, segments }: Node): SkillFile {
  const stats = statSync(path);
  if (!stats.isFile()) throw new Error('it is neither a file nor a folder.');
  if (stats.size > MAX_BYTES) throw new Error('it is larger than the 16 MiB of a whole skill.');
  const bytes = readFileSync(path);
  const isText = isUtf8(bytes) && !bytes.includes(0);
  const usual = isText ? 'text/plain' : 'application/octet-stream';
  const mimeType = MIME_TYPES.get(extname(path).toLowerCase()) ?? usual;
  return { path, segments, mimeType, content: isText ? bytes.toString() : bytes };
}

/** A link is followed only to what would be served anyway. */
function childOf(folder: Node, name: string): Node {
  const [root = ''] = folder.trail;
  const path = join(folder.path, name);
  const real = realpathSync(path);
  const inside = relative(root, real);
  if (isAbsolute(inside) || inside.split(sep).some(isHidden)) {
    throw new Error(`it is a link that leads outside ${root}, or to a dotfile. Use a copy.`);
  }
  if (folder.trail.includes(real)) throw new Error('it is a link to a folder that holds it.');
  return { path, segments: [...folder.segments, name], trail: [...folder.trail, real] };
}

function isFolder({ path }: Node): boolean {
  return statSync(path).isDirectory();
}

/** This holds for `..` too. */
function isHidden(name: string): boolean {
  return name.startsWith('.');
}

/** Reads the frontmatter of a SKILL.md, and holds it to the Agent Skills format. */
function frontmatterOf(file: SkillFile, mistakes: Mistakes): SkillFolder['frontmatter'] {
  const report = (problem: string): void => mistakes.fail(file.path, problem);
  const fields = mistakes.attempt(file.path, () => parseFrontmatter(file.content, report));
  if (!fields) return undefined;
  const { name, description } = fields;
  const folder = basename(dirname(file.path));
  if (typeof name !== 'string' || !NAME.test(name)) {
    report(
      'its "name" must be up to 64 lower-case letters and digits, with single hyphens between them.',
    );
  } else if (name !== folder) {
    report(`its "name" is "${name}", but its folder is ${quote(folder)}. Rename one.`);
  }
  const isText = typeof description === 'string' && description.trim() !== '';
  const fits = isText && Array.from(description).length <= MAX_DESCRIPTION;
  if (!fits) report(`its "description" must be a text of 1 to ${MAX_DESCRIPTION} characters.`);
  return fits && name === folder ? { ...fields, name, description } : undefined;
}

function parseFrontmatter(content: string | Buffer, report: (problem: string) => void): JsonObject {
  const text = decodeText(Buffer.from(content));
  if (text === undefined) throw new Error('it is not UTF-8. Save it in that encoding.');
  // The YAML starts at the first line's break, so errors have the file's line numbers.
  const yaml = FRONTMATTER.exec(text.replaceAll('\r\n', '\n'))?.[1];
  if (!yaml) throw new Error('it must begin with YAML frontmatter between two lines of "---".');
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
