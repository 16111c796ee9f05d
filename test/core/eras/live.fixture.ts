import { Injectable } from '@nestjs/common';
import { IsInt, IsString, Min } from 'class-validator';
import {
  McpContext,
  McpInput,
  McpPrompt,
  McpResource,
  McpServer,
  McpTool,
  type McpPrincipal,
} from 'nest-mcp-server';
import { Observable } from 'rxjs';
import { aborted, deferred } from '../../support/deferred.js';

export class NameForm {
  @IsString() name!: string;
}

export class CountForm {
  @IsInt() @Min(1) count!: number;
}

export const askName = (ctx: McpContext, key = 'name', message = 'Your name?') =>
  ctx.elicit(key, { message, schema: NameForm });

export const accept = (content?: object) => ({ action: 'accept' as const, content });

/** Fills in whichever of the two forms it is shown. */
export const fillIn = ({ message }: { message: string }) =>
  accept(message === 'Your name?' ? { name: 'Ada' } : { count: 3 });

/** A token reads `subject/tenant/scope/scope…`. */
export const AUTH = {
  resource: 'http://localhost/mcp',
  authorizationServers: ['http://localhost/issuer'],
  audience: false as const,
  verifier(token: string): McpPrincipal | undefined {
    const [subject, tenant, ...scopes] = token.split('/');
    return subject === 'bad'
      ? undefined
      : { subject: subject!, tenant: tenant || undefined, scopes };
  },
};

export const bearer = (token: string) => ({ headers: { authorization: `Bearer ${token}` } });

let lastKey = 0;

/** The handlers that every transport and client meets. A test steers one call by its `key`. */
@Injectable()
export class LiveFixture {
  readonly #calls = new Map<string, ReturnType<typeof steering>>();
  #tickets = 0;

  constructor(private readonly server: McpServer) {}

  /** Pass `args` to `hold`, `deaf` or `observe`. */
  steer(key = `call-${++lastKey}`) {
    if (!this.#calls.has(key)) this.#calls.set(key, steering(key));
    return this.#calls.get(key)!;
  }

  @McpTool({ description: 'Reports progress, and runs until it is released or aborted.' })
  hold(@McpInput('key') key: string, ctx: McpContext) {
    const call = this.steer(key);
    call.start(ctx);
    ctx.progress({ progress: 0 });
    return Promise.race([call.released, call.reason]);
  }

  @McpTool({ description: 'Says why a call of hold was aborted.' })
  async why(@McpInput('key') key: string) {
    return (await this.steer(key).reason).name;
  }

  @McpTool({ description: 'Ignores its signal.', timeoutMs: 30 })
  deaf(@McpInput('key') key: string, ctx: McpContext) {
    this.steer(key).start(ctx);
    return this.steer(key).released;
  }

  @McpTool({ description: 'Gives an Observable that never ends.' })
  observe(@McpInput('key') key: string, ctx: McpContext) {
    return new Observable(() => {
      this.steer(key).start(ctx);
      return () => this.steer(key).release('unsubscribed');
    });
  }

  @McpTool({ description: 'Counts to two.' })
  count(ctx: McpContext) {
    ctx.progress({ progress: 1, total: 2, message: 'One' });
    ctx.log('debug', 'Halfway');
    ctx.progress({ progress: 2, total: 2 });
    ctx.log('warning', { done: true });
    return 'Counted.';
  }

  @McpTool({ description: 'Draws a ticket, then asks two questions.' })
  async book(ctx: McpContext) {
    const before = await ctx.memo('ticket', () => this.#tickets++);
    const who = await askName(ctx);
    if (who.action !== 'accept') return `No booking: ${who.action}.`;
    const { name } = who.content;
    const many = await ctx.elicit('count', { message: `How many, ${name}?`, schema: CountForm });
    if (many.action !== 'accept') return `No booking: ${many.action}.`;
    return `${many.content.count} for ${name}, on ${this.#tickets - before} ticket.`;
  }

  @McpTool({ description: 'Asks the model and for the roots at once.' })
  async survey(ctx: McpContext) {
    const messages = [{ role: 'user', content: { type: 'text', text: 'A colour?' } }] as const;
    const [reply, roots] = await Promise.all([
      ctx.sample('colour', { messages, maxTokens: 5 }),
      ctx.roots('roots'),
    ]);
    return { reply: reply.content, roots };
  }

  @McpTool({ description: 'Announces that a note has changed.' })
  touch(@McpInput('uri') uri: string) {
    this.server.notifyResourceUpdated(uri);
    return 'Touched.';
  }

  @McpTool({ description: 'Adds a tool and takes it away again.' })
  flicker() {
    this.server.addTool({ name: 'brief', description: 'Soon gone.' }, () => '')();
    return 'Flickered.';
  }

  @McpTool({
    description: 'Names its caller.',
    scopes: ['secrets'],
    input: { type: 'object', properties: { padding: {} } },
  })
  whoami(ctx: McpContext) {
    return ctx.principal?.subject ?? 'nobody';
  }

  @McpResource({ uri: 'notes://{id}', complete: { id: (typed: string) => [`${typed}1`] } })
  note({ id }: { id: string }) {
    return `Note ${id}`;
  }

  @McpResource({ uri: 'forms://greeting' })
  @McpPrompt({ description: 'Greets by name.' })
  async greet(ctx: McpContext) {
    const who = await askName(ctx);
    return who.action === 'accept' ? `Hello, ${who.content.name}.` : 'Hello.';
  }
}

function steering(key: string) {
  const [started, released] = [deferred<McpContext>(), deferred<unknown>()];
  return {
    args: { key },
    start: started.resolve,
    started: started.promise,
    release: released.resolve,
    released: released.promise,
    /** Why its signal aborted. */
    reason: started.promise.then((ctx) => aborted(ctx.signal)),
  };
}
