import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { type Browser, chromium, type Page } from 'playwright-core';
import { AppModule } from '../../../src/app.module.js';
import { ERAS, type RunningApp, startApp } from '../../support/app.js';
import { describeWith, findProgram } from '../../support/programs.js';
import { MODERN, textOf, Wire } from '../../support/wire.js';

const HOSTILE = `<img src=x onerror="document.title='run'"></td><script>alert(1)</script>`;

describeWith('chromium', "the example's view, in a host with the extension's bridge", () => {
  let app: RunningApp;
  let browser: Browser;
  let page: Page;
  let faults: string[];

  beforeAll(async () => {
    const bundling = promisify(execFile)(
      'node_modules/.bin/rolldown',
      ['test/extensions/apps/host.js', '--platform=browser', '--format=iife', '--no-codeSplitting'],
      { maxBuffer: 2 ** 24, env: { ...process.env, NO_COLOR: '1' } },
    );
    const script = (await bundling).stdout;
    app = await startApp({
      options: false,
      imports: [AppModule],
      configure: (nest) =>
        nest
          .use('/host.js', (_request, response) => response.type('js').send(script))
          .use('/host', (_request, response) =>
            response.send('<script src="/host.js"></script><body>'),
          ),
    });
    browser = await chromium.launch({ executablePath: findProgram('chromium') });
  }, 120_000);
  afterAll(async () => {
    await browser?.close();
    await app?.close();
  });

  beforeEach(async () => {
    faults = [];
    page = await browser.newPage({ viewport: { width: 680, height: 320 } });
    page.on('pageerror', (error) => faults.push(error.message));
    await page.goto(`${app.origin}/host`);
  });
  afterEach(async () => {
    await page.close();
    expect(faults).toEqual([]);
  });

  const call = (name: string, args: object) => new Wire(app.url, 'modern').call(name, args);
  const place = async (customer: string, product: string) =>
    (await call('place_order', { customer, product, quantity: 2 })).result.structuredContent.id;

  async function show(era: string, args: object) {
    const mode = era === 'modern' ? { pin: MODERN } : 'legacy';
    const given = { url: app.url, mode, name: 'find_orders', args };
    await page.evaluate(`showTool(${JSON.stringify(given)})`);
    return page.frameLocator('iframe');
  }

  it.each(ERAS)('shows any order text as text, and ships an order, in the %s era', async (era) => {
    const id = await place(`${era} & Sons`, HOSTILE);
    const view = await show(era, { customer: `${era} &` });
    await view.getByText('Orders found: 1').waitFor();
    const cells = [id, `${era} & Sons`, HOSTILE, '2'];
    expect(await view.locator('tbody td').allTextContents()).toEqual([...cells, 'open', 'Ship']);
    expect(await view.locator('tbody img, tbody script').count()).toBe(0);

    await view.getByRole('button', { name: 'Ship' }).click();
    await view.getByText(`Order ${id} is shipped.`).waitFor();
    expect(await view.locator('tbody td').allTextContents()).toEqual([...cells, 'shipped', '']);
    const { result } = await call('find_orders', { customer: `${era} &` });
    expect(result.structuredContent).toMatchObject([{ id, status: 'shipped' }]);
  });

  it('says why a call failed, and answers when the host takes it down', async () => {
    const id = await place('Twice', 'Yeast');
    const view = await show('modern', { customer: 'Twice' });
    await view.getByText('Orders found: 1').waitFor();
    const capabilities = {
      extensions: { 'io.modelcontextprotocol/ui': { mimeTypes: ['text/html;profile=mcp-app'] } },
    };
    await new Wire(app.url, 'modern', { capabilities }).call('ship_order', { orderId: id });
    await view.getByRole('button', { name: 'Ship' }).click();
    await view.getByText(`Order ${id} is already shipped.`).waitFor();
    expect(await page.evaluate('bridge.teardownResource({})')).toEqual({});
  });

  it("serves the example's REST route as a tool too", async () => {
    const overRest = await (await fetch(`${app.origin}/products?name=FLOUR`)).json();
    const { result } = await call('find_products', { name: 'FLOUR' });
    expect([overRest, JSON.parse(textOf(result))]).toEqual([
      ['Rye flour', 'Wheat flour'],
      overRest,
    ]);
  });
});
