import {
  Inject,
  Injectable,
  Logger,
  type OnApplicationBootstrap,
  type OnModuleInit,
} from '@nestjs/common';
import { HttpAdapterHost, LazyModuleLoader } from '@nestjs/core';
import { McpOAuth } from './auth/mcp-oauth.js';
import type { Declaration } from './core/catalog/entry-options.js';
import { withErrorPrefix } from './core/protocol/rules.js';
import { Engine } from './core/server/engine.js';
import type { Extension } from './core/server/extension.js';
import { coreOptionsFor, extensionsFor } from './extensions/index.js';
import type { Runtime } from './core/methods/runtime.js';
import { BootReport } from './nest/discovery/boot-report.js';
import { warnOfLazyEntries } from './nest/discovery/explorer.js';
import { afterSchemas } from './nest/internals/graphql.js';
import { logBoot } from './nest/lifecycle/boot-log.js';
import { checkSiblings } from './nest/lifecycle/several-servers.js';
import { Shutdown } from './nest/lifecycle/shutdown.module.js';
import { type McpHandler, type McpHealth, McpServer, type Owner } from './nest/mcp-server.js';
import { checkModuleOptions } from './nest/options/option-rules.js';
import { MCP_ID } from './nest/tokens.js';
import { AppRouter } from './sources/app-request/app-request.js';
import { checkGuards, checkNoOpenEntries, frameworkFor } from './sources/entry-guards.js';
import { addDeclared, addEntry, graphqlOf } from './sources/index.js';
import { Enhancers } from './sources/providers/enhancers.service.js';
import { bindFunction } from './sources/providers/provider-source.js';
import { HttpEndpoint } from './transports/http/http-endpoint.js';

/**
 * Boots one server inside the app, and closes it. It reads the options only at boot, so that their
 * factory may inject a provider that itself injects `McpServer`.
 */
@Injectable()
export class McpHost implements Owner, OnModuleInit, OnApplicationBootstrap {
  readonly server = new McpServer(this);
  readonly http: HttpEndpoint;
  engine: Engine | undefined;
  state: McpHealth['state'] = 'starting';
  readonly #logger = new Logger('McpModule');
  /** Entries that were added before the boot. */
  readonly #early = new Set<(runtime: Runtime) => void>();
  #setAppReady = (): void => {};
  /** Queued tasks wait for it, since the app's own hooks may open what their handlers need. */
  readonly #appReady = new Promise<void>((resolve) => (this.#setAppReady = resolve));
  #booted: Promise<Engine> | undefined;

  constructor(
    @Inject(MCP_ID) private readonly identity: { id?: string },
    private readonly enhancers: Enhancers,
    private readonly lazyLoader: LazyModuleLoader,
    private readonly oauth: McpOAuth,
    private readonly adapterHost: HttpAdapterHost,
    shutdown: Shutdown,
  ) {
    const { config, modules } = enhancers;
    this.http = new HttpEndpoint(adapterHost, config, modules, () => enhancers.options);
    shutdown.add(() => {
      this.state = 'closing';
      return this.http.close(this.engine);
    });
  }

  /** The server waits for the app's GraphQL schemas, which are built while modules are initialized. */
  onModuleInit(): Promise<void> {
    const { modules, options } = this.enhancers;
    this.http.middleware?.checkAllSeen();
    return graphqlOf(options) ? afterSchemas(modules, () => this.#serve()) : this.#serve();
  }

  async #serve(): Promise<void> {
    const engine = await this.ready();
    const { options } = this.enhancers;
    if (!engine.runtime.hasOwnCaller) this.http.serve(engine);
    logBoot(this.#logger, engine.runtime, options, this.http.path);
    const pagePath = options.page && this.http.servePage(options.page);
    if (pagePath) this.#logger.log(`Serving a page for "${options.name}" at ${pagePath}`);
  }

  onApplicationBootstrap(): void {
    this.state = 'serving';
    this.#setAppReady();
  }

  ready(): Promise<Engine> {
    return (this.#booted ??= this.#boot());
  }

  preview(): Promise<Engine> {
    this.enhancers.isPreview = true;
    return this.ready();
  }

  add(declaration: Declaration, handler: McpHandler<never>): () => boolean {
    const { kind, options } = declaration;
    const declaredAt = `The ${kind} "${options.name}" added at run time`;
    let remove: (() => boolean) | undefined;
    const register = (runtime: Runtime): void => {
      remove = withErrorPrefix(declaredAt, () => {
        const origin = { declaredAt, binding: bindFunction(declaration, handler, this.enhancers) };
        if (this.engine) checkNoOpenEntries([origin], runtime, this.enhancers);
        return addEntry(runtime, declaration, origin);
      });
    };
    if (this.engine) register(this.engine.runtime);
    else this.#early.add(register);
    return () => (remove ? remove() : this.#early.delete(register));
  }

  async #boot(): Promise<Engine> {
    const { enhancers, adapterHost, http } = this;
    const { options, modules } = enhancers;
    const { id } = this.identity;
    const declaredAt = id === undefined ? 'McpModule' : `McpModule "${id}"`;
    withErrorPrefix(declaredAt, () => checkModuleOptions(options));
    withErrorPrefix(declaredAt, () => checkSiblings(modules));
    await enhancers.load();

    const framework = await frameworkFor(enhancers, http.middleware, this.#logger);
    const page = options.page ? [options.page.extension(options.defaultToolsets)] : [];
    const extensions = (runtime: Runtime): Extension[] =>
      extensionsFor(runtime, options).concat(page);
    const engine = withErrorPrefix(
      declaredAt,
      () => new Engine(coreOptionsFor(options), id, framework, extensions),
    );

    const { runtime } = engine;
    const isReady = (): boolean => this.state !== 'starting';
    const router = new AppRouter(adapterHost, enhancers, isReady, runtime.limits.bodyBytes);
    await addDeclared(runtime, enhancers, router, http.middleware);
    for (const register of this.#early) register(runtime);
    this.#early.clear();
    withErrorPrefix(declaredAt, () => checkGuards(runtime, enhancers));
    const report = new BootReport();
    for (const extension of engine.extensions) extension.declare?.(report);
    report.finish(runtime.log);
    this.engine = engine;
    if (enhancers.isPreview) engine.checkCatalog();
    else await this.#start(engine);
    return engine;
  }

  async #start(engine: Engine): Promise<void> {
    const { options, modules } = this.enhancers;
    const { runtime } = engine;
    if (!options.include) warnOfLazyEntries(this.lazyLoader, modules, this.#logger);
    if (options.auth) this.http.serveSignIn(await this.oauth.start(options.auth, runtime));
    const listening = new Promise<void>((resolve) => {
      const http = this.adapterHost.httpAdapter?.getHttpServer();
      if (runtime.hasOwnCaller || http?.listening) resolve();
      else http?.once('listening', resolve);
    });
    const isServer = (): boolean => runtime.hasOwnCaller || !!this.adapterHost.httpAdapter;
    await engine.start({ appReady: this.#appReady, isServer, listening });
  }
}
