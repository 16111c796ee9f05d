import { Meta } from '../../src/core/protocol/client.js';
import { ErrorCode } from '../../src/core/protocol/errors.js';
import type { JsonObject } from '../../src/core/protocol/json.js';
import { MODERN, NEWEST_LEGACY } from '../../src/core/protocol/versions.js';
import {
  type Client,
  type ClientOptions,
  type HttpRequest,
  McpTestError as ServerError,
  readBody,
  type Transport,
} from '../../src/tooling/client/client.js';
import { LegacyClient, ModernClient } from '../../src/tooling/client/eras.js';
import { NOTES_HEADER } from '../../src/tooling/page/wire.js';
import { objectOf, textOf } from '../text.js';

export { ServerError };

/** The user answers questions, and can stand in for a model and for an app's view. */
const CAPABILITIES = {
  elicitation: { form: {}, url: {} },
  sampling: {},
  extensions: {
    'io.modelcontextprotocol/tasks': {},
    'io.modelcontextprotocol/events': {},
    'io.modelcontextprotocol/ui': { mimeTypes: ['text/html;profile=mcp-app'] },
  },
};

/** One message on the wire, as the raw exchange shows it. */
export interface Traffic {
  readonly direction: 'sent' | 'received';
  /** The request line or the status, and the headers. A later event of a stream has none. */
  readonly head: string;
  readonly body: string;
}

/** A bearer token, which lives in this object and nowhere else. */
export interface Credentials {
  token: string;
  /** Replaces a token that the server has refused, and says whether it could. */
  readonly renew?: (refused: string) => Promise<boolean>;
  readonly revoke?: () => Promise<void>;
}

/** What a server says of itself. */
export interface About {
  readonly version: string;
  readonly info: JsonObject;
  readonly instructions: string;
  readonly capabilities: JsonObject;
}

/** The server as one caller reaches it, in whichever era it speaks. */
export class Endpoint {
  /** The input schemas of the listed tools and events, by kind and name. */
  readonly schemas = new Map<string, JsonObject>();
  readonly #modern: ModernClient;
  readonly #legacy: LegacyClient;
  #isLegacy = false;

  constructor(
    private readonly url: URL,
    private readonly credentials: Credentials | undefined,
    /** Called when a stream has found that the server was away. */
    readonly onReconnect: () => void,
    private readonly onTokenRefused: () => void,
  ) {
    const options: ClientOptions = {
      transport: this.transport(() => {}, { [NOTES_HEADER]: '1' }),
      info: { name: 'nest-mcp-server-page', version: '1' },
      capabilities: CAPABILITIES,
      logLevel: 'debug',
      schemaOf: (method, name) =>
        this.schemas.get(`${method === 'tools/call' ? 'tool' : 'event'}/${name}`),
    };
    this.#modern = new ModernClient(options);
    this.#legacy = new LegacyClient(options);
  }

  async discover(): Promise<About> {
    try {
      const found = await this.#modern.request<JsonObject>('server/discover', {});
      this.#isLegacy = false;
      return aboutOf(MODERN.id, found, objectOf(found._meta)[Meta.ServerInfo]);
    } catch (error) {
      if (!(error instanceof ServerError) || error.code !== ErrorCode.UnsupportedVersion)
        throw error;
    }
    this.#isLegacy = true;
    await this.client();
    const handshake = await this.#legacy.connect();
    return aboutOf(NEWEST_LEGACY.id, handshake, handshake.serverInfo);
  }

  async client(): Promise<Client> {
    if (!this.#isLegacy) return this.#modern;
    // A restart may have ended the session. The client starts another once it has learnt of that.
    await this.#legacy.request('ping', {}).catch(() => {});
    return this.#legacy;
  }

  transport(onTraffic: (traffic: Traffic) => void, more?: Record<string, string>): Transport {
    return async (request) => {
      const asked = { ...request, headers: { ...request.headers, ...more } };
      const token = this.credentials?.token;
      let response = await this.#fetch(asked, onTraffic);
      const isStale = response.headers.get('www-authenticate')?.includes('invalid_token');
      if (token && isStale) {
        if (await this.credentials?.renew?.(token)) response = await this.#fetch(asked, onTraffic);
        else this.onTokenRefused();
      }
      const { status, headers } = response;
      let head = [`HTTP ${status}`, ...linesOf(headers)].join('\n');
      const received = (body: string): void => {
        onTraffic({ direction: 'received', head, body });
        head = '';
      };
      const text = await readBody(headers.get('content-type'), chunksOf(response), {
        ...request,
        onStreamEvent(event) {
          if (event.text) received(event.text);
          request.onStreamEvent?.(event);
        },
      });
      if (head) received(text ?? '');
      return { status, headers: Object.fromEntries(headers), text };
    };
  }

  #fetch(
    { verb, headers, body, signal }: HttpRequest,
    onTraffic: (traffic: Traffic) => void,
  ): Promise<Response> {
    const url = new URL('?toolsets=all', this.url);
    const headersWith = (token: string | undefined): Record<string, string> => ({
      ...headers,
      ...(this.credentials && { authorization: `Bearer ${token}` }),
    });
    const head = [`${verb} ${url.href}`, ...linesOf(Object.entries(headersWith('(hidden)')))];
    onTraffic({ direction: 'sent', head: head.join('\n'), body: body ?? '' });
    const sent = { method: verb, headers: headersWith(this.credentials?.token), body, signal };
    return fetch(url, sent).catch((cause: unknown) => {
      throw new Error('No answer came from the server. Is it running?', { cause });
    });
  }
}

function aboutOf(version: string, said: JsonObject, info: unknown): About {
  const { instructions, capabilities } = said;
  return {
    version,
    info: objectOf(info),
    instructions: textOf(instructions),
    capabilities: objectOf(capabilities),
  };
}

function linesOf(headers: Iterable<[string, string]>): string[] {
  return [...headers].map(([name, value]) => `${name}: ${value}`);
}

/** Safari can't iterate a stream. */
async function* chunksOf({ body }: Response): AsyncGenerator<string> {
  const reader = body?.pipeThrough(new TextDecoderStream()).getReader();
  try {
    for (let chunk; (chunk = await reader?.read()) && !chunk.done;) yield chunk.value;
  } catch (cause) {
    throw new Error('The connection broke before the server had answered.', { cause });
  }
}
