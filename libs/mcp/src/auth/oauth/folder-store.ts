import { hash } from 'node:crypto';
import { type FileHandle, mkdir, open, readdir, readFile } from 'node:fs/promises';
import { rename, rm, stat, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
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
 * that is written aside, so that file is also the key's lock. Rejects if the folder can't be written.
 */
export async function openFolder(folder: string, log: Log): Promise<KeyValueStore> {
  /** This process's writers of one file queue up, so that only one of them polls for its lock. */
  const writers = new KeyedMutex();
  let nextSweep = 0;
  /** Names are in hex, since some file systems ignore letter case. */
  const fileOf = (key: string): string => join(folder, `${hash('sha256', key)}.record`);

  function write(key: string, change: Change): Promise<boolean> {
    void sweepIfDue();
    return writers.run(key, () => changeFile(fileOf(key), change));
  }

  /** The store has no timer: now and then, a write starts a sweep of what has expired. */
  async function sweepIfDue(): Promise<void> {
    if (Date.now() < nextSweep) return;
    nextSweep = Date.now() + SWEEP_INTERVAL_MS;
    const report = (error: unknown): void =>
      logError(log, 'Expired OAuth records could not be removed', error);
    const names = (await readdir(folder).catch(report)) ?? [];
    // The folder may hold other files, which are left alone.
    const ours = names.filter((name) => /^[\da-f]{64}\.record(?:\.new)?$/.test(name));
    for (const name of ours) await sweepFile(join(folder, name)).catch(report);
  }

  const isNew = (await mkdir(folder, { recursive: true, mode: 0o700 })) !== undefined;
  if (isNew) await writeFile(join(folder, '.gitignore'), '*\n');
  await changeFile(fileOf('probe'), () => null);
  return {
    get: (key) => readValue(fileOf(key)),
    set: (key, value, ttlMs) => write(key, () => textOf(value, ttlMs)).then(() => {}),
    swap: (key, expected, value, ttlMs) =>
      write(key, (stored) => (stored === expected ? textOf(value, ttlMs) : undefined)),
    delete: (key) => write(key, () => null).then(() => {}),
  };
}

async function sweepFile(file: string): Promise<void> {
  if (file.endsWith('.new')) return removeIfStale(file);
  if (await readValue(file)) return;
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
