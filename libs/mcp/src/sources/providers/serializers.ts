import { ClassSerializerInterceptor, type NestInterceptor } from '@nestjs/common';
import { tap } from 'rxjs';
import { isClass } from '../../core/schema/dto-class.js';
import { noteSerialized } from '../../core/schema/serialized.js';

/**
 * Has each `ClassSerializerInterceptor` report what it serializes, so that a DTO as the output runs
 * no transform twice.
 */
export function watchSerializers(interceptors: NestInterceptor[]): NestInterceptor[] {
  return interceptors.map((each) =>
    each instanceof ClassSerializerInterceptor ? watched(each) : each,
  );
}

function watched(serializer: ClassSerializerInterceptor): NestInterceptor {
  return {
    async intercept(context, next) {
      let source: unknown;
      const results = await serializer.intercept(context, {
        handle: () => next.handle().pipe(tap((value: unknown) => (source = value))),
      });
      const type: unknown = Reflect.get(serializer['getContextOptions'](context) ?? {}, 'type');
      return results.pipe(
        tap((plain: unknown) => noteSerialized(plain, source, isClass(type) ? type : undefined)),
      );
    },
  };
}
