// Follows a result out through the app's interceptors, to keep its masks and to find it again
// inside the envelope that REST clients get.
import { ClassSerializerInterceptor, type NestInterceptor } from '@nestjs/common';
import { isObservable, map, Observable } from 'rxjs';
import { isOwnError } from '../../core/call/failure.js';
import { isPromptResult, isResourceResult, isToolResult } from '../../core/protocol/content.js';
import { isObject, pick } from '../../core/protocol/json.js';
import { APP_COPIES, keyIn } from '../../core/schema/output/copies.js';
import {
  recordSerialized,
  type Serialized,
  type TransformerWatch,
} from '../../core/schema/output/serialized.js';
import { holdsNoMask, Snapshot } from '../../core/schema/output/snapshot.js';
import { traceCopy, traceWrites } from '../../core/schema/output/trace.js';

const MAX_ENVELOPE_DEPTH = 3;

/** One call's way through its interceptors. */
export class Interception {
  readonly interceptors: NestInterceptor[];
  /** For each global interceptor, the keys that lead from its envelope to what it was given. */
  readonly #paths: string[][] = [];
  /** What the global interceptors were given. */
  #given: unknown;
  /** The snapshot of a value that an interceptor has only passed on, which serves the next one. */
  #unchanged: Snapshot | undefined;
  /** An error of ours, such as a question for the user, which no global interceptor may replace. */
  ownError: Error | undefined;

  /**
   * The first `globalCount` are global. A handler's own envelope is part of its result. `watch` runs
   * while a value is on its way out, since an interceptor may serialize it after an `await`.
   */
  constructor(
    interceptors: readonly NestInterceptor[],
    private readonly watch: TransformerWatch,
    private readonly globalCount = 0,
    private readonly mayHaveOutput = true,
  ) {
    this.interceptors = interceptors.map((each, at) => this.#watched(each, at));
  }

  /** Takes what the interceptors gave out of its envelopes. */
  unwrap(value: unknown): unknown {
    if (this.ownError) throw this.ownError;
    let result = value;
    for (const key of this.#paths.flat()) {
      if (isObject(result) && keyIn(result, key) in result) result = result[keyIn(result, key)];
    }
    const given = this.#given;
    if (given === undefined && result === null && value !== null) return undefined;
    // A serializer makes an object of the bytes in an envelope.
    if (ArrayBuffer.isView(given) && APP_COPIES.originOf(Object(result))?.source === given)
      return given;
    const isOfKind = [isToolResult, isPromptResult, isResourceResult].find((is) => is(given));
    if (!isOfKind || !isObject(given) || !isObject(result) || isOfKind(result)) return result;
    // An envelope may also be spread around its content, as in `{ success: true, ...result }`.
    const own = pick(result, Object.keys(given));
    if (isOfKind(own)) return own;
    throw new Error(
      'A global interceptor has taken its complete result apart. Return plain data, or have the interceptor pass this handler by.',
    );
  }

  #snapshotOf(value: unknown): Snapshot | undefined {
    const earlier = this.#unchanged;
    this.#unchanged = undefined;
    if (!earlier && holdsNoMask([value], { copies: APP_COPIES })) return undefined;
    return (earlier ?? new Snapshot(APP_COPIES)).add(value);
  }

  /** Following Nest's serializer doubles the time of a call, and only `toJSON` or `output` needs it. */
  #masksAll(interceptor: NestInterceptor, value: unknown): boolean {
    if (this.mayHaveOutput || interceptor.constructor !== ClassSerializerInterceptor) return false;
    return holdsNoMask([value], { copies: APP_COPIES, skipsDecorators: true });
  }

  #watched(interceptor: NestInterceptor, at: number): NestInterceptor {
    const isInnermost = at === this.globalCount - 1;
    return {
      intercept: async (context, next) => {
        const serialized: Serialized = new Map();
        let input: { value: unknown; snapshot?: Snapshot } | undefined;
        const handle = (): Observable<unknown> => {
          const results = next.handle();
          return new Observable((subscriber) =>
            results.subscribe({
              next: (value: unknown) => {
                input = undefined;
                if (this.#masksAll(interceptor, value)) return subscriber.next(value);
                input = { value, snapshot: this.#snapshotOf(value) };
                this.watch.start();
                if (isInnermost) [this.#given, this.ownError] = [value, undefined];
                recordSerialized(serialized, () => subscriber.next(value));
              },
              error: (error: unknown) => {
                if (isInnermost && isOwnError(error)) this.ownError = error;
                subscriber.error(error);
              },
              complete: () => subscriber.complete(),
            }),
          );
        };
        const follow = (output: unknown): unknown => {
          if (at === 0) this.watch.pause();
          if (!input) return output;
          const { value, snapshot } = input;
          const isWritten = snapshot && traceWrites(snapshot, serialized);
          const held = pathTo(value, output, MAX_ENVELOPE_DEPTH);
          const path = held ?? pathToCopy(value, output);
          const inner = path.reduce((outer, key) => Object(outer)[key], output);
          // One page of a list is more than an envelope: its total must not be lost.
          const isPart = Array.isArray(value) && Object(inner).length !== value.length;
          if (at < this.globalCount) this.#paths[at] = isPart ? [] : path;
          // An envelope that stays may hold further copies beside its content.
          const wrapped = path.reduceRight((content, key) => ({ [key]: content }), value);
          if (at < this.globalCount && !isPart) traceCopy(inner, value, snapshot, serialized);
          else traceCopy(output, wrapped, snapshot, serialized);
          this.#unchanged = held && !isWritten ? snapshot : undefined;
          return output;
        };
        const outputs = await interceptor.intercept(context, { handle });
        return isObservable(outputs) ? outputs.pipe(map(follow)) : outputs;
      },
    };
  }
}

/** Where an envelope holds `input` itself. An envelope may write `null` for nothing. */
function pathTo(input: unknown, output: unknown, depth: number): string[] | undefined {
  if ((output ?? null) === (input ?? null)) return [];
  if (!isObject(output) || depth === 0) return undefined;
  // A number or `null` may also be an envelope's status or error.
  for (const key of new Set(['data', 'result', ...Object.keys(output)])) {
    // A copy of an entity may hold the entity, by way of a relation.
    const isCopied = isObject(input) && output[key] === input[key];
    const path = Object.hasOwn(output, key) && !isCopied && pathTo(input, output[key], depth - 1);
    if (path) return [key, ...path];
  }
  return undefined;
}

/** Where the copy of `input` is: the output itself, or the member that is most like it. */
function pathToCopy(input: unknown, output: unknown): string[] {
  let best = { path: Array<string>(), likeness: likenessTo(input, output) };
  for (const [key, copy] of isObject(output) ? Object.entries(output) : []) {
    const likeness = likenessTo(input, copy);
    const isNew = !isObject(input) || !(key in input);
    if (isNew && likeness > best.likeness) best = { path: [key], likeness };
  }
  return best.path;
}

function likenessTo(input: unknown, copy: unknown): number {
  if (Array.isArray(input))
    return Array.isArray(copy) ? 1 + Number(copy.length === input.length) : 0;
  if (!isObject(input) || !isObject(copy)) return 0;
  return Object.keys(copy).filter((key) => keyIn(input, key) in input).length;
}
