import type { Catalog } from '../../core/catalog/catalog.js';
import type { McpEntryOptions } from '../../core/catalog/entry-options.js';
import { type Entry, redescribed, type ResourceEntry } from '../../core/catalog/entry.js';
import type { ToolEntry } from '../../core/catalog/tool-entry.js';
import type { ViewAdjustment } from '../../core/catalog/view.js';
import { type Capability, supports } from '../../core/protocol/client.js';
import { isObject } from '../../core/protocol/json.js';
import * as is from '../../core/protocol/rules.js';
import type { Extension } from '../../core/server/extension.js';

/** How a tool relates to interfaces. */
export interface McpToolUiOptions {
  /** A tool that only an interface calls needs none. */
  uri?: string;
  /** Default: both. */
  visibility?: readonly ('model' | 'app')[];
  /** Where the host may offer the interface without a model's call, such as `{ type: 'global' }`. */
  entrypoints?: readonly { type: string }[];
}

/** What the host lets a `ui://` resource do. By default it can reach nothing. */
export interface McpUiOptions {
  csp?: {
    connectDomains?: readonly string[];
    resourceDomains?: readonly string[];
    frameDomains?: readonly string[];
    baseUriDomains?: readonly string[];
  };
  permissions?: Partial<Record<'camera' | 'microphone' | 'geolocation' | 'clipboardWrite', object>>;
  domain?: string;
  prefersBorder?: boolean;
  availableDisplayModes?: readonly DisplayMode[];
  preferredDisplayMode?: DisplayMode;
}

type DisplayMode = 'inline' | 'fullscreen' | 'pip';

const SCHEME = 'ui://';
const uiUri = is.rule('a ui:// URI', (uri) => typeof uri === 'string' && uri.startsWith(SCHEME));
const domains = is.listOf(is.name);
const displayMode = is.oneOf('inline', 'fullscreen', 'pip');

const TOOL_UI_RULE = is.either(
  uiUri,
  is.shape<McpToolUiOptions>({
    uri: uiUri,
    visibility: is.listOf(is.oneOf('model', 'app')),
    entrypoints: is.listOf(
      is.rule('an object with a "type"', (value) => isObject(value) && is.name.test(value.type)),
    ),
  }),
);

const RESOURCE_UI_RULE = is.shape<McpUiOptions>({
  csp: is.shape<NonNullable<McpUiOptions['csp']>>({
    connectDomains: domains,
    resourceDomains: domains,
    frameDomains: domains,
    baseUriDomains: domains,
  }),
  permissions: is.shape<NonNullable<McpUiOptions['permissions']>>({
    camera: is.object,
    microphone: is.object,
    geolocation: is.object,
    clipboardWrite: is.object,
  }),
  domain: is.name,
  prefersBorder: is.flag,
  availableDisplayModes: is.listOf(displayMode),
  preferredDisplayMode: displayMode,
});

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
  return label.startsWith(SCHEME);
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
  if (!isInterface(resource)) {
    if (ui) throw new Error('"ui" is for a resource whose URI starts with ui://.');
    return resource;
  }
  const mimeType = resource.mimeType ?? MIME_TYPE;
  return redescribed({ ...resource, mimeType, contentsMeta: ui && { ui } }, (description) => {
    const _meta = ui ? { ...Object(description._meta), ui } : description._meta;
    return { ...description, mimeType, _meta };
  });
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
