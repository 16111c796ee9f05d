import { Controller, Get, Query, ValidationPipe } from '@nestjs/common';
import { Ajv2020 } from 'ajv/dist/2020.js';
import { IsInt } from 'class-validator';
import { McpTool, McpTools } from 'nest-mcp-server';
import { compareContracts, describeServer } from 'nest-mcp-server/contract';
import { z } from 'zod';
import { type RunningApp, startApp } from '../../support/app.js';
import { textOf, Wire } from '../../support/wire.js';
import { CLIENTS, useClients } from './clients.js';

const customer = z.object({ name: z.string(), city: z.string() });
const order = z.object({ id: z.number(), note: z.string(), customer });
const orders = (count: number) =>
  Array.from({ length: count }, (_, id) => ({
    id,
    note: 'n'.repeat(100),
    customer: { name: 'Ann', city: 'Oslo', password: 'secret' },
  }));
const payment = z.discriminatedUnion('by', [
  z.object({ by: z.literal('card'), sum: z.number() }),
  z.object({ by: z.literal('cash'), sum: z.number() }),
]);

const tree = z.object({ name: z.string(), children: z.lazy(() => z.array(tree)) });

class CountDto {
  @IsInt() count: number;
}

class Desk {
  @McpTool({
    input: z.strictObject({ shop: z.string(), status: z.string().optional(), limit: z.number() }),
    output: z.object({ total: z.number(), items: z.array(order) }),
    annotations: { readOnlyHint: true },
    fields: true,
  })
  search({ limit }) {
    return { total: limit, items: orders(limit) };
  }
  @McpTool({ output: z.array(order), fields: true, maxResultChars: 5000 }) latest(input: CountDto) {
    return {
      content: [{ type: 'text', text: 'All about them' }],
      structuredContent: orders(input.count),
    };
  }
  @McpTool({ output: payment, fields: true }) paid() {
    return { by: 'card', sum: 5 };
  }
  @McpTool() import_plain() {
    return orders(20);
  }
  @McpTool({ output: z.array(order) }) import_typed() {
    return orders(20);
  }
  @McpTool({ output: z.strictObject({ items: z.array(order) }) }) import_strict() {
    return { items: orders(20) };
  }
  @McpTool({ output: z.array(tree) }) import_tree() {
    return [{ name: 'n'.repeat(2000), children: [] }];
  }
  @McpTool({ output: z.record(z.string().max(3), z.array(order)) }) import_map() {
    return { new: orders(20) };
  }
  @McpTool({ output: z.array(order), fields: true }) import_chosen() {
    return orders(20);
  }
  @McpTool() crash() {
    return { isError: true, content: [{ type: 'text', text: 'Bad row. '.repeat(200) }] };
  }
  @McpTool() photo() {
    return { content: [{ type: 'image', mimeType: 'image/png', data: 'AAAA'.repeat(1000) }] };
  }
}

@Controller('orders')
@McpTools()
class OrdersController {
  @Get() @McpTool({ name: 'list_orders', output: z.array(order), fields: true }) list(
    @Query() query: CountDto,
  ) {
    return orders(Number(query.count));
  }
}

let app: RunningApp;
beforeAll(async () => {
  app = await startApp({
    providers: [Desk],
    controllers: [OrdersController],
    options: { maxResultChars: 1000, globalEnhancers: ['pipes'] },
    configure: (nest) =>
      nest.useGlobalPipes(
        new ValidationPipe({
          transform: true,
          transformOptions: { enableImplicitConversion: true },
          whitelist: true,
          forbidNonWhitelisted: true,
        }),
      ),
  });
});
afterAll(() => app.close());

describe.each(CLIENTS)(
  'with %s, which checks each output against its schema',
  (_name, make, era) => {
    const open = useClients(make);
    let call: (name: string, args?: object) => Promise<any>;
    let tools: any[];
    const unwrapped = ({ structuredContent }) =>
      era === 'legacy' ? structuredContent.result : structuredContent;
    const outputSchemaOf = (tool: string) => tools.find(({ name }) => name === tool).outputSchema;
    beforeEach(async () => {
      const client = await open(app.url);
      ({ tools } = await client.listTools());
      call = (name, args) => client.callTool({ name, arguments: args });
    });

    it('a read that is too large fails with its size and the arguments that narrow it', async () => {
      const result = await call('search', { shop: 'a', limit: 20 });
      const size = JSON.stringify({ total: 20, items: z.array(order).parse(orders(20)) }).length;
      expect(result.isError).toBe(true);
      expect(textOf(result)).toBe(
        `The result has ${size.toLocaleString('en')} characters, and at most 1,000 fit. ` +
          'Call it again, and narrow the result with: limit, fields, status.',
      );
    });

    it.each(['plain', 'typed', 'strict', 'tree', 'map', 'chosen'])(
      'a write that is too large says that it succeeded, and is no error: %s',
      async (kind) => {
        const result = await call(`import_${kind}`);
        const text = textOf(result);
        expect(text).toContain(`The call succeeded, so do not call import_${kind} again`);
        expect(result.isError).toBeUndefined();
        expect(result.structuredContent).toEqual(
          kind === 'plain' ? undefined : { resultLeftOut: text },
        );
      },
    );

    it("a write's published output admits its result or that message, and nothing else", () => {
      const admits = (name: string, value: unknown) =>
        new Ajv2020({ strict: false }).validate(outputSchemaOf(name), value);
      const forest = (name: unknown) => {
        const trees = [{ name: 'oak', children: [{ name, children: [] }] }];
        return era === 'legacy' ? { result: trees } : trees;
      };
      expect([forest('twig'), forest(1), {}].map((each) => admits('import_tree', each))).toEqual([
        true,
        false,
        false,
      ]);
      expect([{ items: [] }, {}].map((each) => admits('import_strict', each))).toEqual([
        true,
        false,
      ]);
      expect(Object.keys(outputSchemaOf('import_strict').properties)).toEqual([
        'items',
        'resultLeftOut',
      ]);
      expect(Object.keys(outputSchemaOf('search').properties)).toEqual(['total', 'items']);
    });

    it('fields offers what the output declares, and a choice makes the result fit', async () => {
      expect(tools[0].inputSchema.required).toEqual(['shop', 'limit']);
      expect(tools[0].inputSchema.properties.fields.items.enum.join(' ')).toBe(
        'total items items.id items.note items.customer items.customer.name items.customer.city',
      );
      const result = await call('search', {
        shop: 'a',
        limit: 20,
        fields: ['items.id', 'items.customer.city'],
      });
      const items = orders(20).map(({ id }) => ({ id, customer: { city: 'Oslo' } }));
      expect(result.structuredContent).toEqual({ items });
      expect(JSON.parse(textOf(result))).toEqual({ items });
    });

    it("fields picks from a list and a union, in place of the handler's text", async () => {
      const result = await call('latest', { count: 1, fields: ['customer'] });
      expect(unwrapped(result)).toEqual([{ customer: { name: 'Ann', city: 'Oslo' } }]);
      expect(textOf(result)).toBe('[{"customer":{"name":"Ann","city":"Oslo"}}]');
      expect(textOf(await call('paid', { fields: ['sum'] }))).toBe('{"sum":5}');
    });

    it("fields can't name what the output hides", async () => {
      const result = await call('latest', { count: 1, fields: ['customer.password'] });
      expect(result.isError).toBe(true);
      expect(textOf(result)).toMatch(
        /^Invalid arguments for latest:\n- fields\[0]: must be one of/,
      );
    });
  },
);

const call = async (name: string, args?: object, at = app) =>
  (await new Wire(at.url, 'modern').call(name, args)).result;

it.each([[undefined], [null], [[]]])('with fields of %j, the result is whole', async (fields) => {
  expect((await call('paid', { fields })).structuredContent).toEqual({ by: 'card', sum: 5 });
});

it("a tool's own budget comes before the server's, and an image is not counted", async () => {
  expect((await call('latest', { count: 20 })).structuredContent).toHaveLength(20);
  expect(textOf(await call('latest', { count: 40 }))).toContain('at most 5,000 fit');
  expect((await call('photo')).content[0].type).toBe('image');
});

it("a route takes fields without its pipes seeing them, in its controller's toolset", async () => {
  const wire = new Wire(`${app.url}?toolsets=orders`, 'modern');
  const { result } = await wire.call('list_orders', { count: 2, fields: '["id"]' });
  expect(result.content).toEqual([{ type: 'text', text: '[{"id":0},{"id":1}]' }]);
});

it('a failure that is too large stays a failure', async () => {
  const result = await call('crash');
  expect(result.isError).toBe(true);
  expect(textOf(result)).toMatch(
    /^The call failed. Its error has 1,800 characters.* It begins: Bad row/,
  );
});

it.each([
  [{ output: z.string() }, '"fields" needs an "output" that has properties'],
  [{ output: order, input: z.object({ fields: z.string() }) }, 'its input has "fields" already'],
])('a tool that cannot have fields is refused', (options, message) => {
  expect(() => app.server.addTool({ name: 'x', fields: true, ...options }, () => {})).toThrow(
    message,
  );
});

it("a contract judges a write's own output apart from its budget", async () => {
  const open = await startApp();
  const contractOf = async (output, maxResultChars?: number) => {
    const remove = open.server.addTool({ name: 'save', output, maxResultChars }, () => {});
    return describeServer(open.app).finally(remove);
  };
  const breaks = async (before, after) =>
    compareContracts(await contractOf(...before), await contractOf(...after))
      .filter(({ breaking }) => breaking)
      .map(({ message }) => message);
  try {
    for (const shape of [(each) => each, z.array]) {
      const [own, more, less] = [
        customer,
        customer.extend({ zip: z.string() }),
        customer.partial({ city: true }),
      ].map((each) => shape(each));
      expect(await breaks([own], [own, 100])).toEqual([
        'Its output is left out when it is too large.',
      ]);
      expect(await breaks([own, 100], [own])).toEqual([]);
      expect(await breaks([own, 100], [more, 100])).toEqual([]);
      expect(await breaks([own, 100], [less, 100])).toEqual([
        expect.stringMatching(/city" has become optional/),
      ]);
    }
  } finally {
    await open.close();
  }
});

it('with no budget, a large result is sent, and the first gets a warning', async () => {
  const open = await startApp();
  open.server.addTool({ name: 'dump', input: z.object({ size: z.number() }) }, ({ size }) =>
    'x'.repeat(size),
  );
  for (const size of [100_000, 100_001, 100_002])
    expect(textOf(await call('dump', { size }, open))).toHaveLength(size);
  const output = { type: 'object', properties: { id: { type: 'number' } }, required: ['id'] };
  open.server.addTool({ name: 'save', output }, () => ({ id: 1 }));
  const { tools } = (await new Wire(open.url, 'modern').request('tools/list')).result;
  await open.close();
  expect(tools.at(-1).outputSchema).toEqual(output);
  expect(open.logs.filter((line) => line.includes('gave a result'))).toEqual([
    expect.stringMatching(/^warn: The tool "dump".* of 100,001 characters/),
  ]);
});
