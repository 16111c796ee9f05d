import { Injectable, type Type } from '@nestjs/common';
import { ModulesContainer } from '@nestjs/core';
import { messageOf } from '../../core/protocol/rules.js';
import { declarationsOf } from '../decorators/declarations.js';
import { ChangedInternal } from '../internals/changed-internal.js';
import { type InstanceWrapper, type Module, wrappersIn } from '../internals/container.js';
import type { BootReport } from './boot-report.js';
import { withControllerTools } from './controller-tools.js';
import { namesakesAmong } from './name-clashes.js';
import {
  CannotBeTool,
  type EntrySource,
  type Host,
  type Operation,
  type SourcedEntry,
} from './source.js';

/** A decorated method, ready to be registered. */
export interface DiscoveredEntry extends SourcedEntry {
  /** The provider or controller, and its method. */
  readonly type: Type;
  readonly methodName: string;
  /** Only `@McpTools()` asks for it. */
  readonly isImplied?: boolean;
}

/** Finds the decorated methods of the app's providers and controllers. */
@Injectable()
export class Explorer {
  constructor(private readonly modules: ModulesContainer) {}

  /** What is wrong with a method goes into `report`, and the search goes on. */
  async explore(
    hosts: readonly Host[],
    sources: readonly EntrySource[],
    report: BootReport,
  ): Promise<DiscoveredEntry[]> {
    const found: DiscoveredEntry[] = [];
    const exposed = new Set<Type>();
    const namesakes = namesakesAmong(hosts, report);
    for (const host of hosts) {
      const { type, prototype, module } = host;
      if (namesakes.has(type)) continue;
      const operations = (): Operation[] | undefined =>
        sources.reduce<Operation[] | undefined>(
          (all, each) => all ?? each.operationsOf?.(host),
          undefined,
        );
      const candidates = report.attempt(type.name, () =>
        withControllerTools(type, declarationsOf(prototype), operations, report),
      );
      for (const candidate of candidates ?? []) {
        const { methodName, isImplied } = candidate;
        const declaredAt = `${type.name}.${methodName}`;
        const source = sources.find((each) => each.takes(Reflect.get(prototype, methodName)));
        try {
          if (isImplied && exposed.has(type)) {
            throw new CannotBeTool(`its copy in ${module.name} would repeat a tool`);
          }
          const bound = await source?.bind(candidate, host, report);
          if (bound) found.push({ ...bound, declaredAt, type, methodName, isImplied });
        } catch (error) {
          if (error instanceof ChangedInternal) throw error;
          const reason = error instanceof CannotBeTool ? `${error.reason}.` : messageOf(error);
          if (isImplied) report.warn('leftOut', [`${declaredAt}: ${reason}`]);
          else report.fail(declaredAt, error);
        }
      }
      exposed.add(type);
    }
    return found;
  }

  /** The providers and controllers of the modules that `include` names, or of the whole app. */
  *hostsIn(include: readonly Type[] | undefined): Iterable<Host> {
    // A factory may hand out another provider's instance.
    const seen = new Set<unknown>();
    for (const wrapper of wrappersIn(this.#modulesOf(include))) {
      const prototype = prototypeOf(wrapper);
      const { host: module, instance, isAlias } = wrapper;
      if (!prototype || !module || isAlias || seen.has(instance)) continue;
      seen.add(instance ?? wrapper);
      const type: Type | undefined = Reflect.get(prototype, 'constructor');
      if (typeof type === 'function') yield { wrapper, module, prototype, type };
    }
  }

  #modulesOf(include: readonly Type[] | undefined): Module[] {
    const all = [...this.modules.values()];
    const absent = include?.find((type) => !all.some(({ metatype }) => metatype === type));
    if (absent) {
      throw new Error(
        `McpModule: "include" names ${absent.name}, which is not a module of this app.`,
      );
    }
    return include ? all.filter(({ metatype }) => include.includes(metatype)) : all;
  }
}

/** A request-scoped factory has no instance yet, but its token may be the class. */
function prototypeOf({ instance, token }: InstanceWrapper): object | null {
  if (typeof instance === 'object' && instance) return Object.getPrototypeOf(instance);
  return !instance && typeof token === 'function' ? token.prototype : null;
}
