import type { Type } from '@nestjs/common';
import type { McpEntryOptions, McpToolAnnotations } from '../../core/catalog/entry-options.js';

const TOOLS = 'nest-mcp-server:tools';

/** Options of `@McpTools`. `scopes` and `visible` hold for each tool, beside that tool's own. */
export interface McpToolsOptions extends Pick<McpEntryOptions, 'scopes' | 'visible'> {
  /** The start of each tool's name. Default: `users` for a `UsersController`. */
  prefix?: string;
  /** The methods to expose. Default: all but those that Swagger hides or that handle credentials. */
  only?: readonly string[];
  /** The methods not to expose. */
  except?: readonly string[];
  /** Exposes only the GET routes. */
  readOnly?: boolean;
  /** The group that a client can pick with `?toolsets=`. Default: the prefix. */
  toolset?: string;
  /** The hints of each tool, which its own override. */
  annotations?: McpToolAnnotations;
  /** Gives each tool the argument `fields`, by which a model picks parts of the result. */
  fields?: boolean;
}

/** Makes a controller's routes tools: `UsersController.findAll` becomes `users_find_all`. */
export function McpTools(options: McpToolsOptions = {}): ClassDecorator {
  // With no parentheses, this factory is itself given the class.
  const given: unknown = options;
  if (typeof given === 'function') {
    throw new Error(`${given.name}: @McpTools needs parentheses: @McpTools().`);
  }
  return (type, key?: unknown) => {
    if (key !== undefined) {
      throw new Error(
        `${type.constructor.name}: @McpTools() is for a controller. On a method, use @McpTool().`,
      );
    }
    Reflect.defineMetadata(TOOLS, options, type);
  };
}

/** The options of `@McpTools()` on a class, or on the nearest class that it extends. */
export function toolsOptionsOf(type: Type): McpToolsOptions | undefined {
  return Reflect.getMetadata(TOOLS, type);
}

/** A subclass may add routes that were never meant for a model, so it needs the decorator again. */
export function exposesRoutes(type: Type): boolean {
  return Reflect.hasOwnMetadata(TOOLS, type);
}
