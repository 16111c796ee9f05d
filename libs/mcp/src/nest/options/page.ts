import type { IncomingMessage, ServerResponse } from 'node:http';
import type { Extension } from '../../core/server/extension.js';
import type { McpAuthOptions } from './auth-options.js';

/** What `mcpPage` gives, for the option `page`. */
export interface McpPage {
  readonly path: string | undefined;
  /** @internal */
  extension(defaultToolsets: readonly string[] | undefined): Extension;
  /** @internal Both paths have the global prefix. */
  route(
    path: string,
    endpoint: string,
    auth: McpAuthOptions | false | undefined,
  ): { serve(request: IncomingMessage, response: ServerResponse, path: string): boolean };
}
