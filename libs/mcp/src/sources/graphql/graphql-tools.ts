import type { Type } from '@nestjs/common';
import type { ModulesContainer } from '@nestjs/core';
import { type McpEntryOptions, ENTRY_RULES } from '../../core/catalog/entry-options.js';
import * as is from '../../core/protocol/rules.js';
import { wrappersIn } from '../../nest/internals/container.js';
import { CONTEXT_PARAMTYPE, hookDrivers, rootFieldsOf } from '../../nest/internals/graphql.js';
import type { McpGraphql } from '../../nest/options/module-options.js';
import { declareContextParameters } from '../routes/context-parameter.js';
import { GraphqlSource } from './graphql-source.js';
import { DRIVER_HOOKS, MCP_CONTEXT } from './operation-binding.js';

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

/** Lets resolvers be tools, for the option `graphql`. A call executes an operation in the app. */
export function graphqlTools(options: GraphqlToolsOptions = {}): McpGraphql {
  is.withErrorPrefix('graphqlTools', () => is.checkOptions(options, RULES));
  const made = { options, internals: { prepare, source } };
  return made;
}

function prepare(modules: ModulesContainer): void {
  hookDrivers(modules, DRIVER_HOOKS);
  for (const { instance } of wrappersIn(modules.values())) {
    const type: Type | undefined = Object(instance).constructor;
    if (!type?.prototype) continue;
    for (const { methodName } of rootFieldsOf(type)) {
      declareContextParameters(type, methodName, CONTEXT_PARAMTYPE, MCP_CONTEXT);
    }
  }
}

function source(...args: ConstructorParameters<typeof GraphqlSource>): GraphqlSource {
  return new GraphqlSource(...args);
}
