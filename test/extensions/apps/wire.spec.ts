import { Injectable } from '@nestjs/common';
import { Ajv2020 } from 'ajv/dist/2020.js';
import { McpResource, McpTool } from 'nest-mcp-server';
import { readFileSync } from 'node:fs';
import { ADAPTERS, ERAS, type RunningApp, startApp } from '../../support/app.js';
import { textOf, Wire } from '../../support/wire.js';

const MIME_TYPE = 'text/html;profile=mcp-app';
const EXTENSION = 'io.modelcontextprotocol/ui';
const URI = 'ui://map/view.html';
const SETTINGS = {
  csp: {
    connectDomains: ['https://api.example.com'],
    resourceDomains: ['https://*.example.com'],
    frameDomains: ['https://video.example.com'],
    baseUriDomains: ['https://cdn.example.com'],
  },
  permissions: { geolocation: {} },
  domain: 'map.example.com',
  prefersBorder: false,
  availableDisplayModes: ['inline', 'fullscreen'],
  preferredDisplayMode: 'fullscreen',
} as const;

const { $defs } = JSON.parse(
  readFileSync(
    'node_modules/@modelcontextprotocol/ext-apps/dist/src/generated/schema.json',
    'utf8',
  ),
);

/** What the extension's own schema finds wrong with a value. */
function faultsOf(definition: string, value: unknown) {
  const ajv = new Ajv2020({ strict: false });
  return ajv.validate($defs[definition], value) ? [] : ajv.errors;
}

@Injectable()
class MapTools {
  @McpTool({ ui: URI, meta: { 'example.com/team': 'maps' } })
  show() {
    return 'Shown';
  }

  @McpTool({ ui: { uri: URI, entrypoints: [{ type: 'global' }] } })
  open() {}

  @McpTool({ ui: { visibility: ['app'] } })
  pan() {
    return 'Panned';
  }

  @McpResource({ uri: URI, ui: SETTINGS })
  view() {
    return '<!doctype html>';
  }
}

describe.each(ADAPTERS)('MCP Apps on %s', (adapter) => {
  let app: RunningApp;
  beforeAll(async () => {
    app = await startApp({ adapter, providers: [MapTools], options: { cache: { ttlMs: 1000 } } });
  });
  afterAll(() => app.close());

  const connect = (era, mimeTypes?: string[]) =>
    Wire.connect(app.url, era, {
      capabilities: mimeTypes ? { extensions: { [EXTENSION]: { mimeTypes } } } : {},
    });
  const metaByName = async (wire: Wire) => {
    const { tools } = (await wire.request('tools/list')).result;
    return Object.fromEntries(tools.map(({ name, _meta }) => [name, _meta ?? null]));
  };

  describe.each(ERAS)('in the %s era', (era) => {
    it("names each tool's view to a client with the extension", async () => {
      const wire = await connect(era, [MIME_TYPE]);
      const meta = await metaByName(wire);
      expect(meta).toEqual({
        show: { 'example.com/team': 'maps', 'ui/resourceUri': URI, ui: { resourceUri: URI } },
        open: {
          'ui/resourceUri': URI,
          ui: { resourceUri: URI, entrypoints: [{ type: 'global' }] },
        },
        pan: { ui: { visibility: ['app'] } },
      });
      for (const name in meta) expect(faultsOf('McpUiToolMeta', meta[name].ui)).toEqual([]);
      expect(textOf((await wire.call('pan')).result)).toBe('Panned');
    });

    it.each([[undefined], [['text/uri-list']]])(
      "gives the plain tool, and not the view's own, to a client whose types are %j",
      async (mimeTypes) => {
        const wire = await connect(era, mimeTypes);
        expect(await metaByName(wire)).toEqual({
          show: { 'example.com/team': 'maps' },
          open: null,
        });
        expect(textOf((await wire.call('show')).result)).toBe('Shown');
        expect((await wire.call('pan')).error.message).toBe('Unknown tool: "pan".');
      },
    );

    it('sends the security settings with the read and with the list', async () => {
      const wire = await connect(era, [MIME_TYPE]);
      const described = { uri: URI, mimeType: MIME_TYPE, _meta: { ui: SETTINGS } };
      const { contents } = (await wire.request('resources/read', { uri: URI })).result;
      expect(contents).toEqual([{ ...described, text: '<!doctype html>' }]);
      expect(faultsOf('McpUiResourceMeta', contents[0]._meta.ui)).toEqual([]);
      const { resources } = (await wire.request('resources/list')).result;
      expect(resources).toEqual([{ ...described, name: 'view' }]);
    });
  });

  it('advertises the extension to a legacy client', async () => {
    const { capabilities } = (await new Wire(app.url, 'legacy').initialize()).result;
    expect(capabilities.extensions).toEqual({ [EXTENSION]: { mimeTypes: [MIME_TYPE] } });
  });

  it('advertises the extension, and keeps a list that depends on it out of shared caches', async () => {
    const wire = await connect('modern');
    const { capabilities } = (await wire.request('server/discover')).result;
    expect(capabilities.extensions).toEqual({ [EXTENSION]: { mimeTypes: [MIME_TYPE] } });
    expect((await wire.request('tools/list')).result.cacheScope).toBe('private');
  });
});

it.each([
  [McpTool({ ui: 'ui://nowhere' }), '"ui" names ui://nowhere, which no resource serves'],
  [McpTool({ ui: 'https://example.com' }), 'ui://'],
  [McpResource({ uri: 'page://a', ui: {} }), '"ui" is for a resource whose URI starts with ui://'],
  [McpResource({ uri: URI, ui: { csp: { connect: [] } as object } }), 'connect'],
  [McpResource({ uri: URI, ui: { permissions: { clipboard: {} } as object } }), 'clipboard'],
])('fails the boot on a mistaken "ui" (%#)', async (Declare: MethodDecorator, why) => {
  class Mistaken {
    @Declare
    method() {}
  }
  const booting = startApp({ providers: [Mistaken] });
  await expect(booting).rejects.toThrow('Mistaken.method: ');
  await expect(booting).rejects.toThrow(why);
});
