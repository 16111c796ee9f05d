// The page's script includes this file, so it imports nothing.

/** The most tools that a host gives to its model, from all of its servers together. */
const HOST_LIMITS = [
  { host: 'VS Code takes', max: 128 },
  { host: 'some versions of Cursor take', max: 40 },
];

/** Names the hosts for which a list is too long, as in "VS Code takes 128". Empty if none is. */
export function limitsPassedBy(toolCount: number): string {
  const passed = HOST_LIMITS.filter(({ max }) => toolCount > max);
  return passed.map(({ host, max }) => `${host} ${max}`).join(', and ');
}
