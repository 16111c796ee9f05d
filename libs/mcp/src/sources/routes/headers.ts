// The headers of a route's request that a model may set, and those of the answer that it may read.
import { isObject } from '../../core/protocol/json.js';
import type { Target } from '../../nest/internals/execution.js';
import type { AppAnswer } from '../app-request/memory-http.js';
import { documentedParameters, documentedResponseHeaders } from './documentation.js';
import type { Route } from './route.js';
import { defined, type RouteValue } from './value-schema.js';

/** Headers that prove who the caller is, or hold what a gateway says of the caller. */
const CREDENTIAL =
  /auth|cookie|token|jwt|bearer|secret|pass(word|code|phrase)|credential|session|signature|hmac|[cx]srf|cert|otp|(?<!idempoten(cy|ce|t)[-_]?)key|user|role|permission|scope|admin|email|impersonat|principal|identity/i;
/** Headers that describe the message, its connection or its way here. */
const OF_THE_TRANSPORT =
  /^(content-|mcp-|proxy-|sec-|cf-|x-(forwarded|real|original|client-ip|(http-)?method)|(forwarded|via|host|origin|referer|accept|accept-encoding|range|te|trailer|transfer-encoding|connection|keep-alive|expect|upgrade)$)/i;
const FOLLOWS_RESULT =
  /^(location|link|content-range|(x-)?(total.*|pagination.*|page(s|-.+)?|per-page|has-more|(next|prev|previous)-(page|cursor|token|page-token)|cursor|continuation-token))$/;

/** The route's required `@ApiHeader`s. */
export function headerArguments(
  target: Target,
  { versionHeader = {} }: Route,
): (RouteValue & { name: string })[] {
  return documentedParameters(target, 'header').flatMap(
    ({ name, required, description, schema }) => {
      if (required !== true || typeof name !== 'string' || name.toLowerCase() in versionHeader)
        return [];
      if (CREDENTIAL.test(name) || OF_THE_TRANSPORT.test(name)) return [];
      const value = {
        schema: isObject(schema) ? schema : { type: 'string' },
        notes: defined({ description }),
      };
      return { ...value, name, isRequired: true, separator: undefined };
    },
  );
}

/** Gives a function that puts into words the headers that belong to an answer's data. */
export function headerNotes(target: Target): (answer: AppAnswer) => string | undefined {
  const documented = documentedResponseHeaders(target)
    .filter((name) => !CREDENTIAL.test(name))
    .map((name) => name.toLowerCase());
  return ({ headers, status }) => {
    const lines = Object.entries(headers)
      .filter(([name]) => FOLLOWS_RESULT.test(name) || documented.includes(name))
      // The result of a redirect names its target already.
      .filter(([name]) => name !== 'location' || status < 300)
      .map(([name, value]) => `${name}: ${[value].flat().join(', ')}`);
    return lines.length > 0 ? ['Response headers:', ...lines].join('\n') : undefined;
  };
}
