import { isObject, type JsonObject } from './json.js';
import * as is from './rules.js';
import type { Version } from './versions.js';

/** Hints on whom content is for and how much it matters. */
export interface McpAnnotations {
  audience?: readonly ('user' | 'assistant')[];
  /** From 0 (optional) to 1 (required). */
  priority?: number;
  /** An ISO 8601 time. */
  lastModified?: string;
}

/** An image that a client may show beside a server or an entry. */
export interface McpIcon {
  /** An `https:` or `data:` URI. */
  src: string;
  mimeType?: string;
  sizes?: readonly string[];
  theme?: 'light' | 'dark';
}

/** A resource as a list or a link describes it. */
export interface McpResourceInfo {
  uri: string;
  name: string;
  title?: string;
  description?: string;
  mimeType?: string;
  size?: number;
  icons?: readonly McpIcon[];
  annotations?: McpAnnotations;
  _meta?: JsonObject;
}

/** A resource's text, or its bytes in Base64. */
type McpResourceContents = { uri: string; mimeType?: string; _meta?: JsonObject } & (
  { text: string } | { blob: string }
);

/** One block of a tool's result or a prompt's message. `data` is Base64. */
export type McpContent = { annotations?: McpAnnotations; _meta?: JsonObject } & (
  | { type: 'text'; text: string }
  | { type: 'image' | 'audio'; data: string; mimeType: string }
  | ({ type: 'resource_link' } & McpResourceInfo)
  | { type: 'resource'; resource: McpResourceContents }
);

/** A tool's complete result. Return one to choose the content kinds yourself. */
export type McpToolResult = {
  content: McpContent[];
  structuredContent?: unknown;
  isError?: boolean;
  _meta?: JsonObject;
};

/** A resource's complete result. */
export type McpResourceResult = { contents: McpResourceContents[]; _meta?: JsonObject };

/** A prompt's complete result. */
export type McpPromptResult = {
  description?: string;
  messages: { role: 'user' | 'assistant'; content: McpContent }[];
  _meta?: JsonObject;
};

export function isToolResult(value: unknown): value is McpToolResult {
  return (
    isResultOf(value, 'content', isContent, ['structuredContent', 'isError']) &&
    typeof (value.isError ?? false) === 'boolean'
  );
}

export function isResourceResult(value: unknown): value is McpResourceResult {
  return isResultOf(value, 'contents', isResourceContents, []);
}

export function isPromptResult(value: unknown): value is McpPromptResult {
  return isResultOf(value, 'messages', isPromptMessage, ['description']);
}

/** Turns a kind of content that `version` lacks into text. */
export function contentFor(version: Version, content: McpContent): McpContent {
  if (!version.lacks.includes(content.type)) return content;
  const text =
    content.type === 'audio'
      ? `[Audio (${content.mimeType}), which this protocol version cannot carry]`
      : JSON.stringify(content);
  return { type: 'text', text, annotations: content.annotations };
}

/** A value with a key that the protocol lacks is the app's own data, such as a page with `content`. */
function isResultOf(
  value: unknown,
  list: string,
  isItem: (item: unknown) => boolean,
  optional: readonly string[],
): value is JsonObject {
  if (!isObject(value)) return false;
  const items = value[list];
  return (
    Array.isArray(items) &&
    items.every(isItem) &&
    isObject(value._meta ?? {}) &&
    Object.keys(value).every((key) => key === list || key === '_meta' || optional.includes(key))
  );
}

function isContent(value: unknown): boolean {
  if (!isObject(value)) return false;
  switch (value.type) {
    case 'text':
      return typeof value.text === 'string';
    case 'image':
    case 'audio':
      return typeof value.data === 'string' && typeof value.mimeType === 'string';
    case 'resource_link':
      return typeof value.uri === 'string' && typeof value.name === 'string';
    case 'resource':
      return isResourceContents(value.resource);
    default:
      return false;
  }
}

function isResourceContents(value: unknown): boolean {
  return (
    isObject(value) &&
    typeof value.uri === 'string' &&
    (typeof value.text === 'string' || typeof value.blob === 'string')
  );
}

function isPromptMessage(value: unknown): boolean {
  return (
    isObject(value) &&
    (value.role === 'user' || value.role === 'assistant') &&
    isContent(value.content)
  );
}

// A client refuses a whole list or result over one field of the wrong shape.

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
