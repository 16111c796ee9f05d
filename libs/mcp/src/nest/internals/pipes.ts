import { ChangedInternal } from './changed-internal.js';

type PipeField =
  | 'defaultValue'
  | 'enumType'
  | 'expectedType'
  | 'fileIsRequired'
  | 'isTransformEnabled'
  | 'options'
  | 'transformOptions'
  | 'validatorOptions';

/**
 * Reads a private field of one of Nest's own pipes, and fails the boot if the field is gone. The
 * app's pipe is checked, since a sample `ValidationPipe` would reset the packages that all of them use.
 */
export function pipeField(pipe: object, name: PipeField): unknown {
  // A preview of the app runs no constructor.
  if (name in pipe || Object.keys(pipe).length === 0) return Reflect.get(pipe, name);
  throw new ChangedInternal(`${pipe.constructor.name}.${name}`);
}
