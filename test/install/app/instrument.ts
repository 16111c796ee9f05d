/**
 * Wraps a provider in a proxy that has its own copy of each method, as @nestjs/observe does, which
 * `nest new` sets up. That package is not installed here, since it reports to a service.
 */
export function instanceDecorator(instance: unknown): unknown {
  if (typeof instance === 'function') return new Proxy(instance, {});
  if (typeof instance !== 'object' || !instance || instance instanceof Map) return instance;
  const copies = new WeakMap<Function, Function>();
  return new Proxy(instance, {
    get(target, key) {
      const value: unknown = Reflect.get(target, key);
      if (typeof value !== 'function' || /^class\b/.test(String(value))) return value;
      if (key === 'constructor') return value;
      if (!copies.has(value)) copies.set(value, boundCopy(value, target));
      return copies.get(value);
    },
  });
}

function boundCopy(method: Function, target: object): Function {
  const copy = Object.defineProperty(method.bind(target), 'name', { value: method.name });
  for (const key of Reflect.getMetadataKeys(method)) {
    Reflect.defineMetadata(key, Reflect.getMetadata(key, method), copy);
  }
  return copy;
}
