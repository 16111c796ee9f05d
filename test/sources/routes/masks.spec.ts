// A route's interceptors copy its entities, and a copy has no decorators and no `toJSON`.
import { ClassSerializerInterceptor, Controller, Get, UseInterceptors } from '@nestjs/common';
import { Exclude, Expose, plainToInstance, Transform, Type } from 'class-transformer';
import { McpTool } from 'nest-mcp-server';
import { map } from 'rxjs';
import { withApp } from '../../core/protocol/use-app.js';
import { ADAPTERS } from '../../support/app.js';
import { textOf, Wire } from '../../support/wire.js';

const mapping = (change) => ({ intercept: (_context, next) => next.handle().pipe(map(change)) });
const snakeCase = mapping(function deep(value) {
  if (typeof value !== 'object') return value;
  const rename = (key) => key.replace(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`);
  return Object.fromEntries(Object.entries(value).map(([key, held]) => [rename(key), deep(held)]));
});

class User {
  @Expose({ name: 'key' }) id = 1;
  @Transform(({ value }) => value / 100, { toPlainOnly: true }) netPay = 1000;
  @Exclude() passwordHash = 'secret';
}

class Team {
  @Type(() => User) teamLead = { id: 1, netPay: 1000, passwordHash: 'secret' };
}

class Shop {
  name = 'Bakery';
  apiKey = 'secret';
  toJSON() {
    return { name: this.name };
  }
}

describe.each(ADAPTERS)("a route's masks on %s", (adapter) => {
  /** Gives what a client reads of `value`, or the log if the call fails. The outermost comes first. */
  function sent(value, ...interceptors) {
    @Controller()
    class Api {
      @McpTool({ name: 'get' })
      @Get('value')
      @UseInterceptors(...interceptors)
      get() {
        return value;
      }
    }
    return withApp({ adapter, controllers: [Api] }, async (app) => {
      const { result } = await new Wire(app.url, 'modern').call('get', {});
      return result.isError ? app.logs.at(-1) : JSON.parse(textOf(result));
    });
  }

  it("hold for an interceptor's copy, each once", async () => {
    const shown = { id: 1, net_pay: 10 };
    expect(await sent(new User(), snakeCase)).toEqual(shown);
    expect(await sent(new Team(), snakeCase)).toEqual({ team_lead: shown });
    expect(await sent(new User(), ClassSerializerInterceptor, snakeCase)).toEqual(shown);
    const serialized = await sent(new User(), snakeCase, ClassSerializerInterceptor);
    expect(serialized).toEqual({ key: 1, net_pay: 10 });
  });

  it('hold for an instance of another class', async () => {
    class Open {}
    const converting = mapping((user) => plainToInstance(Open, user));
    expect(await sent(new User(), converting)).toEqual({ id: 1, netPay: 10 });
  });

  it('include a toJSON that a serializer or a copy passes by', async () => {
    for (const interceptor of [ClassSerializerInterceptor, snakeCase])
      expect(await sent({ shop: new Shop() }, interceptor)).toEqual({ shop: { name: 'Bakery' } });
  });

  it('fail the call if a masked value moves', async () => {
    const moving = mapping(({ passwordHash }) => ({ hash: passwordHash }));
    expect(await sent(new User(), moving)).toContain('copied the masked User.passwordHash');
  });
});
