import {
  type DynamicModule,
  type INestApplication,
  type INestApplicationContext,
  Logger,
  type LoggerService,
  type LogLevel,
  type Type,
} from '@nestjs/common';
import { type AbstractHttpAdapter, ModulesContainer, NestFactory } from '@nestjs/core';
import { after } from '../../core/call/timers.js';
import { logError } from '../../core/call/log.js';
import { declaredMethods } from '../../nest/discovery/explorer.js';
import { requestMethodOf } from '../../nest/internals/metadata.js';
import { inPreview } from '../../nest/internals/preview.js';
import { serverWithId } from '../../nest/lifecycle/several-servers.js';
import { Shutdown } from '../../nest/lifecycle/shutdown.module.js';
import type { McpPrincipal } from '../../core/protocol/principal.js';
import * as is from '../../core/protocol/rules.js';
import type { Owner } from '../../nest/mcp-server.js';
import { GRAPHQL_TOOLS } from '../../nest/options/module-options.js';
import { MCP_STDIO } from '../../nest/tokens.js';
import { StdioConnection, type Write } from './stdio-connection.js';

/** Options of `serveStdio`. */
export interface McpStdioOptions {
  /** Who the client is taken to be. Without one, entries that have `scopes` are refused. */
  principal?: McpPrincipal;
  /** The server to serve, in an app that has several. */
  id?: string;
  /** As in `NestFactory.create`. Default: Nest's own logger, on stderr. */
  logger?: LoggerService | LogLevel[] | false;
  /** The app's HTTP adapter, which routes as tools go through. It never listens. Default: Express. */
  adapter?: AbstractHttpAdapter;
  /** Does what `main.ts` does before it listens, such as `useGlobalPipes()` and `use()`. */
  configure?: (app: INestApplication) => unknown;
}

const RULES: is.OptionRules<McpStdioOptions> = {
  principal: is.rule(
    'an object with a "subject" and a list of "scopes"',
    (value) => is.name.test(Object(value).subject) && is.scopes.test(Object(value).scopes),
  ),
  id: is.name,
  adapter: is.rule('an HTTP adapter', (value) => is.callback.test(Object(value).getType)),
  configure: is.callback,
  logger: is.rule(
    'a logger, a list of levels or false',
    (value) => value === false || typeof value === 'object' || typeof value === 'function',
  ),
};

/** The root of the app, which tells `McpModule` that no token will be checked. */
class StdioModule {}

/**
 * Boots the app with no port, and serves it on stdin and stdout. From this call on, whatever
 * else is written to `process.stdout` goes to stderr: to catch what is logged at import too, pass
 * `import('./app.module.js').then((m) => m.AppModule)`. When the input ends, the app is closed and
 * the process exits.
 */
export async function serveStdio(
  module: Type | DynamicModule | Promise<Type | DynamicModule>,
  options: McpStdioOptions = {},
): Promise<INestApplicationContext> {
  is.withErrorPrefix('serveStdio', () => is.checkOptions(options, RULES));
  const write = takeStdout();
  const root = {
    module: StdioModule,
    imports: [await module],
    providers: [{ provide: MCP_STDIO, useValue: true }],
  };
  const app = await boot(root, options);
  const owner = await ownerIn(app, options.id);
  const engine = await owner.ready();
  const connection = new StdioConnection(engine, write, options.principal);
  app.get(Shutdown).add(async () => void process.stdin.destroy());

  const exit = async (): Promise<void> => {
    // If other code is closing the app, such as Nest's shutdown hooks, that code ends the process.
    if (owner.state === 'closing') return;
    await app.close().catch((error: unknown) => {
      logError(new Logger('McpModule'), 'The app failed to close', error);
      process.exitCode = 1;
    });
    after(engine.runtime.limits.transferMs, () => process.exit());
    await connection.output.emptied();
    process.stderr.write('', () => process.exit());
  };
  void connection.serve(process.stdin).then(exit);
  return app;
}

/** Only an app that needs a router is made an HTTP app, since any other may have no adapter. */
async function boot(
  root: DynamicModule,
  { logger, adapter, configure }: McpStdioOptions,
): Promise<INestApplicationContext> {
  const options = { logger, abortOnError: false };
  if (!adapter && !configure && !GRAPHQL_TOOLS.isImported && !(await hasRouteTools(root))) {
    return NestFactory.createApplicationContext(root, options);
  }
  const app = await (adapter
    ? NestFactory.create(root, adapter, options)
    : NestFactory.create(root, options));
  await configure?.(app);
  return app.init();
}

/** A preview builds no provider. What is wrong with the app is left for the real boot to say. */
async function hasRouteTools(root: DynamicModule): Promise<boolean> {
  const methods = await inPreview(root, (app) =>
    declaredMethods(app.get(ModulesContainer).values()),
  ).catch(() => []);
  return methods.some(
    ({ prototype, methodName }) =>
      requestMethodOf(Reflect.get(prototype, methodName)) !== undefined,
  );
}

async function ownerIn(app: INestApplicationContext, id: string | undefined): Promise<Owner> {
  try {
    return serverWithId(app.get(ModulesContainer), id).host.instance;
  } catch (error) {
    await app.close();
    throw error;
  }
}

/**
 * Redirects the app's writes from stdout to stderr, and returns the only writer to the real stdout.
 */
function takeStdout(): Write {
  const { stdin, stdout, stderr } = process;
  const write = stdout.write.bind(stdout);
  // It always returns true, or a stream that is piped here would wait for ever for a `drain`.
  stdout.write = (...args: unknown[]): boolean => {
    Reflect.apply(stderr.write.bind(stderr), undefined, args);
    return true;
  };
  stdout.on('error', () => stdin.destroy());
  // A host may close stderr, which is no reason to stop.
  stderr.on('error', () => {});
  return (text, done) => void write(text, () => done());
}
