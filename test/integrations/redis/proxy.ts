import { readFile } from 'node:fs/promises';
import { startNginx } from '../../support/nginx.js';

/** The manual's configuration, with the ports of the test. */
async function configuration(listen: number, replicas: number[]) {
  const page = await readFile('docs/reference/replicas.md', 'utf8');
  const [, block = ''] = /```nginx\n(.*?)```/s.exec(page) ?? [];
  const ports = [...replicas, listen];
  expect(block.match(/^\s*(server|listen) [^{]/gm)).toHaveLength(ports.length);
  const text = block.replaceAll(/(server|listen) 127\.0\.0\.1:\d+/g, (_all, directive) => {
    return `${directive} 127.0.0.1:${ports.shift()}`;
  });
  expect(ports).toEqual([]);
  return text;
}

/** Starts nginx in front of three replicas, as docs/reference/replicas.md says. */
export async function startProxy(replicas: number[]) {
  const nginx = await startNginx((port) => configuration(port, replicas));
  return {
    url: `${nginx.origin}/mcp`,
    /** How many requests each replica has had. */
    async shares() {
      const lines = await nginx.upstreams();
      return replicas.map((each) => lines.filter((line) => line.endsWith(`:${each}`)).length);
    },
    stop: () => nginx.stop(),
  };
}
