import { Controller, Get, Injectable, Post, Query } from '@nestjs/common';
import { ModuleRef } from '@nestjs/core';
import {
  McpContext,
  McpInput,
  type McpModuleOptions,
  McpPrompt,
  McpResource,
  McpServer,
  McpTool,
  McpToolError,
} from 'nest-mcp-server';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { z } from 'zod';
import { McpHost } from '../../../libs/mcp/src/mcp-host.service.js';
import { aborted, deferred } from '../../support/deferred.js';

const RESOURCE = 'http://127.0.0.1/mcp';

const ANYTHING = { type: 'object', properties: {}, additionalProperties: true };

/** Every feature is on. Any token is good and names a caller of its own, and none is needed. */
export const OPTIONS = {
  name: 'limits',
  version: '1.0.0',
  logging: true,
  onListen() {},
  onSubscribe() {},
  onLogLevelSet() {},
  auth: {
    resource: RESOURCE,
    authorizationServers: ['http://127.0.0.1'],
    anonymous: true,
    verifier: (token) => ({ subject: btoa(token), scopes: [], audience: RESOURCE }),
  },
} satisfies McpModuleOptions;

@Injectable()
export class Workload {
  /** How to let each handler at the gate go on. */
  readonly waiting = new Set<() => void>();

  constructor(private readonly server: McpServer) {}

  openGate() {
    for (const release of this.waiting) release();
  }

  @McpTool({ description: 'Gives its text back.', input: z.object({ text: z.string() }) })
  echo(@McpInput('text') text: string) {
    return text;
  }

  @McpTool({ description: 'Takes anything.', input: ANYTHING })
  accept() {
    return 'accepted';
  }

  @McpTool({ description: 'Adds.', input: z.object({ numbers: z.array(z.number()) }) })
  sum(@McpInput('numbers') numbers: number[]) {
    return numbers.reduce((sum, number) => sum + number, 0);
  }

  @McpTool({ description: 'Gives a long text.' })
  large(@McpInput('bytes') bytes: number) {
    return 'x'.repeat(bytes);
  }

  @McpTool({ description: 'Fails.' })
  fail(@McpInput('text') text: string) {
    throw new McpToolError(text);
  }

  @McpTool({ description: 'Waits for the gate, or its signal.', input: ANYTHING })
  async wait(ctx: McpContext) {
    ctx.progress({ progress: 0 });
    await this.#wait(aborted(ctx.signal));
    return 'released';
  }

  @McpTool({ description: 'Waits for the gate, whatever happens.', input: ANYTHING })
  @McpTool({ name: 'slow', description: 'Outlasts its time.', input: ANYTHING, timeoutMs: 20 })
  @McpTool({ name: 'stubborn_job', description: 'A task.', input: ANYTHING, task: 'required' })
  async stubborn(@McpInput() input: object) {
    await this.#wait();
    return Object.keys(input).length > 0 ? 'released, with its input' : 'released';
  }

  @McpTool({ description: 'Waits for its signal, and prints why it aborted.' })
  async endless(ctx: McpContext) {
    ctx.progress({ progress: 0 });
    console.log(`aborted: ${(await aborted(ctx.signal)).name}`);
  }

  @McpTool({ description: 'Has a legacy client come back for a long text.' })
  async later(@McpInput('bytes') bytes: number, ctx: McpContext) {
    ctx.disconnect();
    await this.#wait();
    return 'x'.repeat(bytes);
  }

  @McpTool({ description: 'Sends notifications of 1 kB, then waits for the gate if told to.' })
  async chatter(
    @McpInput('kind') kind: string,
    @McpInput('count') count: number,
    @McpInput('wait') wait: boolean,
    ctx: McpContext,
  ) {
    const message = 'x'.repeat(1000);
    for (let progress = 1; progress <= count && !ctx.signal.aborted; progress++) {
      if (kind === 'progress') ctx.progress({ progress, message });
      else ctx.log('error', message);
      if (progress % 50 === 0) await nextTurn();
    }
    if (wait) await this.#wait();
    return 'said';
  }

  @McpTool({ description: 'Asks for a name.' })
  @McpTool({ name: 'ask_later', description: 'Asks for a name, as a task.', task: 'optional' })
  async ask(ctx: McpContext) {
    const schema = z.object({ name: z.string() });
    const answer = await ctx.elicit('name', { message: 'Who is there?', schema });
    return answer.action === 'accept' ? `Hello, ${answer.content.name}` : 'Nobody';
  }

  @McpTool({ description: 'Gives its text back, as a task.', task: 'optional' })
  job(@McpInput('text') text: string) {
    return text;
  }

  @McpTool({ description: 'Announces that a resource has changed.' })
  touch(@McpInput('uri') uri: string) {
    this.server.notifyResourceUpdated(uri);
    return 'touched';
  }

  @McpResource({ uri: 'notes://{id}', complete: { id: (value) => [`${value}1`] } })
  note(@McpInput('id') id: string) {
    return `Note ${id}`;
  }

  /** A regular expression for this template would backtrack for ages. */
  @McpResource({ uri: 'awkward://{+a}-{+b}-{+c}-{+d}.end' })
  awkward() {
    return 'matched';
  }

  @McpPrompt({ description: 'Greets.' })
  greeting(@McpInput('name') name: string) {
    return `Greet ${name}`;
  }

  async #wait(...others: Promise<unknown>[]) {
    const { promise, resolve } = deferred();
    this.waiting.add(resolve);
    await Promise.race([promise, ...others]);
    this.waiting.delete(resolve);
  }
}

/** Shows a test what no client can see. */
@Controller()
export class Probe {
  constructor(
    private readonly moduleRef: ModuleRef,
    private readonly workload: Workload,
  ) {}

  @Get('state')
  state(@Query('gc') collect?: string) {
    // Buffers that one collection finds dead are counted until the next.
    for (let pass = 0; collect && pass < 2; pass++) globalThis.gc!();
    const { heapUsed, external } = process.memoryUsage();
    const { user, system } = process.cpuUsage();
    const { held } = this.moduleRef.get(McpHost, { strict: false }).engine!.runtime.budget;
    return {
      held,
      waiting: this.workload.waiting.size,
      heapUsed,
      external,
      cpuMs: (user + system) / 1000,
      peakRss: process.resourceUsage().maxRSS * 1024,
    };
  }

  @Post('gate')
  openGate() {
    this.workload.openGate();
  }
}
