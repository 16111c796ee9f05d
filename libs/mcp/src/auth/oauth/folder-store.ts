import { hash } from 'node:crypto';
import { type FileHandle, mkdir, open, readdir, readFile } from 'node:fs/promises';
import { rename, rm, stat, writeFile } from 'node:fs/promises';
import { basename, join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { KeyedMutex } from '../../core/backplane/keyed-mutex.js';
import type { KeyValueStore } from '../../core/backplane/store.js';
import { type Log, logError } from '../../core/call/log.js';

const SWEEP_INTERVAL_MS = 3_600_000;
/** A lock of this age was left by a process that has been killed. */
const STALE_LOCK_MS = 5000;
const LOCK_POLL_MS = 5;

/** Gives a file's new text, `null` to delete the file, or `undefined` to leave it. */
type Change = (value: string | undefined) => string | null | undefined;

/**
 * The store of one machine: a file for each key. A file is written aside and then renamed, so a
 * process that is killed leaves the old value or the new one. Only one process can create the file
 * that is written aside, so that file is also the key's lock.
 */
export class FolderStore implements KeyValueStore {
  /** This process's writers of one file queue up, so that only one of them polls for its lock. */
  readonly #writers = new KeyedMutex();
  #nextSweep = 0;

  private constructor(
    private readonly folder: string,
    private readonly log: Log,
  ) {}

  /** Rejects if the folder can't be written. */
  static async open(folder: string, log: Log): Promise<FolderStore> {
    const isNew = (await mkdir(folder, { recursive: true, mode: 0o700 })) !== undefined;
    if (isNew) await writeFile(join(folder, '.gitignore'), '*\n');
    const store = new FolderStore(folder, log);
    await changeFile(store.#fileOf('probe'), () => null);
    return store;
  }

  get(key: string): Promise<string | undefined> {
    return readValue(this.#fileOf(key));
  }

  async set(key: string, value: string, ttlMs: number): Promise<void> {
    await this.#change(key, () => textOf(value, ttlMs));
  }

  swap(key: string, expected: string | undefined, value: string, ttlMs: number): Promise<boolean> {
    return this.#change(key, (stored) => (stored === expected ? textOf(value, ttlMs) : undefined));
  }

  async delete(key: string): Promise<void> {
    await this.#change(key, () => null);
  }

  #change(key: string, change: Change): Promise<boolean> {
    void this.#sweepIfDue();
    return this.#writers.run(key, () => changeFile(this.#fileOf(key), change));
  }

  /** Names are in hex, since some file systems ignore letter case. */
  #fileOf(key: string): string {
    return join(this.folder, `${hash('sha256', key)}.record`);
  }

  /** The store has no timer: now and then, a write starts a sweep of what has expired. */
  async #sweepIfDue(): Promise<void> {
    if (Date.now() < this.#nextSweep) return;
    this.#nextSweep = Date.now() + SWEEP_INTERVAL_MS;
    const report = (error: unknown): void =>
      logError(this.log, 'Expired OAuth records could not be removed', error);
    const names = (await readdir(this.folder).catch(report)) ?? [];
    for (const name of names) await sweepFile(join(this.folder, name)).catch(report);
  }
}

/** The folder may hold other files, which are left alone. */
async function sweepFile(file: string): Promise<void> {
  if (/^[\da-f]{64}\.record\.new$/.test(basename(file))) return removeIfStale(file);
  if (!/^[\da-f]{64}\.record$/.test(basename(file)) || (await readValue(file))) return;
  await changeFile(file, (value) => (value === undefined ? null : undefined));
}

const textOf = (value: string, ttlMs: number): string => `v1 ${Date.now() + ttlMs}\n${value}`;

const ignoring =
  (code: string) =>
  (error: NodeJS.ErrnoException): undefined => {
    if (error.code !== code) throw error;
  };

/** A damaged file is given whole, and so fails to open as any other damaged value does. */
async function readValue(file: string): Promise<string | undefined> {
  const text = await readFile(file, 'utf8').catch(ignoring('ENOENT'));
  const [, expiresAt, value] = /^v1 (\d+)\n(.*)$/s.exec(text ?? '') ?? [];
  if (value === undefined) return text;
  return Number(expiresAt) > Date.now() ? value : undefined;
}

/** Says whether the file was changed. */
async function changeFile(file: string, change: Change): Promise<boolean> {
  const tempFile = `${file}.new`;
  const lock = await acquire(tempFile);
  // Another process takes the lock away if this one stalls for too long.
  const isHeld = async (): Promise<boolean> =>
    (await stat(tempFile).catch(ignoring('ENOENT')))?.ino === (await lock.stat()).ino;
  try {
    const text = change(await readValue(file));
    if (text === undefined) return false;
    if (text !== null) await lock.writeFile(text).then(() => lock.sync());
    if (await isHeld()) {
      await (text === null ? rm(file, { force: true }) : rename(tempFile, file));
      return true;
    }
  } finally {
    if (await isHeld()) await rm(tempFile, { force: true });
    await lock.close();
  }
  return changeFile(file, change);
}

async function acquire(lockFile: string): Promise<FileHandle> {
  for (;;) {
    const lock = await open(lockFile, 'wx', 0o600).catch(ignoring('EEXIST'));
    if (lock) return lock;
    await removeIfStale(lockFile);
    await sleep(LOCK_POLL_MS);
  }
}

async function removeIfStale(lockFile: string): Promise<void> {
  const { mtimeMs = Date.now() } = (await stat(lockFile).catch(ignoring('ENOENT'))) ?? {};
  if (Math.abs(Date.now() - mtimeMs) > STALE_LOCK_MS) await rm(lockFile, { force: true });
}
