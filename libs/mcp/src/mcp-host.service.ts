import {
  Inject,
  Injectable,
  Logger,
  type OnApplicationBootstrap,
  type OnModuleInit,
} from '@nestjs/common';
import {
  ApplicationConfig,
  HttpAdapterHost,
  LazyModuleLoader,
  ModuleRef,
  ModulesContainer,
} from '@nestjs/core';
import { McpOAuth } from './auth/mcp-oauth.js';
import type { Declaration, McpEntryOptions } from './core/catalog/entry-options.js';
import { withErrorPrefix } from './core/protocol/rules.js';
import { Engine } from './core/server/engine.js';
import { coreOptionsFor, extensionsFor } from './extensions/index.js';
import { isTaskTool } from './extensions/tasks/tasks.extension.js';
import type { Framework, Runtime } from './core/methods/runtime.js';
import { warnOfLazyEntries } from './nest/discovery/explorer.js';
import { logBoot } from './nest/lifecycle/boot-log.js';
import { ambiguousServer, checkSiblings, countServers } from './nest/lifecycle/several-servers.js';
import { Shutdown } from './nest/lifecycle/shutdown.module.js';
import { type McpHandler, type McpHealth, McpServer } from './nest/mcp-server.js';
import { checkModuleOptions, withHookFunctions } from './nest/options/option-rules.js';
import type { McpModuleOptions } from './nest/options/module-options.js';
import { Enhancers } from './sources/providers/enhancers.service.js';
import { MCP_ID, MCP_OPTIONS, MCP_STDIO, type Previewable } from './nest/tokens.js';
import {
  checkListGuards,
  checkNoOpenEntries,
  checkScopeCarried,
  type EntryOrigin,
  isOpen,
  loginGuardsIn,
  originsIn,
} from './sources/entry-guards.js';
import { bindEndpoint, bindFunction } from './sources/providers/provider-source.js';
import { AppSources } from './sources/index.js';
import { HttpEndpoint } from './transports/http/http-endpoint.js';

/**
 * Boots one server inside the app, and closes it. It reads the options only at boot, so that their
 * factory may inject a provider that itself injects `McpServer`.
 */
@Injectable()
export class McpHost implements Previewable, OnModuleInit, OnApplicationBootstrap {
  readonly server = new McpServer(this);
  engine: Engine | undefined;
  state: McpHealth['state'] = 'starting';
  readonly #logger = new Logger('McpModule');
  readonly #http: HttpEndpoint;
  readonly #sources: AppSources;
  /** Entries that were added before the boot. */
  readonly #early = new Set<(runtime: Runtime) => void>();
  #setAppReady = (): void => {};
  /** Queued tasks wait for it, since the app's own hooks may open what their handlers need. */
  readonly #appReady = new Promise<void>((resolve) => (this.#setAppReady = resolve));
  #booted: Promise<Engine> | undefined;

  constructor(
    @Inject(MCP_ID) private readonly identity: { id?: string },
    private readonly moduleRef: ModuleRef,
    private readonly modules: ModulesContainer,
    config: ApplicationConfig,
    private readonly enhancers: Enhancers,
    private readonly lazyLoader: LazyModuleLoader,
    private readonly oauth: McpOAuth,
    private readonly adapterHost: HttpAdapterHost,
    shutdown: Shutdown,
  ) {
    this.#http = new HttpEndpoint(adapterHost, config, modules, () => this.#options);
    const isReady = (): boolean => this.state !== 'starting';
    this.#sources = new AppSources(
      adapterHost,
      modules,
      config,
      enhancers,
      this.#http,
      isReady,
      () => this.#options,
    );
    shutdown.add(() => {
      this.state = 'closing';
      return this.#http.close(this.engine);
    });
  }

  get path(): string | undefined {
    return this.#http.path;
  }

  /** What a bare `McpServer` injection gets. */
  soleServer(): McpServer {
    return countServers(this.modules) > 1 ? ambiguousServer() : this.server;
  }

  precedeMiddleware(): void {
    this.#http.precedeMiddleware();
  }

  onModuleInit(): Promise<void> {
    this.#http.middleware?.checkAllSeen();
    return this.#sources.whenComplete(() => this.#serve());
  }

  async #serve(): Promise<void> {
    const engine = await this.ready();
    const options = this.#options;
    if (!this.#isStdio) this.#http.serve(engine);
    logBoot(this.#logger, engine.runtime, options, this.path);
    const pagePath = options.page && this.#http.servePage(options.page);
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
        if (this.engine) this.#checkGuarded([origin], runtime);
        return this.#sources.add(runtime, declaration, origin);
      });
    };
    if (this.engine) register(this.engine.runtime);
    else this.#early.add(register);
    return () => (remove ? remove() : this.#early.delete(register));
  }

  get #options(): McpModuleOptions {
    return this.moduleRef.get(MCP_OPTIONS);
  }

  async #boot(): Promise<Engine> {
    const options = this.#options;
    const { id } = this.identity;
    const declaredAt = id === undefined ? 'McpModule' : `McpModule "${id}"`;
    withErrorPrefix(declaredAt, () => checkModuleOptions(options));
    withErrorPrefix(declaredAt, () => checkSiblings(this.modules));
    const engine = await this.#createEngine(options, declaredAt);

    const { runtime } = engine;
    await this.#sources.addDeclared(runtime, options);
    for (const register of this.#early) register(runtime);
    this.#early.clear();
    if (options.tasks || runtime.store.backplane.shared) {
      const modules = [...this.modules.values()];
      for (const tool of runtime.catalog.tools.where(isTaskTool)) checkScopeCarried(tool, modules);
    }
    // A preview can't tell the class of a guard that a factory makes, and so checks no guards.
    if (this.enhancers.isPreview) {
      engine.completeCatalog();
      return (this.engine = engine);
    }
    // A global guard that `auth` replaces is skipped on purpose, so it may guard nothing.
    const { types } = this.enhancers.replacedGuards;
    const listGuards = options.listGuards?.filter((type) => !types.includes(type)) ?? [];
    withErrorPrefix(declaredAt, () => checkListGuards(listGuards, runtime));
    withErrorPrefix(declaredAt, () => this.#checkGuarded(originsIn(runtime.catalog), runtime));
    this.engine = engine;

    if (!options.include) warnOfLazyEntries(this.lazyLoader, this.modules, this.#logger);
    if (options.auth) this.#http.serveSignIn(await this.oauth.start(options.auth, engine.runtime));
    const listening = new Promise<void>((resolve) => {
      const http = this.adapterHost.httpAdapter?.getHttpServer();
      if (this.#isStdio || http?.listening) resolve();
      else http?.once('listening', resolve);
    });
    const isServer = (): boolean => this.#isStdio || !!this.adapterHost.httpAdapter;
    await engine.start({ appReady: this.#appReady, isServer, listening });
    return engine;
  }

  async #createEngine(options: McpModuleOptions, declaredAt: string): Promise<Engine> {
    await this.enhancers.loadGlobals(options);
    const bindings = await bindEndpoint(options.decorators ?? [], this.enhancers);
    const framework: Framework = {
      log: this.#logger,
      schemaOptions: this.enhancers.schemaOptions,
      asyncStores: this.enhancers.asyncStores,
      preparesRequestFor: (binding) =>
        this.#http.middleware?.hasAny === true || ![bindings.endpoint, binding].every(isOpen),
      hasOwnCaller: this.#isStdio,
      loginGuardsIn: (catalog) => loginGuardsIn(catalog, bindings.endpoint),
      checkEntry: (entry) => this.#checkScopes(entry, options),
      ...bindings,
    };
    const page = options.page ? [options.page.extension(options.defaultToolsets)] : [];
    const serverOptions = withHookFunctions(options);
    return withErrorPrefix(
      declaredAt,
      () =>
        new Engine(coreOptionsFor(serverOptions), this.identity.id, framework, (runtime) => [
          ...extensionsFor(runtime, serverOptions),
          ...page,
        ]),
    );
  }

  #checkGuarded(entries: readonly EntryOrigin[], { endpoint }: Runtime): void {
    if (this.#options.auth !== undefined || this.#isStdio || !isOpen(endpoint)) return;
    checkNoOpenEntries(entries, [...this.modules.values()]);
  }

  #checkScopes({ scopes }: McpEntryOptions, { auth }: McpModuleOptions): void {
    if (!scopes?.length || auth !== undefined || this.#isStdio) return;
    throw new Error(
      'it declares scopes, but nothing checks tokens. Give McpModule "auth", ' +
        'or "auth: false" if the server is open on purpose.',
    );
  }

  get #isStdio(): boolean {
    return [...this.modules.values()].some(({ providers }) => providers.has(MCP_STDIO));
  }
}
