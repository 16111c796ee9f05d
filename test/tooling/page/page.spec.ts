import helmet from 'helmet';
import { McpServer } from 'nest-mcp-server';
import { graphqlTools } from 'nest-mcp-server/graphql';
import { McpOAuth, oauthServer } from 'nest-mcp-server/oauth';
import { once } from 'node:events';
import { mkdtemp, rm } from 'node:fs/promises';
import { createServer } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { type Browser, chromium, type Page } from 'playwright-core';
import { DeskModule } from '../../../src/desk.module.js';
import { SuppliersModule } from '../../../src/graphql/suppliers.module.js';
import { OrdersService } from '../../../src/orders/orders.service.js';
import { as, auth } from '../../auth/tokens.js';
import type { AppSetup, RunningApp } from '../../support/app.js';
import { eventually } from '../../support/eventually.js';
import { ONE_INSTANCE } from '../../support/one-instance.js';
import { describeWith, findProgram } from '../../support/programs.js';
import { freePort } from '../../support/redis.js';
import { Wire } from '../../support/wire.js';
import { Counter, HOSTILE, Login, startExample, Warehouse } from './example.fixture.js';

const ALL_SCOPES = ['orders:read', 'orders:write'];

const PROTECTED: AppSetup = {
  options: { auth: auth() },
  configure: (app) => app.setGlobalPrefix('api').use(helmet()),
  path: '/api/mcp',
};

describeWith('chromium', "the example's page", () => {
  let browser: Browser;
  let page: Page;
  let app: RunningApp;
  let faults: string[] = [];
  let allowed: string;

  beforeAll(async () => {
    const args = ['--disable-gpu', '--disable-quic', '--disable-background-networking'];
    browser = await chromium.launch({ executablePath: findProgram('chromium'), args });
    page = await browser.newPage();
    page.setDefaultTimeout(15_000);
    page.on('pageerror', (error) => faults.push(error.message));
    page.on(
      'console',
      (line) => /Content Security|Trusted/.test(line.text()) && faults.push(line.text()),
    );
    page.on('request', (sent) => sent.url().startsWith(allowed) || faults.push(sent.url()));
  }, 120_000);
  afterAll(() => browser?.close());
  afterEach(() => {
    const found = faults;
    faults = [];
    expect(found).toEqual([]);
  });

  function serve(setup: AppSetup, prepare?: () => unknown) {
    beforeAll(async () => {
      app = await startExample(setup);
      allowed = app.url;
      await page.goto(`${app.url}/docs`);
      await prepare?.();
    });
    afterAll(async () => {
      await page.goto('about:blank');
      await app.close();
    });
  }

  const press = (name: string) => page.getByRole('button', { name, exact: true }).click();
  const field = (name: string) => page.getByLabel(new RegExp(`^${name}`));
  const result = () => page.getByRole('region', { name: 'Result' });
  const shows = (text: string | RegExp) =>
    result().getByText(text).filter({ visible: true }).first().waitFor();
  const listed = () => page.locator('nav a:not([hidden]) .name').allTextContents();
  const cancelled = () => app.app.get(Warehouse).cancelled;

  const orders = () => app.app.get(OrdersService).all();
  const emit = (customer: string, from = app) => {
    const order = { id: '7', customer, product: 'Olives', quantity: 1, status: 'shipped' };
    return from.server.emit('order.shipped', order, { to: 'everyone' });
  };

  async function fillInAnOrder(customer = 'Deli') {
    await open('place_order');
    await field('customer').fill(customer);
    await field('product').fill('Olives');
    await field('quantity').fill('2');
  }

  async function open(name: string) {
    await page.locator(`nav a[title="${name}"]`).last().click();
    await page.getByRole('heading', { name, exact: true }).waitFor();
  }

  async function useToken(subject: string, scopes: string[]) {
    const { authorization } = as(subject, scopes);
    await page.getByLabel('Bearer token').fill(` ${authorization} `);
    await press('Use token');
    await page.locator('nav').waitFor();
    return authorization.slice('Bearer '.length);
  }

  async function answersAQuestion() {
    await open('cancel_order');
    await field('orderId').fill('1001');
    await press('Call');
    await shows('Cancel order 1001 for Harbour Bakery?');
    await press('Answer');
    await shows('This is required.');
    await field('confirm').selectOption('true');
    await press('Answer');
    await shows('"status": "cancelled"');
  }

  async function showsProgressAndCancels() {
    await open('count_stock');
    await press('Call');
    await shows('1 of 4 · Aisle one');
    await press('Cancel');
    await shows(/^Cancelled/);
    await shows('The call may have taken effect.');
    await eventually(() => expect(cancelled()).toEqual(['count_stock']));
  }

  async function showsAnEvent() {
    await open('order.shipped');
    await press('Listen');
    await shows('Listening');
    await emit('Deli');
    await shows('"customer": "Deli"');
    await press('Stop');
  }

  describe.each([
    ['an open server', { adapter: 'fastify' } as AppSetup, undefined],
    [
      'a protected server, under a prefix and behind helmet',
      PROTECTED,
      () => useToken('ada', ALL_SCOPES),
    ],
  ])('on %s', (_title, setup, prepare) => {
    serve(setup, prepare);

    it('gives settings for this URL and the chosen toolsets', async () => {
      const settings = page.getByRole('region', { name: 'Connect a host' });
      await settings.getByLabel('stock').check();
      expect(await settings.locator('pre').textContent()).toBe(
        `claude mcp add --transport http orders '${app.url}?toolsets=stock'`,
      );
      await press('VS Code');
      const { url } = JSON.parse(await settings.locator('pre').innerText()).servers.orders;
      const { tools } = (
        await new Wire(url, 'modern', { headers: as('ada') }).request('tools/list')
      ).result;
      expect(await settings.getByRole('status').textContent()).toMatch(`${tools.length} tools, `);
      expect(tools.map(({ name }) => name)).not.toContain('quote');
    });

    it('lists every kind by toolset, and shows an entry as a model gets it', async () => {
      expect(await page.locator('nav h2').allTextContents()).toEqual([
        'tools7',
        'toolsproducts2',
        'toolsshipping2',
        'toolsstock2',
        'resources5',
        'prompts1',
        'skills1',
        'events1',
      ]);
      await open('quote');
      const { tools } = (
        await new Wire(app.url, 'modern', { headers: as('ada') }).request('tools/list')
      ).result;
      const sent = tools.find(({ name }) => name === 'quote');
      const card = page.locator('section.card', { hasText: 'As a model gets it' });
      expect(JSON.parse(await card.locator('pre').innerText())).toEqual(sent);
      expect(await card.locator('.facts').textContent()).toBe(`${JSON.stringify(sent).length} B`);
      expect(await page.getByRole('note').textContent()).toMatch('a tool with no "description"');
    });

    it('finds and calls a tool by the keyboard alone', async () => {
      await page.keyboard.type('/finds customer');
      expect(await listed()).toEqual(['find_orders']);
      await page.keyboard.press('ArrowDown');
      await page.keyboard.press('Enter');
      await page.locator('h2:focus', { hasText: 'find_orders' }).waitFor();
      for (let step = 0; step < 3; step++) await page.keyboard.press('Tab');
      await page.keyboard.type('café\n');
      await shows('"customer": "Corner Café"');
      await page.getByRole('searchbox').clear();
    });

    it('makes a form of a schema, and carries its values to JSON and back', async () => {
      await open('quote');
      await field('region').fill('Zürich');
      await field('speed').selectOption('fast');
      await field('city').fill('Bern');
      await press('Add an item');
      await page.keyboard.type('a');
      await press('JSON');
      const values = { region: 'Zürich', speed: 'fast', address: { city: 'Bern' }, tags: ['a'] };
      expect(JSON.parse(await field('Values as JSON').inputValue())).toEqual(values);
      await field('Values as JSON').fill('{ "region": "x", "extra": 1 }');
      await press('Form');
      await page.getByText("The form can't hold this JSON as it is: extra.").waitFor();
      await field('Values as JSON').fill(JSON.stringify({ ...values, insured: false }));
      await press('Call');
      await shows(/^Done/);
      expect(JSON.parse(await result().locator('pre').first().innerText())).toEqual({
        ...values,
        insured: false,
      });
    });

    it('shows errors, and the raw exchange', async () => {
      await fillInAnOrder();
      await field('quantity').fill('many');
      await press('Call');
      await page.getByText('This is not a number.').waitFor();
      await field('quantity').fill('0');
      await press('Call');
      expect(await result().getByRole('alert').textContent()).toMatch(
        'quantity must not be less than 1',
      );
      await page.getByText('Raw exchange, 2 messages').click();
      await shows('mcp-name: place_order');
      await shows('"isError": true');
    });

    it('asks a question in mid-call', answersAQuestion);
    it('shows progress, and cancels', showsProgressAndCancels);
    it('listens to an event', showsAnEvent);

    it("shows a task's status, answers it and cancels it", async () => {
      await open('restock');
      await press('Call');
      await shows(/^Task .*: input_required/);
      await field('pallets').fill('3');
      await press('Answer');
      await shows('Ordered 3.');
      await press('Call');
      await shows('How many pallets?');
      await press('Cancel');
      await shows(/^Task .*: cancelled/);
    });

    it('shows an image, and keeps descriptions and results as text', async () => {
      await open('label');
      await press('Call');
      await shows(HOSTILE);
      expect(await page.locator('.intro .prose p').textContent()).toBe(HOSTILE);
      const widthOf = (image) => image.decode().then(() => image.naturalWidth);
      expect(await page.locator('img').evaluate(widthOf)).toBe(1);
    });

    it('reads a template and a skill, and gets a prompt', async () => {
      await open('stock://{aisle}{?q}');
      await field('aisle').fill('a/1');
      await field('q').fill('rye & oats');
      await press('Read');
      await shows(/"aisle": "a\/1",\s+"q": "rye & oats"/);
      await open('skill://change-order/SKILL.md');
      await press('Read');
      await shows('name: change-order');
      await open('apologise');
      await field('orderId').fill('1003');
      await press('Get');
      await shows('Write a short apology to Corner Café');
    });
  });

  describe('with a token', () => {
    serve(PROTECTED);

    it('shows and does only what that caller may, and stores the token nowhere', async () => {
      await page.getByText('This server needs a token').waitFor();
      await useToken('admin', ALL_SCOPES);
      expect(await listed()).toContain('audit');
      await press('Forget');
      await page.getByText('This server needs a token').waitFor();
      const token = await useToken('ada', ['orders:read']);
      expect(await listed()).not.toContain('audit');
      await fillInAnOrder();
      await press('Call');
      await shows('The token lacks the scope orders:write.');

      const stored = await page.context().storageState({ indexedDB: true });
      expect(stored).toEqual({ cookies: [], origins: [] });
      expect(await page.evaluate('sessionStorage.length')).toBe(0);
      expect(page.url() + (await page.content())).not.toContain(token);
      await page.reload();
      await page.getByText('This server needs a token').waitFor();
    });
  });

  describe('as a newcomer tries it', () => {
    serve({ options: { graphql: graphqlTools() }, imports: [DeskModule, SuppliersModule] });

    it('places one order for a double click, and one for a held key', async () => {
      await fillInAnOrder('Twice');
      const call = page.getByRole('button', { name: 'Call' });
      await call.hover();
      for (const clickCount of [1, 2]) {
        await page.mouse.down({ clickCount });
        await page.mouse.up({ clickCount });
        await shows(/^Done/);
      }
      await field('customer').fill('Held');
      for (let repeat = 0; repeat < 3; repeat++) {
        await page.keyboard.down('Enter');
        await shows('"customer": "Held"');
      }
      await page.keyboard.up('Enter');
      expect(orders().slice(3)).toMatchObject([{ customer: 'Twice' }, { customer: 'Held' }]);
    });

    it.each([
      ['is lost', (route) => route.abort()],
      ["is a gateway's timeout", (route) => route.fulfill({ status: 504, body: 'Timeout' })],
    ])('says that a write may have taken effect if its answer %s', async (customer, answer) => {
      await fillInAnOrder(customer);
      await page.route('**/mcp?*', (route) => route.fetch().then(() => answer(route)), {
        times: 1,
      });
      await press('Call');
      await shows('The call may have taken effect.');
      expect(orders().at(-1)).toMatchObject({ customer });
    });

    it('says so too if the server refuses to report on its task', async () => {
      await open('restock');
      const limited = (route) =>
        /^(tasks|subscriptions)\//.test(route.request().headers()['mcp-method'])
          ? route.fulfill({ status: 429, body: 'Slow down' })
          : route.continue();
      await page.route('**/mcp?*', limited);
      await press('Call');
      await shows('The call may have taken effect.').finally(() => page.unrouteAll());
    });

    it('says that a task asks again after an answer that it refuses', async () => {
      await open('restock');
      await press('Call');
      await field('pallets').fill('13');
      await press('Answer');
      await shows('The task asks again.');
      await field('pallets').fill('12');
      await press('Answer');
      await shows('Ordered 12.');
    });

    it('sends no blank required text, and the example takes no blank customer', async () => {
      await fillInAnOrder('');
      await press('Call');
      await page.getByText('This is required.').waitFor();
      expect([
        await field('customer').getAttribute('aria-invalid'),
        await result().count(),
      ]).toEqual(['true', 0]);
      await field('customer').fill(' ');
      await press('Call');
      await shows('customer must not be blank');
    });

    it("lists, marks and calls a tool for an app's view, and finds arguments' names", async () => {
      await page.getByRole('searchbox').fill('ship_order');
      expect(await page.locator('nav a:not([hidden])').textContent()).toMatch(
        /^ship_orderapp only/,
      );
      await page.getByRole('searchbox').fill('orderid');
      expect(await listed()).toEqual(['cancel_order', 'ship_order', 'apologise']);
      await page.getByRole('searchbox').clear();
      await open('ship_order');
      await field('orderId').fill('1003');
      await press('Call');
      await shows('"status": "shipped"');
    });

    it.each([
      ['orders://{id}', 'id', 'Read'],
      ['apologise', 'orderId', 'Get'],
    ])('suggests values for %s', async (name, argument, verb) => {
      await open(name);
      await field(argument).fill('10');
      await press('1002');
      await press(verb);
      await shows('Yeast');
    });

    it('calls a resolver', async () => {
      await open('find_suppliers');
      await field('name').fill('mill');
      await press('Call');
      await shows(/"name": "Stone Mill",\s+"offers"[^]+"price": 1.8/);
    });

    it('uploads the file that a person picks', async () => {
      const pick = (buffer: Buffer) =>
        field('list').setInputFiles({ name: 'Einkäufe.txt', mimeType: 'text/plain', buffer });
      await open('check_shopping_list');
      await press('Call');
      await page.getByText('This is required.').waitFor();
      await pick(Buffer.from('\ufeffYeast\r\nCrème\r\n'));
      await press('Call');
      await shows(/"sold": \[\s+"Yeast"\s+],\s+"unknown": \[\s+"Crème"/);
      await pick(Buffer.from('\ufeffYeast', 'utf16le'));
      await press('Call');
      await shows('The list must be text, saved as UTF-8.');
      await pick(Buffer.alloc(0));
      await press('Call');
      await shows(/"sold": \[],\s+"unknown": \[]/);
    });

    it('has rows for a list of objects', async () => {
      await open('place_orders');
      await field('customer').fill('Rows');
      for (const [row, product] of ['Olives', 'Tea', 'Yeast'].entries()) {
        if (row > 0) await press('Add an item');
        await field('product').nth(row).fill(product);
        await field('quantity').nth(row).fill('1');
      }
      await page.getByRole('button', { name: 'Remove' }).nth(1).click();
      await press('Call');
      await shows(/^Done/);
      const placed = orders().filter(({ customer }) => customer === 'Rows');
      expect(placed).toMatchObject([{ product: 'Olives' }, { product: 'Yeast' }]);
    });

    it("shows a task's progress, and warns of no effect when a read is cancelled", async () => {
      await open('export_orders');
      await press('Call');
      await shows(/^Task .*: working/);
      await shows(/^\d+ of \d+$/);
      expect(await page.getByRole('progressbar').getAttribute('max')).toBe(`${orders().length}`);
      await press('Cancel');
      await shows(/^Cancelled/);
      expect(await result().getByRole('note').count()).toBe(0);
    });

    it('applies a filter that is edited, and brings each event into view by its name', async () => {
      await open('order.shipped');
      await press('Listen');
      await shows('Listening');
      await field('customer').fill('x'.repeat(81));
      await shows('Waiting for a valid filter');
      await field('customer').fill('Deli');
      await shows('Filter: {"customer":"Deli"}');
      for (const customer of ['Other', ...Array(8).fill('Deli')]) await emit(customer);
      const events = result().locator('figure', { hasText: /^order\.shipped · / });
      await events.nth(7).waitFor();
      expect(await events.filter({ hasText: 'Other' }).count()).toBe(0);
      const { y, height } = await events.first().boundingBox();
      expect(y + height).toBeLessThanOrEqual(page.viewportSize().height + 1);
      await press('Stop');
    });
  });

  describe.each([
    ['streams', {}],
    ['has only sessions', { eras: ['legacy'] }],
  ])('on a server that %s, and restarts', (_title, options) => {
    serve({ options });

    it('reconnects from its cursor, reloads the lists, and keeps the values', async () => {
      await fillInAnOrder('Kept');
      await open('order.shipped');
      await press('Listen');
      await shows('Listening');
      const next = await startExample({ options, providers: [Warehouse, Counter] });
      await app.close();
      await shows('Reconnecting');
      await emit('Meanwhile', next);
      const port = createServer((socket) => next.app.getHttpServer().emit('connection', socket));
      await once(port.listen(Number(new URL(app.url).port), '127.0.0.1'), 'listening');
      try {
        await shows('"customer": "Meanwhile"');
        await page.locator('nav a[title="weigh"]').waitFor();
        await open('place_order');
        await press('Call');
        await shows('"customer": "Kept"');
        next.server.addTool({ name: 'fresh', description: 'New.' }, () => '');
        await page.evaluate('dispatchEvent(new Event("focus"))');
        await page.locator('nav a[title="fresh"]').waitFor();
      } finally {
        port.close();
        await next.close();
      }
    });
  });

  describe('on a server with a login', () => {
    let store: string;
    beforeAll(async () => {
      store = await mkdtemp(join(tmpdir(), 'page-'));
      const port = await freePort();
      allowed = `http://127.0.0.1:${port}`;
      const own = oauthServer({
        resource: `${allowed}/mcp`,
        store,
        login: '/login',
        findUser: (id) => ({ user: { id } }),
      });
      app = await startExample({
        options: { auth: own, secret: 's'.repeat(32) },
        controllers: [Login],
      });
      await new Promise((closed) => app.app.getHttpServer().close(closed));
      await once(app.app.getHttpServer().listen(port, '127.0.0.1'), 'listening');
    });
    afterAll(async () => {
      await page.goto('about:blank');
      await app.close();
      await rm(store, { recursive: true });
    });

    it('takes no answer to a sign-in that it did not start', async () => {
      await page.goto(`${allowed}/mcp/docs?code=1&state=2`);
      await page.getByText('You are not signed in. It was not started in this tab.').waitFor();
      expect(page.url()).toBe(`${allowed}/mcp/docs`);
    });

    it('signs in, comes back to its entry, renews its token, and signs out', async () => {
      const grants = () => app.app.get(McpOAuth).grants('clerk');
      await page.goto(`${allowed}/mcp/docs#tool/place_order`);
      await press('Sign in');
      await page.getByRole('button', { name: /^(Cancel|Deny|Decline)/ }).click();
      await page.getByText('Access was declined.').waitFor();
      await press('Sign in');
      await press('Allow');
      await page.getByRole('heading', { name: 'place_order' }).waitFor();
      expect(page.url()).toBe(`${allowed}/mcp/docs#tool/place_order`);
      expect(await page.evaluate('sessionStorage.length + localStorage.length')).toBe(0);

      await fillInAnOrder();
      const lapse = (route) =>
        route.continue({ headers: { ...route.request().headers(), authorization: 'Bearer old' } });
      await page.route('**/mcp?*', lapse, { times: 1 });
      await press('Call');
      await shows('"status": "open"');
      expect([orders().length, (await grants()).length]).toEqual([4, 1]);
      await press('Sign out');
      await page.getByText('This server needs a token').waitFor();
      await eventually(async () => expect(await grants()).toEqual([]));
    });

    it('offers to sign in again once its grant is revoked', async () => {
      await press('Sign in');
      await press('Allow');
      await fillInAnOrder();
      await app.app.get(McpOAuth).revoke('clerk');
      await press('Call');
      await page.getByText('The server no longer accepts the token.').waitFor();
      expect(await page.getByRole('button', { name: /^Sign/ }).textContent()).toBe('Sign in');
    });
  });

  describe('with awkward entries', () => {
    serve({ providers: [Counter] });

    it('names a list that fails, and shows the others', async () => {
      expect(await page.getByRole('alert').textContent()).toMatch(/^resources\/list failed: /);
      expect(await listed()).toEqual(expect.arrayContaining(['pay', 'till://{day}', 'apologise']));
    });

    it("fills in a question's defaults, shows its titles, and stands in for a model", async () => {
      await open('wrap');
      await press('Call');
      await field('paper').selectOption({ label: 'Waxed' });
      await press('Answer');
      await field('reply').fill('Enjoy!');
      await press('Answer');
      await shows(/"layers": 2,\s+"paper": "p2"[^]+"text": "Enjoy!"/);
    });

    it('opens as JSON where no form fits, and says that a result is empty', async () => {
      await open('pay');
      await field('Values as JSON').fill('{ "by": "cash" }');
      await page.keyboard.press('Control+Enter');
      await shows('The result is empty.');
    });

    it('says that a write may have taken effect if it times out', async () => {
      await open('engrave');
      await press('Call');
      await shows('The call timed out');
      await shows('The call may have taken effect.');
    });

    it('offers several choices by their titles, and keeps a question until it is valid', async () => {
      await open('decorate');
      await press('Call');
      await press('Answer');
      await shows('This needs: items at least 1.');
      await page.getByLabel('Ribbon').check();
      await page.getByLabel('Tag').check();
      await press('Answer');
      await field('code').fill('old');
      await press('Answer');
      await shows('has expired');
      expect(await field('code').inputValue()).toBe('old');
      await field('code').fill('new');
      await press('Answer');
      await shows(/"r",\s+"t"[^]+"code": "new"/);
    });

    it('reads a number as people write it, and leaves no result under a bad one', async () => {
      await open('weigh');
      for (const [typed, sent] of [
        ['.5', '0.5'],
        ['+7.', '7'],
        [' 007 ', '7'],
        ['-1e3', '-1000'],
      ]) {
        await field('kilos').fill(typed);
        await press('Call');
        await shows(`"kilos": ${sent}`);
      }
      for (const typed of ['1,5', '0x10', 'Infinity']) {
        await field('kilos').fill(typed);
        await press('Call');
        await page.getByText('This is not a number.').waitFor();
        expect(await result().count()).toBe(0);
      }
    });

    it("shows a description's Markdown, with links only to the web and no image", async () => {
      await open('weigh');
      const texts = (tag: string) => page.locator(`.intro .prose ${tag}`).allTextContents();
      expect(await Promise.all(['strong', 'code', 'em', 'a', 'img, b', 'li'].map(texts))).toEqual([
        ['loose'],
        ['kilos'],
        [],
        ['the scales', 'that'],
        [],
        ['See the scales', 'Never [this](javascript:alert) or that or <b>bold</b>'],
      ]);
    });

    it('gives rows to a schema that contains itself', async () => {
      await open('build');
      await field('name').fill('cake');
      await press('Add an item');
      await page.keyboard.type('flour\n');
      await shows(/"name": "cake",\s+"parts": \[\s+{\s+"name": "flour"/);
    });

    it.each([
      ['skill', 'skill://change-order/SKILL.md'],
      ['resource', 'orders://{id}'],
      ['resource', 'till:%2F%2F%7bday}'],
    ])('opens a link to the %s %s', async (kind, uri) => {
      await page.goto(`${app.url}/docs#${kind}/${uri}`);
      await page.getByRole('heading', { name: decodeURIComponent(uri) }).waitFor();
    });

    it('says that a link leads to no entry', async () => {
      await page.goto(`${app.url}/docs#tool/gone`);
      await page.getByText('an entry that is not listed for this caller').waitFor();
    });

    it("follows the system's dark mode", async () => {
      const background = 'getComputedStyle(document.body).backgroundColor';
      expect(await page.evaluate(background)).toMatch(/^rgb\(2\d\d,/);
      await page.emulateMedia({ colorScheme: 'dark' });
      expect(await page.evaluate(background)).toMatch(/^rgb\(\d\d,/);
    });
  });

  describe('on a server of the legacy era alone', () => {
    serve({ options: { eras: ['legacy'] } });
    it('asks a question in mid-call', answersAQuestion);
    it('shows progress, and cancels', showsProgressAndCancels);
  });

  describe('on a serverless server with 1,000 more tools, in pages', () => {
    serve({
      options: { ...ONE_INSTANCE, serverless: true, pageSize: 300 },
      configure(nest) {
        for (let number = 0; number < 1000; number++) {
          const tool = {
            name: `report_${number}`,
            description: 'A report.',
            toolset: `set${number % 20}`,
          };
          nest.get(McpServer).addTool(tool, () => '');
        }
      },
    });

    it('warns of a list that is too long for a host, until toolsets shorten it', async () => {
      const settings = page.getByRole('region', { name: 'Connect a host' });
      expect(await settings.getByRole('note').textContent()).toMatch('VS Code takes 128');
      await settings.getByLabel('stock').check();
      expect(await settings.getByRole('note').count()).toBe(0);
    });

    it('polls for an event, as often as the server says', async () => {
      await page.route('**/mcp?*', async (route) => {
        const response = await route.fetch();
        const body = (await response.text()).replace('"nextPollMs":5000', '"nextPollMs":100');
        await route.fulfill({ response, body });
      });
      await showsAnEvent().finally(() => page.unrouteAll({ behavior: 'ignoreErrors' }));
    });

    it('lists and searches them all', async () => {
      expect((await listed()).filter((name) => name.startsWith('report_'))).toHaveLength(1000);
      await page.getByRole('searchbox').fill('report_999');
      expect(await listed()).toEqual(['report_999']);
    });

    it('fits a narrow window', async () => {
      await page.setViewportSize({ width: 340, height: 700 });
      await page.getByRole('link', { name: 'All entries' }).click();
      await open('report_999');
      expect(await page.evaluate('document.documentElement.scrollWidth')).toBe(340);
      for (const target of await page.locator('button:visible, a:visible').all()) {
        expect((await target.boundingBox()).height).toBeGreaterThanOrEqual(44);
      }
      await page.keyboard.type('/report_998');
      expect(await listed()).toEqual(['report_998']);
    });
  });
});
