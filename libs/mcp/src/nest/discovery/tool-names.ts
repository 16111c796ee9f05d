import type { Type } from '@nestjs/common';
import { createHash } from 'node:crypto';
import { exposesRoutes, toolsOptionsOf } from '../decorators/tools.decorator.js';
import { rootFieldsOf } from '../internals/graphql.js';
import type { BootReport } from './boot-report.js';
import type { DiscoveredEntry, Host } from './explorer.js';

/** Model APIs refuse a whole request if one tool's name is longer. */
const MAX_NAME = 64;
const DIGEST_LENGTH = 8;
/** What bundlers make of the second class of a name: `Users2`, `Users$1`, `Users_1`, `_Users`. */
const BUNDLER_MARKS = /^.*_(?=[A-Z])|[$_]?\d+$/g;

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

/** The owner's name, for a class with no `prefix`. Throws if another build could give another one. */
export function defaultPrefix({ type, module }: Host, hosts: readonly Host[]): string {
  // A minifier leaves a class a name of up to three characters, which changes with each build.
  if (type.name.length <= 3) {
    throw new Error(
      'its name looks minified, and its tools would be named after it. ' +
        'Give @McpTools() a "prefix", or make the bundler keep the names of classes.',
    );
  }
  // Which namesake got the name would depend on the order of imports, or on what is added later.
  const plainName = ({ name }: Type): string => name.replaceAll(BUNDLER_MARKS, '');
  const isNumbered = plainName(type) !== type.name;
  const isNamesake = ({ type: other }: Host): boolean =>
    other !== type &&
    (isNumbered || namesToolsByClass(other)) &&
    plainName(other) === plainName(type);
  const other = namesToolsByClass(type) && hosts.find(isNamesake);
  if (!other) return ownerName(type);
  throw new Error(
    `in ${module.name}, its tools would be named after a class name that ${other.type.name} of ${other.module.name} has too. Give @McpTools() a "prefix".`,
  );
}

function namesToolsByClass(type: Type): boolean {
  return exposesRoutes(type) && toolsOptionsOf(type)?.prefix === undefined;
}

/** Reports each tool or prompt whose name is taken, with a name that is free, and gives the rest. */
export function withoutClashes(
  found: readonly DiscoveredEntry[],
  report: BootReport,
): DiscoveredEntry[] {
  const owners = new Map(found.toReversed().map((entry) => [keyOf(entry), entry]));
  return found.filter((entry) => {
    const { declaration, declaredAt, type, methodName, isImplied } = entry;
    const rival = owners.get(keyOf(entry));
    // The catalogue has its own words for other kinds, and for a class that is provided twice.
    const isSame = rival?.type === type && rival.methodName === methodName;
    if (!rival || isSame || !['tool', 'prompt'].includes(declaration.kind)) return true;

    let name = toolName(ownerName(type), methodName);
    for (let number = 2; owners.has(keyOf(entry, name)); number++) {
      name = toolName(`${ownerName(type)}_${number}`, methodName);
    }
    owners.set(keyOf(entry, name), entry);
    const option = `{ name: '${name}' }`;
    const orAll =
      exposesRoutes(type) && rival.type !== type ? ', or give @McpTools() a "prefix"' : '';
    report.fail(
      declaredAt,
      `the ${declaration.kind} "${declaration.options.name}" is also declared by ${rival.declaredAt}. ` +
        `Rename it with ${isImplied ? `@McpTool(${option})` : option}${orAll}.`,
    );
    return false;
  });
}

function keyOf({ declaration }: DiscoveredEntry, name = declaration.options.name): string {
  return `${declaration.kind} ${name}`;
}
