import type { Declaration } from '../../core/catalog/entry-options.js';
import type { ProviderSource } from '../../core/catalog/tool-provider.js';
import type { DeclaredProvider } from '../../nest/decorators/tool-provider.decorator.js';
import { withLostMetadata } from '../../nest/discovery/lost-metadata.js';
import type { BoundEntry, Candidate, EntrySource, Host } from '../../nest/discovery/source.js';
import { declaredInput } from './declared-input.js';
import type { Enhancers, Pipeline } from './enhancers.service.js';
import { hostRef } from './instance-ref.js';
import { type Handler, NestBinding } from './nest-binding.js';
import { INPUT_AND_CONTEXT, ownerOf, parametersOf } from './parameters.js';

/** What @rekog/mcp-nest's decorators record, which an app may keep when it moves from there. */
const OTHER_MODULES_RULES = ['mcp:scopes-match', 'mcp:roles-match'];

/** Serves any decorated method by calling it inside its enhancers. */
export class ProviderEntries implements EntrySource {
  /** `checkHost` throws if a class has protection that a call of its method would skip. */
  constructor(
    private readonly enhancers: Enhancers,
    private readonly checkHost: (host: Host) => Promise<void>,
  ) {}

  takes(): boolean {
    return true;
  }

  async bind(candidate: Candidate, host: Host): Promise<BoundEntry> {
    const { enhancers } = this;
    const { declaration } = candidate;
    await this.checkHost(host);
    const { handler, own } = await handlerOf(candidate, host, enhancers, false);
    checkCallbacks(declaration, host.wrapper.instance ?? host.prototype);
    return {
      declaration: withOptions(declaration, {
        input: declaredInput(declaration, handler.parameters),
      }),
      binding: new NestBinding(handler, () => enhancers.withGlobals(own), enhancers),
    };
  }

  /** Binds a method with `@McpToolProvider`. Its tools get its enhancers, which read its metadata. */
  async bindToolProvider(
    { methodName, options, history }: DeclaredProvider,
    host: Host,
  ): Promise<ProviderSource> {
    const { enhancers } = this;
    const { wrapper, module, type } = host;
    await this.checkHost(host);
    const isPerRequest = !wrapper.isDependencyTreeStatic() && !wrapper.isDependencyTreeDurable();
    if (isPerRequest && options.by === 'tenant') {
      throw new Error(
        "its class is request-scoped, so its tools would keep one caller's request for " +
          "the whole tenant. Make the class a singleton or durable, or use by: 'caller'.",
      );
    }
    const method = withLostMetadata(Reflect.get(type.prototype, methodName), history);
    const pipeline = enhancers.withGlobals(await enhancers.declaredOn([type, method], module));
    const target = { type, method, methodName, parameters: INPUT_AND_CONTEXT };
    const bindingOn = (on: Handler['host']): NestBinding =>
      new NestBinding({ ...target, host: on }, () => pipeline, enhancers);
    return {
      ...options,
      declaredAt: `${type.name}.${methodName}`,
      methodName,
      schemaOptions: enhancers.schemaOptions,
      binding: bindingOn(hostRef(wrapper)),
      bind: (handler) => bindingOn({ instance: { [methodName]: handler } }),
    };
  }
}

/** A method with its parameters, and the enhancers that it and its class declare. */
export async function handlerOf(
  { methodName, declaration, history }: Candidate,
  { wrapper, module, prototype, type }: Host,
  enhancers: Enhancers,
  isRoute: boolean,
): Promise<{ handler: Handler; own: Pipeline }> {
  const method = withLostMetadata(Reflect.get(prototype, methodName), history);
  if (OTHER_MODULES_RULES.some((key) => Reflect.hasMetadata(key, method))) {
    throw new Error(
      'its @ToolScopes() or @ToolRoles() would protect nothing. Use "scopes", or a guard.',
    );
  }
  // An extension calls the method of its own kind of entry, with the arguments that it chooses.
  const declared = declaration.kind.startsWith('extension:')
    ? []
    : parametersOf(ownerOf(prototype, methodName), methodName, method, isRoute);
  const parameters: Handler['parameters'][number][] = [];
  for (const parameter of declared) {
    parameters.push({ ...parameter, pipes: await enhancers.resolve(parameter.pipes, module) });
  }
  const own = await enhancers.declaredOn([type, method], module);
  return { handler: { type, method, methodName, host: hostRef(wrapper), parameters }, own };
}

/** The names of the methods that an entry gives as its `complete` and `list` callbacks. */
export function callbackNames({ options }: Declaration): string[] {
  const complete = 'complete' in options ? Object.values(options.complete ?? {}) : [];
  const callbacks = [...complete, 'list' in options ? options.list : undefined];
  return callbacks.filter((callback) => typeof callback === 'string');
}

function checkCallbacks(declaration: Declaration, instance: object): void {
  const missing = callbackNames(declaration).find(
    (name) => typeof Reflect.get(instance, name) !== 'function',
  );
  if (missing)
    throw new Error(`it names "${missing}" as a callback, but its class has no such method.`);
}

function withOptions<D extends Declaration>(declaration: D, options: Partial<D['options']>): D {
  return { ...declaration, options: { ...declaration.options, ...options } };
}
