import { Injectable } from '@nestjs/common';
import { McpContext, McpInput, type McpModuleOptions, McpResource, McpTool } from 'nest-mcp-server';
import { type Adapter, startApp } from '../../support/app.js';
import { aborted } from '../../support/deferred.js';
import { Wire, type WireResponse } from '../../support/wire.js';
import { ask, jobs, Probe, SECRET } from '../../extensions/tasks/fixture.js';

@Injectable()
class Desk {
  constructor(private readonly probe: Probe) {}

  @McpResource({ uri: 'orders://{id}', name: 'order' })
  read() {
    return 'An order.';
  }

  @McpTool({ description: 'Logs at two levels.' })
  chat(ctx: McpContext) {
    ctx.log('debug', 'detail');
    ctx.log('error', 'trouble');
    return 'Said.';
  }

  @McpTool({ description: 'Asks a question.' })
  async question(ctx: McpContext) {
    const answer = await ask(ctx, 'city');
    return `${ctx.client.name} in ${answer.action === 'accept' ? answer.content.value : 'hiding'}`;
  }

  @McpTool({ description: 'Reports progress, and waits.' })
  async linger(@McpInput('name') name: string, ctx: McpContext) {
    ctx.progress({ progress: 1 });
    this.probe.note(`started ${name}`, ctx);
    void aborted(ctx.signal).then((reason) => this.probe.note(`aborted ${name}`, reason));
    return this.probe.seen(`finish ${name}`);
  }
}

/** A replica inside the test's process. Replicas share nothing but Redis and the probe. */
export function startReplica(probe: Probe, options: Partial<McpModuleOptions>, adapter?: Adapter) {
  const hooks = { onListen() {}, onSubscribe() {}, onLogLevelSet() {} };
  return startApp({
    adapter,
    providers: [Desk, ...jobs(probe)],
    options: {
      secret: SECRET,
      auth: false,
      around: (_ctx, next) => next(),
      ...hooks,
      ...options,
      limits: { shutdownMs: 0, ...options.limits },
    },
  });
}

/** The same client, as it would reach another replica. */
export function at({ url }: { url: string }, wire: Wire) {
  return Object.assign(new Wire(url, wire.era, wire.options), { session: wire.session });
}

export function linger(wire: Wire, name: string) {
  const params = { name: 'linger', arguments: { name }, _meta: { progressToken: 1 } };
  return wire.open('tools/call', params, { id: name });
}

/** Reads on until all of these have come. Each is a method, and then its URI or status if any. */
export async function hear(stream: WireResponse, ...wanted: string[]) {
  for (const left = new Set(wanted); left.size > 0;) {
    const { method, params } = await stream.next();
    left.delete([method, params?.uri ?? params?.status ?? []].flat().join(' '));
  }
}
