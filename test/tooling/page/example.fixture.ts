// The example, with a few more entries for what an order desk has no need of.
import { Controller, Get, Injectable, Query, Redirect } from '@nestjs/common';
import { McpContext, McpInput, McpResource, McpTool } from 'nest-mcp-server';
import { McpOAuth } from 'nest-mcp-server/oauth';
import { once } from 'node:events';
import { z } from 'zod';
import { AppModule } from '../../../src/app.module.js';
import { DeskModule } from '../../../src/desk.module.js';
import { type AppSetup, startApp } from '../../support/app.js';

export const HOSTILE = `<img src=x onerror="document.title='run'"></pre><script>alert(1)</script>`;

const PIXEL =
  'iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==';

const SHIPMENT = z.object({
  region: z.string().meta({ 'x-mcp-header': 'Region' }),
  speed: z.enum(['slow', 'fast']).optional(),
  insured: z.boolean().optional(),
  address: z.object({ city: z.string(), floor: z.int().optional() }).optional(),
  tags: z.array(z.string()).optional(),
});

@Injectable()
export class Warehouse {
  cancelled: string[] = [];

  @McpTool({ name: 'count_stock', description: 'Counts until it is stopped.', toolset: 'stock' })
  async count(ctx: McpContext) {
    ctx.progress({ progress: 1, total: 4, message: 'Aisle one' });
    await once(ctx.signal, 'abort');
    this.cancelled.push('count_stock');
  }

  @McpTool({ name: 'restock', description: 'Orders more.', toolset: 'stock', task: 'optional' })
  async restock(ctx: McpContext) {
    const schema = z.object({ pallets: z.int().refine((count) => count !== 13) });
    const answer = await ctx.elicit('amount', { message: 'How many pallets?', schema });
    return answer.action === 'accept' ? `Ordered ${answer.content.pallets}.` : 'Ordered none.';
  }

  @McpTool({ name: 'label', description: HOSTILE, toolset: 'shipping' })
  label() {
    const image = { type: 'image', data: PIXEL, mimeType: 'image/png' };
    return { content: [image, { type: 'text', text: HOSTILE }] };
  }

  @McpTool({ name: 'quote', toolset: 'shipping', input: SHIPMENT })
  quote(@McpInput() shipment) {
    return shipment;
  }

  @McpTool({
    name: 'audit',
    description: 'For admins.',
    visible: (who) => who?.subject === 'admin',
  })
  audit() {}

  @McpResource({ uri: 'stock://{aisle}{?q}', description: 'One aisle.' })
  aisle(@McpInput() variables) {
    return variables;
  }
}

const WRAPPING = {
  type: 'object',
  properties: {
    layers: { type: 'integer', default: 2 },
    paper: {
      type: 'string',
      oneOf: [
        { const: 'p1', title: 'Brown' },
        { const: 'p2', title: 'Waxed' },
      ],
    },
  },
  required: ['layers', 'paper'],
} as const;

const PAYMENT = z.discriminatedUnion('by', [
  z.object({ by: z.literal('cash') }),
  z.object({ by: z.literal('card'), last4: z.string() }),
]);

const EXTRAS = {
  type: 'object',
  properties: {
    extras: {
      type: 'array',
      minItems: 1,
      items: {
        anyOf: [
          { const: 'r', title: 'Ribbon' },
          { const: 'b', title: 'Bow' },
          { const: 't', title: 'Tag' },
        ],
      },
    },
  },
  required: ['extras'],
} as const;

const MARKDOWN = `Weighs **loose** goods by \`kilos\`, as in net_weight_now.

- See [the scales](https://scales.example/)
- Never [this](javascript:alert) or ![that](https://scales.example/a.png) or <b>bold</b>`;

const PART = z.object({
  name: z.string(),
  get parts() {
    return z.array(PART).optional();
  },
});

@Controller('login')
export class Login {
  constructor(private readonly oauth: McpOAuth) {}

  @Get()
  @Redirect()
  async logIn(@Query('request') request: string) {
    return { url: await this.oauth.signIn(request, 'clerk') };
  }
}

/** Entries that are awkward for a page. */
@Injectable()
export class Counter {
  @McpTool({ name: 'wrap', description: 'Asks in every way.' })
  async wrap(ctx: McpContext) {
    const wrapping = await ctx.elicit('how', { message: 'Wrap it how?', schema: WRAPPING });
    const card = await ctx.sample('card', {
      messages: [{ role: 'user', content: { type: 'text', text: 'Write a card.' } }],
      maxTokens: 20,
    });
    return { wrapping, card: card.content };
  }

  @McpTool({ name: 'decorate', description: 'Asks for several choices, and for a code.' })
  async decorate(ctx: McpContext) {
    const chosen = await ctx.elicit('extras', { message: 'Which extras?', schema: EXTRAS });
    const schema = z.object({ code: z.string().refine((code) => code !== 'old', 'has expired') });
    return [chosen, await ctx.elicit('code', { message: 'Your code?', schema })];
  }

  @McpTool({ name: 'weigh', description: MARKDOWN, input: z.object({ kilos: z.number() }) })
  weigh(@McpInput() input) {
    return input;
  }

  @McpTool({ name: 'build', description: 'Takes a tree.', input: z.object({ part: PART }) })
  build(@McpInput() input) {
    return input;
  }

  @McpTool({ name: 'pay', description: 'Takes a union, and gives nothing.', input: PAYMENT })
  pay() {}

  @McpTool({ name: 'engrave', description: 'Takes too long.', timeoutMs: 20 })
  async engrave(ctx: McpContext) {
    await once(ctx.signal, 'abort');
  }

  @McpResource({ uri: 'till://{day}', list: () => Promise.reject(new Error('The till is off.')) })
  till() {}
}

const [{ providers }] = Reflect.getMetadata('imports', AppModule);
const EXAMPLE_OPTIONS = providers.find(({ useValue }) => useValue?.page).useValue;

export function startExample({ options, ...setup }: AppSetup = {}) {
  return startApp({
    options: { ...EXAMPLE_OPTIONS, graphql: undefined, ...options },
    imports: [DeskModule],
    providers: [Warehouse],
    ...setup,
  });
}
