import { resolve } from 'node:path';
import { fileURLToPath } from 'node:url';
import yaml from 'yaml/package.json' with { type: 'json' };
import { ENTRY_RULES } from '../../core/catalog/entry-options.js';
import { checkPeer } from '../../core/protocol/optional-peers.js';
import { checkOptions, withErrorPrefix } from '../../core/protocol/rules.js';
import { readSkills } from './read-skills.js';
import type { McpSkills, McpSkillsOptions } from './skill.js';

checkPeer('skills', 'yaml', yaml.version);

export type { McpSkills, McpSkillsOptions };

/**
 * Serves each folder with a SKILL.md, at or below `directory`, as a skill. The files are read when
 * the app boots. A relative path starts at the working directory.
 */
export function skillsFrom(directory: string | URL, options: McpSkillsOptions = {}): McpSkills {
  const { scopes, visible, toolset } = ENTRY_RULES;
  withErrorPrefix('skillsFrom()', () => checkOptions(options, { scopes, visible, toolset }));
  if (!directory) throw new TypeError('skillsFrom() takes the path or file: URL of a directory.');
  const path = resolve(typeof directory === 'string' ? directory : fileURLToPath(directory));
  return { directory: path, options, read: (problems) => readSkills(path, problems) };
}
