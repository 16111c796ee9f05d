import type { Logger } from '@nestjs/common';
import {
  descriptionOf,
  type ToolEntry,
  undescribedArguments,
} from '../../core/catalog/tool-entry.js';
import type { Runtime } from '../../core/methods/runtime.js';
import type { McpModuleOptions } from '../options/module-options.js';

const STREAM_OPTIONS = ['onListen', 'onSubscribe', 'onLogLevelSet', 'logging'] as const;

/** Says what is served and where, and what an operator should know before going live. */
export function logBoot(
  logger: Logger,
  { catalog, endpoint, fallback }: Runtime,
  options: McpModuleOptions,
  path: string | undefined,
): void {
  const found = [
    count(catalog.tools.size, 'tool'),
    count(catalog.resources.size + catalog.templates.size, 'resource'),
    count(catalog.prompts.size, 'prompt'),
    ...catalog.extraKinds.flatMap(({ name, list }) =>
      list.size > 0 ? count(list.size, name) : [],
    ),
  ];
  logger.log(`Serving "${options.name}"${path ? ` at ${path}` : ''}: ${found.join(', ')}`);
  logUndescribed(logger, [...catalog.tools.values()]);
  const unusable = STREAM_OPTIONS.filter((name) => options.serverless && options[name]);
  if (path && unusable.length > 0) {
    logger.warn(`With "serverless" there is no stream for: "${unusable.join('", "')}".`);
  }
  if (path && options.auth) warnOfResource(logger, options.auth.resource, path);
  if (!path || process.env.NODE_ENV !== 'production') return;
  if (options.secret === undefined) {
    logger.warn(
      'No "secret" is set, so a restart ends every session and every call that awaits input.',
    );
  }
  if (options.auth === undefined && !endpoint.guarded && !fallback.guarded) {
    logger.warn(`${path} is open to anyone. Set "auth", or "auth: false" if that is on purpose.`);
  }
}

/** Warns only if a tool has no description at all, which some hosts refuse. */
function logUndescribed(logger: Logger, all: readonly ToolEntry[]): void {
  const tools = all.map(descriptionOf).filter((kind) => kind !== 'written');
  const args = all.flatMap(undescribedArguments);
  if (tools.length + args.length === 0) return;
  logger[tools.includes('missing') ? 'warn' : 'log'](
    `${count(tools.length, 'tool')} and ${count(args.length, 'argument')} have no description, so a ` +
      'model has to guess. To list them, run "npx nest-mcp-server describe dist/app.module.js".',
  );
}

/**
 * A host refuses to sign in unless its URL is `resource` or lies below it. Only an `http:` URL is
 * judged, since an `https:` one usually belongs to a proxy, which may map it to any path.
 */
function warnOfResource(logger: Logger, resource: string, path: string): void {
  const { protocol, origin, pathname } = new URL(resource);
  if (protocol !== 'http:' || path.includes('/:')) return;
  if (`${path}/`.startsWith(pathname.replace(/\/?$/, '/'))) return;
  logger.warn(
    `"auth.resource" is ${resource}, but the endpoint is at ${path}, so hosts will refuse to ` +
      `sign in. Unless a proxy maps one to the other, set it to ${origin}${path}.`,
  );
}

function count(number: number, noun: string): string {
  return `${number} ${noun}${number === 1 ? '' : 's'}`;
}
