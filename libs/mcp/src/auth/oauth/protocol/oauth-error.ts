import { HttpException } from '@nestjs/common';

/**
 * A refusal with its OAuth error code. The description repeats nothing that was sent. Being an
 * `HttpException`, it keeps its status when it leaves through one of the app's own routes.
 */
export class OAuthError extends HttpException {
  constructor(
    readonly code: string,
    description: string,
    status = 400,
  ) {
    super({ statusCode: status, error: code, message: description }, status);
  }

  /** RFC 6749, 5.2 allows a description only printable ASCII, with no quote or backslash. */
  toJSON(): { error: string; error_description: string } {
    return { error: this.code, error_description: this.message.replaceAll(/[^ -~]|["\\]/g, "'") };
  }
}

export function invalidRequest(description: string, status?: number): OAuthError {
  return new OAuthError('invalid_request', description, status);
}

export function invalidGrant(description: string): OAuthError {
  return new OAuthError('invalid_grant', description);
}

export function invalidClient(description: string): OAuthError {
  return new OAuthError('invalid_client', description, 401);
}

export function unavailable(what: string): OAuthError {
  return new OAuthError('temporarily_unavailable', `${what} Try again shortly.`, 503);
}
