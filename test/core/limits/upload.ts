import { once } from 'node:events';
import { Agent, request as httpRequest } from 'node:http';
import { WireResponse } from '../../support/wire.js';

/** A POST on a connection that is kept alive, whose body the test sends as it likes. */
export function upload(url: string, headers: Record<string, string | number> = {}) {
  const request = httpRequest(url, {
    method: 'POST',
    headers: { 'content-type': 'application/json', ...headers },
    agent: new Agent({ keepAlive: true }),
  });
  const answer = once(request, 'response').then(([raw]) => new WireResponse(raw).whole());
  answer.catch(() => {});
  request.on('error', () => {}).flushHeaders();
  const closed = new Promise((resolve) => request.on('close', resolve));
  return { request, answer, closed };
}

/** The text of a legacy call. */
export function callText(name: string, args: string) {
  return `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"${name}","arguments":${args}}}`;
}

/** What a refusal that names `option` looks like. */
export function refusal(status: number, option: string) {
  return {
    status,
    body: { jsonrpc: '2.0', error: { message: expect.stringContaining(`limits.${option}`) } },
    ...([429, 503].includes(status) && { headers: { 'retry-after': '1' } }),
  };
}

export function times<T>(length: number, make: (index: number) => T) {
  return Array.from({ length }, (_, index) => make(index));
}
