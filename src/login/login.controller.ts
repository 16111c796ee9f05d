import { Body, Controller, Get, Headers, HttpException, Post, Query, Res } from '@nestjs/common';
import type { Response } from 'express';
import { McpOAuth } from 'nest-mcp-server/oauth';
import { loginPage, noticePage, PAGE_HEADERS } from './login.page.js';
import { UsersService } from './users.service.js';

const START_AT_HOST = noticePage(
  'Add this server to your host. The host will bring you back here.',
);

/** A password form. It posts to its own URL, which keeps `?request=…`. */
@Controller('login')
export class LoginController {
  constructor(
    private readonly users: UsersService,
    private readonly oauth: McpOAuth,
  ) {}

  @Get()
  form(@Res() response: Response, @Query('request') request?: string): void {
    if (request) send(response, 200, loginPage());
    else send(response, 400, START_AT_HOST);
  }

  /** A real app also limits the attempts here, as with `@nestjs/throttler`. */
  @Post()
  async logIn(
    @Res() response: Response,
    @Query('request') request = '',
    @Headers('sec-fetch-site') site = 'same-origin',
    @Body() body?: { user?: unknown; password?: unknown },
  ): Promise<void> {
    // Another site's form must not log the browser in to an account of its choice.
    if (site !== 'same-origin') return send(response, 403, START_AT_HOST);
    const name = typeof body?.user === 'string' ? body.user : '';
    const user = this.users.check(name, body?.password);
    if (!user) return send(response, 401, loginPage({ name }));
    try {
      response.redirect(303, await this.oauth.signIn(request, user.id));
    } catch (error) {
      if (!(error instanceof HttpException)) throw error;
      send(response, error.getStatus(), START_AT_HOST);
    }
  }
}

function send(response: Response, status: number, page: string): void {
  response.status(status).set(PAGE_HEADERS).send(page);
}
