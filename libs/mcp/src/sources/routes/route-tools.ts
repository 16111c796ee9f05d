import { RequestMethod, type Type } from '@nestjs/common';
import type { AbstractHttpAdapter, ApplicationConfig, ModulesContainer } from '@nestjs/core';
import { isHidden } from '../../core/catalog/argument-options.js';
import { TOOL_RULES } from '../../core/catalog/entry-options.js';
import { annotationsOf } from '../../core/catalog/tool-entry.js';
import { pick } from '../../core/protocol/json.js';
import { checkOptions } from '../../core/protocol/rules.js';
import { declarationsOf } from '../../nest/decorators/entry.decorator.js';
import { exposesRoutes } from '../../nest/decorators/tools.decorator.js';
import type { BootReport } from '../../nest/discovery/boot-report.js';
import {
  lacksMetadata,
  PATH_METADATA,
  requestMethodOf,
  routeMethodsOf,
} from '../../nest/internals/metadata.js';
import { checkNothingLost } from '../../nest/decorators/method-history.js';
import {
  type BoundEntry,
  type Candidate,
  CannotBeTool,
  type EntrySource,
  type Host,
  type Operation,
} from '../../nest/discovery/source.js';
import type { Module } from '../../nest/internals/container.js';
import { loadRouter } from '../../nest/internals/router.js';
import { type AppMiddleware, normalized } from '../../nest/middleware/app-middleware.js';
import type { McpToolOptions } from '../../nest/options/entry-options.js';
import { AppRouter } from '../app-request/app-router.js';
import type { AppAccess } from '../app-request/request-invocation.js';
import type { Enhancers } from '../providers/enhancers.service.js';
import { type Handler, NestBinding } from '../providers/nest-binding.js';
import { handlerOf } from '../providers/provider-source.js';
import { argumentsOf } from './arguments.js';
import { declareContextParameters } from './context-parameter.js';
import {
  documentedParameters,
  documentedPurpose,
  documentedResponseHeaders,
  isExcluded,
} from './documentation.js';
import { RouteBinding } from './route-binding.js';
import { AppRoutes, controllersOf } from './route.js';

/** Stands for a route of a controller that has none. */
const AT_CONTROLLER = (): void => {};
Reflect.defineMetadata(PATH_METADATA, '/', AT_CONTROLLER);

/** Makes tools of routes. */
export class RouteTools {
  #routes: Promise<AppRoutes> | undefined;
  #adapter: AbstractHttpAdapter | undefined;

  constructor(
    private readonly modules: ModulesContainer,
    private readonly config: ApplicationConfig,
    private readonly enhancers: Enhancers,
  ) {}

  /** Call it before Nest registers the app's routes. */
  prepare(adapter: AbstractHttpAdapter): void {
    this.#adapter = adapter;
    const exposing = [...this.modules.values()]
      .flatMap(controllersOf)
      .filter((type) => exposesRoutes(type) || declarationsOf(type.prototype).length > 0);
    if (exposing.length === 0) return;
    for (const type of exposing) {
      for (const name of routeMethodsOf(type)) declareContextParameters(type, name);
    }
    AppRouter.prepare(adapter);
  }

  source(app: AppAccess): EntrySource {
    return {
      takes: (method) => requestMethodOf(method) !== undefined,
      operationsOf: ({ type, module }) =>
        module.controllers.has(type)
          ? routeMethodsOf(type).map((methodName) => operationOf(type, methodName))
          : undefined,
      bind: (candidate, host, report) => this.#bind(candidate, host, report, app),
    };
  }

  /** Middleware runs only for a request to a route, so a controller's other entries would skip it. */
  async checkNoMiddleware(
    { type, module }: Host,
    middleware: AppMiddleware | undefined,
  ): Promise<void> {
    if (!middleware || !module.controllers.has(type)) return;
    const mounted = middleware.routePaths;
    if (mounted.length === 0 && !middleware.controllers.has(type)) return;
    const routes = await this.#loadRoutes();
    const own = routes.addressesOf(type, module).map(({ path }) => path);
    const paths =
      own.length > 0 ? own : routes.router.addressOf({ type, method: AT_CONTROLLER }, module).paths;
    const isCovered = (path: string): boolean => mounted.some((each) => covers(each, path));
    const covered = middleware.controllers.has(type) ? paths[0] : paths.find(isCovered);
    if (covered === undefined) return;
    throw new Error(
      `it has no route, so it would skip the middleware that its controller has on ${covered}. ` +
        'Give it a route, or move it to a provider and give it the guards that it needs.',
    );
  }

  #loadRoutes(): Promise<AppRoutes> {
    const { modules, config } = this;
    return (this.#routes ??= loadRouter(modules, config).then(
      (router) => new AppRoutes(router, modules, config, this.#adapter),
    ));
  }

  async #bind(
    candidate: Candidate,
    host: Host,
    report: BootReport,
    app: AppAccess,
  ): Promise<BoundEntry> {
    const { declaration, summary, methodName } = candidate;
    const { kind, options } = declaration;
    const { module, prototype } = host;
    const routes = await this.#loadRoutes();
    const { handler, own } = await handlerOf(candidate, host, this.enhancers, true);
    checkNothingLost(Reflect.get(prototype, methodName), handler.method);
    if (kind !== 'tool') {
      throw new Error(
        `a route can be a tool, but not a ${kind}. Use a method of its own, and give it the guards that stay behind with the route.`,
      );
    }
    // These options are read below. The catalogue checks the rest.
    checkOptions(pick({ ...options }, Object.keys(TOOL_RULES)), TOOL_RULES);
    const { task }: McpToolOptions = options;
    if (task) {
      throw new CannotBeTool(
        'a task runs apart from the request that its guards and middleware shaped',
      );
    }
    const isOfController = summary !== undefined;
    checkHandler(handler, module, isOfController);
    const route = routes.routeOf(handler, module);
    if (!options.input && lacksMetadata({ prototype, methodName }) && needsDto(handler)) {
      // Neither its tool nor its pipes would check anything, so even `@McpTools()` fails the boot.
      report.fail(
        `${host.type.name}.${methodName}`,
        'the class of its DTO is unknown at run time.',
      );
    }
    const pipeline = this.enhancers.forRoute(own);
    const args = argumentsOf(handler, route, options, pipeline.pipes);
    const fileParams = args.list.flatMap(({ name, isFile }) => {
      const given = options.args?.[name];
      return isFile && !isHidden(given) ? (Object(given).name ?? name) : [];
    });
    const line = `${route.verb} ${route.path}`;
    const tool = {
      ...options,
      description:
        options.description ??
        documentedPurpose(handler, methodName) ??
        (isOfController ? `${summary} (${line})` : line),
      input: args.input,
      args: args.options,
      meta:
        fileParams.length > 0 ? { 'openai/fileParams': fileParams, ...options.meta } : options.meta,
      annotations: annotationsOf(
        ['GET', 'HEAD'].includes(route.verb),
        options.annotations,
        ['PUT', 'DELETE'].includes(route.verb),
      ),
    };
    const rules = {
      maxBytes: app.maxBytes,
      hasOutput: options.output !== undefined,
      isWrite: !tool.annotations.readOnlyHint,
      confirmsEmpty: isOfController,
      headers: documentedResponseHeaders(handler),
    };
    report.warn('open', args.gaps);
    const declared = new NestBinding(handler, pipeline, this.enhancers);
    const binding = new RouteBinding(declared, app, route, args, rules);
    return { declaration: { kind, options: tool }, binding };
  }
}

function operationOf(type: Type, methodName: string): Operation {
  const method: Handler['method'] = Reflect.get(type.prototype, methodName);
  const paths = [type, method].map((each) => [Reflect.getMetadata(PATH_METADATA, each)].flat()[0]);
  return {
    methodName,
    isReadOnly: requestMethodOf(method) === RequestMethod.GET,
    path: paths.join('/'),
    isInternal: isExcluded({ type, method }),
  };
}

/**
 * Beside a lone `@McpTool()`, a parameter with no decorator was probably meant for the input. Under
 * `@McpTools()` the route is taken as it is.
 */
function checkHandler(
  { type, parameters }: Handler,
  module: Module,
  isOfController: boolean,
): void {
  if (!module.controllers.has(type)) {
    throw new CannotBeTool(`${type.name} is not among the controllers of ${module.name}`);
  }
  const bare = parameters.findIndex(
    ({ kind }) => kind === 'input' || (kind === 'unfilled' && !isOfController),
  );
  if (bare !== -1) {
    throw new Error(
      `its parameter ${bare + 1} needs @Param(), @Query() or @Body(), as on any route.`,
    );
  }
}

/** Whether a route takes its body or query whole, and nothing else says what that holds. */
function needsDto(handler: Handler): boolean {
  return handler.parameters.some(({ metadata: { type, data, schema } = {} }) => {
    const isWhole = (type === 'body' || type === 'query') && !data && !schema;
    return isWhole && documentedParameters(handler, type).length === 0;
  });
}

/** Whether middleware on `mounted`, as `AppMiddleware` gives it, stands before a route's path. */
function covers(mounted: string, path: string): boolean {
  const [wanted, segments] = [mounted.split('/'), normalized(path).split('/')];
  const isPrefix = wanted.at(-1) === '*' && Boolean(wanted.pop());
  if (isPrefix ? segments.length < wanted.length : segments.length !== wanted.length) return false;
  return wanted.every((each, at) => each.startsWith(':') || each === segments[at]);
}
