import { Logger } from '@nestjs/common';
import { errors } from 'jose';
import { startIssuer } from '../../support/issuer.js';

export const request = { method: 'POST', url: '/mcp', headers: {} };

const started = [];

/** The verifiers' debug lines in this test. */
export const logged = [];

beforeEach(() => {
  logged.length = 0;
  jest.spyOn(Logger.prototype, 'debug').mockImplementation((line) => void logged.push(line));
});

afterEach(async () => {
  jest.restoreAllMocks();
  await Promise.all(started.splice(0).map((issuer) => issuer.close()));
});

/** An issuer that is closed after the test. */
export async function anIssuer(options = {}) {
  const issuer = await startIssuer({ alg: 'ES256', ...options });
  started.push(issuer);
  return issuer;
}

export function advanceClock(ms) {
  const later = Date.now() + ms;
  jest.spyOn(Date, 'now').mockReturnValue(later);
}

export const answerWith =
  (status, body = '', headers = {}) =>
  (_request, response) =>
    response.writeHead(status, headers).end(typeof body === 'string' ? body : JSON.stringify(body));

/** The module answers 503 only for an error that isn't jose's, and then logs it. */
export async function expectUnchecked(verify, token, message) {
  const error = await verify(token, request).then(
    () => undefined,
    (thrown) => thrown,
  );
  expect(error).toBeInstanceOf(Error);
  expect(error).not.toBeInstanceOf(errors.JOSEError);
  expect(error.message).toMatch(message);
  expect(`${error.stack} ${error.cause}`).not.toContain(token.slice(0, 8));
}
