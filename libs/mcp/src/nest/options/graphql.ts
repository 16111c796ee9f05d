/** What `graphqlTools()` of `nest-mcp-server/graphql` returns. */
export interface McpGraphql {
  /** Only the module uses these. */
  readonly internals: { readonly prepare: Function; readonly source: Function };
}
