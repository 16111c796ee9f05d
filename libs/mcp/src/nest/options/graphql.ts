/** What `graphqlTools()` of `nest-mcp-server/graphql` returns. */
export interface McpGraphql {
  /** Only the module uses these. */
  readonly internals: { readonly prepare: Function; readonly source: Function };
}

/** Set by that subpath. `serveStdio` must know if a router is needed before any option is made. */
export const GRAPHQL_TOOLS = { isImported: false };
