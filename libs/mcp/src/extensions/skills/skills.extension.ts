import { createHash } from 'node:crypto';
import type { Binding } from '../../core/call/binding.js';
import { SetMap } from '../../core/call/set-map.js';
import { EntryList } from '../../core/catalog/entry-list.js';
import { ENTRY_RULES, type McpEntryOptions } from '../../core/catalog/entry-options.js';
import { baseDescription, baseEntry, type Entry, type Origin } from '../../core/catalog/entry.js';
import { listEntries, type Method, type Runtime } from '../../core/methods/runtime.js';
import { planFor } from '../../core/methods/run-handler.js';
import { offsetOf, stringParam } from '../../core/protocol/message.js';
import { invalidParams } from '../../core/protocol/errors.js';
import { type JsonObject, quote } from '../../core/protocol/json.js';
import * as is from '../../core/protocol/rules.js';
import type { Extension, Mistakes } from '../../core/server/extension.js';
import { normalize } from '../../core/uri-template/syntax.js';

const CAPABILITY = { extensions: { 'io.modelcontextprotocol/skills': { directoryRead: true } } };

export const MANIFEST = 'SKILL.md';

/** Options of `skillsFrom`. They hold for each skill, and for every file of it. */
export type McpSkillsOptions = Pick<McpEntryOptions, 'scopes' | 'visible' | 'toolset'>;

/** What `skillsFrom` gives, for the option `skills`. */
export interface McpSkills {
  readonly directory: string;
  /** @internal */
  readonly options: McpSkillsOptions;
  /** @internal Reads the skills that are inside no other. */
  readonly read: (mistakes: Mistakes) => SkillFolder[];
}

export interface SkillFile {
  /** The segments of its URI after `skill://`, not yet escaped. */
  readonly segments: readonly string[];
  /** Where it is on disk. */
  readonly path: string;
  readonly mimeType: string;
  /** Text where the bytes are UTF-8, so that a client gets the same bytes back from it. */
  readonly content: string | Buffer;
}

/** A skill's folder, or a folder inside one. */
export interface SkillFolder extends Pick<SkillFile, 'segments' | 'path'> {
  /** Present if the folder is a skill. */
  readonly frontmatter?: JsonObject & { readonly name: string; readonly description: string };
  readonly files: readonly SkillFile[];
  readonly folders: readonly SkillFolder[];
}

type SkillOptions = McpEntryOptions & { name: string; folder: SkillFolder };

/** Skills: folders of instructions. Their files are plain resources, which any client can read. */
export function skillsExtension(runtime: Runtime, sources: readonly McpSkills[]): Extension {
  if (sources.length === 0) return {};
  const { catalog, fallback, schemaOptions } = runtime;
  const list = new EntryList('skills');
  /** The outermost skill of each directory. A folder that only groups skills has none. */
  const owners = new Map<string, Entry>();
  /** The lines of each directory's listing. A line shows to whoever sees its skill. */
  const lines = new SetMap<string, { json: string; skill: Entry }>();

  function addLine(segments: readonly string[], info: JsonObject, skill: Entry): void {
    const json = JSON.stringify({ uri: uriOf(segments), ...info });
    lines.add(normalize(uriOf(segments.slice(0, -1))), { json, skill });
  }

  /** What is inside a skill belongs to its manifest, so it shows and hides with the outermost one. */
  function addFolder(folder: SkillFolder, options: McpSkillsOptions, outer?: Entry): void {
    const { segments, frontmatter } = folder;
    if (frontmatter) {
      const declared: SkillOptions = { ...options, name: frontmatter.name, folder };
      const origin = { declaredAt: folder.path, binding: fallback, schemaOptions, partOf: outer };
      catalog.add({ kind: 'extension:skill', options: declared }, origin);
    }
    const skill = outer ?? (frontmatter && list.get(normalize(uriOf([...segments, MANIFEST]))));
    if (!skill) return;
    owners.set(normalize(uriOf(segments)), skill);
    // The folders above an outermost skill are directories too.
    for (let depth = segments.length; depth > (outer ? segments.length - 1 : 1); depth--) {
      const info = { name: segments[depth - 1], mimeType: 'inode/directory' };
      addLine(segments.slice(0, depth), info, skill);
    }
    for (const file of folder.files) {
      const fileName = file.segments.at(-1) ?? '';
      const { name = fileName, description } = (fileName === MANIFEST && frontmatter) || {};
      const info = { name, description, mimeType: file.mimeType };
      const binding = constantBinding(file.content, fallback);
      catalog.add(
        { kind: 'resource', options: { ...options, ...info, uri: uriOf(file.segments) } },
        { declaredAt: file.path, binding, schemaOptions, partOf: skill },
      );
      addLine(file.segments, { ...info, size: Buffer.byteLength(file.content) }, skill);
    }
    for (const inner of folder.folders) addFolder(inner, options, skill);
  }

  const getSkill: Method = (call, view) => {
    const uri = stringParam(call.message.params, 'uri');
    const skill = view.find(list, normalize(uri));
    if (!skill) throw invalidParams(`Unknown skill: ${quote(uri)}.`, { uri });
    return planFor(skill, { body: {} }, async () => ({
      result: { skill: skill.describe(false) },
      cache: view.hintForRead(skill),
    }));
  };

  const readDirectory: Method = ({ message: { params } }, view) => {
    const uri = stringParam(params, 'uri');
    const skill = owners.get(normalize(uri));
    const seen = [...lines.of(normalize(uri))].filter((line) => view.sees(line.skill));
    if (skill ? !view.sees(skill) : seen.length === 0) {
      throw invalidParams(`Unknown directory: ${quote(uri)}.`, { uri });
    }
    // A folder that groups several skills has a line for each of them.
    const listing = [...new Set(seen.map(({ json }) => json))];
    return {
      uses: skill && [{ entry: skill, body: {} }],
      run: () => ({
        result: catalog.resources.pageOf([listing], offsetOf(params.cursor), catalog.pageSize),
        cache: skill ? view.hintForRead(skill) : view.hintForLists(list),
      }),
    };
  };

  const methods = {
    'skills/list': listEntries(list),
    'skills/get': getSkill,
    'resources/directory/read': readDirectory,
  };
  const rules = { ...ENTRY_RULES, folder: is.object };
  return {
    capabilities: () => CAPABILITY,
    entryKinds: [{ name: 'skill', list, rules, build: skillEntry }],
    declare(mistakes) {
      for (const { read, options } of sources) {
        for (const folder of read(mistakes))
          mistakes.attempt(folder.path, () => addFolder(folder, options));
      }
    },
    methods: { legacy: methods, modern: methods },
  };
}

function skillEntry(options: SkillOptions, origin: Origin): Entry {
  const { folder } = options;
  const uri = uriOf([...folder.segments, MANIFEST]);
  const resources = filesIn(folder).map(({ segments, content }) => ({
    uri: uriOf(segments),
    digest: `sha256:${createHash('sha256').update(content).digest('hex')}`,
    size: Buffer.byteLength(content),
  }));
  const { _meta } = baseDescription(options);
  return {
    ...baseEntry(options, origin),
    kind: 'skill',
    key: normalize(uri),
    label: uri,
    describe: () => ({ uri, frontmatter: folder.frontmatter, resources, _meta }),
  };
}

/** A file has no handler of the app's, so it stands under the guards of the endpoint as a whole. */
function constantBinding(content: string | Buffer, guards: Binding): Binding {
  return {
    get guarded() {
      return guards.guarded;
    },
    begin: (...args) => Object.assign(guards.begin(...args), { invoke: () => content }),
  };
}

function uriOf(segments: readonly string[]): string {
  return `skill://${segments.map(encodeURIComponent).join('/')}`;
}

export function filesIn({ files, folders }: SkillFolder): SkillFile[] {
  return [...files, ...folders.flatMap(filesIn)];
}
