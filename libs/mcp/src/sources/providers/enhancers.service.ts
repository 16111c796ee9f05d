import { Injectable, type OnModuleInit, UnauthorizedException } from '@nestjs/common';
import { ApplicationConfig, ModuleRef, ModulesContainer } from '@nestjs/core';
import type { AsyncStore } from '../../core/call/call.js';
import type { McpContext } from '../../core/call/context.js';
import type { McpAuthOptions } from '../../nest/options/auth-options.js';
import type { McpEnhancerKind, McpModuleOptions } from '../../nest/options/module-options.js';
import { pick } from '../../core/protocol/json.js';
import { orUndefined } from '../../core/protocol/rules.js';
import type { SchemaOptions } from '../../core/schema/schema.js';
import {
  asyncStoresIn,
  type Enhancer,
  enhancerRef,
  type EnhancerTypes,
  globalsOf,
  importerOf,
  type InstanceRef,
  type Module,
} from '../../nest/internals/container.js';
import { enhancersOn } from '../../nest/internals/metadata.js';
import { MCP_OPTIONS } from '../../nest/tokens.js';
import { replaceGuard } from './app-login.js';

type Ref<Kind extends McpEnhancerKind> = InstanceRef<EnhancerTypes[Kind]>;

/** `replaces` is the app's login guard, if this guard stands in for it. */
export type GuardRef = Ref<'guards'> & { readonly replaces?: Ref<'guards'> };

/** What runs around a handler, outermost first. */
export interface Pipeline {
  readonly guards: readonly GuardRef[];
  readonly interceptors: readonly Ref<'interceptors'>[];
  readonly pipes: readonly Ref<'pipes'>[];
  readonly filters: readonly Ref<'filters'>[];
  /** The global ones, with which each list begins. */
  readonly globals?: Pipeline;
}

export const NO_ENHANCERS: Pipeline = { guards: [], interceptors: [], pipes: [], filters: [] };

/** Takes a replaced login guard's place on an entry, which `auth.anonymous` must not open. */
const VERIFIED_ONLY: GuardRef = {
  instance: {
    canActivate(context) {
      if (context.getArgByIndex<McpContext>(3).principal) return true;
      throw new UnauthorizedException('This request needs a bearer token.');
    },
  },
};

/** The app as one server sees it: its modules, and its guards, interceptors, pipes and filters. */
@Injectable()
export class Enhancers implements OnModuleInit {
  replacedGuards: readonly Function[] = [];
  auth: Partial<McpAuthOptions> = {};
  asyncStores: readonly AsyncStore[] = [];
  /** The store of nestjs-cls, if the app has it. */
  clsStore: AsyncStore | undefined;
  /** In a preview of the app, an enhancer is known only by its class. */
  isPreview = false;
  #globals = NO_ENHANCERS;
  /** Those that `globalEnhancers` names, without the replaced guards. */
  #chosen = NO_ENHANCERS;
  #countAtLoad: number | undefined;

  constructor(
    readonly moduleRef: ModuleRef,
    readonly modules: ModulesContainer,
    readonly config: ApplicationConfig,
  ) {}

  get options(): McpModuleOptions {
    return this.moduleRef.get(MCP_OPTIONS);
  }

  /** Takes a custom validator from the app's providers, so that it has its dependencies. */
  readonly schemaOptions: SchemaOptions = {
    resolveValidator: (type) => orUndefined(() => this.moduleRef.get(type, { strict: false })),
  };

  /**
   * Reads the app's global enhancers. We build the request-scoped ones ourselves, because Nest would
   * make each handler's provider, and all that inject it, request-scoped too.
   */
  async load(): Promise<void> {
    const { globalEnhancers, auth } = this.options;
    this.auth = auth || {};
    this.replacedGuards = this.auth.replacesGuards ?? [];
    this.replacedGuards.forEach(replaceGuard);
    this.asyncStores = asyncStoresIn(this.modules.values());
    this.clsStore = this.asyncStores.find(({ name }) => name === 'ClsService');
    this.#countAtLoad = this.#globalCount;
    this.#globals = await this.#pipelineOf((kind) => globalsOf(this.config)[kind], this.importer);
    const named = globalEnhancers ? pick({ ...this.#globals }, globalEnhancers) : this.#globals;
    const chosen = { ...NO_ENHANCERS, ...named };
    this.#chosen = { ...chosen, guards: chosen.guards.filter((guard) => !this.#isReplaced(guard)) };
  }

  /** The global enhancers are read once, so one that is registered later would never apply. */
  onModuleInit(): void {
    if (this.#countAtLoad === undefined || this.#countAtLoad === this.#globalCount) return;
    throw new Error(
      'McpModule: McpServer answered a message before all global enhancers were registered. ' +
        'Send the first one after useGlobalGuards() and its like, or from onModuleInit.',
    );
  }

  /** The module that imports `McpModule`, whose providers the endpoint's guards may inject. */
  get importer(): Module {
    const importer = importerOf(this.moduleRef, this.modules);
    if (!importer) throw new Error('No module imports McpModule.');
    return importer;
  }

  /** Puts a handler's own enhancers inside those that `globalEnhancers` names, or a route's inside all. */
  withGlobals(own: Pipeline, isRoute = false): Pipeline {
    const globals = isRoute ? this.#globals : this.#chosen;
    const guards = own.guards.map((guard) =>
      this.#isReplaced(guard) ? { ...VERIFIED_ONLY, replaces: guard } : guard,
    );
    return {
      guards: [...globals.guards, ...guards],
      interceptors: [...globals.interceptors, ...own.interceptors],
      pipes: [...globals.pipes, ...own.pipes],
      filters: [...globals.filters, ...own.filters],
      globals,
    };
  }

  /** What `@UseGuards` and its like have put on a class and its method. */
  declaredOn(holders: readonly object[], module: Module): Promise<Pipeline> {
    return this.#pipelineOf((kind) => enhancersOn(holders, kind), module);
  }

  async resolve<T>(enhancers: readonly Enhancer<T>[], module: Module): Promise<InstanceRef<T>[]> {
    const refs: InstanceRef<T>[] = [];
    for (const each of enhancers) refs.push(await enhancerRef(each, module, this.isPreview));
    return refs;
  }

  async #pipelineOf(
    listOf: <Kind extends McpEnhancerKind>(kind: Kind) => Enhancer<EnhancerTypes[Kind]>[],
    module: Module,
  ): Promise<Pipeline> {
    return {
      guards: await this.resolve(listOf('guards'), module),
      interceptors: await this.resolve(listOf('interceptors'), module),
      pipes: await this.resolve(listOf('pipes'), module),
      filters: await this.resolve(listOf('filters'), module),
    };
  }

  get #globalCount(): number {
    return Object.values(globalsOf(this.config)).flat().length;
  }

  #isReplaced({ instance, wrapper }: GuardRef): boolean {
    return this.replacedGuards.includes(instance?.constructor ?? wrapper?.metatype ?? Object);
  }
}

export function decidesAccess({ instance, wrapper }: GuardRef): boolean {
  return !isThrottler(instance ?? wrapper.metatype);
}

/**
 * Whether a guard, or its class, only counts requests. `@nestjs/throttler` is no dependency,
 * so its guard is known by name. A subclass with a `canActivate` of its own may decide more, and is
 * not taken for one.
 */
export function isThrottler(guard: object | null): boolean {
  let owner: object | null = typeof guard === 'function' ? guard.prototype : guard;
  while (owner && !Object.hasOwn(owner, 'canActivate')) owner = Object.getPrototypeOf(owner);
  return owner?.constructor?.name === 'ThrottlerGuard';
}
