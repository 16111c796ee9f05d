import { Injectable, SetMetadata, UnauthorizedException } from '@nestjs/common';
import { Reflector } from '@nestjs/core';

export const Roles = (...roles: string[]) => SetMetadata('roles', roles);

/** The app's own login: `x-user: ann,admin` is Ann, with that role. */
export class LoginGuard {
  canActivate(context) {
    const request = context.switchToHttp().getRequest();
    const [id, ...roles] = request.headers['x-user']?.split(',') ?? [];
    if (!id) throw new UnauthorizedException();
    request.user = { id, roles };
    return true;
  }
}

@Injectable()
export class RolesGuard {
  constructor(private readonly reflector: Reflector) {}

  canActivate(context) {
    const needed = this.reflector.getAllAndOverride('roles', [
      context.getHandler(),
      context.getClass(),
    ]);
    const { user } = context.switchToHttp().getRequest();
    return !needed || needed.some((role) => user?.roles?.includes(role));
  }
}

/** Stands for a throttler: it records the handler of each of its runs. */
export const counted: string[] = [];
export class CountingGuard {
  canActivate(context) {
    counted.push(context.getHandler().name);
    return true;
  }
}

export const loggedInAs = (id: string, ...roles: string[]) => ({ 'x-user': [id, ...roles].join() });
