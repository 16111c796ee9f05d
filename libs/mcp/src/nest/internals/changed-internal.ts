/** The boot error for an internal of Nest or a peer that is gone, or that no longer works as we rely on. */
export class ChangedInternal extends Error {
  constructor(name: string, cause?: unknown, library = 'Nest') {
    super(
      `nest-mcp-server relies on ${library}'s internal ${name}, which has changed in this version of ${library}. ` +
        `Update nest-mcp-server, or go back to the version of ${library} that you had before.`,
      { cause },
    );
  }
}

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
