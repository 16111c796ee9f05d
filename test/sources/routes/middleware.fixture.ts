import { type MiddlewareConsumer, Module } from '@nestjs/common';

/** What has run, in order. */
export const trace: string[] = [];

export const mark = (name: string) => (request, _response, next) => {
  trace.push(`${name}: ${request.method} ${request.originalUrl}`);
  next();
};

/** A module that binds middleware. */
export function binding(
  configure: (consumer: MiddlewareConsumer) => unknown,
  providers: any[] = [],
) {
  @Module({ providers })
  class MiddlewareModule {
    configure = configure;
  }
  return MiddlewareModule;
}
