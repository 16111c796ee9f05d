import { DEFAULT_LIMITS } from '../../core/call/limits.js';
import { CACHE_RULE, TOOLSET_RULE } from '../../core/catalog/entry-options.js';
import { ICONS_RULE } from '../../core/protocol/content.js';
import * as is from '../../core/protocol/rules.js';
import { EVENTS_RULE } from '../../extensions/events/events.extension.js';
import { TASK_LIMITS } from '../../extensions/tasks/task.js';
import type { McpAuthOptions } from './auth-options.js';
import type { McpModuleAsyncOptions, McpModuleOptions } from './module-options.js';

const having = (method: string, expected: string): is.OptionRule =>
  is.rule(expected, (value) => is.callback.test(Object(value)[method]));
const filled = (list: is.OptionRule): is.OptionRule =>
  is.rule(`${list.expected}, and not empty`, (value) => list.test(value) && String(value) !== '');

const url = is.rule(
  'an http(s) URL with no fragment',
  (value) =>
    typeof value === 'string' && /^https?:\/\/[^\s"\\#]+$/.test(value) && URL.canParse(value),
);
const origin = is.matching(
  '"*" or an origin such as https://app.example.com, with no path',
  /^(\*|[a-z][a-z\d+.-]*:\/\/[^\s/*]+\/?)$/i,
);
const host = is.matching('a host such as api.example.com, with no scheme', /^[^\s/*]+$/);
const secret = is.matching('a string of at least 32 characters', /^.{32}/s);
const aClass = is.rule('a class', is.callback.test);
const list = is.rule('a list', Array.isArray);
const token = is.rule('a token', (value) => ['string', 'symbol'].includes(typeof value));
const flagOrHook = is.either(is.flag, is.callback);
const skills = having('read', 'what skillsFrom(directory) returns');
const graphql = is.rule('what graphqlTools() returns', (value) => 'internals' in Object(value));

export const PATH_RULE = is.matching(
  'a path such as /mcp, with no wildcard or query',
  /^[\w.~:@/-]+$/,
);

export const AUTH_RULES: is.OptionRules<McpAuthOptions> = {
  resource: is.required(url),
  authorizationServers: is.required(is.listOf(url)),
  verifier: is.required(is.callback),
  scopes: is.scopes,
  implies: is.recordOf(is.scopes),
  anonymous: is.flag,
  audience: is.either(is.oneOf(false), is.either(is.name, is.listOf(is.name))),
  credentials: is.callback,
  replacesGuards: is.listOf(aClass),
  replacesMiddleware: is.listOf(is.rule('a class or a function', is.callback.test)),
};

const LIMIT_RULES = Object.fromEntries(
  Object.keys({ ...DEFAULT_LIMITS, ...TASK_LIMITS }).map((key) => [key, is.integerFrom(1)]),
);

const MODULE_RULES: is.OptionRules<Omit<McpModuleOptions, 'id'>> = {
  name: is.required(is.name),
  version: is.required(is.name),
  title: is.text,
  description: is.text,
  icons: ICONS_RULE,
  websiteUrl: is.text,
  instructions: is.text,
  eras: filled(is.listOf(is.oneOf('legacy', 'modern'))),
  serverless: is.flag,
  pageSize: is.integerFrom(1),
  cache: CACHE_RULE,
  ignoredArguments: is.oneOf('silent', 'mention'),
  defaultToolsets: is.listOf(TOOLSET_RULE),
  filter: is.callback,
  maxResultChars: is.integerFrom(1),
  logging: is.flag,
  extensions: is.recordOf(is.object),
  onListen: flagOrHook,
  onSubscribe: flagOrHook,
  onUnsubscribe: is.callback,
  onLogLevelSet: flagOrHook,
  onProgress: is.callback,
  around: is.callback,
  callerOf: is.callback,
  secret: is.either(secret, filled(is.listOf(secret))),
  limits: is.shape({ ...LIMIT_RULES, shutdownMs: is.integerFrom(0), drainMs: is.integerFrom(0) }),
  backplane: having('publish', 'a backplane, such as redisBackplane(url)'),
  tasks: having('start', 'a task runner, such as bullmqTasks({ connection })'),
  events: EVENTS_RULE,
  skills: is.either(skills, is.listOf(skills)),
  telemetry: having('observe', 'what openTelemetry() returns'),
  include: is.listOf(aClass),
  path: PATH_RULE,
  page: is.either(is.oneOf(false), having('route', 'what mcpPage() returns')),
  graphql: is.either(graphql, is.listOf(graphql)),
  auth: is.either(is.oneOf(false), is.shape(AUTH_RULES)),
  allowedOrigins: is.listOf(origin),
  allowedHosts: is.listOf(host),
  globalEnhancers: is.listOf(is.oneOf('guards', 'interceptors', 'pipes', 'filters')),
  listGuards: is.listOf(aClass),
  decorators: is.listOf(is.callback),
};

export const ASYNC_RULES: is.OptionRules<McpModuleAsyncOptions> = {
  id: is.name,
  imports: list,
  inject: list,
  useFactory: is.callback,
  useClass: aClass,
  useExisting: is.either(aClass, token),
};

export function checkModuleOptions(options: Omit<McpModuleOptions, 'id'>): void {
  if (typeof options === 'object' && options && 'id' in options) {
    throw new Error('"id" goes beside "useFactory", not in what the factory returns.');
  }
  is.checkOptions(options, MODULE_RULES);
}
