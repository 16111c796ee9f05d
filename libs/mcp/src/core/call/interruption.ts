/** Why a call's signal aborted. `AbortError` and `TimeoutError` are named as Node names them. */
export class Interruption extends Error {
  constructor(
    override readonly name: 'AbortError' | 'TimeoutError' | 'ShutdownError' | 'InputRequiredError',
    message: string,
  ) {
    super(message);
  }
}

/** Ends a stream whose caller may not keep it. */
export class Revocation extends Interruption {
  constructor(message: string) {
    super('AbortError', message);
  }
}

export function cancellation(message = 'The client cancelled the call.'): Interruption {
  return new Interruption('AbortError', message);
}

export function timeout(ms: number, option: string): Interruption {
  return new Interruption('TimeoutError', `The call timed out after ${ms} ms (${option}).`);
}

export function shutdown(): Interruption {
  return new Interruption('ShutdownError', 'The server shut down before the call finished.');
}

/**
 * Whether `error` is unwinding a handler that waits for input or goes on in the background.
 * A `catch` block should throw it on.
 */
export function isInputRequired(error: unknown): boolean {
  return error instanceof Interruption && error.name === 'InputRequiredError';
}

type Listener = Parameters<EventTarget['addEventListener']>[1];

/**
 * A controller whose listeners can't stop the process. Node turns a listener's throw into an
 * uncaught exception, which any client could then set off by cancelling.
 */
export function safeController(report: (error: unknown) => void): AbortController {
  const controller = new AbortController();
  const { signal } = controller;
  const wrappers = new WeakMap<object, Listener>();

  const wrap = (listener: Listener): Listener => {
    // Node lets a missing listener pass, as in `removeEventListener('abort', undefined)`.
    if (Object(listener) !== listener) return listener;
    const wrapper =
      wrappers.get(listener) ??
      ((event: Event): void => {
        const notify = async (): Promise<void> =>
          typeof listener === 'function'
            ? listener.call(signal, event)
            : listener.handleEvent(event);
        notify().catch(report);
      });
    wrappers.set(listener, wrapper);
    return wrapper;
  };

  for (const method of ['addEventListener', 'removeEventListener'] as const) {
    const value = (type: string, listener: Listener, options?: EventListenerOptions): void =>
      EventTarget.prototype[method].call(signal, type, wrap(listener), options);
    Object.defineProperty(signal, method, { value, writable: true, configurable: true });
  }
  return controller;
}
