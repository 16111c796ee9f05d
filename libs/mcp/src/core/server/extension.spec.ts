import type { Binding } from '../call/binding.js';
import { NO_CHANNEL } from '../call/exchange.js';
import { EntryList } from '../catalog/entry-list.js';
import { ENTRY_RULES } from '../catalog/entry-options.js';
import { baseDescription, baseEntry } from '../catalog/entry.js';
import { listEntries, type Runtime } from '../methods/runtime.js';
import { planFor } from '../methods/run-handler.js';
import { invalidParams, Refusal } from '../protocol/errors.js';
import { Engine } from './engine.js';
import type { Extension } from './extension.js';

const log = { error() {}, warn() {}, debug() {} };

function bindingOf(value?: unknown, guard?: () => void): Binding {
  return {
    guarded: guard !== undefined,
    begin: ({ request, context }) => ({
      request,
      context,
      prepare: () => undefined,
      guard: async () => guard?.(),
      invoke: () => value,
      callMethod: () => value,
    }),
  };
}

function serve(extension: (runtime: Runtime) => Extension, endpoint = bindingOf()) {
  const host = { log, schemaOptions: {}, endpoint, fallback: bindingOf() };
  const engine = new Engine({ name: 'test', version: '1' }, undefined, host, (runtime) => [
    extension(runtime),
  ]);
  const add = (kind, options, binding = bindingOf('ok')) =>
    engine.runtime.catalog.add(
      { kind, options },
      { declaredAt: options.name, binding, schemaOptions: {} },
    );
  async function ask(method: string, params: object = {}) {
    const _meta = {
      'io.modelcontextprotocol/protocolVersion': '2026-07-28',
      'io.modelcontextprotocol/clientCapabilities': {},
    };
    const message = { jsonrpc: '2.0', id: 1, method, params: { ...params, _meta } };
    const { status, text } = await engine.receive(message, {
      transport: 'memory',
      channel: NO_CHANNEL,
    });
    return { status, ...JSON.parse(text!) };
  }
  return { engine, add, ask };
}

const deny = () => {
  throw new Refusal(403, 'No.');
};

function recipes(): Extension {
  const list = new EntryList('recipes');
  const build = (options, origin) => ({
    ...baseEntry(options, origin),
    kind: 'recipe',
    key: options.name,
    label: options.name,
    describe: () => baseDescription(options),
  });
  return {
    capabilities: () => ({ extensions: { 'example/recipes': {} } }),
    entryKinds: [{ name: 'recipe', list, rules: ENTRY_RULES, build }],
    methods: {
      modern: {
        'recipes/list': listEntries(list),
        'recipes/get'(call, view) {
          const entry = view.find(list, String(call.message.params.name));
          if (!entry) throw invalidParams('Unknown recipe.');
          return planFor(entry, { body: {} }, async (each) => ({
            result: { text: each.invoke({}) },
          }));
        },
      },
    },
  };
}

it("an extension's own kind of entry is advertised, listed, hidden and guarded like any", async () => {
  const { add, ask } = serve(recipes);
  add('extension:recipe', { name: 'soup' });
  add('extension:recipe', { name: 'hidden', visible: () => false });
  add('extension:recipe', { name: 'locked' }, bindingOf('secret', deny));
  expect(() => add('extension:recipe', { name: 'typo', titel: '' })).toThrow(
    '"titel" is not an option',
  );

  expect((await ask('server/discover')).result.capabilities).toEqual({
    extensions: { 'example/recipes': {} },
  });
  expect((await ask('recipes/list')).result).toMatchObject({
    recipes: [{ name: 'soup' }, { name: 'locked' }],
    cacheScope: 'private',
  });
  expect((await ask('recipes/get', { name: 'soup' })).result.text).toBe('ok');
  expect((await ask('recipes/get', { name: 'hidden' })).error.message).toBe('Unknown recipe.');
  expect((await ask('recipes/get', { name: 'locked' })).status).toBe(403);
});

it("an extension can't replace a method", () => {
  const methods = { modern: { 'tools/list': () => ({ run: () => undefined }) } };
  expect(() => serve(() => ({ methods }))).toThrow('"tools/list" is defined twice');
});

it('requests whose views have the same key share a page, which is built once', async () => {
  const describe = jest.fn((_entry, description) => ({ ...description, title: 'Added' }));
  const adjustment = { key: 'same', affects: () => true, describe };
  const { add, ask } = serve(() => ({ adjustView: () => adjustment }));
  add('tool', { name: 'one' });
  await ask('tools/list');
  expect((await ask('tools/list')).result.tools).toMatchObject([{ name: 'one', title: 'Added' }]);
  expect(describe).toHaveBeenCalledTimes(1);
});

describe('a view that takes time', () => {
  const adjustment = { affects: () => true, shows: ({ options }) => options.name === 'shown' };

  it("is resolved once, after the endpoint's guards, and holds in lists and calls", async () => {
    const order: string[] = [];
    const find = async () => (order.push('view'), adjustment);
    const { add, ask } = serve(
      () => ({ adjustView: () => find }),
      bindingOf('', () => order.push('guard')),
    );
    add('tool', { name: 'shown' });
    add('tool', { name: 'other' });
    expect((await ask('tools/call', { name: 'shown' })).result.content[0].text).toBe('ok');
    expect(order).toEqual(['guard', 'view']);
    expect((await ask('tools/call', { name: 'other' })).error.message).toContain('Unknown tool');
    expect((await ask('tools/list')).result.tools).toMatchObject([{ name: 'shown' }]);
  });

  it('is not resolved for a caller whom the endpoint refuses', async () => {
    const find = jest.fn(async () => adjustment);
    const { ask } = serve(() => ({ adjustView: () => find }), bindingOf('', deny));
    expect((await ask('tools/list')).status).toBe(403);
    expect(find).not.toHaveBeenCalled();
  });

  it('fails the request if it fails', async () => {
    const { add, ask } = serve(() => ({
      adjustView: () => () => Promise.reject(new Error('down')),
    }));
    add('tool', { name: 'shown' });
    expect(await ask('tools/call', { name: 'shown' })).toMatchObject({
      status: 500,
      error: { code: -32603 },
    });
  });
});
