import { Listing } from '../../core/catalog/entry-list.js';
import { listEntries, type Method } from '../../core/methods/method.js';
import { planFor } from '../../core/methods/run-handler.js';
import type { Runtime } from '../../core/methods/runtime.js';
import { offsetOf } from '../../core/protocol/cursor.js';
import { invalidParams } from '../../core/protocol/errors.js';
import { quote } from '../../core/protocol/json.js';
import { stringParam } from '../../core/protocol/message.js';
import type { Extension } from '../../core/server/extension.js';
import { normalize } from '../../core/uri-template/escapes.js';
import { SkillTree } from './skill-tree.js';
import { ProblemList, type McpSkills } from './skill.js';

const CAPABILITY = { extensions: { 'io.modelcontextprotocol/skills': { directoryRead: true } } };

/** What the extension reads of the module's options. */
export interface SkillsOption {
  readonly skills?: McpSkills | readonly McpSkills[];
}

/** Skills: folders of instructions. Their files are plain resources, which any client can read. */
export function skillsExtension(runtime: Runtime, { skills = [] }: SkillsOption): Extension {
  const sources = [skills].flat();
  if (sources.length === 0) return {};
  const tree = new SkillTree(runtime);
  const methods = {
    'skills/list': listEntries(tree.list, runtime.cacheHints),
    'skills/get': getSkill(tree, runtime),
    'resources/directory/read': readDirectory(tree, runtime),
  };
  return {
    capabilities: () => CAPABILITY,
    entryKinds: [tree.kind],
    declare() {
      const problems = new ProblemList();
      for (const source of sources) tree.add(source, problems);
      problems.throwIfAny();
    },
    methods: { legacy: methods, modern: methods },
  };
}

function getSkill({ list }: SkillTree, { cacheHints }: Pick<Runtime, 'cacheHints'>): Method {
  return (call, view) => {
    const uri = stringParam(call.message.params, 'uri');
    const skill = view.find(list, normalize(uri));
    if (!skill) throw invalidParams(`Unknown skill: ${quote(uri)}.`, { uri });
    return planFor(skill, { body: {} }, async () => ({
      result: { skill: skill.describe(false) },
      cache: cacheHints.forRead(view, skill),
    }));
  };
}

function readDirectory(tree: SkillTree, { cacheHints }: Pick<Runtime, 'cacheHints'>): Method {
  return (call, view) => {
    const { params } = call.message;
    const uri = stringParam(params, 'uri');
    const { skill, children } = tree.directoryAt(uri) ?? {};
    const seen = [...(children?.values() ?? [])].filter(({ skills }) =>
      skills.some((each) => view.sees(each)),
    );
    if (skill ? !view.sees(skill) : seen.length === 0) {
      throw invalidParams(`Unknown directory: ${quote(uri)}.`, { uri });
    }
    const listing = new Listing(seen.map(({ description }) => JSON.stringify(description)));
    return {
      uses: skill && [{ entry: skill, body: {} }],
      run: () => ({
        result: view.catalog.resources.pageOf([listing], offsetOf(params.cursor)),
        cache: skill ? cacheHints.forRead(view, skill) : cacheHints.forList(view, tree.list),
      }),
    };
  };
}
