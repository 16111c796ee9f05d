import { Test, type TestingModule } from '@nestjs/testing';
import { McpModule } from 'nest-mcp-server';
import { createTestClient, createTestContext } from 'nest-mcp-server/testing';
import { DeskModule } from './desk.module.js';
import { CancelOrderTool } from './input/cancel-order.tool.js';
import { OrdersService } from './orders/orders.service.js';

const reader = { subject: 'rita', scopes: ['orders:read'] };
const clerk = { subject: 'carl', scopes: ['orders:read', 'orders:write'] };

describe('the order desk', () => {
  let module: TestingModule;
  const statusOf = (id: string) => module.get(OrdersService).get(id).status;

  beforeEach(async () => {
    const mcp = McpModule.forRoot({
      name: 'orders',
      version: '1.0.0',
      // With `auth`, scopes are checked. The test client's principal needs no token.
      auth: {
        resource: 'http://localhost/mcp',
        authorizationServers: ['http://localhost'],
        verifier: () => undefined,
      },
      onListen: true,
      onSubscribe: true,
    });
    module = await Test.createTestingModule({ imports: [mcp, DeskModule] }).compile();
  });
  afterEach(() => module.close());

  it('finds orders by customer', async () => {
    const client = await createTestClient(module, { principal: reader });
    const result = await client.callTool('find_orders', { customer: 'café' });
    expect(result.structuredContent).toMatchObject([{ id: '1003' }]);
  });

  it('tells the model what is wrong with its arguments', async () => {
    const client = await createTestClient(module, { principal: clerk });
    const result = await client.callTool('place_order', {
      customer: 'Ada',
      product: 'Tea',
      quantity: 0,
    });
    expect(result.isError).toBe(true);
    expect(result.text).toContain('quantity');
  });

  it('lets a reader change nothing', async () => {
    const client = await createTestClient(module, { principal: reader });
    await expect(client.callTool('cancel_order', { orderId: '1001' })).rejects.toMatchObject({
      status: 403,
    });
  });

  it('reads an order, and suggests ids for the prompt', async () => {
    const client = await createTestClient(module, { principal: reader });
    expect((await client.readResource('orders://1002')).text).toContain('Yeast');
    const { values } = await client.complete({ prompt: 'apologise' }, 'orderId', '100');
    expect(values).toEqual(['1001', '1002', '1003']);
  });

  it("tells a subscriber when a customer's order ships", async () => {
    const client = await createTestClient(module, { principal: reader });
    const shipped = await client.subscribe('order.shipped', { customer: 'Corner Café' });
    await module.get(OrdersService).ship('1001');
    await module.get(OrdersService).ship('1003');
    expect(await shipped.next()).toMatchObject({ data: { id: '1003', status: 'shipped' } });
  });

  it('reports its progress while it checks deliveries', async () => {
    const client = await createTestClient(module, { principal: reader });
    const seen: unknown[] = [];
    const result = await client.callTool(
      'check_deliveries',
      {},
      { onProgress: (report) => seen.push(report) },
    );
    expect(result.text).toBe('1001 has not left.\n1002 is on its way.\n1003 has not left.');
    expect(seen).toEqual([0, 1, 2].map((progress) => ({ progress, total: 3 })));
  });

  describe.each(['legacy', 'modern'] as const)('with a client of the %s era', (era) => {
    it('asks before it cancels an order, and tells subscribers', async () => {
      const client = await createTestClient(module, {
        era,
        principal: clerk,
        onElicit({ message }) {
          expect(message).toBe('Cancel order 1001 for Harbour Bakery?');
          expect(statusOf('1001')).toBe('open');
          return { action: 'accept', content: { confirm: true } };
        },
      });
      const changes = await client.listen({ resourceSubscriptions: ['orders://1001'] });
      await client.callTool('cancel_order', { orderId: '1001' });
      expect(statusOf('1001')).toBe('cancelled');
      expect(await changes.next()).toMatchObject({ params: { uri: 'orders://1001' } });
    });

    it('keeps the order if the user declines', async () => {
      const client = await createTestClient(module, {
        era,
        principal: clerk,
        onElicit: () => ({ action: 'decline' }),
      });
      const result = await client.callTool('cancel_order', { orderId: '1001' });
      expect(result.text).toBe('The user chose to keep order 1001.');
      expect(statusOf('1001')).toBe('open');
    });
  });

  it('can be called directly, with a test context', async () => {
    const ctx = createTestContext({
      answers: { confirm: { action: 'accept', content: { confirm: false } } },
    });
    await expect(module.get(CancelOrderTool).cancel({ orderId: '1001' }, ctx)).rejects.toThrow(
      'keep order',
    );
  });
});
