// What the part "wide" sends: data of several shapes, and one use of each feature.
import assert from 'node:assert/strict';
import { z } from 'zod';
import { indexes } from './tool.js';

export const [SMALL, QUARTER, LARGE] = [1, 500, 2000];
export const CAPABILITIES = {
  elicitation: { form: {} },
  extensions: { 'io.modelcontextprotocol/tasks': {} },
};

const Row = z.object({ id: z.int(), name: z.string(), price: z.number(), open: z.boolean() });
const Link = z.object({ id: z.int(), next: z.lazy(() => Link).optional() });
const row = (id) => ({ id, name: `Order ${id}`, price: id + 0.5, open: id % 2 === 0 });
const chain = (id) => (id === 0 ? { id } : { id, next: chain(id - 1) });

/** Each has a schema, and makes 50 to 100 bytes of JSON for each unit of size. */
export const SHAPES = {
  rows: [z.array(Row), (size) => indexes(size).map(row)],
  wide: [
    z.record(z.string(), z.int()),
    (size) => Object.fromEntries(indexes(size * 4).map((at) => [`field_${at}`, at])),
  ],
  deep: [z.array(Link), (size) => indexes(size / 10).map(() => chain(40))],
  long: [z.string(), (size) => 'She said "yes", and left.\n'.repeat(size * 4)],
  'non-Latin': [z.string(), (size) => 'ご注文は発送済み 📦 заказ\n'.repeat(size * 2)],
};

const made = new Map();
export function dataOf(shape, size) {
  const key = `${shape} ${size}`;
  if (!made.has(key)) made.set(key, SHAPES[shape][1](size));
  return made.get(key);
}
export const textOf = (data) => (typeof data === 'string' ? data : JSON.stringify(data));

const call = (ask, name, args, more) => ask('tools/call', { name, arguments: args, ...more });
const echo =
  (kind) =>
  async (ask, { shape, data }) =>
    (await call(ask, `${kind}_${shape}`, { data })).structuredContent.data;

/** Each uses a feature once through `ask(method, params)`, and gives the data that came back. */
export const FEATURES = {
  'Tool, Zod': echo('zod'),
  'Tool, JSON Schema': echo('json'),
  Resource: async (ask, { shape, size }) =>
    (await ask('resources/read', { uri: `data://${shape}/${size}` })).contents[0].text,
  Prompt: async (ask, { text }) =>
    (await ask('prompts/get', { name: 'quote', arguments: { text } })).messages[0].content.text,
  async Completion(ask, { text }) {
    const [ref, argument] = [
      { type: 'ref/prompt', name: 'quote' },
      { name: 'text', value: text },
    ];
    return (await ask('completion/complete', { ref, argument })).completion.values[0];
  },
  async Question(ask, { data }) {
    const { requestState, inputRequests } = await call(ask, 'confirm', { data });
    const answer = { action: 'accept', content: { sure: true } };
    const inputResponses = { [Object.keys(inputRequests)[0]]: answer };
    return (await call(ask, 'confirm', { data }, { requestState, inputResponses })).content[0].text;
  },
  async Task(ask, { data }) {
    const { taskId } = await call(ask, 'later', { data });
    for (;;) {
      const { status, result } = await ask('tasks/get', { taskId });
      if (status !== 'working') return result.content[0].text;
      await new Promise(setImmediate);
    }
  },
  async Event(ask, { shape, data }) {
    const params = { name: `sent.${shape}`, arguments: {} };
    const { cursor } = await ask('events/poll', params);
    await call(ask, 'emit', { shape, data });
    return (await ask('events/poll', { ...params, cursor })).events[0].data.data;
  },
  async Skill(ask, { shape, size }) {
    await ask('skills/get', { uri: 'skill://data/SKILL.md' });
    return (await ask('resources/read', { uri: `skill://data/${shape}-${size}.md` })).contents[0]
      .text;
  },
  async Upload(ask, { text }) {
    const file = { file_name: 'заказ.txt', base64: Buffer.from(text).toString('base64') };
    const bytes = Number((await call(ask, 'upload', { file })).content[0].text);
    return bytes > text.length && text;
  },
  GraphQL: async (ask, { data }) =>
    JSON.parse((await call(ask, 'mirror', { data })).content[0].text).data.mirror,
};

/** Checks one use of a feature, and gives a function that repeats the use. */
export async function prepare(ask, { feature, shape, size }) {
  const data = dataOf(shape, size);
  const input = { shape, size, data, text: textOf(data) };
  const use = (through = ask) => FEATURES[feature](through, input);
  assert.ok(textOf(await use()) === input.text, `${feature} changed the ${shape} data.`);
  return use;
}

function ownCpu() {
  const { user, system } = process.cpuUsage();
  return user + system;
}

/** The CPU time of one run, in microseconds. Compiling and collecting slow a turn, so the best counts. */
export async function timeOf(run, times, cpu = async () => ownCpu()) {
  const turns = [];
  for (let turn = 0; turn < 4; turn++) {
    const before = await cpu();
    for (let time = 0; time < times; time++) await run();
    turns.push(((await cpu()) - before) / times);
  }
  return Math.min(...turns);
}
