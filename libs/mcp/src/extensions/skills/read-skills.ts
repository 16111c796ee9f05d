import { isUtf8 } from 'node:buffer';
import { createHash } from 'node:crypto';
import { readdirSync, readFileSync, realpathSync, statSync } from 'node:fs';
import { basename, extname, isAbsolute, join, relative, sep } from 'node:path';
import { frontmatterOf } from './frontmatter.js';
import {
  filesIn,
  type Location,
  MANIFEST,
  type ProblemList,
  type SkillFile,
  type SkillFolder,
} from './skill.js';

/** The extension's limits for one skill. A host need not load a larger one. */
const MAX_FILES = 512;
const MAX_BYTES = 16 * 1024 * 1024;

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

interface Node extends Location {
  /** The real paths from the given directory down to this one. */
  readonly trail: readonly string[];
}

/** Reads every skill at or below a directory. It notes each fault with its path, and reads on. */
export function readSkills(directory: string, problems: ProblemList): SkillFolder[] {
  let hasManifest = false;

  function childrenOf(folder: Node): Node[] {
    const names = problems.attempt(folder.path, () => readdirSync(folder.path)) ?? [];
    return names
      .filter((name) => !isHidden(name))
      .sort()
      .flatMap(
        (name) => problems.attempt(join(folder.path, name), () => childOf(folder, name)) ?? [],
      );
  }

  function readFolder(folder: Node): SkillFolder {
    const children = childrenOf(folder);
    const files = children
      .filter((child) => !isFolder(child))
      .flatMap((child) => problems.attempt(child.path, () => readFile(child)) ?? []);
    const manifest = files.find(({ path }) => basename(path) === MANIFEST);
    const frontmatter = manifest && frontmatterOf(manifest, basename(folder.path), problems);
    return { ...folder, frontmatter, files, folders: children.filter(isFolder).map(readFolder) };
  }

  function skillsIn(folder: Node): SkillFolder[] {
    const children = childrenOf(folder);
    const manifests = children.filter(({ path }) => /^skill\.md(\.txt)?$/i.test(basename(path)));
    hasManifest ||= manifests.length > 0;
    if (!manifests.some(({ path }) => basename(path) === MANIFEST)) {
      for (const { path } of manifests) problems.add(path, `its name must be ${MANIFEST}.`);
      return children.filter(isFolder).flatMap(skillsIn);
    }
    // The given directory may be a skill itself.
    const segments = folder.segments.length > 0 ? folder.segments : [basename(directory)];
    const skill = readFolder({ ...folder, segments });
    const files = filesIn(skill);
    const bytes = files.reduce((sum, { size }) => sum + size, 0);
    if (files.length > MAX_FILES || bytes > MAX_BYTES) {
      const limits = `A skill may have ${MAX_FILES} files and 16 MiB.`;
      problems.add(skill.path, `it has ${files.length} files and ${bytes} bytes. ${limits}`);
    }
    return [skill];
  }

  const real = problems.attempt(directory, () => realpathSync(directory));
  if (real === undefined) return [];
  const skills = skillsIn({ path: directory, segments: [], trail: [real] });
  if (!hasManifest) problems.add(directory, `no folder in it has a ${MANIFEST}.`);
  return skills;
}

function readFile({ path, segments }: Node): SkillFile {
  const stats = statSync(path);
  if (!stats.isFile()) throw new Error('it is neither a file nor a folder.');
  if (stats.size > MAX_BYTES) throw new Error('it is larger than the 16 MiB of a whole skill.');
  const bytes = readFileSync(path);
  const isText = isUtf8(bytes) && !bytes.includes(0);
  const usual = isText ? 'text/plain' : 'application/octet-stream';
  return {
    path,
    segments,
    mimeType: MIME_TYPES.get(extname(path).toLowerCase()) ?? usual,
    content: isText ? bytes.toString() : bytes,
    digest: `sha256:${createHash('sha256').update(bytes).digest('hex')}`,
    size: bytes.length,
  };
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
