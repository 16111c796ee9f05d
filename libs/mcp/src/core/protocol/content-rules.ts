// A client refuses a whole list or result over one field of the wrong shape.
import type { McpAnnotations, McpContent, McpIcon, McpResourceInfo } from './content.js';
import { isObject } from './json.js';
import * as is from './rules.js';

const TIME =
  /^(\d{4}-\d\d-\d\d)T([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d+)?(Z|[+-]([01]\d|2[0-3]):[0-5]\d)$/;

/** The official clients test Base64 with `atob` too, so they accept exactly what passes here. */
const base64 = is.rule(
  'Base64 text, with no "data:" in front',
  (value) => typeof value === 'string' && is.orUndefined(() => atob(value)) !== undefined,
);

export const ICONS_RULE = is.listOf(
  is.fitting<McpIcon>('an icon: { src, mimeType?, sizes?, theme? }', {
    src: is.required(is.name),
    mimeType: is.name,
    sizes: is.listOf(is.name),
    theme: is.oneOf('light', 'dark'),
  }),
);

export const ANNOTATION_RULES: is.OptionRules<McpAnnotations> = {
  audience: is.listOf(is.oneOf('user', 'assistant')),
  priority: is.rule(
    'a number from 0 to 1',
    (value) => typeof value === 'number' && value >= 0 && value <= 1,
  ),
  lastModified: is.rule('a time such as 2030-01-31T09:30:00Z', isTime),
};

/** What a link or a `list` callback may say of a resource, besides its URI. */
export const RESOURCE_INFO_RULES: is.OptionRules<Omit<McpResourceInfo, 'uri'>> = {
  name: is.text,
  title: is.text,
  description: is.text,
  mimeType: is.text,
  size: is.integerFrom(0),
  icons: ICONS_RULE,
  annotations: is.shape(ANNOTATION_RULES),
  _meta: is.object,
};

const FIELD_RULES: Readonly<Record<string, is.OptionRule>> = {
  ...RESOURCE_INFO_RULES,
  data: base64,
  blob: base64,
  text: is.text,
  isError: is.flag,
};

/**
 * Makes a result, or a part of one, fit to send: deletes each optional field that is `null`, as an
 * empty column is, and throws for one of the wrong shape. `part` must be a copy of the app's value.
 */
export function checkAndDropNulls(part: object, label: string, rules = FIELD_RULES): void {
  for (const key of Object.keys(part)) {
    const rule = Object.hasOwn(rules, key) ? rules[key] : undefined;
    if (!rule) continue;
    const value: unknown = Reflect.get(part, key);
    if (value === null) Reflect.deleteProperty(part, key);
    else if (!rule.test(value)) throw new Error(`"${key}" of ${label} must be ${rule.expected}.`);
    else if (rule.fields && isObject(value)) checkAndDropNulls(value, label, rule.fields);
  }
}

export function checkContent(content: McpContent): void {
  checkAndDropNulls(content, 'a content block');
  if (content.type === 'resource') checkAndDropNulls(content.resource, 'an embedded resource');
}

function isTime(value: unknown): boolean {
  const day = typeof value === 'string' && TIME.exec(value)?.[1];
  // `Date` reads February 30 as a day in March, and gives `null` for a thirteenth month.
  return typeof day === 'string' && new Date(day).toJSON() === `${day}T00:00:00.000Z`;
}
