import type { Type } from '@nestjs/common';
import type { ModulesContainer } from '@nestjs/core';
import { assertSchema, type GraphQLSchema, isAbstractType } from 'graphql';
import { annotationsOf } from '../../core/catalog/tool-entry.js';
import type { BootReport } from '../../nest/discovery/boot-report.js';
import type {
  BoundEntry,
  Candidate,
  EntrySource,
  Host,
  Operation,
  SourcedEntry,
} from '../../nest/discovery/source.js';
import { snakeCase, toolName } from '../../nest/discovery/tool-names.js';
import { hostRef, wrappersIn } from '../../nest/internals/container.js';
import {
  type GraphqlEndpoint,
  graphqlEndpoints,
  isResolver,
  rootFieldOf,
  rootFieldsOf,
} from '../../nest/internals/graphql.js';
import type { McpToolOptions } from '../../nest/options/entry-options.js';
import type { AppAccess } from '../app-request/request-invocation.js';
import type { Enhancers } from '../providers/enhancers.service.js';
import { NestBinding } from '../providers/nest-binding.js';
import type { GraphqlToolsOptions } from './graphql-tools.js';
import { type BoundOperation, OperationBinding } from './operation-binding.js';
import {
  descriptionOf,
  operationFor,
  operationsIn,
  type ToolOperation,
  Unsupported,
  validated,
} from './operations.js';
import { fieldChoiceOf, inputSchemaOf, outputSchemaOf } from './schemas.js';

/** One `graphqlTools()`, with an endpoint that it names. */
interface Endpoint extends GraphqlEndpoint {
  readonly options: GraphqlToolsOptions;
  readonly schema: GraphQLSchema;
  /** The types that `errorTypes` names, with their members. */
  readonly errorTypes: ReadonlySet<string>;
  /** Who resolves each root field, by a key such as `query books`. */
  readonly resolvers: ReadonlyMap<string, { type: Type; methodName: string }>;
}

/** Makes tools of resolvers, and of the documents in `operations`. */
export class GraphqlSource implements EntrySource {
  readonly #endpoints: Endpoint[];

  constructor(
    all: readonly { options: GraphqlToolsOptions }[],
    private readonly modules: ModulesContainer,
    private readonly enhancers: Enhancers,
    private readonly app: AppAccess,
  ) {
    const found = graphqlEndpoints(modules);
    this.#endpoints = all.flatMap(({ options }) => endpointsFor(options, found));
  }

  takes(method: object): boolean {
    return isResolver(method);
  }

  operationsOf({ type }: Host): Operation[] | undefined {
    const fields = rootFieldsOf(type);
    if (fields.length === 0) return undefined;
    return fields.map(({ methodName, name, operation }) => ({
      methodName,
      path: name,
      isReadOnly: operation === 'query',
    }));
  }

  async bind({ declaration, methodName, summary }: Candidate, host: Host): Promise<BoundEntry> {
    const root = rootFieldOf(host.type, methodName);
    if (!root || declaration.kind !== 'tool') {
      throw new Error('of resolvers, only a query or a mutation can be an entry, and only a tool.');
    }
    const declared: McpToolOptions & { name: string } = declaration.options;
    const { select, fields, ...options } = declared;
    const refused = (['input', 'output', 'task'] as const).find((name) => options[name]);
    if (refused) {
      throw new Error(
        `a resolver's tool takes no "${refused}". Its call is an operation, ` +
          'whose schemas you shape with "args" and "select".',
      );
    }
    const endpoint = this.#endpointOf(host.type);
    const operation = operationFor(endpoint.schema, root, select);
    const choice = fields ? fieldChoiceOf(operation) : undefined;
    // Under `@McpTools()` the option is for those of its tools that can have it.
    if (fields && !choice && summary === undefined) {
      throw new Error('"fields" needs a result with fields, and no argument of that name.');
    }
    const description = options.description ?? descriptionOf(operation) ?? summary;
    return this.#tool({ ...options, description }, operation, endpoint, choice);
  }

  async declare(report: BootReport): Promise<SourcedEntry[]> {
    const entries: SourcedEntry[] = [];
    for (const endpoint of this.#endpoints) {
      const { operations = [], scopes, toolset } = endpoint.options;
      for (const [name, document] of operationsIn(operations, report)) {
        const declaredAt = `The operation ${name}`;
        try {
          const operation = validated(endpoint.schema, document);
          const description = descriptionOf(operation) ?? snakeCase(name).replaceAll('_', ' ');
          const options = { name: toolName('', name), description, scopes, toolset };
          entries.push({ ...(await this.#tool(options, operation, endpoint)), declaredAt });
        } catch (error) {
          if (error instanceof Unsupported)
            report.warn('operations', [`${name}: ${error.message}`]);
          else report.fail(declaredAt, error);
        }
      }
    }
    return entries;
  }

  async #tool(
    options: McpToolOptions & { name: string },
    operation: ToolOperation,
    { path, errorTypes, resolvers }: Endpoint,
    choice?: BoundOperation['choice'],
  ): Promise<BoundEntry> {
    const kind = operation.definition.operation;
    const served = operation.rootFields.map(({ name }) => resolvers.get(`${kind} ${name}`));
    const [only] = served.length === 1 ? served : [];
    const hasResolvers = served.length > 0 && served.every(Boolean);
    const bound = { app: this.app, path, operation, errorTypes, choice, hasResolvers };
    const tool = {
      ...options,
      input: inputSchemaOf(operation, choice),
      output: outputSchemaOf(operation, choice),
      annotations: annotationsOf(kind === 'query', options.annotations),
    };
    return {
      declaration: { kind: 'tool', options: tool },
      binding: new OperationBinding(only && (await this.#guardsOf(only)), bound),
    };
  }

  async #guardsOf(resolver: { type: Type; methodName: string }): Promise<NestBinding | undefined> {
    const { enhancers } = this;
    const { type, methodName } = resolver;
    const wrapper = wrappersIn(this.modules.values()).find(
      ({ instance }) => Object(instance).constructor === type,
    );
    if (!wrapper?.host) return undefined;
    const method = type.prototype[methodName];
    const pipeline = enhancers.forRoute(await enhancers.declaredOn([type, method], wrapper.host));
    const handler = { type, method, methodName, host: hostRef(wrapper), parameters: [] };
    return new NestBinding(handler, pipeline, enhancers);
  }

  #endpointOf(type: Type): Endpoint {
    const serving = this.#endpoints.filter(({ providers }) => providers.includes(type));
    const paths = [...new Set(serving.map(({ path }) => path))];
    if (serving[0] && paths.length === 1) return serving[0];
    throw new Error(
      paths.length === 0
        ? 'no endpoint that "graphql" names serves this resolver.'
        : `it is served at ${paths.join(' and ')}. Choose one with graphqlTools({ path }).`,
    );
  }
}

function endpointsFor(options: GraphqlToolsOptions, all: GraphqlEndpoint[]): Endpoint[] {
  if (all.length === 0) throw new Error('graphqlTools: the app imports no GraphQLModule.');
  const wanted = options.path?.replace(/^\/?/, '/');
  const named = all.filter(({ path }) => wanted === undefined || path === wanted);
  if (named.length === 0 || (named.length > 1 && (options.operations || options.errorTypes))) {
    const paths = all.map(({ path }) => path).join(', ');
    throw new Error(`graphqlTools: give "path" as one of the app's endpoints: ${paths}.`);
  }
  return named.map((endpoint) => {
    const schema = assertSchema(endpoint.schema);
    const errorTypes = (options.errorTypes ?? []).flatMap((name) => {
      const type = schema.getType(name);
      if (!type) throw new Error(`graphqlTools: "errorTypes" names ${name}, which is no type.`);
      return [name, ...(isAbstractType(type) ? schema.getPossibleTypes(type).map(String) : [])];
    });
    const resolvers = endpoint.providers.flatMap((type) =>
      rootFieldsOf(type).map(
        ({ operation, name, methodName }) =>
          [`${operation} ${name}`, { type, methodName }] as const,
      ),
    );
    return {
      ...endpoint,
      options,
      schema,
      errorTypes: new Set(errorTypes),
      resolvers: new Map(resolvers),
    };
  });
}
