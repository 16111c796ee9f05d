// A host as a chat product would have it: the official client, the extension's bridge, a sandbox.
import { Client, StreamableHTTPClientTransport } from '@modelcontextprotocol/client';
import {
  AppBridge,
  getToolUiResourceUri,
  PostMessageTransport,
} from '@modelcontextprotocol/ext-apps/app-bridge';

const IDENTITY = { name: 'host', version: '1.0.0' };
const UI = { 'io.modelcontextprotocol/ui': { mimeTypes: ['text/html;profile=mcp-app'] } };
// What a view gets when it declares no domains.
const POLICY = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'";

/** Calls a tool and shows its view. */
globalThis.showTool = async ({ url, mode, name, args }) => {
  const options = { versionNegotiation: { mode }, capabilities: { extensions: UI } };
  const client = new Client(IDENTITY, options);
  await client.connect(new StreamableHTTPClientTransport(new URL(url)));
  const { tools } = await client.listTools();
  const uri = getToolUiResourceUri(tools.find((tool) => tool.name === name));
  const { contents } = await client.readResource({ uri });

  const frame = document.body.appendChild(document.createElement('iframe'));
  frame.sandbox = 'allow-scripts';
  frame.csp = POLICY;
  frame.width = 640;
  const bridge = new AppBridge(client, IDENTITY, { serverTools: {} });
  bridge.onsizechange = ({ height }) => (frame.height = height);
  const initialized = new Promise((resolve) => (bridge.oninitialized = resolve));
  await bridge.connect(new PostMessageTransport(frame.contentWindow, frame.contentWindow));
  frame.srcdoc = contents[0].text;
  await initialized;
  await bridge.sendToolInput({ arguments: args });
  await bridge.sendToolResult(await client.callTool({ name, arguments: args }));
  globalThis.bridge = bridge;
};
