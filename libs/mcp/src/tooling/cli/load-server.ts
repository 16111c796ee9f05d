import type { DynamicModule, Type } from '@nestjs/common';
import { resolve } from 'node:path';
import { pathToFileURL } from 'node:url';
import type { JsonObject } from '../../core/protocol/json.js';
import { messageOf } from '../../core/protocol/rules.js';
import { contractOf, findServer, isApp, type ServerSource } from '../contract/describe-server.js';
import type { McpContract } from '../contract/contract.js';
import { catalogWarnings } from '../contract/warnings.js';

export interface LoadedServer {
  readonly contract: McpContract;
  /** One list for each kind of warning. */
  readonly warnings: readonly string[][];
  /** The endpoint's public URL, if `auth` states it. */
  readonly resource: string | undefined;
}

/** A built file, which of its exports, and which server of that app. */
export interface ServerChoice {
  readonly path: string;
  readonly export?: string;
  readonly id?: string;
}

/** Imports a built file, and reads the server of the module or app that it exports. */
export async function loadServer(choice: ServerChoice): Promise<LoadedServer> {
  const source = await sourceIn(await exportsOf(choice.path), choice.export);
  const { catalog, options } = await findServer(source, choice.id);
  const contract = contractOf({ catalog, options });
  const warnings = catalogWarnings(catalog, options.defaultToolsets);
  if (isApp(source)) await source.close();
  return { contract, warnings, resource: options.auth ? options.auth.resource : undefined };
}

async function exportsOf(path: string): Promise<JsonObject> {
  if (/\.[cm]?ts$/.test(path)) {
    throw new Error('it is TypeScript. Name the built file, such as dist/app.module.js.');
  }
  try {
    const { default: main, ...named } = await import(pathToFileURL(resolve(path)).href);
    // All exports of a CommonJS file are under `default`, and Node finds the names of only some.
    const isBag = typeof main === 'object' && !isModule(main) && !isApp(main);
    return isBag ? { ...named, ...main } : { ...named, default: main };
  } catch (cause) {
    throw new Error(`it can't be loaded. ${messageOf(cause)}`, { cause });
  }
}

async function sourceIn(exports: JsonObject, wanted: string | undefined): Promise<ServerSource> {
  const name = wanted ?? rootModuleIn(exports);
  const value = exports[name];
  if (value === undefined) throw new Error(`it has no export "${name}".`);
  const isFactory =
    typeof value === 'function' && !isModule(value) && !/^class\b/.test(String(value));
  const source: unknown = await (isFactory ? value() : value);
  if (isApp(source) || isModule(source)) return source;
  throw new Error(`its export "${name}" is no module, and gives no app.`);
}

function rootModuleIn(exports: JsonObject): string {
  if (exports.AppModule) return 'AppModule';
  const names = Object.keys(exports).filter((name) => isModule(exports[name]));
  const [first] = names;
  if (first === undefined) {
    throw new Error('it exports no Nest module. Name a file that does, or give --export.');
  }
  if (new Set(names.map((name) => exports[name])).size === 1) return first;
  throw new Error(`it exports several modules. Give --export with one of: ${names.join(', ')}.`);
}

function isModule(value: unknown): value is Type | DynamicModule {
  if (typeof value !== 'function') return typeof Object(value).module === 'function';
  return ['imports', 'providers', 'controllers'].some((key) => Reflect.hasMetadata(key, value));
}
