const MARK = 'nest-mcp-server:decorated:';

/** For each prototype and method's name, the functions that have stood for that method. */
const histories = new WeakMap<object, Map<unknown, Set<Function>>>();

let watching: Function | undefined;

/**
 * A decorator is not told what those before it did, so it can't see a guard between two wrappers.
 * tsc and SWC apply decorators through `Reflect.decorate`, which from here on also notes the function
 * that each one gets. Call it while the decorators are made, which is before they are applied.
 */
export function watchDecorators(): void {
  const decorate: Function = Reflect.decorate;
  if (decorate === watching) return;
  watching = (
    decorators: unknown,
    prototype: object,
    name: unknown,
    descriptor?: PropertyDescriptor,
  ) => {
    const remember = (_prototype: object, _name: unknown, current: PropertyDescriptor): void => {
      watchValue(current, historyOf(prototype, name));
    };
    const isMethod = Array.isArray(decorators) && typeof descriptor?.value === 'function';
    const all = isMethod ? decorators.flatMap((each) => [each, remember]) : decorators;
    return decorate(all, prototype, name, descriptor);
  };
  Reflect.set(Reflect, 'decorate', watching);
}

function historyOf(prototype: object, name: unknown): Set<Function> {
  const methods = histories.get(prototype) ?? new Map<unknown, Set<Function>>();
  const history = methods.get(name) ?? new Set();
  histories.set(prototype, methods.set(name, history));
  return history;
}

/**
 * The functions that have stood for a method, oldest first. The set keeps growing while the
 * decorators above ours run. Nest's decorators put their metadata on whichever function is current,
 * so it stays behind when a later decorator replaces that function.
 */
export function trackMethod(
  prototype: object,
  name: string,
  descriptor: PropertyDescriptor,
): Set<Function> {
  const history = historyOf(prototype, name);
  // The prototype keeps the method as it was written until all of its decorators have run.
  const written: unknown = Object.getOwnPropertyDescriptor(prototype, name)?.value;
  if (typeof written === 'function') history.add(written);
  watchValue(descriptor, history);
  // The mark is absent from a wrapper that copied no metadata, even if there was no other to copy.
  Reflect.defineMetadata(`${MARK}${history.size}`, true, descriptor.value);
  return history;
}

/** Most wrappers assign `descriptor.value`, and a later one would hide that function from us. */
function watchValue(descriptor: PropertyDescriptor, history: Set<Function>): void {
  let current: unknown;
  const set = (value: unknown): void => {
    current = value;
    if (typeof value === 'function') history.add(value);
  };
  set(descriptor.value);
  Reflect.defineProperty(descriptor, 'value', { get: () => current, set });
}

/** Whether `key` is the mark that `trackMethod` leaves, which means nothing to an enhancer. */
export function isTrackingMark(key: unknown): boolean {
  return typeof key === 'string' && key.startsWith(MARK);
}
