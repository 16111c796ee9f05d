import type { McpToolProviderOptions } from '../../core/catalog/tool-provider.js';
import * as is from '../../core/protocol/rules.js';
import {
  type DecoratedMethod,
  isInstanceMethod,
  methodLabel,
  recordedMethods,
  recordMethod,
} from './declarations.js';
import { trackMethod, watchDecorators } from './method-history.js';

const PROVIDERS = 'nest-mcp-server:tool-providers';

const RULES: is.OptionRules<McpToolProviderOptions> = {
  by: is.required(is.oneOf('tenant', 'caller')),
  ttlMs: is.integerFrom(0),
};

export interface DeclaredProvider extends DecoratedMethod {
  readonly options: McpToolProviderOptions;
}

/**
 * Makes a method `(ctx) => McpProvidedTool[]` the source of a tenant's or a caller's own tools.
 * The method's guards decide who gets them, and run on each call of one.
 */
export function McpToolProvider(options: McpToolProviderOptions): MethodDecorator {
  watchDecorators();
  return (prototype, key, descriptor) => {
    const declaredAt = methodLabel(prototype, key);
    if (!isInstanceMethod(prototype, key, descriptor)) {
      throw new Error(`${declaredAt}: only an instance method can provide tools.`);
    }
    is.withErrorPrefix(declaredAt, () => is.checkOptions(options, RULES));
    const history = trackMethod(prototype, key, descriptor);
    recordMethod<DeclaredProvider>(PROVIDERS, prototype, { methodName: key, options, history });
  };
}

export function toolProvidersOf(prototype: object | null): DeclaredProvider[] {
  return recordedMethods(PROVIDERS, prototype);
}
