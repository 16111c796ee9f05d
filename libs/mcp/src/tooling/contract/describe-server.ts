import type { DynamicModule, INestApplicationContext, Type } from '@nestjs/common';
import * as is from '../../core/protocol/rules.js';
import { contractOf } from './document/contract-of.js';
import type { McpContract } from './document/contract.js';
import { findServer } from './find-server.js';

/** Options of `describeServer`. */
export interface McpDescribeOptions {
  /** The server to describe, in an app that has several. */
  id?: string;
}

/**
 * Gives the contract of an app's server. Of a module it builds only the providers that a
 * `forRootAsync` factory injects. An app is initialized, unless it was made with `preview: true`.
 */
export async function describeServer(
  source: Type | DynamicModule | INestApplicationContext,
  options: McpDescribeOptions = {},
): Promise<McpContract> {
  is.withErrorPrefix('describeServer', () => is.checkOptions(options, { id: is.name }));
  const found = await findServer(source, options.id);
  return contractOf(found.catalog, found.options);
}
