import { McpServer } from './mcp-server.js';

export const MCP_OPTIONS = Symbol.for('nest-mcp-server:options');
export const MCP_ID = Symbol.for('nest-mcp-server:id');
/** Gives a server's `Owner`, also to another copy of this library. */
export const MCP_HOST = Symbol.for('nest-mcp-server:host');
/** Provided by `serveStdio`. */
export const MCP_STDIO = Symbol.for('nest-mcp-server:stdio');

/** The injection token of the server with this `id`, for `app.get()` or a factory's `inject`. */
export function getMcpServerToken(id?: string): string | typeof McpServer {
  return id === undefined ? McpServer : `McpServer:${id}`;
}
