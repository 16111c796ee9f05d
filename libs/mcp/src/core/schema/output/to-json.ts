// The one walk over a result. What becomes of each property is decided in plan.ts.
import { isObject, type JsonObject } from '../../protocol/json.js';
import { isLiteral } from '../dto-class.js';
import { pruned } from '../json-schema/convert.js';
import { ANYTHING } from '../json-schema/schema-shape.js';
import { pathTo } from '../problems.js';
import { builtInView, hasToJson, pendingKindOf } from './built-ins.js';
import { Copies } from './copies.js';
import { isoDate } from './iso-date.js';
import { type Named, NONE, planOf } from './plan.js';
import { copierFor, type Position } from './row-copier.js';
import { ANY_SHAPE, type Member, OutputShape } from './shape.js';
import { tracedToJson } from './trace.js';
import { underToJson } from './under-to-json.js';

/** A shorter list is not worth the search for a compiled copier. */
const MIN_ROWS = 8;
/** Where rows differ, a copier is searched for only once in this many misses. */
const MISSES_PER_SEARCH = 32;

/**
 * Gives a result as plain JSON data. `@Exclude()` and `toJSON` hold at every depth. What `shape`
 * does not declare is never visited, so an entity's other relations may be cyclic, or not loaded.
 */
export function toJson(value: unknown, shape = ANY_SHAPE): unknown {
  return new Walk().json(value, shape, NONE);
}

export type Key = string | number;

export class Walk {
  readonly #copies = new Copies();
  /** The path from the root, so that a cycle can be found and located. */
  readonly #keys: Key[] = [];
  readonly #objects: object[] = [];

  constructor(private readonly state: 'instance' | 'sent' = 'instance') {}

  /** `key` leads to the value from its holder. `position` is there within the rows of a long list. */
  json(
    value: unknown,
    shape: OutputShape,
    named: Named,
    key: Key = '',
    position?: Position,
  ): unknown {
    if (typeof value === 'string' || typeof value === 'boolean' || value === null) return value;
    if (typeof value === 'number') return Number.isFinite(value) ? value : null;
    if (typeof value === 'bigint') return value.toString();
    if (typeof value !== 'object') return undefined;
    const date = value instanceof Date && isoDate(value);
    if (date) return date;
    this.enter(value, key);
    const json = shape.declared.union
      ? this.#variant(value, shape, named)
      : (this.#compiled(value, position) ?? this.#object(value, shape, named, position));
    this.leave();
    return json;
  }

  enter(object: object, key: Key): void {
    this.#keys.push(key);
    if (this.#objects.includes(object)) {
      throw new Error(`The result has a cycle: "${this.#path}" refers to an object that holds it.`);
    }
    this.#objects.push(object);
  }

  leave(): void {
    this.#keys.pop();
    this.#objects.pop();
  }

  #compiled(value: object, position: Position | undefined): object | undefined {
    if (!position) return undefined;
    const { shape, named } = position;
    if (Array.isArray(value))
      return 'toJSON' in value ? undefined : this.#items(value, shape, named, position);
    if (this.#copies.originOf(value)) return undefined;
    const json = position.copier?.(value, this);
    if (json || hasToJson(value) || position.misses++ % MISSES_PER_SEARCH !== 0) return json;
    if (named.some((type) => typeof type !== 'function')) return undefined;
    position.copier = copierFor(value, planOf(value, shape, named, undefined, this.state), shape);
    return position.copier?.(value, this);
  }

  #variant(value: object, shape: OutputShape, named: Named): unknown {
    const variant = shape.variantOf(value);
    // No variant matches. The empty object has no tag, so it fails the output check that follows.
    if (!variant) return {};
    const json = this.#object(value, OutputShape.of(ANYTHING, variant.declared), named);
    const tag = shape.declared.union?.tag ?? '';
    return pruned(isObject(json) ? { ...json, [tag]: variant.name } : json, shape.schemaShape);
  }

  #object(value: object, shape: OutputShape, named: Named, position?: Position): unknown {
    if (!hasToJson(value)) return this.#members(value, shape, named);
    // A `toJSON` that spreads `this`, or copies a relation, would expose what they exclude.
    const shown = tracedToJson(value, this.#copies, !!shape.declared.dto || named.length > 0);
    if (typeof shown !== 'object' || shown === null) return this.json(shown, shape, named);
    if (shown instanceof Date) return shown.toJSON();
    return this.#compiled(shown, position) ?? this.#members(shown, shape, named);
  }

  #members(value: object, shape: OutputShape, named: Named): unknown {
    if (Array.isArray(value)) return this.#items(value, shape, named);
    if (!isObject(value)) return undefined;
    const origin = this.#copies.originOf(value);
    const isRow = !origin && named.length === 0 && !shape.declared.dto && isLiteral(value);
    if (isRow) return this.#record(this.#checked(value), shape);
    const plan = planOf(value, shape, named, origin, this.state);
    const builtIn = plan.extendsBuiltIn ? builtInView(value) : undefined;
    if (Array.isArray(builtIn)) return this.#items(builtIn, shape, named);
    // The class that is named for a map is that of its items.
    if (isObject(builtIn)) return this.#record(builtIn, shape, () => named);
    if (builtIn !== undefined) return this.json(builtIn, shape, named);
    this.#checked(value);

    const data = origin ? underToJson(value, this.#copies, this.state) : value;
    if (!isObject(data) || (data !== value && !isLiteral(data)))
      return this.json(data, shape, named);
    if (origin?.source instanceof Map) return this.#record(data, shape, () => named);
    if (plan.isPlain) return this.#record(data, shape);
    if (plan.adopter && hasToJson(plan.adopter.prototype) && origin?.madeBy !== 'toJSON') {
      const adopted = plan.adopt(data);
      if (origin) this.#copies.note(adopted, origin);
      return this.#object(adopted, shape, named);
    }
    const [view, namedFor] = plan.viewOf(data, origin);
    return this.#record(view, shape, namedFor);
  }

  /** `position` is that of a list within a row. A long list starts one of its own. */
  #items(
    items: readonly unknown[],
    shape: OutputShape,
    named: Named,
    position?: Position,
  ): unknown[] {
    const list: Position | undefined =
      position ?? (items.length < MIN_ROWS ? undefined : { shape, named, misses: 0 });
    const json: unknown[] = [];
    for (let index = 0; index < items.length; index++) {
      const item = items[index];
      const itemShape = shape.item(index);
      if (list && list.items?.shape !== itemShape)
        list.items = { shape: itemShape, named, misses: 0 };
      json.push(
        isScalar(item) ? item : (this.json(item, itemShape, named, index, list?.items) ?? null),
      );
    }
    return json;
  }

  /** `view` is under its masks already, one level deep. */
  #record(view: JsonObject, union: OutputShape, namedFor?: (name: string) => Named): unknown {
    const shape = union.narrow(view);
    const json: JsonObject = {};
    if (shape.fields) {
      for (const [name, field] of shape.fields) {
        const key = Object.hasOwn(view, name) ? name : field.key;
        if (Object.hasOwn(view, key)) this.#put(json, name, view[key], field, namedFor?.(key));
      }
    } else {
      // V8 reads members faster in a `for...in` with this test than in a loop over `Object.keys()`.
      for (const name in view) {
        if (!Object.prototype.hasOwnProperty.call(view, name) || name === '__proto__') continue;
        const member = shape.member(name);
        if (member) this.#put(json, name, view[name], member, namedFor?.(name));
      }
    }
    // A union can be narrowed further once dates and nested objects are JSON.
    return shape === union ? json : pruned(json, union.schemaShape);
  }

  #put(json: JsonObject, name: string, held: unknown, member: Member, named: Named = NONE): void {
    const shown = isScalar(held) ? held : this.json(held, member.shape, named, name);
    if (shown !== undefined && !(shown === null && member.dropsNull)) json[name] = shown;
  }

  /** Copied member by member, a promise would become `{}`, and a stream would expose its fields. */
  #checked(value: JsonObject): JsonObject {
    const kind = pendingKindOf(value);
    if (!kind) return value;
    const label = this.#path === '' ? 'The result' : `"${this.#path}" in the result`;
    const fault =
      kind === 'stream' ? 'a stream, an iterator or a Blob. Read it' : 'a promise. Await it';
    throw new Error(`${label} is ${fault} first.`);
  }

  get #path(): string {
    return this.#keys.filter((key) => key !== '').reduce<string>(pathTo, '');
  }
}

function isScalar(value: unknown): boolean {
  return typeof value === 'string' || Number.isFinite(value);
}
