import type { ModulesContainer } from '@nestjs/core';
import { assertSchema, type GraphQLSchema, isAbstractType } from 'graphql';
import { type McpEntryOptions, ENTRY_RULES } from '../../core/catalog/entry-options.js';
import { annotationsOf } from '../../core/catalog/tool-entry.js';
import * as is from '../../core/protocol/rules.js';
import type { BootReport } from '../../nest/discovery/boot-report.js';
import {
  type BoundEntry,
  type Candidate,
  type EntrySource,
  type Host,
  hostsIn,
  type Operation,
  type SourcedEntry,
} from '../../nest/discovery/explorer.js';
import { snakeCase, toolName } from '../../nest/discovery/tool-names.js';
import {
  CONTEXT_PARAMTYPE,
  type GraphqlEndpoint,
  graphqlEndpoints,
  hookDrivers,
  isResolver,
  type RootField,
  rootFieldsOf,
} from '../../nest/internals/graphql.js';
import type { McpGraphql, McpToolOptions } from '../../nest/options/module-options.js';
import type { AppRouter } from '../app-request/app-request.js';
import { bindHandler } from '../providers/provider-source.js';
import { declareContextParameters } from '../routes/route-tools.js';
import { contextFor, MCP_CONTEXT, OperationBinding } from './operation-binding.js';
import {
  operationFor,
  operationsIn,
  type ToolOperation,
  Unsupported,
  validated,
} from './operations.js';
import { fieldChoiceOf, inputSchemaOf, outputSchemaOf } from './schemas.js';

/** Options of `graphqlTools`. `scopes` and `toolset` hold for each of `operations`. */
export interface GraphqlToolsOptions extends Pick<McpEntryOptions, 'scopes' | 'toolset'> {
  /** The endpoint's whole path, if the app has several. */
  path?: string;
  /** Documents, as text or parsed. Each named query and mutation in them becomes a tool. */
  operations?: readonly (string | { readonly definitions: readonly unknown[] })[];
  /** Types and interfaces, such as `ErrorResult`. A result of such a type is a failure. */
  errorTypes?: readonly string[];
}

const RULES: is.OptionRules<GraphqlToolsOptions> = {
  path: is.name,
  operations: is.listOf(
    is.rule(
      'a GraphQL document, as text or parsed',
      (value) => is.name.test(value) || Array.isArray(Object(value).definitions),
    ),
  ),
  errorTypes: is.listOf(is.name),
  scopes: ENTRY_RULES.scopes,
  toolset: ENTRY_RULES.toolset,
};

/** What one `graphqlTools()` was given. */
type Given = { readonly options: GraphqlToolsOptions };

/** Lets resolvers be tools, for the option `graphql`. A call executes an operation in the app. */
export function graphqlTools(options: GraphqlToolsOptions = {}): McpGraphql {
  is.withErrorPrefix('graphqlTools', () => is.checkOptions(options, RULES));
  const source = (all: Given[], router: AppRouter): EntrySource => new GraphqlSource(all, router);
  const made = { options, internals: { prepare, source } };
  return made;
}

function prepare(modules: ModulesContainer): void {
  hookDrivers(modules, contextFor);
  for (const { host, methodName } of resolversIn(modules))
    declareContextParameters(host.type, methodName, CONTEXT_PARAMTYPE, MCP_CONTEXT);
}

type NamedTool = McpToolOptions & { name: string };
type Resolver = RootField & { readonly host: Host };

function resolversIn(modules: ModulesContainer): Resolver[] {
  const hosts = hostsIn(modules.values());
  return hosts.flatMap((host) => rootFieldsOf(host.type).map((root) => ({ ...root, host })));
}

/** One `graphqlTools()`, with an endpoint that it names. */
interface Endpoint extends Given, GraphqlEndpoint {
  readonly resolvers: readonly Resolver[];
  readonly schema: GraphQLSchema;
  /** The types that `errorTypes` names, with their members. */
  readonly errorTypes: ReadonlySet<string>;
}

/** Makes tools of resolvers, and of the documents in `operations`. */
class GraphqlSource implements EntrySource {
  readonly #endpoints: Endpoint[];

  constructor(
    all: readonly Given[],
    private readonly router: AppRouter,
  ) {
    this.#endpoints = all.flatMap(({ options }) => endpointsFor(options, router.app.modules));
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
    const root = rootFieldsOf(host.type).find((each) => each.methodName === methodName);
    if (!root || declaration.kind !== 'tool') {
      throw new Error('of resolvers, only a query or a mutation can be an entry, and only a tool.');
    }
    const declared: NamedTool = declaration.options;
    const { select, fields, ...options } = declared;
    const refused = (['input', 'output', 'task'] as const).find((name) => options[name]);
    if (refused) {
      throw new Error(
        `a resolver's tool takes no "${refused}". Its call is an operation, ` +
          'whose schemas you shape with "args" and "select".',
      );
    }
    const endpoint = this.#endpointOf(host);
    const operation = operationFor(endpoint.schema, root, select);
    const choice = fields ? fieldChoiceOf(operation) : undefined;
    // Under `@McpTools()` the option is for those of its tools that can have it.
    if (fields && !choice && summary === undefined) {
      throw new Error('"fields" needs a result with fields, and no argument of that name.');
    }
    const description = options.description ?? operation.description ?? summary;
    return this.#tool({ ...options, description }, { ...operation, choice }, endpoint);
  }

  async declare(report: BootReport): Promise<SourcedEntry[]> {
    const entries: SourcedEntry[] = [];
    for (const endpoint of this.#endpoints) {
      const { operations = [], scopes, toolset } = endpoint.options;
      for (const [name, document] of operationsIn(operations, report)) {
        const declaredAt = `The operation ${name}`;
        try {
          const operation = validated(endpoint.schema, document);
          const description = operation.description ?? snakeCase(name).replaceAll('_', ' ');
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
    options: NamedTool,
    operation: ToolOperation,
    endpoint: Endpoint,
  ): Promise<BoundEntry> {
    const kind = operation.definition.operation;
    const tool = {
      ...options,
      input: inputSchemaOf(operation),
      output: outputSchemaOf(operation),
      annotations: annotationsOf(kind === 'query', options.annotations),
    };
    const served = operation.rootFields.map(({ name }) =>
      endpoint.resolvers.findLast((each) => each.operation === kind && each.name === name),
    );
    const [only] = served.length === 1 ? served : [];
    const declared = only && (await bindHandler(only, only.host, this.router.app, true));
    const hasResolvers = served.length > 0 && served.every(Boolean);
    const binding = new OperationBinding(declared, this.router, endpoint, operation, hasResolvers);
    return { declaration: { kind: 'tool', options: tool }, binding };
  }

  #endpointOf({ type }: Host): Endpoint {
    const serving = this.#endpoints.filter((each) => each.providers.includes(type));
    const paths = [...new Set(serving.map(({ path }) => path))];
    if (serving[0] && paths.length === 1) return serving[0];
    throw new Error(
      paths.length === 0
        ? 'no endpoint that "graphql" names serves this resolver.'
        : `it is served at ${paths.join(' and ')}. Choose one with graphqlTools({ path }).`,
    );
  }
}

function endpointsFor(options: GraphqlToolsOptions, modules: ModulesContainer): Endpoint[] {
  const all = graphqlEndpoints(modules);
  if (all.length === 0) throw new Error('graphqlTools: the app imports no GraphQLModule.');
  const wanted = options.path?.replace(/^\/?/, '/');
  const named = all.filter(({ path }) => wanted === undefined || path === wanted);
  if (named.length === 0 || (named.length > 1 && (options.operations || options.errorTypes))) {
    const paths = all.map(({ path }) => path).join(', ');
    throw new Error(`graphqlTools: give "path" as one of the app's endpoints: ${paths}.`);
  }
  const declared = resolversIn(modules);
  return named.map((endpoint) => {
    const schema = assertSchema(endpoint.schema);
    const errorTypes = (options.errorTypes ?? []).flatMap((name) => {
      const type = schema.getType(name);
      if (!type) throw new Error(`graphqlTools: "errorTypes" names ${name}, which is no type.`);
      return [name, ...(isAbstractType(type) ? schema.getPossibleTypes(type).map(String) : [])];
    });
    const resolvers = declared.filter(({ host }) => endpoint.providers.includes(host.type));
    return { ...endpoint, options, schema, resolvers, errorTypes: new Set(errorTypes) };
  });
}
