import type { Declaration } from '../../core/catalog/entry-options.js';
import { isDtoClass } from '../../core/schema/dto-class.js';
import type { McpSchema } from '../../core/schema/schema.js';
import type { HandlerParameter } from './parameters.js';

const JSON_TYPES = new Map<unknown, string>([
  [String, 'string'],
  [Number, 'number'],
  [Boolean, 'boolean'],
]);

/** An entry's input: its `input` option, or else what the handler's parameters show. */
export function declaredInput(
  { kind, options }: Declaration,
  parameters: readonly Omit<HandlerParameter, 'pipes'>[],
): McpSchema | undefined {
  if (options.input) return options.input;
  const inputs = parameters.flatMap((each) => (each.metadata?.type === 'body' ? [each] : []));
  if (inputs.some((each) => each.kind !== 'input')) {
    throw new Error('@Body() is for a route. Here use @McpInput(), or no decorator.');
  }
  const metadata = inputs.flatMap((each) => each.metadata ?? []);
  const whole = metadata.find(({ data }) => data === undefined)?.metatype;
  if (isDtoClass(whole)) return whole;
  if (JSON_TYPES.has(whole)) {
    throw new Error(
      `its input is an object of named values, not a ${JSON_TYPES.get(whole)}. ` +
        "Use a DTO class, or name the value with @McpInput('name').",
    );
  }
  if (metadata.length === 0) return undefined;
  if (metadata.every(({ data, metatype }) => data !== undefined && JSON_TYPES.has(metatype))) {
    const properties = metadata.map(({ data, metatype }) => [
      data,
      { type: JSON_TYPES.get(metatype) },
    ]);
    // A template itself says which of its variables may be absent.
    const required = kind === 'resource' ? [] : metadata.map(({ data }) => data);
    return {
      type: 'object',
      properties: Object.fromEntries(properties),
      required: [...new Set(required)],
    };
  }
  if (kind === 'resource') return undefined;
  throw new Error('its input has no class at run time. Use a DTO class, or pass "input".');
}
