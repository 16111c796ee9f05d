import type { Binding } from '../../core/call/binding.js';
import type { EntryKind } from '../../core/catalog/catalog.js';
import type { EntryList } from '../../core/catalog/entry-list.js';
import type { McpEntryOptions } from '../../core/catalog/entry-options.js';
import { ENTRY_RULES } from '../../core/catalog/entry-rules.js';
import { baseDescription, baseEntry, type Entry } from '../../core/catalog/entry.js';
import type { Runtime } from '../../core/methods/runtime.js';
import type { JsonObject } from '../../core/protocol/json.js';
import * as is from '../../core/protocol/rules.js';
import { normalize } from '../../core/uri-template/escapes.js';
import {
  type ProblemList,
  filesIn,
  MANIFEST,
  type McpSkills,
  type McpSkillsOptions,
  type SkillFile,
  type SkillFolder,
  uriOf,
} from './skill.js';

/** One line of a directory's listing. */
export interface Child {
  readonly description: JsonObject;
  /** The skills that hold it, or that it holds. It shows to whoever sees one of them. */
  readonly skills: Entry[];
}

export interface Directory {
  /** The outermost skill that it is part of. A folder that only groups skills has none. */
  readonly skill: Entry | undefined;
  readonly children: Map<string, Child>;
}

type SkillOptions = McpEntryOptions & { name: string; folder?: SkillFolder };

/** Puts skills and their files into the catalogue, and keeps the directories between them. */
export class SkillTree {
  readonly list: EntryList<Entry>;
  readonly kind: EntryKind;
  readonly #directories = new Map<string, Directory>();

  constructor(private readonly runtime: Pick<Runtime, 'catalog' | 'fallback' | 'schemaOptions'>) {
    this.list = runtime.catalog.newList('skills');
    this.kind = {
      name: 'skill',
      list: this.list,
      rules: { ...ENTRY_RULES, folder: is.object },
      build(options: SkillOptions, origin) {
        const { folder } = options;
        if (!folder) throw new Error('a skill needs a folder.');
        const uri = uriOf([...folder.segments, MANIFEST]);
        const resources = filesIn(folder).map(({ segments, digest, size }) => ({
          uri: uriOf(segments),
          digest,
          size,
        }));
        const { _meta } = baseDescription(options);
        return {
          ...baseEntry(options, origin),
          kind: 'skill',
          key: normalize(uri),
          label: uri,
          describe: () => ({ uri, frontmatter: folder.frontmatter, resources, _meta }),
        };
      },
    };
  }

  directoryAt(uri: string): Directory | undefined {
    return this.#directories.get(normalize(uri));
  }

  add(source: McpSkills, problems: ProblemList): void {
    for (const folder of source.read(problems)) {
      problems.attempt(folder.path, () => this.#addFolder(folder, source.options, undefined));
    }
  }

  /** What is inside a skill belongs to its manifest, so it shows and hides with the outermost one. */
  #addFolder(folder: SkillFolder, options: McpSkillsOptions, outer: Entry | undefined): void {
    const own = this.#addSkill(folder, options, outer);
    const skill = outer ?? own;
    if (!skill) return;
    const { segments } = folder;
    this.#directories.set(normalize(uriOf(segments)), { skill, children: new Map() });
    // The folders above an outermost skill are directories too.
    for (let depth = segments.length; depth > (outer ? segments.length - 1 : 1); depth--) {
      const path = segments.slice(0, depth);
      this.#addChild(path, { name: path.at(-1), mimeType: 'inode/directory' }, skill);
    }
    for (const file of folder.files) this.#addFile(file, folder, options, skill);
    for (const inner of folder.folders) this.#addFolder(inner, options, skill);
  }

  #addSkill(
    folder: SkillFolder,
    options: McpSkillsOptions,
    partOf: Entry | undefined,
  ): Entry | undefined {
    const { frontmatter, path: declaredAt, segments } = folder;
    if (!frontmatter) return undefined;
    const { catalog, fallback: binding, schemaOptions } = this.runtime;
    const skill: SkillOptions = { ...options, name: frontmatter.name, folder };
    catalog.add(
      { kind: 'extension:skill', options: skill },
      { declaredAt, binding, schemaOptions, partOf },
    );
    return this.list.get(normalize(uriOf([...segments, MANIFEST])));
  }

  #addFile(
    { segments, path: declaredAt, mimeType, content, size }: SkillFile,
    { frontmatter }: SkillFolder,
    options: McpSkillsOptions,
    skill: Entry,
  ): void {
    const { catalog, fallback, schemaOptions } = this.runtime;
    const fileName = segments.at(-1) ?? '';
    const about = fileName === MANIFEST ? frontmatter : undefined;
    const info = { name: about?.name ?? fileName, description: about?.description, mimeType };
    catalog.add(
      { kind: 'resource', options: { ...options, ...info, uri: uriOf(segments) } },
      { declaredAt, binding: constantBinding(content, fallback), schemaOptions, partOf: skill },
    );
    this.#addChild(segments, { ...info, size }, skill);
  }

  #addChild(segments: readonly string[], info: JsonObject, skill: Entry): void {
    const uri = uriOf(segments);
    const parentUri = normalize(uriOf(segments.slice(0, -1)));
    const parent = this.#directories.get(parentUri) ?? { skill: undefined, children: new Map() };
    const child = parent.children.get(uri) ?? { description: { uri, ...info }, skills: [] };
    child.skills.push(skill);
    parent.children.set(uri, child);
    this.#directories.set(parentUri, parent);
  }
}

/** A file has no handler of the app's, so it stands under the guards of the endpoint as a whole. */
function constantBinding(content: SkillFile['content'], guards: Binding): Binding {
  return {
    get guarded() {
      return guards.guarded;
    },
    begin(invoker, fields) {
      const guarded = guards.begin(invoker, fields);
      return {
        request: guarded.request,
        context: guarded.context,
        prepare: () => guarded.prepare(),
        guard: () => guarded.guard(),
        invoke: () => content,
        callMethod: (name, args) => guarded.callMethod(name, args),
      };
    },
  };
}
