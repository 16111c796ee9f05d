import { canonicalJson } from '../../../core/protocol/json.js';

export interface Change {
  readonly breaking: boolean;
  readonly message: string;
}

export const breaking = (message: string): Change => ({ breaking: true, message });
export const compatible = (message: string): Change => ({ breaking: false, message });

export function isSame(one: unknown, other: unknown): boolean {
  return canonicalJson(one) === canonicalJson(other);
}

/** Says how a member changed, such as `"maximum" went from 100 to 50`. */
export function transition(member: string, before: unknown, after: unknown): string {
  if (before === undefined) return `"${member}": ${shown(after)} is new`;
  if (after === undefined) return `"${member}": ${shown(before)} is gone`;
  return `"${member}" went from ${shown(before)} to ${shown(after)}`;
}

export function shown(value: unknown): string {
  const json = JSON.stringify(value);
  return json.length > 80 ? `${json.slice(0, 80)}…` : json;
}
