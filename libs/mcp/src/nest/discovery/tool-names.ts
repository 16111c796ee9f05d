import type { Type } from '@nestjs/common';
import { createHash } from 'node:crypto';
import { rootFieldsOf } from '../internals/graphql.js';

/** Model APIs refuse a whole request if one tool's name is longer. */
const MAX_NAME = 64;
const DIGEST_LENGTH = 8;

/** Such as `users_find_all`. A long name is cut, and ends with a digest that keeps it distinct. */
export function toolName(prefix: string, methodName: string): string {
  const name = [prefix, snakeCase(methodName)].filter(Boolean).join('_');
  if (name.length <= MAX_NAME) return name;
  const digest = createHash('sha256').update(name).digest('hex').slice(0, DIGEST_LENGTH);
  return `${name.slice(0, MAX_NAME - DIGEST_LENGTH - 1).replace(/_$/, '')}_${digest}`;
}

/** `findAll`, `OAuthApp` and `auth/google` give `find_all`, `oauth_app` and `auth_google`. */
export function snakeCase(name: string): string {
  const words = name
    .replaceAll(/([a-z\d])([A-Z])/g, '$1 $2')
    .replaceAll(/([A-Z]{2,})([A-Z][a-z]{2})/g, '$1 $2')
    .match(/[\p{L}\p{N}]+/gu);
  return words?.join('_').toLowerCase() ?? '';
}

/** What a class's name says of whose its tools are: `users` for a `UsersController`. */
export function ownerName(type: Type): string {
  const isResolver = type.name.endsWith('Resolver') && rootFieldsOf(type).length > 0;
  const kind = isResolver ? /(?<=.)Resolver$/ : /(?<=.)(Controller|Service)(?![a-z])/;
  return snakeCase(type.name.replace(kind, ''));
}

/** A minifier leaves a class a name of up to three characters, which changes with each build. */
export function looksMinified({ name }: Type): boolean {
  return name.length <= 3;
}
