import type { Entry } from '../../core/catalog/entry.js';
import type { ToolEntry } from '../../core/catalog/tool-entry.js';
import type { ViewAdjustment } from '../../core/catalog/view.js';
import { isObject } from '../../core/protocol/json.js';
import * as is from '../../core/protocol/rules.js';
import type { Extension } from '../../core/server/extension.js';
import { PATH_RULE } from '../../nest/options/option-rules.js';
import type { McpPage } from '../../nest/options/module-options.js';
import { isDefault, toolWarnings } from '../contract/document/warnings.js';
import { pageRoute } from './page-route.js';
import { type EntryNotes, NOTES_HEADER, NOTES_KEY } from './wire.js';

/** Options of `mcpPage`. */
export interface McpPageOptions {
  /** Under the global prefix. Default: the endpoint's path and `/docs`. */
  path?: string;
  /** The public OAuth client as which the page signs in. By default it registers itself. */
  clientId?: string;
}

/** For the option `page`: a page on which people read and try what the server offers them. */
export function mcpPage(options: McpPageOptions = {}): McpPage {
  is.withErrorPrefix('mcpPage', () =>
    is.checkOptions(options, { path: PATH_RULE, clientId: is.name }),
  );
  return {
    path: options.path,
    extension: notesExtension,
    route: (path, endpoint, auth) => pageRoute(path, endpoint, auth || undefined, options.clientId),
  };
}

const isTool = (entry: Entry): entry is ToolEntry => entry.kind === 'tool';

/** The notes travel in the endpoint's own lists, so a caller gets them only for what it can see. */
function notesExtension(defaultToolsets: readonly string[] | undefined): Extension {
  const withNotes: ViewAdjustment = {
    key: 'page',
    affects: () => true,
    describe(entry, description) {
      const { toolset } = entry.options;
      const notes: EntryNotes = {
        toolset,
        isDefault: isDefault(toolset, defaultToolsets),
        scopes: entry.scopes,
        warnings: isTool(entry) ? toolWarnings(entry) : [],
      };
      const meta = isObject(description._meta) ? description._meta : {};
      return { ...description, _meta: { ...meta, [NOTES_KEY]: notes } };
    },
  };
  return {
    adjustView: ({ exchange }) => (exchange.headers?.[NOTES_HEADER] ? withNotes : undefined),
  };
}
