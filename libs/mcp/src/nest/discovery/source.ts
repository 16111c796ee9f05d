import type { Type } from '@nestjs/common';
import type { Binding } from '../../core/call/binding.js';
import type { Declaration } from '../../core/catalog/entry-options.js';
import type { Declared } from '../decorators/entry.decorator.js';
import type { InstanceWrapper, Module } from '../internals/container.js';
import type { BootReport } from './boot-report.js';

/** A provider or a controller. */
export interface Host {
  readonly wrapper: InstanceWrapper;
  readonly module: Module;
  readonly prototype: object;
  readonly type: Type;
}

/** A method that is to become an entry. */
export interface Candidate extends Declared {
  /** Under `@McpTools()`, what the tool does in words, such as `Users: find all`. */
  readonly summary?: string;
  /** Only `@McpTools()` asks for it, so it is left out if it can't be a tool. */
  readonly isImplied?: boolean;
}

/** A method that `@McpTools()` can expose. */
export interface Operation {
  readonly methodName: string;
  readonly isReadOnly: boolean;
  /** Where it is served, if that says what it does. */
  readonly path?: string;
  /** The app keeps it out of its public documentation. */
  readonly isInternal?: boolean;
}

export interface BoundEntry {
  readonly declaration: Declaration;
  readonly binding: Binding;
}

/** An entry, with where it was declared. */
export interface SourcedEntry extends BoundEntry {
  readonly declaredAt: string;
}

/** The entry of a provider's or a controller's method. */
export interface DiscoveredEntry extends SourcedEntry, Pick<Candidate, 'methodName' | 'isImplied'> {
  readonly type: Type;
}

/** Where entries come from, such as routes or providers. */
export interface EntrySource {
  /** Whether the method is of this source's kind. The first source that says so binds it. */
  takes(method: object): boolean;
  /** What `@McpTools()` can expose on a class, if that is of this source's kind. */
  operationsOf?(host: Host): Operation[] | undefined;
  /** Throws if the method can't be served. A tool provider is no entry, and gives nothing. */
  bind(candidate: Candidate, host: Host, report: BootReport): Promise<BoundEntry | undefined>;
  /** Gives the source's entries that no method declares. */
  declare?(report: BootReport): Promise<SourcedEntry[]>;
}

/** Says why a route can't be a tool. Under `@McpTools()` only the reason is shown. */
export class CannotBeTool extends Error {
  constructor(readonly reason: string) {
    super(
      `this route can't be a tool, because ${reason}. Put @McpTool() on a provider's method ` +
        "instead. The controller's guards and middleware stay behind, so give that method its own.",
    );
  }
}
