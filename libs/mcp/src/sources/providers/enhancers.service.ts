import {
  type CanActivate,
  type ExceptionFilter,
  Injectable,
  type NestInterceptor,
  type OnModuleInit,
  type PipeTransform,
  type Type,
  UnauthorizedException,
} from '@nestjs/common';
import { ApplicationConfig, ModuleRef, ModulesContainer } from '@nestjs/core';
import type { AsyncStore } from '../../core/call/call.js';
import type { McpContext } from '../../core/call/context.js';
import type { McpEnhancerKind, McpModuleOptions } from '../../nest/options/module-options.js';
import { pick } from '../../core/protocol/json.js';
import type { SchemaOptions } from '../../core/schema/schema.js';
import {
  asyncStoresIn,
  enhancerIn,
  enhancerRef,
  type Globals,
  globalsOf,
  hostRef,
  importerOf,
  type InstanceRef,
  type Module,
} from '../../nest/internals/container.js';
import { ENHANCER_KEYS } from '../../nest/internals/metadata.js';
import { ReplacedGuards } from './app-login.js';

/** `replaces` is the app's login guard, if this guard stands in for it. */
export type GuardRef = InstanceRef<CanActivate> & { readonly replaces?: InstanceRef<CanActivate> };

/** What runs around a handler, outermost first. */
export interface Pipeline {
  readonly guards: readonly GuardRef[];
  readonly interceptors: readonly InstanceRef<NestInterceptor>[];
  readonly pipes: readonly InstanceRef<PipeTransform>[];
  readonly filters: readonly InstanceRef<ExceptionFilter>[];
  /** The global ones, with which each list begins. */
  readonly globals?: Pipeline;
}

export const NO_ENHANCERS: Pipeline = { guards: [], interceptors: [], pipes: [], filters: [] };

const KINDS: readonly McpEnhancerKind[] = ['guards', 'interceptors', 'pipes', 'filters'];

/** Takes a replaced login guard's place on an entry, which `auth.anonymous` must not open. */
const VERIFIED_ONLY: InstanceRef<CanActivate> = {
  instance: {
    canActivate(context) {
      if (context.getArgByIndex<McpContext>(3).principal) return true;
      throw new UnauthorizedException('This request needs a bearer token.');
    },
  },
};

/** Finds the guards, interceptors, pipes and filters of the app. */
@Injectable()
export class Enhancers implements OnModuleInit {
  replacedGuards = new ReplacedGuards();
  hasCredentials = false;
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
    private readonly modules: ModulesContainer,
    private readonly config: ApplicationConfig,
  ) {}

  /** Takes a custom validator from the app's providers, so that it has its dependencies. */
  readonly schemaOptions: SchemaOptions = {
    resolveValidator: (type) => {
      const wrappers = [...this.modules.values()].map(({ providers }) => providers.get(type));
      const wrapper = wrappers.find(Boolean);
      const instance: unknown = wrapper && hostRef(wrapper).instance;
      return typeof instance === 'object' && instance ? instance : undefined;
    },
  };

  /**
   * Reads the app's global enhancers. We build the request-scoped ones ourselves, because Nest would
   * make each handler's provider, and all that inject it, request-scoped too.
   */
  async loadGlobals({ globalEnhancers = KINDS, auth }: McpModuleOptions): Promise<void> {
    const { guards, interceptors, pipes, filters } = globalsOf(this.config);
    this.#countAtLoad = this.#globalCount;
    this.replacedGuards = new ReplacedGuards(auth ? auth.replacesGuards : []);
    this.hasCredentials = Boolean(auth && auth.credentials);
    this.asyncStores = asyncStoresIn([...this.modules.values()]);
    this.clsStore = this.asyncStores.find(({ name }) => name === 'ClsService');
    this.#globals = {
      guards: await this.#globalRefs(guards),
      interceptors: await this.#globalRefs(interceptors),
      pipes: await this.#globalRefs(pipes),
      filters: await this.#globalRefs(filters),
    };
    const chosen = { ...NO_ENHANCERS, ...pick({ ...this.#globals }, globalEnhancers) };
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

  /** Puts a handler's own enhancers inside the global ones that `globalEnhancers` names. */
  withGlobals(own: Pipeline): Pipeline {
    return this.#wrap(own, this.#chosen);
  }

  /** The enhancers that Nest's router gives a route: its own, inside all global ones. */
  forRoute(own: Pipeline): Pipeline {
    return this.#wrap(own, this.#globals);
  }

  /** What `@UseGuards` and its like have put on a class and its method. */
  async declaredOn(holders: readonly object[], module: Module): Promise<Pipeline> {
    const read = <T extends object>(key: string): Promise<InstanceRef<T>[]> =>
      this.resolve(
        holders.flatMap((holder) => Reflect.getMetadata(key, holder) ?? []),
        module,
      );
    return {
      guards: await read(ENHANCER_KEYS.guards),
      interceptors: await read(ENHANCER_KEYS.interceptors),
      pipes: await read(ENHANCER_KEYS.pipes),
      filters: await read(ENHANCER_KEYS.filters),
    };
  }

  /** Each enhancer is a class or an instance, as Nest's decorators take them. */
  async resolve<T extends object>(
    enhancers: readonly (T | Type<T>)[],
    module: Module,
  ): Promise<InstanceRef<T>[]> {
    const resolved: InstanceRef<T>[] = [];
    for (const each of enhancers) {
      if (!isClass(each)) resolved.push({ instance: each });
      else if (this.isPreview) resolved.push({ instance: Object.create(each.prototype) });
      else resolved.push(await enhancerRef(await enhancerIn(module, each)));
    }
    return resolved;
  }

  async #globalRefs<T>([instances, scoped]: Globals<T>): Promise<InstanceRef<T>[]> {
    // In a preview, the enhancer of a factory has no instance at all.
    const refs: InstanceRef<T>[] = instances.map((instance) => ({ instance: Object(instance) }));
    for (const wrapper of scoped)
      refs.push(this.isPreview ? { wrapper } : await enhancerRef(wrapper));
    return refs;
  }

  #wrap(inner: Pipeline, outer: Pipeline): Pipeline {
    return {
      guards: [
        ...outer.guards,
        ...inner.guards.map((guard) =>
          this.#isReplaced(guard) ? { ...VERIFIED_ONLY, replaces: guard } : guard,
        ),
      ],
      interceptors: [...outer.interceptors, ...inner.interceptors],
      pipes: [...outer.pipes, ...inner.pipes],
      filters: [...outer.filters, ...inner.filters],
      globals: outer,
    };
  }

  get #globalCount(): number {
    return Object.values(globalsOf(this.config)).flat(2).length;
  }

  #isReplaced({ instance, wrapper }: GuardRef): boolean {
    return this.replacedGuards.types.includes(instance?.constructor ?? wrapper?.metatype ?? Object);
  }
}

function isClass<T extends object>(value: T | Type<T>): value is Type<T> {
  return typeof value === 'function';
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
