// The page's script includes this file, so it imports nothing of Node's.
export const ErrorCode = {
  ParseError: -32700,
  InvalidRequest: -32600,
  MethodNotFound: -32601,
  InvalidParams: -32602,
  InternalError: -32603,
  HeaderMismatch: -32020,
  MissingCapability: -32021,
  UnsupportedVersion: -32022,
} as const;

/** A failure whose message is meant for the model: a tool's result gets `isError`. */
export class McpToolError extends Error {
  override readonly name = 'McpToolError';

  static override [Symbol.hasInstance](value: unknown): boolean {
    return super[Symbol.hasInstance](value) || (this === McpToolError && isCopyOf(this, value));
  }
}

/** A JSON-RPC error, sent to the client as it is. */
export class McpProtocolError extends Error {
  override readonly name = 'McpProtocolError';

  constructor(
    readonly code: number,
    message: string,
    readonly data?: unknown,
  ) {
    super(message);
  }

  static override [Symbol.hasInstance](value: unknown): boolean {
    return super[Symbol.hasInstance](value) || (this === McpProtocolError && isCopyOf(this, value));
  }
}

/** A library of the app may have its own copy of this package, and so its own error classes. */
function isCopyOf(type: Function, value: unknown): boolean {
  const name = type === McpToolError ? 'McpToolError' : 'McpProtocolError';
  return value instanceof Error && Object.getOwnPropertyDescriptor(value, 'name')?.value === name;
}

/** What a `WWW-Authenticate` header tells the client. */
export interface Challenge {
  readonly error?: 'invalid_token' | 'insufficient_scope';
  readonly scopes?: readonly string[];
}

interface RefusalDetails {
  readonly code?: number;
  readonly data?: unknown;
  readonly headers?: Readonly<Record<string, string>>;
  readonly challenge?: Challenge;
  /** The key in `limits` of the limit that was met. Such a refusal is counted when it is sent. */
  readonly limit?: string;
}

/**
 * A JSON-RPC error that also decides the HTTP status. The specification allots no codes to such
 * refusals and bars new ones from its range, so most take one of JSON-RPC's two general codes.
 */
export class Refusal extends McpProtocolError {
  constructor(
    readonly status: number,
    message: string,
    readonly details: RefusalDetails = {},
  ) {
    const general = status < 500 ? ErrorCode.InvalidRequest : ErrorCode.InternalError;
    super(details.code ?? general, message, details.data);
  }
}

export function invalidParams(message: string, data?: unknown): McpProtocolError {
  return new McpProtocolError(ErrorCode.InvalidParams, message, data);
}

/** A refusal that the client should answer by trying again shortly. */
export function tryLater(status: 429 | 503, message: string): Refusal {
  return new Refusal(status, message, { headers: { 'Retry-After': '1' } });
}

export function shuttingDown(): Refusal {
  return tryLater(503, 'The server is shutting down.');
}

/** A refusal by one of the `limits`, which has room again after `retryAfterMs`. */
export function overLimit(
  status: 429 | 503,
  limit: string,
  reason: string,
  retryAfterMs = 1000,
): Refusal {
  const headers = { 'Retry-After': String(Math.max(1, Math.ceil(retryAfterMs / 1000))) };
  return new Refusal(status, `${reason} (limits.${limit}).`, { headers, limit });
}

/** Params that exceed one of the `limits`, which `message` names. */
export function paramsOverLimit(limit: string, message: string): Refusal {
  return new Refusal(200, message, { code: ErrorCode.InvalidParams, limit });
}

export function statusOf(error: McpProtocolError): number {
  if (error instanceof Refusal) return error.status;
  const { HeaderMismatch, UnsupportedVersion } = ErrorCode;
  return error.code <= HeaderMismatch && error.code >= UnsupportedVersion ? 400 : 200;
}
