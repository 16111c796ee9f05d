import type { McpEntryOptions } from '../../core/catalog/entry-options.js';
import type { JsonObject } from '../../core/protocol/json.js';
import { messageOf } from '../../core/protocol/rules.js';

export const MANIFEST = 'SKILL.md';

/** Options of `skillsFrom`. They hold for each skill, and for every file of it. */
export type McpSkillsOptions = Pick<McpEntryOptions, 'scopes' | 'visible' | 'toolset'>;

/** What `skillsFrom` gives, for the option `skills`. */
export interface McpSkills {
  readonly directory: string;
  /** @internal */
  readonly options: McpSkillsOptions;
  /** @internal Reads the skills that are inside no other. */
  readonly read: (problems: ProblemList) => SkillFolder[];
}

/** A file or a folder. */
export interface Location {
  /** The segments of its URI after `skill://`, not yet escaped. */
  readonly segments: readonly string[];
  /** Where it is on disk. */
  readonly path: string;
}

export interface SkillFile extends Location {
  readonly mimeType: string;
  /** Text where the bytes are UTF-8, so that a client gets the same bytes back from it. */
  readonly content: string | Buffer;
  readonly digest: string;
  readonly size: number;
}

/** A skill's folder, or a folder inside one. */
export interface SkillFolder extends Location {
  /** Present if the folder is a skill. */
  readonly frontmatter?: JsonObject & { readonly name: string; readonly description: string };
  readonly files: readonly SkillFile[];
  readonly folders: readonly SkillFolder[];
}

/** Gathers what is wrong in all the skills, so that one error names it all. */
export class ProblemList {
  readonly #lines = new Set<string>();

  add(path: string, problem: string): void {
    this.#lines.add(`${path}: ${problem}`);
  }

  /** Gives nothing if `step` throws, and notes its error. */
  attempt<T>(path: string, step: () => T): T | undefined {
    try {
      return step();
    } catch (error) {
      this.add(path, messageOf(error));
      return undefined;
    }
  }

  throwIfAny(): void {
    const lines = [...this.#lines];
    const heading = lines.length > 1 ? [`The skills have ${lines.length} faults:`] : [];
    if (lines.length > 0) throw new Error([...heading, ...lines].join('\n- '));
  }
}

export function filesIn({ files, folders }: SkillFolder): SkillFile[] {
  return [...files, ...folders.flatMap(filesIn)];
}
