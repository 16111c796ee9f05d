import { readFileSync } from 'node:fs';

/**
 * What a server named `samples` wrote at version 1, for the caller `ann`, within two seconds of
 * this moment. Deployed replicas hold the like, so a sample never changes: a new format gets a
 * folder of its own. All that concern a session concern the one of `carried.sessionId`.
 */
export const WRITTEN_AT = Date.parse('2026-01-01T00:00:00Z');

const read = (name: string) => JSON.parse(readFileSync(`test/formats/v1/${name}.json`, 'utf8'));

export const carried = read('carried');
export const sessions = read('sessions');
export const tasks = read('tasks');
export const reportingTask = read('task-report');
export const { job, pool } = read('queue');
export const { channel, messages } = read('events');
