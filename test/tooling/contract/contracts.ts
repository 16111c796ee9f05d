import { compareContracts } from 'nest-mcp-server/contract';

export function contractWith(members: object = {}): any {
  const lists = ['tools', 'resources', 'resourceTemplates', 'prompts', 'skills', 'events'];
  return {
    contract: 1,
    server: { name: 'shop', version: '1.0.0' },
    ...Object.fromEntries(lists.map((list) => [list, []])),
    ...members,
  };
}

/** The changes from one version of the tool `find` to the next. */
export function toolChanges(before: object, after: object) {
  const contractOf = (tool: object) => contractWith({ tools: [{ name: 'find', ...tool }] });
  return compareContracts(contractOf(before), contractOf(after));
}
