import type { IncomingMessage } from 'node:http';
import { KEEP_LOGIN_MS } from './pending-logins.js';

/** A random value that tells one browser from another. All of a browser's logins share it. */
export class BrowserCookie {
  readonly #name: string;
  readonly #pattern: RegExp;

  /** Plain HTTP is for loopback only, where not every browser takes a `Secure` cookie. */
  constructor(private readonly isSecure: boolean) {
    this.#name = `${isSecure ? '__Host-' : ''}mcp-login`;
    this.#pattern = new RegExp(`(?:^|; *)${this.#name}=([\\w-]{22})(?:;|$)`);
  }

  read({ headers }: IncomingMessage): string | undefined {
    return this.#pattern.exec(headers.cookie ?? '')?.[1];
  }

  header(value: string): string {
    const attributes = `Path=/; Max-Age=${KEEP_LOGIN_MS / 1000}; HttpOnly; SameSite=Lax`;
    return `${this.#name}=${value}; ${attributes}${this.isSecure ? '; Secure' : ''}`;
  }
}
