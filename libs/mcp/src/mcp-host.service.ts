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
import type { Binding } from './core/call/binding.js';
import type { Catalog } from './core/catalog/catalog.js';
import type { Declaration, McpEntryOptions } from './core/catalog/entry-options.js';
import { withErrorPrefix } from './core/protocol/rules.js';
import { Engine } from './core/server/engine.js';
import { coreOptionsFor, extensionsFor } from './extensions/index.js';
import { isTaskTool } from './extensions/tasks/tasks.extension.js';
import { asyncStoresIn, checkScopeCarried } from './sources/providers/request-state.js';
import { endpointBindings, functionBinding } from './sources/providers/endpoint-bindings.js';
import {
  checkNoOpenEntries,
  isOpen,
  originsIn,
  type EntryOrigin,
} from './sources/providers/open-entries.js';
import { Explorer } from './nest/discovery/explorer.service.js';
import { warnOfLazyEntries } from './nest/discovery/declared-methods.js';
import { explainMissingMetadata } from './nest/discovery/missing-metadata.js';
import { Registrar } from './nest/discovery/registrar.js';
import { logBoot } from './nest/lifecycle/boot-log.js';
import { ambiguousServer, checkSiblings, countServers } from './nest/lifecycle/several-servers.js';
import { Shutdown } from './nest/lifecycle/shutdown.module.js';
import { type McpHandler, type McpHealth, McpServer, type Owner } from './nest/mcp-server.js';
import { checkModuleOptions, withHookFunctions } from './nest/options/option-rules.js';
import type { McpModuleOptions } from './nest/options/module-options.js';
import { Enhancers } from './sources/providers/enhancers.service.js';
import { MCP_ID, MCP_OPTIONS, MCP_STDIO, type Previewable } from './nest/tokens.js';
import { loginGuardsIn } from './sources/list-guards.js';
import { AppSources } from './sources/index.js';
import { HttpEndpoint } from './transports/http/http-endpoint.js';

/**
 * Boots one server inside the app, and closes it. It reads the options only at boot, so that their
 * factory may inject a provider that itself injects `McpServer`.
 */
@Injectable()
export class McpHost implements Owner, Previewable, OnModuleInit, OnApplicationBootstrap {
  readonly server = new McpServer(this);
  engine: Engine | undefined;
  state: McpHealth['state'] = 'starting';
  readonly #logger = new Logger('McpModule');
  readonly #http: HttpEndpoint;
  readonly #sources: AppSources;
  /** Entries that were added before the boot. */
  readonly #early = new Set<(registrar: Registrar) => void>();
  #setAppReady = (): void => {};
  /** Queued tasks wait for it, since the app's own hooks may open what their handlers need. */
  readonly #appReady = new Promise<void>((resolve) => (this.#setAppReady = resolve));
  #booted: Promise<Engine> | undefined;
  #registrar: Registrar | undefined;
  #isPreview = false;

  constructor(
    @Inject(MCP_ID) private readonly identity: { id?: string },
    private readonly moduleRef: ModuleRef,
    private readonly modules: ModulesContainer,
    config: ApplicationConfig,
    private readonly enhancers: Enhancers,
    private readonly explorer: Explorer,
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
    return (this.#booted ??= this.#boot().catch((error: unknown) => {
      throw explainMissingMetadata(error, this.modules.values());
    }));
  }

  preview(): Promise<Engine> {
    this.#isPreview = true;
    this.enhancers.buildNone();
    return this.ready();
  }

  add(declaration: Declaration, handler: McpHandler<never>): () => boolean {
    const { kind, options } = declaration;
    const declaredAt = `The ${kind} "${options.name}" added at run time`;
    const origin = {
      declaredAt,
      binding: functionBinding(declaredAt, declaration, handler, this.enhancers),
    };
    let remove: (() => boolean) | undefined;
    const register = (registrar: Registrar): void => {
      remove = withErrorPrefix(declaredAt, () => registrar.add(declaration, origin));
    };
    if (this.engine) this.#checkGuarded([origin], this.engine.runtime.endpoint);
    if (this.#registrar) register(this.#registrar);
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
    const registrar = new Registrar(
      runtime,
      this.#sources.forServer(options, runtime.limits.bodyBytes),
    );
    const hosts = [...this.explorer.hostsIn(options.include)];
    await registrar.addDeclared(this.explorer, hosts, declaredAt, this.#isPreview);
    for (const register of this.#early) register(registrar);
    const modules = [...this.modules.values()];
    if (options.tasks || runtime.store.backplane.shared) {
      for (const tool of runtime.catalog.tools.where(isTaskTool)) checkScopeCarried(tool, modules);
    }
    withErrorPrefix(declaredAt, () =>
      this.#checkGuarded(originsIn(runtime.catalog), runtime.endpoint),
    );
    this.#early.clear();
    this.#registrar = registrar;
    this.engine = engine;
    if (this.#isPreview) {
      engine.completeCatalog();
      return engine;
    }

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
    const bindings = await endpointBindings(options.decorators ?? [], this.enhancers);
    const asyncStores = asyncStoresIn([...this.modules.values()]);
    this.enhancers.clsStore = asyncStores.find(({ name }) => name === 'ClsService');
    const framework = {
      log: this.#logger,
      schemaOptions: this.enhancers.schemaOptions,
      asyncStores,
      preparesRequestFor: (binding: Binding) =>
        this.#http.middleware?.hasAny === true || ![bindings.endpoint, binding].every(isOpen),
      hasOwnCaller: this.#isStdio,
      loginGuardsIn: (catalog: Catalog) => loginGuardsIn(catalog, bindings.endpoint),
      checkEntry: (entry: McpEntryOptions) => this.#checkScopes(entry, options),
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

  #checkGuarded(entries: readonly EntryOrigin[], endpoint: Binding): void {
    if (this.#options.auth !== undefined || this.#isStdio || this.#isPreview) return;
    checkNoOpenEntries(entries, endpoint, [...this.modules.values()]);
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
