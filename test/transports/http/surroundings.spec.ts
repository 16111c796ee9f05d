import compression from 'compression';
import { once } from 'node:events';
import { createServer, type Server } from 'node:http';
import { gunzipSync } from 'node:zlib';
import { type Browser, chromium } from 'playwright-core';
import { OPTIONS, Workload } from '../../core/limits/fixture.js';
import { ADAPTERS, ERAS, type RunningApp, startApp } from '../../support/app.js';
import { eventually } from '../../support/eventually.js';
import { describeWith, findProgram } from '../../support/programs.js';
import { MODERN, textOf, Wire } from '../../support/wire.js';
import { startNginx } from '../../support/nginx.js';

const headers = { 'accept-encoding': 'gzip' };

/** Each event is read while the server still waits, so one that is held back fails the test. */
function streamsFlow(app: () => RunningApp, url: () => string) {
  const workload = () => app().app.get(Workload);
  const connect = async (era) => {
    const wire = await Wire.connect(url(), era);
    wire.options.headers = headers;
    return wire;
  };

  it.each(ERAS)('a %s call shows its progress before it ends', async (era) => {
    const wire = await connect(era);
    const stream = await wire.open('tools/call', { name: 'wait', _meta: { progressToken: 1 } });
    expect((await stream.next()).method).toBe('notifications/progress');
    workload().openGate();
    expect(textOf((await stream.whole()).result)).toBe('released');
  });

  it.each(ERAS)('a %s listener gets each notice at once', async (era) => {
    const wire = await connect(era);
    const notifications = { toolsListChanged: true };
    const isModern = era === 'modern';
    const stream = await (isModern
      ? wire.open('subscriptions/listen', { notifications })
      : wire.get());
    if (isModern) await stream.next();
    for (let sent = 0; sent < 2; sent++) {
      app().server.notifyListChanged('tools');
      expect((await stream.next()).method).toBe('notifications/tools/list_changed');
    }
    stream.drop();
  });

  it('a modern client that leaves cancels its call', async () => {
    const wire = new Wire(url(), 'modern', { headers });
    const stream = await wire.open('tools/call', { name: 'wait', _meta: { progressToken: 1 } });
    expect(workload().waiting.size).toBe(1);
    stream.drop();
    await eventually(() => expect(workload().waiting.size).toBe(0));
  });
}

describe.each(ADAPTERS)('on %s behind the compression middleware', (adapter) => {
  let app: RunningApp;
  beforeAll(async () => {
    const configure = (nest) => nest.use(compression({ threshold: 0 }));
    app = await startApp({ adapter, options: OPTIONS, providers: [Workload], configure });
  });
  afterAll(() => app.close());

  streamsFlow(
    () => app,
    () => app.url,
  );

  it('a plain result is compressed', async () => {
    const params = { name: 'large', arguments: { bytes: 200_000 } };
    const response = await new Wire(app.url, 'modern', { headers }).open('tools/call', params);
    expect(response.headers['content-encoding']).toBe('gzip');
    const text = gunzipSync(Buffer.concat(await response.raw.toArray())).toString();
    expect(textOf(JSON.parse(text).result)).toHaveLength(200_000);
  });
});

describeWith('nginx', 'behind nginx with its default settings', () => {
  describe.each(ADAPTERS)('on %s', (adapter) => {
    let app: RunningApp;
    let nginx: Awaited<ReturnType<typeof startNginx>>;
    beforeAll(async () => {
      const options = { ...OPTIONS, limits: { bodyBytes: 10_000 } };
      app = await startApp({ adapter, options, providers: [Workload] });
      nginx = await startNginx(
        (port) => `server { listen 127.0.0.1:${port}; location / { proxy_pass ${app.origin}; } }`,
      );
    });
    afterAll(() => Promise.all([nginx.stop(), app.close()]));

    streamsFlow(
      () => app,
      () => `${nginx.origin}/mcp`,
    );

    it('a body that is too large gets our refusal, and no 502', async () => {
      const text = 'x'.repeat(900_000);
      const { status, error } = await new Wire(`${nginx.origin}/mcp`, 'modern').call('echo', {
        text,
      });
      expect([status, error.message]).toEqual([413, expect.stringContaining('limits.bodyBytes')]);
    });
  });
});

describeWith('chromium', 'a page in Chromium', () => {
  let browser: Browser;
  let sites: Server[];
  const originOf = (site) => `http://localhost:${site.address().port}`;

  beforeAll(async () => {
    sites = [0, 1].map(() => createServer((_request, response) => response.end('A page')));
    await Promise.all(sites.map((site) => once(site.listen(0, '127.0.0.1'), 'listening')));
    browser = await chromium.launch({ executablePath: findProgram('chromium') });
  }, 90_000);
  afterAll(async () => {
    await browser.close();
    for (const site of sites) site.close();
  });

  describe.each(ADAPTERS)('with a server on %s', (adapter) => {
    let app: RunningApp;
    beforeAll(async () => {
      const auth = { ...OPTIONS.auth, anonymous: false };
      const options = { ...OPTIONS, auth, allowedOrigins: [originOf(sites[0])] };
      app = await startApp({ adapter, options, providers: [Workload] });
    });
    afterAll(() => app.close());

    /** Gives a way to send a request from a page of the site, and see what its script sees. */
    async function visit(site: Server | undefined) {
      const page = await browser.newPage();
      await page.goto(originOf(site));
      return ({ headers, body }: any, method = 'POST') => {
        const init = JSON.stringify({ method, headers, body: JSON.stringify(body) });
        return page.evaluate<any>(`fetch('${app.url}', ${init}).then(async (response) => ({
          status: response.status,
          headers: Object.fromEntries(response.headers),
          text: await response.text(),
        }))`);
      };
    }

    it('of an allowed origin is challenged, shakes hands, calls and leaves', async () => {
      const send = await visit(sites[0]);
      const challenged = await send(new Wire(app.url, 'legacy').build('ping'));
      expect(challenged.headers['www-authenticate']).toMatch(/^Bearer resource_metadata=/);

      const login = { headers: { authorization: 'Bearer page-user' } };
      const legacy = new Wire(app.url, 'legacy', login);
      const handshake = { protocolVersion: '2025-11-25', capabilities: {} };
      legacy.session = (await send(legacy.build('initialize', handshake))).headers[
        'mcp-session-id'
      ];
      expect(legacy.session).toBeDefined();
      const params = { name: 'chatter', arguments: { kind: 'progress', count: 1, wait: false } };
      const streamed = await send(
        legacy.build('tools/call', { ...params, _meta: { progressToken: 1 } }),
      );
      expect(streamed.text).toMatch(/notifications\/progress.*"text":"said"/s);
      expect((await send({ headers: legacy.headers }, 'DELETE')).status).toBe(200);

      const echo = { name: 'echo', arguments: { text: 'From a page' } };
      const modern = await send(new Wire(app.url, 'modern', login).build('tools/call', echo));
      expect(modern.headers['mcp-protocol-version']).toBe(MODERN);
      expect(textOf(JSON.parse(modern.text).result)).toBe('From a page');
    }, 60_000);

    it('of another origin is kept out', async () => {
      const send = await visit(sites[1]);
      const wire = new Wire(app.url, 'legacy', { headers: { authorization: 'Bearer page-user' } });
      await expect(send(wire.build('ping'))).rejects.toThrow('Failed to fetch');
      expect(app.logs.at(-1)).toContain('allowedOrigins');
    }, 60_000);
  });
});
