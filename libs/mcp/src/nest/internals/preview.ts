// Nest's preview mode, which links all providers and builds none of them.
import type { DynamicModule, INestApplicationContext, Type } from '@nestjs/common';
import { Logger } from '@nestjs/common';
import { ModuleRef, NestFactory } from '@nestjs/core';
import { messageOf } from '../../core/protocol/rules.js';
import { allWrappersIn, dependenciesOf, type InstanceWrapper, type Module } from './container.js';

/** Builds chosen providers of a previewed app, and those that they inject. No lifecycle hook runs. */
export class PreviewBuilder {
  readonly #begun = new Set<InstanceWrapper>();
  readonly #built = new Set<InstanceWrapper>();

  /** `through` lists the providers that wait for this one, outermost first. */
  async build(
    wrapper: InstanceWrapper,
    through: readonly InstanceWrapper[] = [],
  ): Promise<unknown> {
    const { metatype, inject, host, forwardRef } = wrapper;
    // A value, and a provider of Nest's own, is there already.
    const isThere = !metatype || metatype === ModuleRef || host?.initOnPreview;
    if (isThere || this.#begun.has(wrapper)) return wrapper.instance;
    this.#begun.add(wrapper);
    const chain = [...through, wrapper];
    const args: unknown[] = [];
    // An optional dependency that is absent leaves a hole in this list.
    for (const each of wrapper.getCtorMetadata() ?? []) {
      args.push(each && (await this.build(each, chain)));
    }
    let built;
    try {
      built = inject
        ? await Reflect.apply(metatype, undefined, args)
        : Reflect.construct(metatype, args);
    } catch (cause) {
      throw through.length > 0 ? failureOf(chain, cause) : cause;
    }
    for (const { key, wrapper: each } of wrapper.getPropertiesMetadata() ?? []) {
      Reflect.set(built, key, await this.build(each, chain));
    }
    // A provider in a circle has been handed out as a bare object, which is filled as Nest fills it.
    wrapper.instance = forwardRef && !inject ? Object.assign(wrapper.instance, built) : built;
    this.#built.add(wrapper);
    for (const each of host ? this.#loadersIn(host) : []) await this.build(each, through);
    return wrapper.instance;
  }

  /**
   * A factory that nothing can inject exists for its effect on the providers that it is given.
   * That is how `ConfigModule` puts the values of its `load` and `validate` into `ConfigService`.
   */
  #loadersIn(module: Module): InstanceWrapper[] {
    const injected = new Set(allWrappersIn([module]).flatMap(dependenciesOf));
    return [...module.providers.values()].filter((wrapper) => {
      const { inject, subtype, token } = wrapper;
      // A global enhancer has a subtype.
      const isUsed = injected.has(wrapper) || module.exports.has(token) || subtype !== undefined;
      if (isUsed || !inject?.length) return false;
      return dependenciesOf(wrapper).every((each) => this.#built.has(each));
    });
  }
}

function failureOf([, ...needed]: readonly InstanceWrapper[], cause: unknown): Error {
  const names = needed.map(({ name }) => String(name)).join(' > ');
  // A refused connection to a name with several addresses has no message.
  const reason = messageOf(cause) || String(cause);
  return new Error(`McpModule.forRootAsync injects ${names}, which can't be built: ${reason}`, {
    cause,
  });
}

/** Has `read` look at a previewed app. The logger of the whole process is off until it is done. */
export async function inPreview<T>(
  root: Type | DynamicModule,
  read: (app: INestApplicationContext) => T,
): Promise<Awaited<T>> {
  const logger = Reflect.get(Logger, 'staticInstanceRef');
  const options = { preview: true, logger: false, abortOnError: false } as const;
  try {
    return await read(await NestFactory.createApplicationContext(root, options));
  } finally {
    Logger.overrideLogger(logger ?? false);
  }
}
