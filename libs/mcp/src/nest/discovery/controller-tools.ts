import type { Type } from '@nestjs/common';
import { MetadataScanner } from '@nestjs/core';
import type { McpEntryOptions } from '../../core/catalog/entry-options.js';
import { ENTRY_RULES, TOOL_RULES, TOOLSET_RULE } from '../../core/catalog/entry-options.js';
import * as is from '../../core/protocol/rules.js';
import { declarationsOf, type Declared } from '../decorators/entry.decorator.js';
import {
  exposesRoutes,
  type McpToolsOptions,
  toolsOptionsOf,
} from '../decorators/tools.decorator.js';
import type { BootReport } from './boot-report.js';
import type { Candidate, EntrySource, Host, Operation } from './explorer.js';
import { defaultPrefix, ownerName, snakeCase, toolName } from './tool-names.js';

const RULES: is.OptionRules<McpToolsOptions> = {
  prefix: is.either(TOOLSET_RULE, is.oneOf('')),
  only: is.listOf(is.name),
  except: is.listOf(is.name),
  readOnly: is.flag,
  toolset: TOOLSET_RULE,
  scopes: ENTRY_RULES.scopes,
  visible: ENTRY_RULES.visible,
  annotations: TOOL_RULES.annotations,
  fields: is.flag,
};

/** What a class's methods declare, with what `@McpTools()` on the class adds to that. */
export function withControllerTools(
  host: Host,
  hosts: readonly Host[],
  sources: readonly EntrySource[],
  report: BootReport,
): readonly Candidate[] {
  const { type, prototype } = host;
  const declared = declarationsOf(prototype);
  const options = toolsOptionsOf(type);
  if (!options) return declared;
  is.checkOptions(options, RULES);
  const implied = exposesRoutes(type)
    ? impliedTools(type, options, declared, operationsOf(host, sources), report)
    : [];
  if (implied.length + declared.length === 0) return [];
  const owner = options.prefix || defaultPrefix(host, hosts);
  const prefix = options.prefix ?? owner;
  const order = new MetadataScanner().getAllMethodNames(type.prototype);
  return [...declared, ...implied]
    .toSorted((a, b) => order.indexOf(a.methodName) - order.indexOf(b.methodName))
    .map((candidate) => {
      const { methodName, declaration, isNamed } = candidate;
      if (declaration.kind !== 'tool') return candidate;
      const own = declaration.options;
      const tool = {
        ...own,
        name: isNamed ? own.name : toolName(prefix, methodName),
        toolset: own.toolset ?? options.toolset ?? owner,
        annotations: options.annotations
          ? { ...options.annotations, ...own.annotations }
          : own.annotations,
        fields: own.fields ?? options.fields,
        ...bothRestrictions(options, own),
      };
      const words = `${owner}: ${snakeCase(methodName)}`.replaceAll('_', ' ');
      const summary = words.charAt(0).toUpperCase() + words.slice(1);
      return { ...candidate, summary, declaration: { kind: 'tool', options: tool } };
    });
}

function operationsOf(host: Host, sources: readonly EntrySource[]): Operation[] {
  for (const source of sources) {
    const operations = source.operationsOf?.(host);
    if (operations) return operations;
  }
  throw new Error(
    "@McpTools() is for a class among a module's controllers, or a resolver. On another provider, give each method @McpTool().",
  );
}

function impliedTools(
  type: Type,
  { only, except = [], readOnly }: McpToolsOptions,
  declared: readonly Declared[],
  operations: readonly Operation[],
  report: BootReport,
): Candidate[] {
  const routes = operations.map(({ methodName }) => methodName);
  // A misspelt name in `except` would expose the route that it was meant to keep back.
  const stray = [...(only ?? []), ...except].find((name) => !routes.includes(name));
  if (stray !== undefined) {
    throw new Error(
      `@McpTools() names "${stray}", which is none of its routes. Use one of: ${routes.join(', ')}.`,
    );
  }
  const isDeclared = (name: string): boolean =>
    declared.some(({ methodName }) => methodName === name);
  const both = except.find(isDeclared);
  if (both) throw new Error(`"except" names "${both}", which has @McpTool(). Remove one of them.`);
  const chosen = operations
    .filter(({ methodName: name }) => (only?.includes(name) ?? true) && !except.includes(name))
    .filter(({ methodName, isReadOnly }) => !isDeclared(methodName) && (isReadOnly || !readOnly));
  const withheld = only
    ? []
    : chosen.filter((each) => each.isInternal || handlesCredentials(type, each));
  const names = withheld.map(({ methodName }) => methodName);
  if (names.length > 0) report.warn('withheld', [`${type.name}: ${names.join(', ')}`]);
  return chosen
    .filter((each) => !withheld.includes(each))
    .map(({ methodName: name }) => ({
      methodName: name,
      declaration: { kind: 'tool', options: { name } },
      isNamed: false,
      isImplied: true,
    }));
}

/** A method can only add to what its controller demands of a caller. */
function bothRestrictions(
  outer: McpToolsOptions,
  inner: McpEntryOptions,
): Pick<McpEntryOptions, 'scopes' | 'visible'> {
  const [first, second] = [outer.visible, inner.visible];
  return {
    scopes:
      outer.scopes && Array.isArray(inner.scopes)
        ? [...new Set([...outer.scopes, ...inner.scopes])]
        : (inner.scopes ?? outer.scopes),
    visible:
      first && typeof second === 'function'
        ? (principal) => first(principal) === true && second(principal) === true
        : (second ?? first),
  };
}

// An operation that logs in, issues a token or resets a password would hand the model a credential,
// or have it ask the user for one. Only its names can tell, so `only` and `@McpTool()` overrule this.

const words = (pattern: string): RegExp =>
  new RegExp(`(?<!by_)(?<![a-z\\d])(${pattern})(?![a-z\\d])`);

const SIGN_IN = 'log_?(in|on|out)|sign_?(in|on|up|out)|authenticate|impersonate';
const SECRET =
  '(access|refresh|auth|id)_?tokens?|token|jwt|magic_?link|api_?keys?|passwords?|passwd|pwd';
/** A read is a login only if its name ends in such a word: `/login-history` is no login. */
const ENDING = words(`(${SIGN_IN}|${SECRET})$`);
const WRITE = words(`${SIGN_IN}|${SECRET}|tokens|t?otp|mfa|2_?fa`);
/** To create a session is to log in, unless the path says what else it is a session of. */
const SESSIONS = /^((api|v\d+|users?|accounts?)_)*sessions?$/;
/** All writes in such a controller belong to the login. */
const LOGIN_AREA = words('auth|authenticat(e|ion)|oauth2?|oidc|sso|saml');
/** These are ordinary words elsewhere, as in `/cache/refresh`. */
const STEP = words('(register|refresh|callback|auth|authorize|verify|redirect|forgot|recover)$');
const ACCOUNT_AREA = words('users?|accounts?|sessions?');

export function handlesCredentials(
  type: Type,
  { methodName, isReadOnly, path = '' }: Operation,
): boolean {
  const address = snakeCase(path.replaceAll(/[:*]\w+/g, ''));
  const names = [snakeCase(methodName), address];
  const area = `${ownerName(type)} ${address}`;
  const isStep = names.some((name) => STEP.test(name));
  if (isStep && (LOGIN_AREA.test(area) || ACCOUNT_AREA.test(area))) return true;
  if (isReadOnly) return names.some((name) => ENDING.test(name));
  return (
    names.some((name) => WRITE.test(name)) ||
    LOGIN_AREA.test(area) ||
    (SESSIONS.test(address) && !/[:*]/.test(path)) ||
    (isStep && !address.includes('_'))
  );
}
