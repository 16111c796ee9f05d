import {
  Catch,
  Get,
  Query,
  RequestMethod,
  UseFilters,
  UseGuards,
  UseInterceptors,
  UsePipes,
} from '@nestjs/common';
import { ApplicationConfig, NestApplicationContext } from '@nestjs/core';
import { NestContainer } from '@nestjs/core/injector/container.js';
import { Injector } from '@nestjs/core/injector/injector.js';
import { InstanceWrapper } from '@nestjs/core/injector/instance-wrapper.js';
import { Module } from '@nestjs/core/injector/module.js';
import { REQUEST_CONTEXT_ID } from '@nestjs/core/router/request/request-constants.js';
import { of } from 'rxjs';
import { knowsBuiltIns } from '../../core/schema/dto/property-validators.js';
import { canWatchTransformer } from '../../core/schema/output/serialized.js';
import { ChangedInternal } from './changed-internal.js';
import { destroyFirst } from './container.js';
import { executionContext, activateGuards, runInterceptors } from './execution.js';
import {
  ENHANCER_KEYS,
  FILTER_CATCH_EXCEPTIONS,
  requestMethodOf,
  ROUTE_ARGS_METADATA,
  RouteParamtypes,
} from './metadata.js';

/** For each internal, by its name, a test of whether it still works as we rely on. */
type Probes = Record<string, () => boolean | Promise<boolean>>;

/**
 * Fails the boot with the name of the first internal that has changed. Without this check, a
 * renamed metadata key would not throw at all, and a handler would run without its guards.
 */
export async function checkNestInternals(): Promise<void> {
  await checkInternals('Nest', { ...handlerProbes(), ...containerProbes() });
  await checkInternals('class-transformer', {
    'TransformOperationExecutor.transform': canWatchTransformer,
  });
  await checkInternals('class-validator', { 'CustomConstraint.validate': knowsBuiltIns });
}

export async function checkInternals(library: string, probes: Probes): Promise<void> {
  for (const [name, works] of Object.entries(probes)) {
    try {
      if (await works()) continue;
    } catch (error) {
      throw new ChangedInternal(name, error, library);
    }
    throw new ChangedInternal(name, undefined, library);
  }
}

/** Reads and runs a sample handler as we read and run the app's. */
function handlerProbes(): Probes {
  const guard = { canActivate: () => false };
  const interceptor = { intercept: () => of() };
  const pipe = { transform() {} };
  const filter = { catch() {} };
  @Catch(Error)
  class Sample {
    @Get()
    @UseGuards(guard)
    @UseInterceptors(interceptor)
    @UsePipes(pipe)
    @UseFilters(filter)
    method(@Query() _query: unknown): void {}
  }
  const method = Reflect.get(Sample.prototype, 'method');
  const target = { type: Sample, method };
  const first = (key: string, holder: object = method): unknown =>
    Reflect.getMetadata(key, holder)?.[0];
  const request = {};
  return {
    GUARDS_METADATA: () => first(ENHANCER_KEYS.guards) === guard,
    INTERCEPTORS_METADATA: () => first(ENHANCER_KEYS.interceptors) === interceptor,
    PIPES_METADATA: () => first(ENHANCER_KEYS.pipes) === pipe,
    EXCEPTION_FILTERS_METADATA: () => first(ENHANCER_KEYS.filters) === filter,
    FILTER_CATCH_EXCEPTIONS: () => first(FILTER_CATCH_EXCEPTIONS, Sample) === Error,
    METHOD_METADATA: () => requestMethodOf(method) === RequestMethod.GET,
    ROUTE_ARGS_METADATA: () =>
      `${RouteParamtypes.QUERY}:0` in Reflect.getMetadata(ROUTE_ARGS_METADATA, Sample, 'method'),
    ExecutionContextHost: () => {
      const context = executionContext(target, [request]);
      const hasTarget = context.getHandler() === method && context.getClass() === Sample;
      return hasTarget && context.switchToHttp().getRequest() === request;
    },
    'GuardsConsumer.tryActivate': async () => !(await activateGuards([guard], target, [request])),
    'InterceptorsConsumer.intercept': async () =>
      (await runInterceptors([], target, [request], async () => request)) === request,
  };
}

function containerProbes(): Probes {
  const kinds = ['Guards', 'Interceptors', 'Pipes', 'Filters'];
  const globals = kinds.flatMap((kind) => [`getGlobal${kind}`, `getGlobalRequest${kind}`]);
  const collections = ['providers', 'controllers', 'injectables', 'middlewares', 'imports'];
  return {
    ...having(Injector, ['loadPerContext', 'loadPrototype', 'loadInjectable']),
    ...having(ApplicationConfig, globals),
    ...having(Module, ['addInjectable', ...collections]),
    ...having(InstanceWrapper, ['isDependencyTreeStatic', 'isDependencyTreeDurable']),
    ...having(InstanceWrapper, ['getCtorMetadata', 'getPropertiesMetadata']),
    REQUEST_CONTEXT_ID: () => typeof REQUEST_CONTEXT_ID === 'symbol',
    'order of onModuleDestroy hooks': isDestroyedFirst,
  };
}

function having({ name, prototype }: Function, members: readonly string[]): Probes {
  return Object.fromEntries(members.map((key) => [`${name}.${key}`, () => key in prototype]));
}

/**
 * Closes a small app in which a global module injects from the module that must be destroyed first,
 * as `McpModule` does. `NestFactory` can't make that app, because it would log or replace the logger.
 */
async function isDestroyedFirst(): Promise<boolean> {
  const container = new NestContainer();
  const injector = new Injector();
  const destroyed: string[] = [];
  const add = async (name: string, global: boolean, inject: string[] = []) => {
    const added = await container.addModule({ module: class Sample {}, global }, []);
    if (!added) throw new Error('The sample module was not added.');
    const useFactory = () => ({ onModuleDestroy: () => destroyed.push(name) });
    added.moduleRef.addProvider({ provide: name, useFactory, inject });
    added.moduleRef.addExportedProviderOrModule(name);
    return added.moduleRef;
  };
  const first = await add('first', false);
  const plain = await add('plain', false);
  const global = await add('global', true, ['first']);
  global.addImport(first);
  first.distance = plain.distance + 1;
  for (const module of [first, plain, global]) {
    for (const provider of module.providers.values()) await injector.loadProvider(provider, module);
  }

  destroyFirst(first.metatype, container.getModules());
  await new NestApplicationContext(container).close();
  return destroyed.length === 3 && destroyed[0] === 'first';
}
