import { type CanActivate, Injectable, UseGuards } from '@nestjs/common';
import { type McpModuleOptions, McpResource } from 'nest-mcp-server';
import { brotliCompressSync, constants } from 'node:zlib';
import type { Era } from '../../support/app.js';
import { Wire } from '../../support/wire.js';
import { OPTIONS } from './fixture.js';
import { callText, times } from './upload.js';

/** The tokens that the verifier refuses. */
export const revoked = new Set<string>();

/** A token is needed, and reads `tenant/subject`. */
export const TENANT_OPTIONS = {
  ...OPTIONS,
  auth: {
    ...OPTIONS.auth,
    anonymous: false,
    verifier(token) {
      const [tenant, subject] = token.split('/');
      if (!subject || revoked.has(token)) return undefined;
      return { subject, tenant: tenant || undefined, scopes: [], audience: OPTIONS.auth.resource };
    },
  },
} satisfies McpModuleOptions;

export function connectAs(url: string, era: Era, token: string) {
  const capabilities = { extensions: { 'io.modelcontextprotocol/tasks': {} } };
  return Wire.connect(url, era, { capabilities, headers: { authorization: `Bearer ${token}` } });
}

export function listenTo(wire: Wire, resourceSubscriptions: string[], _meta?: object) {
  return wire.open('subscriptions/listen', { notifications: { resourceSubscriptions }, _meta });
}

export const manyUris = (stream: number) => times(1000, (n) => `notes://${stream}-${n}`);

/** A few dozen bytes that inflate to 99,000 numbers, each slow to parse. */
export function floatBomb() {
  const numbers = times(99_000, () => '1.2345678901234567890123456789012345e-300');
  const params = { [constants.BROTLI_PARAM_QUALITY]: 5 };
  return brotliCompressSync(callText('accept', `{"numbers":[${numbers.join()}]}`), { params });
}

/** The subjects whom the guard of `secrets://` refuses. */
export const barred = new Set<string>();

/** The subjects from whom `visible` hides `secrets://`. */
export const hidden = new Set<string>();

@Injectable()
class UnlessBarred implements CanActivate {
  canActivate(context) {
    return !barred.has(context.switchToHttp().getRequest().user.subject);
  }
}

@Injectable()
export class Secrets {
  @UseGuards(UnlessBarred)
  @McpResource({ uri: 'secrets://{id}', visible: (principal) => !hidden.has(principal!.subject) })
  secret() {
    return 'A secret';
  }
}
