// Shows what the server answered. Nothing in it is ever read as markup, or fetched.
import type { JsonObject } from '../../src/core/protocol/json.js';
import { messageOf } from '../../src/core/protocol/rules.js';
import { ServerError } from '../client/endpoint.js';
import { type Child, codeBlock, h, notice } from '../dom.js';
import { formatSize, objectOf, objectsIn, pretty, textOf } from '../text.js';

/** A tool's content, a resource's contents or a prompt's messages. */
export function resultView(result: JsonObject): Child[] {
  const { content, structuredContent, contents, messages, isError } = result;
  const views = [
    ...objectsIn(content).map((block) =>
      isError && block.type === 'text' ? notice('error', textOf(block.text)) : blockView(block),
    ),
    structuredContent !== undefined &&
      h(
        'details',
        '',
        h('summary', '', 'Structured content'),
        codeBlock(pretty(structuredContent)),
      ),
    ...objectsIn(contents).map(resourceView),
    ...objectsIn(messages).map((message) =>
      captioned(textOf(message.role), blockView(objectOf(message.content))),
    ),
  ];
  return views.some(Boolean) ? views : [h('p', 'hint', 'The result is empty.')];
}

export function errorView(error: unknown): Child[] {
  if (!(error instanceof ServerError)) return [notice('error', messageOf(error))];
  const { code, data } = error;
  const facts = [
    error.status !== 200 && `HTTP ${error.status}`,
    typeof code === 'number' && `code ${code}`,
  ];
  return [
    notice('error', error.message, h('span', 'facts', facts.filter(Boolean).join(' · '))),
    data !== undefined && codeBlock(pretty(data)),
  ];
}

export function captioned(caption: string, content: Child): HTMLElement {
  return h('figure', '', h('figcaption', '', caption), content);
}

function blockView(block: JsonObject): HTMLElement {
  if (block.type === 'text') return codeBlock(indented(textOf(block.text)));
  if (block.type === 'resource') return resourceView(objectOf(block.resource));
  if (typeof block.data === 'string') return mediaView(textOf(block.mimeType), block.data);
  return codeBlock(pretty(block));
}

function resourceView({ uri, mimeType, text, blob }: JsonObject): HTMLElement {
  const content =
    typeof text === 'string'
      ? codeBlock(indented(text))
      : mediaView(textOf(mimeType), textOf(blob));
  return captioned([uri, mimeType].map(textOf).filter(Boolean).join(' · '), content);
}

/** JSON is indented, unless that would change it, as it would round a long number. */
export function indented(text: string): string {
  try {
    const value: unknown = JSON.parse(text);
    return JSON.stringify(value) === text ? pretty(value) : text;
  } catch {
    return text;
  }
}

function mediaView(mimeType: string, base64: string): HTMLElement {
  const about = `${mimeType || 'Binary data'}, ${formatSize(Math.floor(base64.replaceAll('=', '').length * 0.75))}`;
  const [type, kind] = /^(image|audio)\/[\w.+-]+/.exec(mimeType) ?? [];
  const src = `data:${type};base64,${base64}`;
  if (kind === 'image') return h('img', { src, alt: about });
  return kind ? h('audio', { src, controls: true }) : h('p', 'hint', about);
}
