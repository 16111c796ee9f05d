import { StreamableHTTPClientTransport, UnauthorizedError } from '@modelcontextprotocol/client';
import { createHash } from 'node:crypto';
import type { Era } from '../../support/app.js';
import { officialClient } from '../../support/clients.js';
import { textOf } from '../../support/wire.js';
import { CALLBACK, Visitor } from './visitor.js';

export const VERIFIER = 'v'.repeat(43);
export const KNOWN = { clientId: 'desk', name: 'Desk', redirectUris: [CALLBACK] };

/** A host that writes its OAuth requests by hand, so that a test can get any part of them wrong. */
export class RawHost {
  constructor(
    private readonly site: { origin: string; url: string },
    readonly clientId = KNOWN.clientId,
  ) {}

  authorizeUrl(changes: Record<string, string | undefined> = {}) {
    const params = {
      response_type: 'code',
      client_id: this.clientId,
      redirect_uri: CALLBACK,
      code_challenge: createHash('sha256').update(VERIFIER).digest('base64url'),
      code_challenge_method: 'S256',
      ...changes,
    };
    return `${this.site.origin}/oauth/authorize?${formOf(params).toString()}`;
  }

  async code(user = 'alice', changes = {}) {
    return (await new Visitor(user).allow(this.authorizeUrl(changes))).get('code')!;
  }

  async post(route: string, params: object, headers = {}) {
    const body = formOf({ client_id: this.clientId, ...params });
    return answerOf(
      await fetch(`${this.site.origin}/oauth/${route}`, { method: 'POST', body, headers }),
    );
  }

  redeem(code: string, changes = {}, headers = {}) {
    const params = { grant_type: 'authorization_code', code, code_verifier: VERIFIER, ...changes };
    return this.post('token', { redirect_uri: CALLBACK, ...params }, headers);
  }

  refresh({ refresh_token }, changes = {}) {
    return this.post('token', { grant_type: 'refresh_token', refresh_token, ...changes });
  }

  async logIn(user = 'alice', changes = {}) {
    const tokens = await this.redeem(await this.code(user, changes));
    expect(tokens).toMatchObject({ status: 200 });
    return tokens;
  }

  async call({ access_token }, name = 'whoami') {
    const response = await fetch(this.site.url, {
      method: 'POST',
      headers: {
        authorization: `Bearer ${access_token}`,
        'content-type': 'application/json',
        accept: 'application/json',
      },
      body: JSON.stringify({ jsonrpc: '2.0', id: 1, method: 'tools/call', params: { name } }),
    });
    const { result } = await response.json();
    return { status: response.status, text: result && textOf(result) };
  }
}

export async function register({ origin }: { origin: string }, metadata: object) {
  const body = JSON.stringify({
    redirect_uris: [CALLBACK],
    token_endpoint_auth_method: 'none',
    ...metadata,
  });
  const headers = { 'content-type': 'application/json' };
  return answerOf(await fetch(`${origin}/oauth/register`, { method: 'POST', headers, body }));
}

export async function answerOf(response: Response) {
  return { status: response.status, ...(await response.json()) };
}

function formOf(params: object) {
  return new URLSearchParams(Object.entries(params).filter(([, value]) => value !== undefined));
}

/** The official client, with what a host keeps for it. `browse` stands for the host's user. */
export function officialHost(
  url: string,
  browse: (page: URL) => Promise<URLSearchParams>,
  { era = 'modern' as Era, client = undefined as object | undefined, ...more } = {},
) {
  const kept: any = { client };
  const pages: URL[] = [];
  const authProvider = {
    redirectUrl: CALLBACK,
    clientMetadata: { client_name: 'Official', redirect_uris: [CALLBACK] },
    clientInformation: () => kept.client,
    saveClientInformation: (value) => void (kept.client = value),
    tokens: () => kept.tokens,
    saveTokens: (value) => void (kept.tokens = value),
    codeVerifier: () => kept.verifier,
    saveCodeVerifier: (value) => void (kept.verifier = value),
    discoveryState: () => kept.discovery,
    saveDiscoveryState: (value) => void (kept.discovery = value),
    invalidateCredentials: (what) => what === 'tokens' && delete kept.tokens,
    redirectToAuthorization: (page: URL) => void pages.push(page),
    ...more,
  };

  /** Calls a tool, and sends the user to log in if the client asks for that. */
  async function call(name: string, mayLogIn = true, args = {}): Promise<string> {
    const transport = new StreamableHTTPClientTransport(new URL(url), { authProvider });
    const official = officialClient(era);
    try {
      await official.connect(transport);
      const result = await official.callTool({ name, arguments: args });
      if (result.isError) throw new Error(textOf(result));
      return textOf(result);
    } catch (error) {
      if (!(error instanceof UnauthorizedError && mayLogIn)) throw error;
      await transport.finishAuth(await browse(pages.at(-1)!));
      return await call(name, false, args);
    } finally {
      await official.close();
    }
  }
  return { call, kept, pages, authProvider };
}
