import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { createInterface } from 'node:readline';
import type { Era } from '../../support/app.js';
import { checkMessage } from '../../support/official-types.js';
import { nodeArguments } from '../../support/process.js';
import { LEGACY, MODERN, Wire } from '../../support/wire.js';

/** A server in a process of its own, and the raw lines to and from it. Every line must be protocol. */
export class Pipe {
  readonly child;
  readonly exited;
  stderr = '';
  readonly #lines;
  readonly #sent = new Map<unknown, { method: string; version: string }>();
  #version = LEGACY;
  #lastId = 0;

  constructor(file: string) {
    this.child = spawn(process.execPath, nodeArguments(file));
    this.exited = once(this.child, 'close');
    this.child.stderr.on('data', (chunk) => (this.stderr += chunk));
    this.#lines = createInterface({ input: this.child.stdout })[Symbol.asyncIterator]();
  }

  /** A request's line. What belongs to no other request is held to the types of its era. */
  line(era: Era, method: string, params?: object, id: unknown = ++this.#lastId) {
    const capabilities = { elicitation: {} };
    const { body } = new Wire('', era, { capabilities }).build(method, params);
    this.#version = era === 'modern' ? MODERN : LEGACY;
    this.#sent.set(id, { method, version: this.#version });
    return `${JSON.stringify({ ...body, id })}\n`;
  }

  write(...parts: (string | Buffer)[]) {
    this.child.stdin.write(Buffer.concat(parts.map((part) => Buffer.from(part))));
  }

  post(message: object) {
    this.write(`${JSON.stringify({ jsonrpc: '2.0', ...message })}\n`);
  }

  /** `undefined` once the output has ended. */
  async next() {
    const { done, value } = await this.#lines.next();
    if (done) return undefined;
    const message = JSON.parse(value);
    const request = this.#sent.get(message.id ?? message.params?.requestId);
    checkMessage(message, request?.version ?? this.#version, () => request?.method);
    return message;
  }

  /** Every message up to and with the next response. */
  async untilResponse() {
    const messages = [await this.next()];
    while (messages.at(-1).method) messages.push(await this.next());
    return messages;
  }

  call(era: Era, name: string, args?: object, _meta?: object) {
    this.write(this.line(era, 'tools/call', { name, arguments: args, _meta }));
    return this.untilResponse();
  }
}
