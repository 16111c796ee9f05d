import type { FactoryProvider, ModuleMetadata, Type } from '@nestjs/common';
import type { McpAuthOptions } from './auth-options.js';
import type { McpGraphql } from './graphql.js';
import type { McpPage } from './page.js';
import type { McpServerOptions } from './server-options.js';
import * as is from '../../core/protocol/rules.js';
import { SERVER_RULES } from './server-rules.js';

/** The kinds of enhancer that an app can make global. */
export type McpEnhancerKind = 'guards' | 'interceptors' | 'pipes' | 'filters';

/** Options of `McpModule.forRoot`. */
export interface McpModuleOptions extends McpServerOptions {
  /** Tells several servers in one app apart. Inject one with `@InjectMcpServer(id)`. */
  id?: string;
  /** The modules to explore, without their imports. Default: the whole app. */
  include?: readonly Type[];
  /** Under the global prefix, and never versioned. Default: `'/mcp'`. */
  path?: string;
  /** `mcpPage()` serves a page on which people read and try the entries. Default: none. */
  page?: McpPage | false;
  /** `graphqlTools()` lets resolvers be tools. A list serves several endpoints. Default: none. */
  graphql?: McpGraphql | readonly McpGraphql[];
  /** Makes the endpoint an OAuth resource server. `false`: open on purpose, `scopes` ignored. */
  auth?: McpAuthOptions | false;
  /** Origins whose pages may call, or `'*'`. Default: localhost, on any port. */
  allowedOrigins?: readonly string[];
  /** Values of `Host` to serve, each with or without a port. Default: any. */
  allowedHosts?: readonly string[];
  /** Which of the app's global enhancers apply to handlers. Default: all four kinds. */
  globalEnhancers?: readonly McpEnhancerKind[];
  /** Guards that decide on the caller alone. An entry that one refuses is left out of that caller's lists. */
  listGuards?: readonly Type[];
  /** The app's own decorators for the endpoint, such as `Public()` or `UseGuards(...)`. */
  decorators?: readonly MethodDecorator[];
}

/** A provider that makes the options, for `useClass` or `useExisting`. */
export interface McpOptionsFactory {
  createMcpOptions(): Omit<McpModuleOptions, 'id'> | Promise<Omit<McpModuleOptions, 'id'>>;
}

/** Options of `McpModule.forRootAsync`. Give one of `useFactory`, `useClass` and `useExisting`. */
export interface McpModuleAsyncOptions extends Pick<ModuleMetadata, 'imports'> {
  /** It stands here, since injection tokens are made before any factory runs. */
  id?: string;
  inject?: FactoryProvider['inject'];
  useFactory?: FactoryProvider<Omit<McpModuleOptions, 'id'>>['useFactory'];
  useClass?: Type<McpOptionsFactory>;
  useExisting?: Type<McpOptionsFactory> | string | symbol;
}

const isHttpUrl = (value: unknown): value is string =>
  typeof value === 'string' && /^https?:\/\/[^\s"\\#]+$/.test(value) && URL.canParse(value);
const url = is.rule('an http(s) URL with no fragment', isHttpUrl);
const aClass = is.rule('a class', is.callback.test);

const graphql = is.rule('what graphqlTools() returns', (value) => 'internals' in Object(value));

const AUTH_RULES: is.OptionRules<McpAuthOptions> = {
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

export const PATH_RULE = is.rule(
  'a path such as /mcp, with no wildcard or query',
  (value) => typeof value === 'string' && /^[\w.~:@/-]+$/.test(value),
);

const MODULE_RULES: is.OptionRules<Omit<McpModuleOptions, 'id'>> = {
  ...SERVER_RULES,
  include: is.listOf(aClass),
  path: PATH_RULE,
  page: is.either(
    is.oneOf(false),
    is.rule('what mcpPage() returns', (value) => is.callback.test(Object(value).route)),
  ),
  graphql: is.either(graphql, is.listOf(graphql)),
  auth: is.either(is.oneOf(false), is.shape(AUTH_RULES)),
  allowedOrigins: is.listOf(
    is.rule(
      '"*" or an origin such as https://app.example.com, with no path',
      (value) =>
        typeof value === 'string' && /^(\*|[a-z][a-z\d+.-]*:\/\/[^\s/*]+\/?)$/i.test(value),
    ),
  ),
  allowedHosts: is.listOf(
    is.rule(
      'a host such as api.example.com, with no scheme',
      (value) => typeof value === 'string' && /^[^\s/*]+$/.test(value),
    ),
  ),
  globalEnhancers: is.listOf(is.oneOf('guards', 'interceptors', 'pipes', 'filters')),
  listGuards: is.listOf(aClass),
  decorators: is.listOf(is.callback),
};

const list = is.rule('a list', Array.isArray);

const ASYNC_RULES: is.OptionRules<McpModuleAsyncOptions> = {
  id: is.name,
  imports: list,
  inject: list,
  useFactory: is.callback,
  useClass: aClass,
  useExisting: is.either(
    aClass,
    is.rule('a token', (value) => ['string', 'symbol'].includes(typeof value)),
  ),
};

/** An option such as `auth` beside `useFactory` would otherwise be ignored. */
export function checkAsyncOptions(options: McpModuleAsyncOptions): void {
  is.checkOptions(options, ASYNC_RULES);
  if (options.inject && !options.useFactory) throw new Error('"inject" is for "useFactory".');
}

export function checkId(id: unknown): void {
  is.checkOptions({ id }, { id: is.name });
}

export function checkModuleOptions(options: Omit<McpModuleOptions, 'id'>): void {
  if (typeof options === 'object' && options && 'id' in options) {
    throw new Error('"id" goes beside "useFactory", not in what the factory returns.');
  }
  is.checkOptions(options, MODULE_RULES);
}
