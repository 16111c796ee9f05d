import type { RunningApp } from '../../support/app.js';
import { http, textOf } from '../../support/wire.js';

/** Sends `line`, such as `GET /notes/1`, as a REST client would. */
export async function rest({ origin }: RunningApp, line: string, body?: unknown, headers = {}) {
  const [method, path] = line.split(' ');
  const type = body === undefined ? {} : { 'content-type': 'application/json' };
  const options = { method, body, headers: { ...type, ...headers } };
  const { status, raw } = await http(origin + path, options);
  const text = Buffer.concat(await raw.toArray()).toString();
  return { status, data: /^[[{]/.test(text) ? JSON.parse(text) : text || undefined };
}

/** The data of a tool call that has succeeded. */
export function dataOf({ result, error }: { result: any; error: any }) {
  if (error || result.isError) throw new Error(error?.message ?? textOf(result));
  return result.content.length === 0 ? undefined : JSON.parse(textOf(result));
}
