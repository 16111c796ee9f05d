import { RequestMethod, type Type } from '@nestjs/common';
import type { ModulesContainer } from '@nestjs/core';
import { McpContext } from '../../core/call/context.js';
import { isHidden } from '../../core/catalog/argument-options.js';
import { TOOL_RULES } from '../../core/catalog/entry-options.js';
import { annotationsOf } from '../../core/catalog/tool-entry.js';
import { pick } from '../../core/protocol/json.js';
import { checkOptions } from '../../core/protocol/rules.js';
import { memoize } from '../../core/schema/memoize.js';
import { markedParameters } from '../../nest/decorators/parameter.decorator.js';
import type { BootReport } from '../../nest/discovery/boot-report.js';
import {
  type BoundEntry,
  type Candidate,
  CannotBeTool,
  type EntrySource,
  type Host,
  type Operation,
} from '../../nest/discovery/explorer.js';
import {
  lacksMetadata,
  requestMethodOf,
  ROUTE_ARGS_METADATA,
  ROUTE_EXTRAS,
  routeMethodsOf,
  RouteParamtypes,
} from '../../nest/internals/metadata.js';
import { controllersOf, loadRouter, pathsOn } from '../../nest/internals/router.js';
import { type AppMiddleware, normalized } from '../../nest/middleware/app-middleware.js';
import type { McpToolOptions } from '../../nest/options/module-options.js';
import type { AppRouter } from '../app-request/app-request.js';
import type { Enhancers } from '../providers/enhancers.service.js';
import type { Handler } from '../providers/nest-binding.js';
import { CONTEXT_HOST_PARAM, ownerOf } from '../providers/parameters.js';
import { bindHandler } from '../providers/provider-source.js';
import { Arguments } from './arguments.js';
import { documentedParameters, documentedPurpose, isExcluded } from './documentation.js';
import { RouteBinding } from './route-binding.js';
import { Route } from './route.js';

const nestRouterOf = memoize(({ modules, config }: Enhancers) => loadRouter(modules, config));

/** Call it before Nest registers the app's routes. */
export function prepareRoutes(modules: ModulesContainer): void {
  for (const type of [...modules.values()].flatMap(controllersOf)) {
    for (const name of routeMethodsOf(type)) declareContextParameters(type, name);
  }
}

/** Makes tools of routes. */
export class RouteTools implements EntrySource {
  constructor(private readonly router: AppRouter) {}

  takes(method: object): boolean {
    return requestMethodOf(method) !== undefined;
  }

  operationsOf({ type, module }: Host): Operation[] | undefined {
    if (!module.controllers.has(type)) return undefined;
    return routeMethodsOf(type).map((methodName) => {
      const method: Handler['method'] = Reflect.get(type.prototype, methodName);
      const path = [type, method].map((each) => pathsOn(each)[0]).join('/');
      const isReadOnly = requestMethodOf(method) === RequestMethod.GET;
      return { methodName, isReadOnly, path, isInternal: isExcluded({ type, method }) };
    });
  }

  /** Middleware runs only for a request to a route, so a controller's other entries would skip it. */
  async checkNoMiddleware({ type, module }: Host, middleware: AppMiddleware): Promise<void> {
    if (!module.controllers.has(type)) return;
    const mounted = middleware.routePaths;
    if (mounted.length === 0 && !middleware.controllers.has(type)) return;
    const nest = await nestRouterOf(this.router.app);
    const own = nest.routesOf(module, type).flatMap(({ paths }) => paths);
    const paths = own.length > 0 ? own : nest.addressOf(module, type).paths;
    const isCovered = (path: string): boolean => mounted.some((each) => covers(each, path));
    const covered = middleware.controllers.has(type) ? paths[0] : paths.find(isCovered);
    if (covered === undefined) return;
    throw new Error(
      `it has no route, so it would skip the middleware that its controller has on ${covered}. ` +
        'Give it a route, or move it to a provider and give it the guards that it needs.',
    );
  }

  async bind(candidate: Candidate, host: Host, report: BootReport): Promise<BoundEntry> {
    const { declaration, summary, methodName } = candidate;
    const { kind, options } = declaration;
    const { module, prototype, type } = host;
    const nest = await nestRouterOf(this.router.app);
    const declared = await bindHandler(candidate, host, this.router.app, true);
    const { handler } = declared;
    if (kind !== 'tool') {
      throw new Error(
        `a route can be a tool, but not a ${kind}. Use a method of its own, and give it the guards that stay behind with the route.`,
      );
    }
    // These options are read below. The catalogue checks the rest.
    checkOptions(pick({ ...options }, Object.keys(TOOL_RULES)), TOOL_RULES);
    checkCanBeTool(handler, host, options);
    const isOfController = summary !== undefined;
    // Beside a lone `@McpTool()`, a parameter with no decorator was probably meant for the input.
    const bare = handler.parameters.findIndex(
      (each) => each.kind === 'input' || (each.kind === 'unfilled' && !isOfController),
    );
    if (bare !== -1)
      throw new Error(
        `its parameter ${bare + 1} needs @Param(), @Query() or @Body(), as on any route.`,
      );
    const route = new Route(nest, nest.addressOf(module, type, handler.method));
    if (!options.input && lacksMetadata({ prototype, methodName }) && needsDto(handler)) {
      // Neither its tool nor its pipes would check anything, so even `@McpTools()` fails the boot.
      report.fail(`${type.name}.${methodName}`, 'the class of its DTO is unknown at run time.');
    }
    const args = new Arguments(declared, route, options);
    const fileParams = args.list.flatMap(({ name, isFile }) => {
      const given = options.args?.[name];
      return isFile && !isHidden(given) ? (Object(given).name ?? name) : [];
    });
    const line = `${route.verb} ${route.path}`;
    const tool = {
      ...options,
      description:
        options.description ??
        documentedPurpose(handler) ??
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
    report.warn('open', args.gaps);
    const binding = new RouteBinding(declared, this.router, route, args, tool, isOfController);
    return { declaration: { kind, options: tool }, binding };
  }
}

function checkCanBeTool({ type, method }: Handler, { module }: Host, tool: McpToolOptions): void {
  const has = (key: string): boolean => [method, type].some((at) => Reflect.hasMetadata(key, at));
  if (tool.task)
    throw new CannotBeTool('a task runs apart from the request that guards and middleware shaped');
  if (!module.controllers.has(type))
    throw new CannotBeTool(`${type.name} is not among the controllers of ${module.name}`);
  if (has(ROUTE_EXTRAS.render)) throw new CannotBeTool('it answers with a rendered page');
  if (has(ROUTE_EXTRAS.sse)) throw new CannotBeTool('it answers with a stream of events');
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

/**
 * Nest's router fills only the parameters that it knows. So a route's `McpContext` is declared to it
 * as one of `@HostParam()`, which no pipe sees and no client can set, and is undefined over REST.
 * A resolver names another of Nest's parameters.
 */
export function declareContextParameters(
  type: Type,
  methodName: string,
  paramtype: number = RouteParamtypes.HOST,
  data: PropertyKey = CONTEXT_HOST_PARAM,
): void {
  const owner = ownerOf(type.prototype, methodName);
  const types: unknown[] = Reflect.getOwnMetadata('design:paramtypes', owner, methodName) ?? [];
  const marked = markedParameters(owner, methodName);
  const recorded = { ...Reflect.getMetadata(ROUTE_ARGS_METADATA, type, methodName) };
  for (let index = 0; index < Math.max(types.length, marked.length); index++) {
    if (types[index] !== McpContext && marked[index]?.kind !== 'context') continue;
    if (Object.values<{ index: number }>(recorded).some((each) => each.index === index)) continue;
    recorded[`${paramtype}:${index}`] = { index, data, pipes: [] };
    Reflect.defineMetadata(ROUTE_ARGS_METADATA, recorded, type, methodName);
  }
}
