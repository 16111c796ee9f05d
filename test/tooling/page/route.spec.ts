import { mcpPage } from 'nest-mcp-server/page';
import { ADAPTERS, type AppSetup, startApp } from '../../support/app.js';
import { Wire } from '../../support/wire.js';

/** The status of a GET, and the endpoint that the page at that path would call. */
async function visit(setup: AppSetup, path: string) {
  const app = await startApp(setup);
  try {
    const response = await fetch(app.origin + path);
    const html = await response.text();
    const [, relative] = /data-endpoint="(.*?)"/.exec(html) ?? [];
    const endpoint = relative && new URL(relative, response.url).href.replace(app.origin, '');
    return { status: response.status, headers: response.headers, html, endpoint, logs: app.logs };
  } finally {
    await app.close();
  }
}

describe("the page's route", () => {
  it('is off unless it is asked for', async () => {
    expect((await visit({}, '/mcp/docs')).status).toBe(404);
  });

  it.each(ADAPTERS)('is under the global prefix, with a strict policy, on %s', async (adapter) => {
    const configure = (app) => app.setGlobalPrefix('api');
    const page = await visit(
      { adapter, configure, options: { page: mcpPage() } },
      '/api/mcp/docs/',
    );

    expect(page).toMatchObject({ status: 200, endpoint: '/api/mcp' });
    expect(page.logs.join('\n')).toContain('Serving a page for "test" at /api/mcp/docs');
    const policy = page.headers.get('content-security-policy');
    expect(policy).toMatch(/^default-src 'none'; script-src 'sha256-[^']+'; style-src 'sha256-/);
    expect(policy).not.toMatch(/unsafe|https?:|\*/);
    // The package holds the page twice, as ESM and as CommonJS, and may grow by 300 kB for it.
    expect(Buffer.byteLength(page.html)).toBeLessThan(130_000);
  });

  it('may reach only the server at which it signs in, as the client that it is given', async () => {
    const auth = {
      resource: 'https://orders.example/mcp',
      authorizationServers: ['https://id.example/realms/shop'],
      verifier: () => undefined,
    };
    const options = { auth, page: mcpPage({ clientId: 'a"b' }) };
    const { headers, html } = await visit({ options }, '/mcp/docs');
    expect(headers.get('content-security-policy')).toContain(
      "connect-src 'self' https://orders.example https://id.example;",
    );
    expect(html).toContain('data-resource="https://orders.example/mcp" data-client-id="a&#34;b"');
  });

  it('takes a path of its own, and hands its parameters to the endpoint', async () => {
    const options = { path: '/:tenant/mcp', page: mcpPage({ path: '/docs/:tenant' }) };
    expect((await visit({ options }, '/docs/a&amp;b')).endpoint).toBe('/a&#38;amp;b/mcp');
    expect((await visit({ options }, '/docs/acme')).endpoint).toBe('/acme/mcp');
  });

  it.each([
    ['"path" needs :tenant', { path: '/:tenant/mcp', page: mcpPage({ path: '/docs' }) }],
    ['"path" is that of the endpoint', { page: mcpPage({ path: '/mcp' }) }],
    ['"page" must be false, or what mcpPage() returns', { page: true as any }],
  ])('fails the boot: %s', async (message, options) => {
    await expect(startApp({ options })).rejects.toThrow(message);
  });

  it('adds nothing to the lists of other clients', async () => {
    const app = await startApp({ options: { page: mcpPage() } });
    app.server.addTool({ name: 'ping', description: 'Pings.' }, () => '');
    const { result } = await new Wire(app.url, 'modern').request('tools/list').finally(app.close);
    expect(Object.keys(result.tools[0])).toEqual(['name', 'description', 'inputSchema']);
  });
});
