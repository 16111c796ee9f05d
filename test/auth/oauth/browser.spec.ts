import {
  Body,
  Controller,
  Get,
  Inject,
  Post,
  Query,
  Redirect,
  Req,
  UseGuards,
} from '@nestjs/common';
import { AuthGuard, PassportStrategy } from '@nestjs/passport';
import session from 'express-session';
import { SignJWT } from 'jose';
import { McpOAuth, upstream } from 'nest-mcp-server/oauth';
import { setTimeout as sleep } from 'node:timers/promises';
import { ExtractJwt, Strategy } from 'passport-jwt';
import { type Browser, chromium, type Page } from 'playwright-core';
import { describeWith, findProgram } from '../../support/programs.js';
import { officialHost, KNOWN, RawHost } from './host.js';
import { CREDENTIALS, startOpenId } from './providers.js';
import { advance, listen, SECRET, type Site, type SiteSetup, startSite } from './site.js';

const FORM = '<form method="post"><input name="name"><button>Go</button></form>';

class JwtStrategy extends PassportStrategy(Strategy) {
  constructor() {
    super({ jwtFromRequest: ExtractJwt.fromAuthHeaderAsBearerToken(), secretOrKey: SECRET });
  }
  validate = ({ sub }) => ({ id: sub });
}

@Controller()
class Logins {
  constructor(@Inject(McpOAuth) private readonly oauth: McpOAuth) {}

  @Get(['form', 'enter'])
  form() {
    return FORM;
  }

  @Post('form')
  @Redirect()
  async password(@Query('request') id: string, @Body() { name }) {
    return { url: await this.oauth.signIn(id, name) };
  }

  @Get('session')
  @Redirect()
  async session(@Query('request') id: string, @Req() request) {
    request.session.returnTo = request.url;
    const { user } = request.session;
    return { url: user ? await this.oauth.signIn(id, user) : '/enter' };
  }

  @Post('enter')
  @Redirect()
  enter(@Req() request) {
    request.session.user = request.body.name;
    return { url: request.session.returnTo };
  }

  @Get('spa')
  async spa() {
    const token = await new SignJWT({ sub: 'alice' })
      .setProtectedHeader({ alg: 'HS256' })
      .sign(Buffer.from(SECRET));
    return `${FORM}<script>document.forms[0].onsubmit = async (event) => {
      event.preventDefault();
      const body = new URLSearchParams(location.hash.split('?')[1]);
      const response = await fetch('/spa', { method: 'POST', body, headers: { authorization: 'Bearer ${token}' } });
      location.assign((await response.json()).url);
    }</script>`;
  }

  @Post('spa')
  @UseGuards(AuthGuard('jwt'))
  async bearer(@Body('request') id: string, @Req() request) {
    return { url: await this.oauth.signIn(id, request.user.id) };
  }
}

describeWith('chromium', 'a user in a browser', () => {
  let browser: Browser;
  let callback: Awaited<ReturnType<typeof listen>>;
  let site: Site;
  let page: Page;
  let faults: string[];
  let onCallback: ((query: URLSearchParams) => Promise<void>) | undefined;

  beforeAll(async () => {
    const args = [
      '--disable-background-networking',
      '--disable-component-update',
      '--disable-quic',
    ];
    browser = await chromium.launch({ executablePath: findProgram('chromium'), args });
    callback = await listen(async (request, response) => {
      await onCallback?.(new URL(request.url!, callback.origin).searchParams);
      response.end('Connected');
    });
  }, 120_000);
  afterAll(async () => {
    callback.stop();
    await browser.close();
  });
  beforeEach(async () => {
    page = await (await browser.newContext()).newPage();
    onCallback = undefined;
    faults = [];
    page.on('console', (line) => /Content.Security/.test(line.text()) && faults.push(line.text()));
  });
  afterEach(() =>
    page
      .context()
      .close()
      .then(() => site.stop()),
  );

  const start = async (oauth: SiteSetup['oauth']) => {
    const configure = (app) =>
      app.use(session({ secret: SECRET, resave: false, saveUninitialized: false }));
    site = await startSite({
      oauth,
      app: {
        controllers: [Logins],
        configure,
        imports: [{ module: class {}, providers: [JwtStrategy] }],
      },
    });
  };
  const enterName = async () => {
    await page.fill('[name=name]', 'alice');
    await page.getByRole('button', { name: 'Go' }).click();
  };
  const allow = async () => {
    await page.getByRole('heading', { name: 'Allow Official to use your test account?' }).waitFor();
    await page.reload();
    await page.getByRole('button', { name: 'Allow' }).click();
  };

  /** The official client calls a tool, and its user takes these steps in between. */
  async function whoami(...steps: (() => Promise<void>)[]) {
    const browse = async (url: URL) => {
      await page.goto(url.href);
      for (const step of steps) await step();
      await page.waitForURL(`${callback.origin}/**`);
      return new URL(page.url()).searchParams;
    };
    const host = officialHost(site.url, browse, { redirectUrl: `${callback.origin}/callback` });
    const { subject } = JSON.parse(await host.call('whoami'));
    expect(faults).toEqual([]);
    return subject;
  }

  it.each([
    ['a cookie session', '/session'],
    ['a password form', '/form'],
    ['a single-page app with a Passport bearer token', '/spa#/connect'],
  ])(
    'signs in by %s',
    async (_kind, login) => {
      await start({ login });
      expect(await whoami(enterName, allow)).toBe('alice');
    },
    90_000,
  );

  it('signs in at an upstream provider', async () => {
    const openId = await startOpenId();
    const options = { ...CREDENTIALS, issuer: openId.origin, scopes: ['openid', 'email'] };
    await start({ login: upstream({ ...options, subject: ({ email }) => String(email) }) });
    openId.serve(site.origin);
    expect(await whoami(allow, enterName).finally(openId.stop)).toBe('alice@example.com');
  }, 90_000);

  describe('on the consent page', () => {
    let host: RawHost;
    /** What the host got for each code that reached it. */
    let answers: Promise<any>[];
    const button = (name: string, tab = page) => tab.getByRole('button', { name });
    const heading = (name: string, tab = page) => tab.getByRole('heading', { name }).waitFor();
    const openTab = async () => {
      const tab = await page.context().newPage();
      await tab.goto(page.url());
      return tab;
    };
    const expectConnected = async () => {
      expect(answers.length).toBeGreaterThan(0);
      for (const tokens of await Promise.all(answers)) {
        expect((await host.call(tokens)).status).toBe(200);
      }
      expect(await site.oauth.grants('alice')).toHaveLength(1);
    };
    /** The host takes this long before it redeems a code, and again before it shows its page. */
    const hostTakes = (beforeMs: number, afterMs: number, redirect_uri: string) => {
      onCallback = async (query) => {
        const code = query.get('code');
        if (!code) return;
        answers.push(sleep(beforeMs).then(() => host.redeem(code, { redirect_uri })));
        await answers.at(-1)!.then(() => sleep(afterMs));
      };
    };
    async function arrive(beforeMs = 0, afterMs = 0) {
      const redirect_uri = `${callback.origin}/callback`;
      hostTakes(beforeMs, afterMs, redirect_uri);
      await page.goto(host.authorizeUrl({ redirect_uri, scope: 'orders:write' }));
      await enterName();
      await button('Allow').waitFor();
    }
    beforeEach(async () => {
      const consent = { switchAccount: '/form' };
      await start({ login: '/form', consent, clients: { known: [KNOWN] } });
      [host, answers] = [new RawHost(site), []];
    });
    afterEach(() => jest.restoreAllMocks());

    it.each([
      ['before', 500, 0],
      ['after', 0, 500],
    ])(
      'clicks Allow again 200 ms later, %s the host has redeemed its code',
      async (_when, ...ms) => {
        await arrive(...ms);
        await button('Allow').evaluate((allow: HTMLElement) => {
          allow.click();
          setTimeout(() => allow.click(), 200);
        });
        await page.getByText(/^Connected|You allowed Desk/).waitFor();
        await expectConnected();
      },
    );

    it('allows, and is told so after Back, and after Allow or Cancel in another tab', async () => {
      await arrive();
      const tabs = { Allow: await openTab(), Cancel: await openTab() };
      await button('Allow').click();
      await page.getByText('Connected').waitFor();
      await page.goBack();
      await heading('You allowed Desk');
      for (const [name, tab] of Object.entries(tabs)) {
        await button(name, tab).click();
        await heading('You allowed Desk', tab);
      }
      await expectConnected();
    });

    it('is told of a login that was declined, or has expired', async () => {
      await arrive();
      const tab = await openTab();
      await button('Cancel').click();
      await page.waitForURL(/error=access_denied/);
      await button('Allow', tab).click();
      await heading('You declined Desk', tab);
      await arrive();
      advance(15 * 60_000);
      await button('Allow').click();
      await heading('The sign-in for Desk has expired');
      await page.getByText('go back to Desk and start again').waitFor();
      expect(answers).toEqual([]);
    });

    it("sees the account and what it can't grant, and switches to another", async () => {
      site.users.set('alice', { user: {}, label: 'Alice <a@b>', scopes: ['orders:read'] });
      await arrive();
      await page.getByText('Signed in as Alice <a@b>.').waitFor();
      await heading('what this account can’t grant');
      expect(await page.locator('.withheld').innerText()).toBe('orders:write');
      await page.getByRole('link', { name: 'Use another account' }).click();
      await page.fill('[name=name]', 'bob');
      await button('Go').click();
      await page.getByText('Signed in as bob.').waitFor();
      await button('Allow').click();
      await page.getByText('Connected').waitFor();
      expect((await host.call(await answers[0], 'place')).text).toBe('placed');
      expect([await site.oauth.grants('alice'), faults]).toEqual([[], []]);
    });
  });

  it("consents on the app's own page", async () => {
    const render = ({
      client,
      subject,
      form,
    }) => `<style>p { color: teal }</style><p>${client.name} for ${subject}</p>
      <form method="post" action="${form.action}">${form.fields}<button name="decision" value="allow">Yes</button></form>`;
    await start({ login: '/form', consent: { render } });
    const agree = async () => {
      await page.getByText('Official for alice').waitFor();
      await page.getByRole('button', { name: 'Yes' }).click();
    };
    expect(await whoami(enterName, agree)).toBe('alice');
  }, 90_000);
});
