// class-transformer has no hook, and nothing in its result shows that a transform has run. So its
// executor is wrapped, but only while a result of ours may pass through it.
import { type ClassTransformOptions, instanceToPlain, TransformationType } from 'class-transformer';
import { TransformOperationExecutor } from 'class-transformer/cjs/TransformOperationExecutor.js';
import { isObject } from '../../protocol/json.js';
import { type DtoClass, isClass, isLiteral } from '../schema.js';
import { isStorageShared } from '../transformer-metadata.js';

/** How class-transformer has made a plain object. */
export interface Serialization {
  /** The object that it was given. */
  readonly of: object;
  /** The class whose decorators it has applied. */
  readonly applied: DtoClass;
  /** Whether class-transformer was told to keep undeclared properties. */
  readonly isComplete: boolean;
}

/** For each object that class-transformer has serialized, and for its class, the class that it used. */
export type Serialized = Map<unknown, DtoClass>;

class Given {
  constructor(object: object) {
    return object;
  }
}

/** Puts a private field on a plain object. A WeakMap would make serialization half as slow again. */
class Stamp extends Given {
  #serialization: Serialization | undefined;

  static read(this: void, plain: object): Serialization | undefined {
    return #serialization in plain ? plain.#serialization : undefined;
  }

  static write(plain: object, serialization: Serialization): void {
    (#serialization in plain ? plain : new Stamp(plain)).#serialization = serialization;
  }
}

export const serializationOf = Stamp.read;

type Executor = TransformOperationExecutor;
type Transform = (this: Executor, ...args: Parameters<Executor['transform']>) => unknown;

const executor: { transform: Transform } = TransformOperationExecutor.prototype;
let { transform } = executor;
let watchCount = 0;
let recording: Serialized | undefined;

const stamping: Transform = function (source, value, named, arrayType, isMap, level) {
  const plain: unknown = transform.call(this, source, value, named, arrayType, isMap, level);
  if (isMap || !isObject(plain) || !isObject(value) || value instanceof Date) return plain;
  const applied: unknown = named ?? (isLiteral(value) ? Object : value.constructor);
  const options: ClassTransformOptions = this['options'];
  const isOutput = this['transformationType'] === TransformationType.CLASS_TO_PLAIN;
  if (!isOutput || options.ignoreDecorators) return plain;
  if (!isLiteral(plain) || applied === Object || !isClass(applied)) return plain;
  const isComplete = !options.excludeExtraneousValues && options.strategy !== 'excludeAll';
  Stamp.write(plain, { of: value, applied, isComplete });
  recording?.set(value, applied).set(applied, applied);
  return plain;
};

/** Has class-transformer stamp what it makes, from `start` until `pause` or `end`. */
export class TransformerWatch {
  #state: 'paused' | 'started' | 'ended' = 'paused';

  start(): this {
    if (this.#state !== 'paused') return this;
    this.#state = 'started';
    if (watchCount++ === 0) [transform, executor.transform] = [executor.transform, stamping];
    return this;
  }

  pause(): void {
    if (this.#state !== 'started') return;
    this.#state = 'paused';
    if (--watchCount === 0) executor.transform = transform;
  }

  /** A cancelled call may still give a value, which must not start the watch again. */
  end(): void {
    this.pause();
    this.#state = 'ended';
  }
}

/** Has class-transformer stamp what it makes until `work` has settled. */
export function watchingTransformer<T>(work: () => Promise<T>): Promise<T> {
  const watch = new TransformerWatch().start();
  return work().finally(() => watch.end());
}

/** Notes in `serialized` what class-transformer does until `work` returns. */
export function recordSerialized<T>(serialized: Serialized, work: () => T): T {
  const outer = recording;
  const watch = new TransformerWatch().start();
  recording = serialized;
  try {
    return work();
  } finally {
    watch.end();
    recording = outer;
  }
}

/** Whether this version of class-transformer can be watched. The boot fails if it can't. */
export function canWatchTransformer(): boolean {
  // With two builds loaded, plain data is still served, and `transformerMetadataOf` refuses each class.
  if (!isStorageShared()) return true;
  class Sample {
    inner: Sample | undefined;
  }
  const sample = Object.assign(new Sample(), { inner: new Sample() });
  return recordSerialized(new Map(), () => {
    const inner = serializationOf(instanceToPlain(sample).inner);
    const closed = serializationOf(instanceToPlain(sample, { strategy: 'excludeAll' }));
    return inner?.applied === Sample && inner.isComplete && closed?.isComplete === false;
  });
}
