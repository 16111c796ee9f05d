// A serializer or a spread passes by the `toJSON` of what it copies. Each of the two may have hidden
// or changed a property, and both hold.
import { types } from 'node:util';
import { isObject, type JsonObject } from '../../protocol/json.js';
import { classOf, isLiteral } from '../dto-class.js';
import { transformerMetadataOf } from '../transformer-metadata.js';
import { hasToJson, isContainer, pendingKindOf } from './built-ins.js';
import { type Copies, eitherChange, hasSameContent, keyIn } from './copies.js';
import type { State } from './plan.js';
import type { Serialized } from './serialized.js';
import { tracedToJson } from './trace.js';

/** What is left of a copy under the `toJSON` of its source, with what that adds. */
export function underToJson(copy: JsonObject, copies: Copies, state: State): unknown {
  const origin = copies.originOf(copy) ?? {};
  const { source, applied, madeBy, isComplete } = origin;
  if (!source || madeBy === 'toJSON' || !isLiteral(copy)) return copy;
  const serialized: Serialized = new Map();
  let { shown = source } = origin;
  if (isContainer(shown) && hasToJson(shown)) shown = tracedToJson(shown, copies, true, serialized);
  if (!isObject(shown) || types.isTypedArray(shown) || pendingKindOf(shown)) {
    // The copy has only the inner fields of an id, a decimal, a collection or a stream.
    const isInner = applied || Object.keys(copy).every((key) => key in source);
    return isInner && !madeBy ? shown : copy;
  }
  if (shown === source) return copy;
  const metadata = applied && transformerMetadataOf.output(applied);
  const byDecorators = serialized.get(source);
  const merged: JsonObject = {};
  let omits = false;
  for (const [name, member] of Object.entries(copy)) {
    const key = keyIn(source, metadata ? metadata.keyOf(name) : name);
    const shownAs = byDecorators ? transformerMetadataOf.output(byDecorators).nameOf(key) : key;
    const held: unknown = Reflect.get(source, key);
    const isTransformed = metadata?.transformerOf(key);
    if (!Object.hasOwn(shown, shownAs)) {
      // A `toJSON` that only runs class-transformer leaves groups to the serializer.
      const isGrouped = byDecorators && metadata?.grouped.has(key);
      if (isGrouped || !Object.hasOwn(source, key)) merged[name] = member;
      else omits = true;
    } else if (isContainer(member) && isContainer(held) && !isTransformed) {
      if (!madeBy) showAs(member, held, shown[shownAs], copies);
      merged[name] = member === held && !madeBy ? shown[shownAs] : member;
    } else if ((byDecorators && (!metadata || isTransformed)) || (madeBy && isContainer(held))) {
      merged[name] = member;
    } else merged[name] = eitherChange(held, member, shown[shownAs], () => conflict(source, key));
  }
  // Only a property that `toJSON` omits proves that the interceptor has passed it by. Without one,
  // the interceptor may have called it, and removed what it adds.
  const gains = omits || (isComplete && state !== 'sent');
  if (byDecorators || !gains) return merged;

  // A Mongoose document has its data in what was omitted, and MikroORM may rename a property.
  const isDeclared = (key: string): boolean =>
    !!metadata && (metadata.decorated.has(key) || !metadata.shows(key));
  const added = Object.entries(shown).filter(
    ([name]) => !Object.hasOwn(source, name) && !(keyIn(copy, name) in copy) && !isDeclared(name),
  );
  const isKept = ([key, held]: [string, unknown]): boolean =>
    isDeclared(key) || hasSameContent(held, copy[keyIn(copy, key)]);
  // What the `toJSON` adds may be made of a property that the interceptor has removed.
  const [name] = added[0] ?? [];
  if (name && !isComplete && !Object.entries(source).every(isKept)) throw conflict(source, name);
  return { ...merged, ...Object.fromEntries(added) };
}

/** Notes for the copy of a member what the `toJSON` of its holder has made of that member. */
function showAs(copy: object, source: object, shown: unknown, copies: Copies): void {
  if (shown === source || copy === source) return;
  if (!Array.isArray(copy)) return copies.note(copy, { source, ...copies.originOf(copy), shown });
  if (!Array.isArray(shown) || !Array.isArray(source)) return;
  if (shown.length !== source.length) throw conflict(source, 'length');
  for (const item of copy.filter(isContainer)) {
    const from = copies.originOf(item)?.source;
    if (from && source.includes(from)) showAs(item, from, shown[source.indexOf(from)], copies);
  }
}

function conflict(source: object, key: string): Error {
  return new Error(
    `A toJSON() and an interceptor each change ${classOf(source)?.name}.${key}, and their results differ. Have the interceptor call toJSON() first, or leave "interceptors" out of "globalEnhancers".`,
  );
}
