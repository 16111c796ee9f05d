import type { EraHooks } from '../call/call.js';
import type { CatalogExtension } from '../catalog/catalog.js';
import type { ViewAdjuster } from '../catalog/view.js';
import type { EraExtension } from '../eras/era.js';
import type { ToolRunner, ToolRunWrapper } from '../methods/tools.js';
import type { Dispatcher } from './dispatcher.js';

/**
 * All that one extension adds to a server. Every member is optional. The inherited ones add options
 * and kinds of entry, capabilities, methods and listen topics.
 */
export interface Extension extends CatalogExtension, EraExtension {
  /** Hides entries from a request, or adds fields to them in its lists. */
  readonly adjustView?: ViewAdjuster;
  /** The wrapper of an earlier extension stands around that of a later one. */
  readonly wrapToolRun?: ToolRunWrapper;
  /** Adds the extension's own entries to the catalogue, after the app's. */
  declare?(mistakes: Mistakes): void;
  /** Runs once the declared entries are there, and before anything connects. A throw fails the boot. */
  checkCatalog?(): void;
  /** A rejection fails the boot. */
  start?(server: StartedServer): Promise<void>;
  /** `lastCalls` resolves when the running calls have ended. The backplane closes afterwards. */
  close?(lastCalls: Promise<void>): Promise<void>;
}

/** Gathers mistakes, which fail the boot in one error once the rest has been looked at. */
export interface Mistakes {
  fail(declaredAt: string, cause: unknown): void;
  /** Gives nothing if `step` throws, and notes its error. */
  attempt<T>(declaredAt: string, step: () => T): T | undefined;
}

/** What an extension can use once the server has been composed. */
export interface StartedServer {
  /** Names the server. It is safe in a key, and has no colon. */
  readonly name: string;
  /** Resolves when the app's own start-up hooks have run. */
  readonly appReady: Promise<void>;
  /** Whether the app serves HTTP or stdio. If not, it may be a one-off script. */
  readonly isServer: () => boolean;
  /** Resolves once the app serves stdio or Nest's HTTP server listens, which may be never. */
  readonly listening: Promise<void>;
  /** The hooks for a `Call` that the extension makes itself. */
  readonly hooks: EraHooks;
  /** Runs a tool as `tools/call` does, inside every extension's wrapper. */
  readonly runTool: ToolRunner;
  readonly dispatcher: Pick<Dispatcher, 'runInBackground'>;
}
