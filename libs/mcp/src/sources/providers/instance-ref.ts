import { ContextIdFactory } from '@nestjs/core';
import { type InstanceWrapper, instantiate } from '../../nest/internals/container.js';

/** Where an instance comes from: it is there from the boot, or built for each request. */
export type InstanceRef<T> =
  | { readonly instance: T; readonly wrapper?: undefined }
  | { readonly instance?: undefined; readonly wrapper: InstanceWrapper<T> };

/** A provider or controller that has handlers. A transient one is built for each call. */
export function hostRef<T>(wrapper: InstanceWrapper<T>): InstanceRef<T> {
  const isSingleton = wrapper.isDependencyTreeStatic() && !wrapper.isTransient;
  return isSingleton ? { instance: wrapper.instance } : { wrapper };
}

/** A transient enhancer is built once for its handler, as on a route. */
export async function enhancerRef<T>(wrapper: InstanceWrapper<T>): Promise<InstanceRef<T>> {
  if (!wrapper.isTransient || !wrapper.isDependencyTreeStatic()) return hostRef(wrapper);
  return { instance: await instantiate(wrapper, ContextIdFactory.create()) };
}

/** The instances, if none of them needs a request. */
export function singletons<T>(refs: readonly InstanceRef<T>[]): T[] | undefined {
  const instances: T[] = [];
  for (const ref of refs) {
    if (ref.wrapper) return undefined;
    instances.push(ref.instance);
  }
  return instances;
}
