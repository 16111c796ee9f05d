import { type CanActivate, Injectable, UseGuards } from '@nestjs/common';
import {
  type McpAuthOptions,
  McpContext,
  McpInput,
  McpProtocolError,
  McpTool,
  McpToolError,
} from 'nest-mcp-server';
import { AsyncLocalStorage } from 'node:async_hooks';
import { z } from 'zod';
import { aborted, deferred } from '../../support/deferred.js';

export const SECRET = 'a secret of thirty-two characters';

/** A token is `token-for-tests:<subject>:<scopes>`. Its user keeps it, as many apps' do. */
export const tokenOf = (subject: string, scopes = 'jobs') => `token-for-tests:${subject}:${scopes}`;

/** A subject such as `acme/ann` belongs to the tenant `acme`. */
export const AUTH: McpAuthOptions = {
  resource: 'https://example.com/mcp',
  authorizationServers: [],
  audience: false,
  verifier(token) {
    const [, subject = '', scopes = ''] = token.split(':');
    const user = { id: subject, since: new Date(0), token, headers: [`Bearer ${token}`] };
    const tenant = subject.includes('/') ? { tenant: subject.split('/')[0] } : {};
    const expiresAt = new Date('2999-01-01');
    return { subject, ...tenant, scopes: scopes.split(','), expiresAt, user };
  },
};

/** What a request's middleware and `around` would each keep. */
export const requestStorage = new AsyncLocalStorage<string>();
export const tenantStorage = new AsyncLocalStorage<string | undefined>();

export const ask = (ctx: McpContext, key: string) =>
  ctx.elicit(key, { message: `Your ${key}?`, schema: z.object({ value: z.string() }) });

const valueOf = (answer) => answer.content?.value ?? answer.action;

/** What the handlers of all of a test's apps have done, and the gates that they wait at. */
export class Probe {
  readonly events: string[] = [];
  readonly #gates = new Map<string, ReturnType<typeof deferred<any>>>();

  gate(name: string) {
    if (!this.#gates.has(name)) this.#gates.set(name, deferred<any>());
    return this.#gates.get(name)!;
  }

  note(event: string, value?: unknown) {
    this.events.push(event);
    this.gate(event).resolve(value);
  }

  seen = (event: string) => this.gate(event).promise;
  count = (event: string) => this.events.filter((each) => each === event).length;
  finish = (name: string, result = 'done') => this.gate(`finish ${name}`).resolve(result);
}

@Injectable()
class Doorman implements CanActivate {
  constructor(private readonly probe: Probe) {}

  canActivate(context) {
    const { body } = context.switchToHttp().getRequest();
    this.probe.note(`guarded ${body.name}`);
    return body.name !== 'intruder';
  }
}

@Injectable()
class Login implements CanActivate {
  canActivate(context) {
    const request = context.switchToHttp().getRequest();
    const [, token, id] = /^Bearer (.+:(\w+):.+)$/.exec(request.headers.authorization) ?? [];
    request.user = token && { id, token };
    return Boolean(token);
  }
}

const Named = z.object({ name: z.string(), padding: z.unknown().optional() });

@Injectable()
export class Jobs {
  constructor(private readonly probe: Probe) {}

  @McpTool({ description: 'Greets.', task: 'optional', input: Named })
  @McpTool({
    name: 'scoped',
    description: 'Greets.',
    task: 'required',
    input: Named,
    scopes: ['jobs'],
  })
  greet(@McpInput('name') name: string) {
    this.probe.note(`greeted ${name}`);
    return `Hello, ${name}!`;
  }

  @UseGuards(Doorman)
  @McpTool({ description: 'Greets guests.', task: 'required', input: Named })
  guarded(@McpInput('name') name: string) {
    return this.greet(name);
  }

  /** It ignores its signal, and so may end after its task has. */
  @McpTool({ description: 'Waits.', task: 'required', input: Named })
  @McpTool({
    name: 'hurried',
    description: 'Waits.',
    task: 'required',
    input: Named,
    timeoutMs: 300,
  })
  @McpTool({
    name: 'repeatable',
    description: 'Waits.',
    task: 'required',
    input: Named,
    annotations: { idempotentHint: true },
  })
  async wait(@McpInput('name') name: string, ctx: McpContext) {
    this.probe.note(`started ${name}`, ctx);
    void aborted(ctx.signal).then((reason) => this.probe.note(`aborted ${name}`, reason));
    const result = await this.probe.seen(`finish ${name}`);
    this.probe.note(`returned ${name}`);
    return result;
  }

  @McpTool({ description: 'Asks about its text.', task: 'required', input: Named })
  async proofread(@McpInput('name') text: string, ctx: McpContext) {
    const answer = await ctx.elicit('fix', {
      message: text,
      schema: z.object({ value: z.string() }),
    });
    return text + valueOf(answer);
  }

  @McpTool({ description: 'Fails.', task: 'required', input: Named })
  fail(@McpInput('name') name: string) {
    if (name === 'tool') throw new McpToolError('Out of stock.');
    if (name === 'protocol') throw new McpProtocolError(-32000, 'Broken.', { part: 7 });
    throw new Error('The password is hunter2.');
  }

  @McpTool({ description: 'Asks two questions, then a third.', task: 'required', input: Named })
  async interview(@McpInput('name') name: string, ctx: McpContext) {
    const ticket = await ctx.memo('ticket', () => (this.probe.note(`ticket ${name}`), 7));
    const both = await Promise.all([ask(ctx, 'city'), ask(ctx, 'street')]);
    return [ticket, ...both.map(valueOf), valueOf(await ask(ctx, 'floor'))].join();
  }

  @McpTool({
    description: 'Asks, then detaches.',
    task: 'optional',
    detach: 'manual',
    input: Named,
  })
  async order(@McpInput('name') name: string, ctx: McpContext) {
    const answer = await ask(ctx, 'size');
    await ctx.detach();
    this.probe.note(`ordered ${name}`);
    return valueOf(answer);
  }

  @McpTool({
    description: 'Uses up its input.',
    task: 'required',
    detach: 'manual',
    input: { type: 'object', properties: { stops: { type: 'array' } } },
  })
  async travel(@McpInput('stops') stops: string[], ctx: McpContext) {
    const first = stops.shift();
    await ctx.detach();
    return `From ${first} to ${stops.join()}`;
  }

  /** The login guard is its own, as in an app without `auth`. */
  @UseGuards(Login)
  @McpTool({ description: 'Greets its user.', task: 'required' })
  members(ctx: McpContext) {
    return JSON.stringify(ctx.request?.user);
  }

  @McpTool({ description: 'Says what it was given.', task: 'required' })
  whoami(ctx: McpContext) {
    return JSON.stringify({
      principal: ctx.principal,
      expiryIsDate: ctx.principal?.expiresAt instanceof Date,
      user: ctx.request?.user,
      headers: ctx.request?.headers,
      inherited: requestStorage.getStore() ?? null,
      tenant: tenantStorage.getStore(),
    });
  }
}

/** The providers of an app with these tools. */
export const jobs = (probe: Probe) => [Jobs, { provide: Probe, useValue: probe }];
