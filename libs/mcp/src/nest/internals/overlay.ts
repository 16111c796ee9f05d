import { Stream } from 'node:stream';

/**
 * `base` with other values for some fields. They are left out of its keys, unlike what is added
 * later. The view takes `fields` over, and keeps those additions there.
 *
 * It acts as if `base` were its prototype. Making a request or a response a real prototype costs V8
 * tens of microseconds, and slows every later use of it.
 */
export function withFields<T extends object>(base: T, fields: object): T {
  return new Proxy<T>(Object(fields), new Overlay(base, Object.keys(fields)));
}

/** Express's own request or response, or Node's from inside Fastify's. */
export function rawOf(holder: object): object {
  return holder instanceof Stream ? holder : (Reflect.get(holder, 'raw') ?? holder);
}

class Overlay implements ProxyHandler<object> {
  constructor(
    private readonly base: object,
    private readonly hidden: readonly PropertyKey[],
  ) {}

  get(own: object, key: PropertyKey, receiver: unknown): unknown {
    return Reflect.get(Object.hasOwn(own, key) ? own : this.base, key, receiver);
  }

  set(own: object, key: PropertyKey, value: unknown, receiver: unknown): boolean {
    return Reflect.set(Object.hasOwn(own, key) ? own : this.base, key, value, receiver);
  }

  has(own: object, key: PropertyKey): boolean {
    return key in own || key in this.base;
  }

  getPrototypeOf(): object {
    return this.base;
  }

  /** Defining each field as not enumerable would take longer than all the rest of a view. */
  ownKeys(own: object): (string | symbol)[] {
    // A proxy may not hide what has been made permanent.
    return Reflect.ownKeys(own).filter(
      (key) =>
        !this.hidden.includes(key) || !Object.getOwnPropertyDescriptor(own, key)?.configurable,
    );
  }
}
