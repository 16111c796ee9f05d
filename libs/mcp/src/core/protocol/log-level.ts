import { invalidParams } from './errors.js';

const LOG_LEVELS = [
  'debug',
  'info',
  'notice',
  'warning',
  'error',
  'critical',
  'alert',
  'emergency',
] as const;

/** The severities of RFC 5424. */
export type McpLogLevel = (typeof LOG_LEVELS)[number];

export function findLogLevel(value: unknown): McpLogLevel | undefined {
  return LOG_LEVELS.find((known) => known === value);
}

export function readLogLevel(value: unknown): McpLogLevel {
  const level = findLogLevel(value);
  if (!level) throw invalidParams(`A log level is one of ${LOG_LEVELS.join(', ')}.`);
  return level;
}

export function reaches(level: McpLogLevel, threshold: McpLogLevel): boolean {
  return LOG_LEVELS.indexOf(level) >= LOG_LEVELS.indexOf(threshold);
}
