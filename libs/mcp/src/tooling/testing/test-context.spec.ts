import { McpContext } from '../../core/call/context.js';
import { createTestContext } from './test-context.js';

const FORM = {
  message: 'How many?',
  schema: { type: 'object', properties: { count: { type: 'integer' } }, required: ['count'] },
};

describe('createTestContext', () => {
  it('is a context that needs no overrides', async () => {
    const ctx = createTestContext();
    ctx.progress({ progress: 1 });
    ctx.log('info', 'Unheard.');
    await ctx.detach();
    expect(ctx).toBeInstanceOf(McpContext);
    expect([ctx.era, ctx.principal, ctx.signal.aborted]).toEqual(['modern', undefined, false]);
    expect(ctx.callId).not.toBe(createTestContext().callId);
  });

  it('takes any member, and fills up a principal', () => {
    const [progress, signal] = [jest.fn(), AbortSignal.abort()];
    const principal = { tenant: 'north' };
    const ctx = createTestContext({
      progress,
      signal,
      principal,
      era: 'legacy',
      callId: undefined,
    });
    ctx.progress({ progress: 1 });
    expect(progress).toHaveBeenCalledWith({ progress: 1 });
    expect(ctx.principal).toEqual({ subject: 'test', scopes: [], tenant: 'north' });
    expect([ctx.signal, ctx.protocolVersion]).toEqual([signal, '2025-11-25']);
    expect(ctx.callId).toEqual(expect.any(String));
  });

  it('answers questions by their key, as strictly as a server', async () => {
    const good = { action: 'accept', content: { count: 2 } };
    const roots = [{ uri: 'file:///work' }];
    const ctx = createTestContext({
      answers: { good, bad: { action: 'accept' }, colour: 'Red', roots },
    });
    expect(await ctx.elicit('good', FORM)).toEqual(good);
    expect((await ctx.sample('colour', { messages: [], maxTokens: 1 })).content).toEqual({
      type: 'text',
      text: 'Red',
    });
    expect(await ctx.roots('roots')).toEqual(roots);
    await expect(ctx.elicit('bad', FORM)).rejects.toThrow('count');
    await expect(ctx.elicit('toString', FORM)).rejects.toThrow('asks "toString"');
  });

  it('gives its answers whatever the client or the principal that it is given', async () => {
    const client = { name: 'bare', version: '1', capabilities: {} };
    const ctx = createTestContext({ client, principal: { user: {} }, answers: { plan: 'Go.' } });
    const params = { messages: [], maxTokens: 1, tools: [], includeContext: 'thisServer' } as const;
    expect(await ctx.sample('plan', params)).toMatchObject({ content: { text: 'Go.' } });
    expect([ctx.client, ctx.request, ctx.name]).toEqual([client, undefined, undefined]);
  });

  it('runs a memo once, and gives its value as JSON', async () => {
    const [ctx, work] = [createTestContext(), jest.fn(() => new Date(0))];
    await ctx.memo('date', work);
    expect(await ctx.memo('date', work)).toBe('1970-01-01T00:00:00.000Z');
    expect(work).toHaveBeenCalledTimes(1);
  });
});
