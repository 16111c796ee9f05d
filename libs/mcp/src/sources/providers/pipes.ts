import { type ArgumentMetadata, type PipeTransform, ValidationPipe } from '@nestjs/common';
import { McpToolError } from '../../core/protocol/errors.js';
import { isDtoClass } from '../../core/schema/schema.js';
import { isContainer } from '../../core/schema/output/built-ins.js';
import { pathTo } from '../../core/schema/problems.js';

/**
 * Runs a pipe on a handler's input. That is validated and transformed already, and a second
 * `@Transform()` would corrupt it, so a pipe that validates gets the arguments as they were sent.
 */
export async function pipeInput(
  pipe: PipeTransform,
  input: unknown,
  sent: unknown,
  metadata: ArgumentMetadata,
): Promise<unknown> {
  const name = pipe.constructor.name;
  const validates = pipe instanceof ValidationPipe || name.endsWith('ZodValidationPipe');
  const { data, metatype } = metadata;
  // One named argument is left to the pipe, unless a DTO has made an instance of it already.
  const isTransformed =
    !data || (isContainer(sent) && isDtoClass(metatype) && input instanceof metatype);
  if (!validates || !isTransformed) return pipe.transform(input, metadata);
  keepVerdict(input, sent, await pipe.transform(structuredClone(sent), metadata), '');
  return input;
}

/** Gives `input` the texts that the pipe has cleaned, and refuses an argument that it has stripped. */
function keepVerdict(input: unknown, sent: unknown, piped: unknown, path: string): void {
  if (!isContainer(input) || !isContainer(sent) || !isContainer(piped)) return;
  for (const [key, given] of Object.entries(sent)) {
    if (input[key] === undefined) continue;
    const at = pathTo(path, Array.isArray(sent) ? Number(key) : key);
    if (!(key in piped) && !(piped instanceof Map || piped instanceof Set)) {
      throw new McpToolError(`Invalid arguments:\n- ${at}: the app's validation does not allow it`);
    }
    const isCleaned = typeof given === 'string' && typeof piped[key] === 'string';
    if (isCleaned && input[key] === given) input[key] = piped[key];
    else keepVerdict(input[key], given, piped[key], at);
  }
}
