import type { Catalog } from '../../core/catalog/catalog.js';
import type { McpEntryOptions } from '../../core/catalog/entry-options.js';
import type { Entry, ResourceEntry } from '../../core/catalog/entry.js';
import type { ToolEntry } from '../../core/catalog/tool-entry.js';
import type { ViewAdjustment } from '../../core/catalog/view.js';
import { type Capability, supports } from '../../core/protocol/client.js';
import type { Extension } from '../../core/server/extension.js';
import {
  isUiUri,
  type McpToolUiOptions,
  type McpUiOptions,
  RESOURCE_UI_RULE,
  TOOL_UI_RULE,
} from './ui-options.js';

const MIME_TYPE = 'text/html;profile=mcp-app';

const UI: Capability = {
  name: 'the UI extension',
  declared: { extensions: { 'io.modelcontextprotocol/ui': { mimeTypes: [MIME_TYPE] } } },
};

/** A host that shows interfaces is told which one each tool has. Older hosts read the flat key. */
const WITH_UI: ViewAdjustment = {
  key: 'ui',
  affects: uiOf,
  describe(tool, description) {
    const { uri, ...rest } = uiOf(tool) ?? {};
    const ui = { ui: { resourceUri: uri, ...rest }, 'ui/resourceUri': uri };
    return { ...description, _meta: { ...Object(description._meta), ...ui } };
  },
};

/** Any other host would hand a tool that is meant for an interface to its model. */
const WITHOUT_UI: ViewAdjustment = {
  key: 'no ui',
  affects: uiOf,
  shows: (tool) => uiOf(tool)?.visibility?.includes('model') ?? true,
};

/** MCP Apps: `ui://` resources that a host shows as the interface of a tool. */
export function appsExtension({ catalog }: { catalog: Catalog }): Extension {
  return {
    capabilities: () => (hasInterfaces(catalog) ? UI.declared : undefined),
    sessionCapability: { bit: 6, capability: UI },
    toolOptions: { rules: { ui: TOOL_UI_RULE }, adapt: checkTool },
    resourceOptions: { rules: { ui: RESOURCE_UI_RULE }, adapt: withUiSettings },
    adjustView: (call) => (supports(call.negotiated.client, UI) ? WITH_UI : WITHOUT_UI),
    checkCatalog: () => checkInterfaces(catalog),
  };
}

/** A provider's tools may name any of the server's interfaces. */
function hasInterfaces({ tools, resources, providers }: Catalog): boolean {
  return tools.has(uiOf) || (providers.length > 0 && resources.has(isInterface));
}

function isInterface({ label }: Entry): boolean {
  return isUiUri(label);
}

function uiOf({ kind, options }: Entry): McpToolUiOptions | undefined {
  if (kind !== 'tool') return undefined;
  const { ui }: McpEntryOptions & { ui?: string | McpToolUiOptions } = options;
  return typeof ui === 'string' ? { uri: ui } : ui;
}

/** A `ui` that is not JSON fails here, at boot, and not in a list. */
function checkTool(tool: ToolEntry): ToolEntry {
  JSON.stringify(uiOf(tool));
  return tool;
}

/** A host takes an interface's security settings from the `_meta` of what it reads. */
function withUiSettings(resource: ResourceEntry): ResourceEntry {
  const { ui }: McpEntryOptions & { ui?: McpUiOptions } = resource.options;
  if (!isUiUri(resource.label)) {
    if (ui) throw new Error('"ui" is for a resource whose URI starts with ui://.');
    return resource;
  }
  const mimeType = resource.mimeType ?? MIME_TYPE;
  return {
    ...resource,
    mimeType,
    contentsMeta: ui && { ui },
    describe(wrapsOutput) {
      const description = resource.describe(wrapsOutput);
      const _meta = ui ? { ...Object(description._meta), ui } : description._meta;
      return { ...description, mimeType, _meta };
    },
  };
}

function checkInterfaces(catalog: Catalog): void {
  for (const tool of catalog.tools.where(uiOf)) {
    const uri = uiOf(tool)?.uri;
    if (!uri || catalog.findResource(uri, () => true)) continue;
    throw new Error(
      `${tool.declaredAt}: "ui" names ${uri}, which no resource serves. Add one for it.`,
    );
  }
}
