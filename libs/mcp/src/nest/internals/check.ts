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
import {
  type ApplicationConfig,
  type ModulesContainer,
  NestApplicationContext,
} from '@nestjs/core';
import { NestContainer } from '@nestjs/core/injector/container.js';
import { Injector } from '@nestjs/core/injector/injector.js';
import { REQUEST_CONTEXT_ID } from '@nestjs/core/router/request/request-constants.js';
import { of } from 'rxjs';
import { knowsBuiltIns } from '../../core/schema/dto/property-validators.js';
import { canWatchTransformer } from '../../core/schema/output/serialized.js';
import { ChangedInternal } from './changed-internal.js';
import { destroyFirst, wrappersIn } from './container.js';
import { executionContext, activateGuards, runInterceptors, type Target } from './execution.js';
import {
  ENHANCER_KEYS,
  FILTER_CATCH_EXCEPTIONS,
  requestMethodOf,
  ROUTE_ARGS_METADATA,
  RouteParamtypes,
} from './metadata.js';

/** The name of an internal, and a test of whether it still works as we rely on. */
type Probe = readonly [name: string, works: () => boolean | Promise<boolean>, library?: string];

const PEER_PROBES: Probe[] = [
  ['TransformOperationExecutor.transform', canWatchTransformer, 'class-transformer'],
  ['CustomConstraint.validate', knowsBuiltIns, 'class-validator'],
];

/**
 * Fails the boot with the name of the first internal that has changed. Without this check, a
 * renamed metadata key would not throw at all, and a handler would run without its guards.
 */
export async function checkNestInternals(
  modules: ModulesContainer,
  config: ApplicationConfig,
): Promise<void> {
  const probes = [
    ...metadataProbes(),
    ...executionProbes(),
    ...containerProbes(modules, config),
    ...PEER_PROBES,
  ];
  for (const [name, works, library] of probes) {
    try {
      if (await works()) continue;
    } catch (error) {
      throw new ChangedInternal(name, error, library);
    }
    throw new ChangedInternal(name, undefined, library);
  }
}

function metadataProbes(): Probe[] {
  const enhancer = { canActivate: () => true, intercept: () => of(), transform() {}, catch() {} };
  const records = (decorator: MethodDecorator, key: string): boolean =>
    Reflect.getMetadata(key, decorated(decorator).method)?.[0] === enhancer;
  return [
    ['GUARDS_METADATA', () => records(UseGuards(enhancer), ENHANCER_KEYS.guards)],
    ['INTERCEPTORS_METADATA', () => records(UseInterceptors(enhancer), ENHANCER_KEYS.interceptors)],
    ['PIPES_METADATA', () => records(UsePipes(enhancer), ENHANCER_KEYS.pipes)],
    ['EXCEPTION_FILTERS_METADATA', () => records(UseFilters(enhancer), ENHANCER_KEYS.filters)],
    ['METHOD_METADATA', () => requestMethodOf(decorated(Get()).method) === RequestMethod.GET],
    [
      'FILTER_CATCH_EXCEPTIONS',
      () => {
        const { type } = sampleTarget();
        Catch(Error)(type);
        return Reflect.getMetadata(FILTER_CATCH_EXCEPTIONS, type)?.[0] === Error;
      },
    ],
    [
      'ROUTE_ARGS_METADATA',
      () => {
        const { type } = sampleTarget();
        Query()(type.prototype, 'method', 0);
        return (
          `${RouteParamtypes.QUERY}:0` in Reflect.getMetadata(ROUTE_ARGS_METADATA, type, 'method')
        );
      },
    ],
  ];
}

function executionProbes(): Probe[] {
  const target = sampleTarget();
  const request = {};
  return [
    [
      'ExecutionContextHost',
      () => {
        const context = executionContext(target, [request]);
        return (
          context.getHandler() === target.method &&
          context.getClass() === target.type &&
          context.switchToHttp().getRequest() === request
        );
      },
    ],
    [
      'GuardsConsumer.tryActivate',
      async () => !(await activateGuards([{ canActivate: () => false }], target, [request])),
    ],
    [
      'InterceptorsConsumer.intercept',
      async () => (await runInterceptors([], target, [request], async () => request)) === request,
    ],
    ['REQUEST_CONTEXT_ID', () => typeof REQUEST_CONTEXT_ID === 'symbol'],
  ];
}

function containerProbes(modules: ModulesContainer, config: ApplicationConfig): Probe[] {
  const [module] = modules.values();
  const wrapper = (): object | undefined => wrappersIn(modules.values())[0];
  const globals = ['Guards', 'Interceptors', 'Pipes', 'Filters'].flatMap((kind) => [
    `getGlobal${kind}`,
    `getGlobalRequest${kind}`,
  ]);
  return [
    ...methodProbes('Injector', () => Injector.prototype, [
      'loadPerContext',
      'loadPrototype',
      'loadInjectable',
    ]),
    ...methodProbes('ApplicationConfig', () => config, globals),
    ...methodProbes('Module', () => module, ['addInjectable']),
    ...(['providers', 'controllers', 'injectables', 'middlewares', 'imports'] as const).map(
      (name): Probe => [`Module.${name}`, () => typeof module?.[name].values === 'function'],
    ),
    ...methodProbes('InstanceWrapper', wrapper, [
      'isDependencyTreeStatic',
      'isDependencyTreeDurable',
      'getCtorMetadata',
      'getPropertiesMetadata',
    ]),
    ['order of onModuleDestroy hooks', isDestroyedFirst],
  ];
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

function methodProbes(
  className: string,
  holder: () => object | undefined,
  names: readonly string[],
): Probe[] {
  return names.map((name) => [
    `${className}.${name}`,
    () => typeof Reflect.get(holder() ?? {}, name) === 'function',
  ]);
}

/** Each probe gets a class of its own, because decorators write to it. */
function sampleTarget(): Target {
  return { type: class Sample {}, method: () => {} };
}

function decorated(decorator: MethodDecorator): Target {
  const target = sampleTarget();
  decorator(target.type.prototype, 'method', { value: target.method });
  return target;
}
