import { hash } from 'node:crypto';
import { resolve } from 'node:path';
import type { McpBackplane } from '../../core/backplane/backplane.js';
import { Records, type RecordSpace } from '../../core/backplane/store.js';
import { throttledLog } from '../../core/call/log.js';
import type { Runtime } from '../../core/methods/runtime.js';
import { OAuthError, unavailable } from './http.js';
import { openFolder } from './folder-store.js';

/** Where grants are kept. Its keys are hashes, and its values are encrypted. */
export type McpOAuthStore = Pick<McpBackplane, 'get' | 'set' | 'swap' | 'delete'>;

/** Version 1 nested the fields under `record`, and had a record for each token. */
const VERSION = 2;
const DEFAULT_FOLDER = '.mcp-oauth';

export interface Expiring {
  /** In milliseconds since 1970. From then on the record is not read, whatever the store does. */
  readonly expiresAt: number;
}

/** The record is damaged, or was sealed under a secret that the server no longer has. */
class UnreadableRecord extends OAuthError {}

/** For a `catch`, where going on without the record gives nobody access. Rethrows other errors. */
export function ignoreUnreadable(error: unknown): undefined {
  if (!(error instanceof UnreadableRecord)) throw error;
}

/** Gives a server's records of one kind. */
export type Vault = <T extends Expiring>(kind: string) => Records<T>;

/** @internal Shows the store no id and no value, and turns its failures into 503. */
export function vaultIn(store: McpOAuthStore, runtime: Runtime): Vault {
  const seal = runtime.sealFor('oauth record');
  const reportFailure = throttledLog(runtime.log, 'The OAuth store failed, and requests get 503');
  const reportUnreadable = throttledLog(runtime.log, 'An OAuth record does not open');

  function unreadable(key: string): never {
    reportUnreadable(new Error(`${key} is damaged, or was sealed under another "secret".`));
    throw new UnreadableRecord('temporarily_unavailable', 'A stored record does not open.', 503);
  }

  const space: RecordSpace = {
    // The hash takes no secret, so that records are still found after a rotation.
    key: (kind, id) => runtime.store.key(`oauth-${kind}`, hash('sha256', id, 'base64url')),
    // A value is bound to its key, so that whoever can write to the store can't move it.
    format: {
      stringify: (record, key) => seal.seal(JSON.stringify(record), key),
      parse(text, key) {
        const stored = JSON.parse(seal.open(text, key) ?? unreadable(key));
        const record = stored.v === 1 ? { ...stored.record, v: 1 } : stored;
        return record.expiresAt <= Date.now() ? undefined : record;
      },
    },
    async attempt(operation) {
      try {
        return await operation(store);
      } catch (error) {
        reportFailure(error);
        throw unavailable('The store is unavailable.');
      }
    },
  };
  return (kind) => new Records(space, kind, ({ expiresAt }) => expiresAt - Date.now(), VERSION);
}

/** @internal Gives the store that the option `store` names, or the default. */
export async function openStore(
  given: McpOAuthStore | string | undefined,
  runtime: Runtime,
): Promise<McpOAuthStore> {
  const { backplane } = runtime.store;
  if (typeof given === 'object') return given;
  if (backplane.shared && given === undefined) return backplane;
  if (backplane.shared) {
    throw new Error(
      'oauthServer: "store" is a folder, which serves one machine, but the backplane is shared. ' +
        'Leave "store" out to use the backplane, or give a store that all replicas share.',
    );
  }
  const folder = resolve(given ?? DEFAULT_FOLDER);
  return openFolder(folder, runtime.log).catch((cause: unknown) => {
    const remedy = 'Give "store" another folder or your own store, or McpModule a Redis backplane.';
    throw new Error(`oauthServer: ${folder} can't be written. ${remedy}`, { cause });
  });
}
