import assert from 'node:assert/strict';
import { once } from 'node:events';
import { Agent, request as httpRequest } from 'node:http';
import { text } from 'node:stream/consumers';
import { BOOKS, QUERY } from './books.js';
import { KEY, ONE_TOOL, ORDERS_TOOL, rows, SEARCH } from './orders.js';
import { ARGUMENTS, nameOf, textFor } from './tool.js';

const CLIENT = { name: 'bench', version: '1.0.0' };
const HEADERS = {
  'content-type': 'application/json',
  accept: 'application/json, text/event-stream',
};
const keepAlive = new Agent({ keepAlive: true });

/**
 * Each gives a request for a server's last entry, and a check of the result. `rest` is the same
 * request to a route, whose answer is the result's text. `invalid` are arguments to be refused.
 */
export const WORKLOADS = {
  call: ({ tools }) => ({
    method: 'tools/call',
    params: { name: nameOf(tools - 1), arguments: ARGUMENTS },
    invalid: { ...ARGUMENTS, limit: 'many' },
    check: (result) => assert.equal(result.content[0].text, textFor(ARGUMENTS)),
  }),
  list: ({ tools }) => ({
    method: 'tools/list',
    params: {},
    check: (result) =>
      assert.equal(result.tools.filter((tool) => tool.inputSchema.properties.limit).length, tools),
  }),
  read: ({ templates }) => ({
    method: 'resources/read',
    params: { uri: `shop://kind${templates - 1}/42` },
    check: (result) => assert.equal(result.contents[0].text, 'Item 42'),
  }),
  orders: ({ output }) => ({
    method: 'tools/call',
    params: { name: ORDERS_TOOL.name, arguments: SEARCH },
    invalid: { ...SEARCH, lines: [{ ...SEARCH.lines[0], quantity: 0 }] },
    headers: KEY,
    rest: { verb: 'POST', path: '/orders', headers: { ...HEADERS, ...KEY }, body: SEARCH },
    check({ content, structuredContent }) {
      const expected = JSON.parse(JSON.stringify(rows()));
      assert.deepEqual(JSON.parse(content[0].text), expected);
      if (output) assert.deepEqual(structuredContent, expected);
    },
  }),
  books: () => ({
    method: 'tools/call',
    params: { name: 'books', arguments: { take: 100 } },
    rest: { path: '/graphql', headers: HEADERS, body: { query: QUERY, variables: { take: 100 } } },
    check: ({ content }) =>
      assert.deepEqual(JSON.parse(content[0].text), { data: { books: BOOKS } }),
  }),
  one: () => ({
    method: 'tools/call',
    params: { name: ONE_TOOL.name, arguments: { id: '42' } },
    rest: { verb: 'GET', path: '/one/42', headers: {} },
    check: (result) => assert.equal(result.content[0].text, '{"id":"42"}'),
  }),
};

export function modernRequest({ method, params, capabilities = {} }, headers = {}) {
  const _meta = {
    'io.modelcontextprotocol/protocolVersion': '2026-07-28',
    'io.modelcontextprotocol/clientInfo': CLIENT,
    'io.modelcontextprotocol/clientCapabilities': capabilities,
  };
  const name = params.name ?? params.uri ?? params.taskId;
  const mirrored = {
    'mcp-protocol-version': '2026-07-28',
    'mcp-method': method,
    ...(name && { 'mcp-name': name }),
  };
  return {
    headers: { ...HEADERS, ...mirrored, ...headers },
    body: { jsonrpc: '2.0', id: 1, method, params: { ...params, _meta } },
  };
}

/** Makes the handshake, and gives a request within the session if the server opened one. */
export async function legacyRequest(url, { method, params }) {
  const handshake = { protocolVersion: '2025-11-25', capabilities: {}, clientInfo: CLIENT };
  const body = { jsonrpc: '2.0', id: 0, method: 'initialize', params: handshake };
  const { session } = await send(url, { headers: HEADERS, body });
  const headers = {
    ...HEADERS,
    'mcp-protocol-version': '2025-11-25',
    ...(session && { 'mcp-session-id': session }),
  };
  await send(url, { headers, body: { jsonrpc: '2.0', method: 'notifications/initialized' } });
  return { headers, body: { jsonrpc: '2.0', id: 1, method, params } };
}

async function responseTo(url, { verb = 'POST', headers, body }, agent = keepAlive) {
  const [response] = await once(
    httpRequest(url, { method: verb, headers, agent }).end(JSON.stringify(body)),
    'response',
  );
  return response;
}

export async function open(url, request, agent) {
  const response = await responseTo(url, request, agent);
  assert.ok(response.statusCode < 300, `${request.body?.method ?? url} got ${response.statusCode}`);
  return response;
}

/** A server may refuse by its status, with a JSON-RPC error, or with a failed result. */
export async function isRefused(url, request) {
  const response = await responseTo(url, request);
  const answer = await text(response);
  return response.statusCode >= 400 || /"error":\{|"isError":true/.test(answer);
}

/** The result may come as JSON, or as the last event of a stream. */
export async function send(url, request) {
  const response = await open(url, request);
  const json = (await text(response))
    .trim()
    .split('\n')
    .at(-1)
    .replace(/^data: /, '');
  return { session: response.headers['mcp-session-id'], result: json && JSON.parse(json).result };
}
