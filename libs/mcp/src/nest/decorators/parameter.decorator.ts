import { Inject, type PipeTransform, type Type } from '@nestjs/common';
import { getMcpServerToken } from '../tokens.js';

const PARAMETERS = 'nest-mcp-server:parameters';

type Pipe = PipeTransform | Type<PipeTransform>;

interface MarkedParameter {
  readonly kind: 'input' | 'context';
  readonly property?: string;
  readonly pipes: readonly Pipe[];
}

/** Gives a parameter the validated input, or one property of it, after the given pipes. */
export function McpInput(property?: string | Pipe, ...pipes: Pipe[]): ParameterDecorator {
  return typeof property === 'string' || property === undefined
    ? mark({ kind: 'input', property, pipes })
    : mark({ kind: 'input', pipes: [property, ...pipes] });
}

/** Gives a parameter the `McpContext`, whatever type it is declared with. */
export function McpCtx(): ParameterDecorator {
  return mark({ kind: 'context', pipes: [] });
}

/** What our decorators put on each parameter. `prototype` must be the one that has the method. */
export function markedParameters(
  prototype: object,
  key: string | symbol,
): (MarkedParameter | undefined)[] {
  return Reflect.getOwnMetadata(PARAMETERS, prototype, key) ?? [];
}

function mark(parameter: MarkedParameter): ParameterDecorator {
  return (prototype, key, index) => {
    if (key === undefined)
      throw new Error('@McpInput and @McpCtx are for methods, not constructors.');
    const parameters = markedParameters(prototype, key);
    parameters[index] = parameter;
    Reflect.defineMetadata(PARAMETERS, parameters, prototype, key);
  };
}

/** Injects the `McpServer` with this `id`, in an app that has several. */
export function InjectMcpServer(id: string): PropertyDecorator & ParameterDecorator {
  return Inject(getMcpServerToken(id));
}
