// What a value held before the app's code could copy or change it, and which masks lay on it.
import type { JsonObject } from '../../protocol/json.js';
import { orUndefined } from '../../protocol/rules.js';
import { classOf, type DtoClass, isLiteral } from '../schema.js';
import { hasToJson, isContainer, pendingKindOf } from './built-ins.js';
import { type Copies, isSameData, keyIn, MAX_PLAIN_DEPTH } from './copies.js';
import { type Named, namedBy, NONE, type Plan, planOf } from './plan.js';
import { ANY_SHAPE } from './shape.js';

/** Past so many holders of one value, only one for each further key is kept, to keep look-ups quick. */
const MAX_HOLDERS = 8;

/** An object or a list in a snapshot. Its masks are worked out only if a copy gives cause. */
export class Holder {
  readonly members: JsonObject | unknown[];
  #type: DtoClass | undefined;
  #plan: Plan | undefined;
  #shown: Snapshot | undefined;

  constructor(
    readonly object: object,
    private readonly copies: Copies,
    private readonly parent: Holder | undefined,
    private readonly key: string,
  ) {
    this.members = membersOf(object);
  }

  /** The entity that the object is, or is a copy of. */
  get entity(): object {
    return this.copies.originOf(this.object)?.source ?? this.object;
  }

  get type(): DtoClass {
    return (this.#type ??=
      this.named.find((each) => typeof each === 'function') ?? classOf(this.entity) ?? Object);
  }

  /** What `@Type()` names for the object, or for the items of a list or a map. */
  get named(): Named {
    const { parent, key } = this;
    if (!parent) return NONE;
    if (Array.isArray(parent.members) || parent.object instanceof Map) return parent.named;
    return namedBy(parent.plan.ruleOf(key), parent.object);
  }

  get plan(): Plan {
    const { object, copies } = this;
    return (this.#plan ??= planOf(object, ANY_SHAPE, this.named, copies.originOf(object)));
  }

  /** Names a member in an error: `Session.keys.private`. */
  labelOf(key: string): string {
    return `${this.isMasked ? this.parent?.labelOf(this.key) : this.type.name}.${key}`;
  }

  get isWrittenTo(): boolean {
    const now = membersOf(this.object);
    if (Array.isArray(now)) return now.some((item, at) => item !== Reflect.get(this.members, at));
    for (const key in now) if (!Object.is(now[key], Reflect.get(this.members, key))) return true;
    return false;
  }

  /** Whether the object lies in a property that decorators hide or change. */
  get isMasked(): boolean {
    const { parent, key } = this;
    return !!parent && (parent.isMasked || (key !== '' && parent.plan.masks(key)));
  }

  /** Whether the object's own decorators or `toJSON` keep a member's value out of its JSON. */
  hides(key: string): boolean {
    const { object, entity } = this;
    const value: unknown = Reflect.get(this.members, key);
    const rule = this.plan.ruleOf(key);
    if (!rule || rule.onlyIfAdded) return true;
    const shown = rule.steps.reduce((each, step) => step(each, value, object, entity), value);
    return (
      !isSameData(value, shown) || (Object.hasOwn(entity, keyIn(entity, key)) && this.#omits(value))
    );
  }

  /** Whether an object above this one keeps `value` out of its JSON. */
  isHiddenAbove(value: unknown): boolean {
    if (this.isMasked) return true;
    const { parent } = this;
    return !!parent && (parent.#omits(value) || parent.isHiddenAbove(value));
  }

  #omits(value: unknown): boolean {
    const { entity } = this;
    if (!hasToJson(entity)) return false;
    this.#shown ??= new Snapshot(this.copies).add([entity.toJSON()]);
    return this.#shown.membersWith(value).length === 0;
  }
}

export interface Member {
  readonly holder: Holder;
  readonly key: string;
}

export class Snapshot {
  readonly holders = new Map<unknown, Holder>();
  readonly #unindexed: Holder[] = [];
  readonly #unsampled: Holder[] = [];
  readonly #byValue = new Map<unknown, Member[]>();
  readonly #samples: Holder[] = [];

  constructor(private readonly copies: Copies) {}

  /** Adds all that `root` holds at any depth, the nearest first. What is known is not read again. */
  add(root: unknown): this {
    const found: Holder[] = [];
    const take = (value: unknown, parent?: Holder, key = ''): void => {
      if (!isContainer(value) || this.holders.has(value)) return;
      const holder = new Holder(value, this.copies, parent, key);
      this.holders.set(value, holder);
      for (const list of [found, this.#unindexed, this.#unsampled]) list.push(holder);
    };
    take(root);
    for (const parent of found) {
      const { members } = parent;
      if (Array.isArray(members)) for (const item of members) take(item, parent);
      else for (const key in members) take(members[key], parent, key);
    }
    return this;
  }

  membersWith(value: unknown): readonly Member[] {
    for (const holder of this.#unindexed.splice(0)) {
      const { members } = holder;
      if (Array.isArray(members)) for (const item of members) this.#index(item, holder, '');
      else for (const key in members) this.#index(members[key], holder, key);
    }
    return this.#byValue.get(comparable(value)) ?? NONE;
  }

  /** One object of each class that has masks. */
  get samples(): readonly Holder[] {
    for (const holder of this.#unsampled.splice(0)) {
      const { members, type } = holder;
      if (Array.isArray(members) || this.#samples.some((each) => each.type === type)) continue;
      if ((!holder.plan.isPlain || hasToJson(holder.entity)) && !holder.isMasked)
        this.#samples.push(holder);
    }
    return this.#samples;
  }

  #index(held: unknown, holder: Holder, key: string): void {
    const value = comparable(held);
    const members = this.#byValue.get(value);
    if (!members) this.#byValue.set(value, [{ holder, key }]);
    else if (members.length < MAX_HOLDERS || !members.some((each) => each.key === key))
      members.push({ holder, key });
  }
}

interface Search {
  readonly copies: Copies;
  readonly maxObjects?: number;
  /** class-transformer is about to apply the decorators, so only other masks count. */
  readonly skipsDecorators?: boolean;
}

/**
 * Whether the members of a value are, at any depth, data on which no mask can lie. It gives `false`
 * where it can't tell at a glance, or within `maxObjects`.
 */
export function holdsNoMask(
  root: object,
  { copies, maxObjects = Infinity, skipsDecorators }: Search,
): boolean {
  const isData = (value: unknown, depth: number): boolean => {
    if (!isContainer(value)) return typeof value !== 'function' && typeof value !== 'bigint';
    if (depth > MAX_PLAIN_DEPTH || maxObjects-- === 0 || copies.originOf(value)) return false;
    if (value !== root && hasToJson(value)) return false;
    if (Array.isArray(value)) return value.every((item) => isData(item, depth + 1));
    if (!isLiteral(value)) {
      const plan = planOf(value, ANY_SHAPE, NONE);
      if (!(plan.isPlain || skipsDecorators) || plan.extendsBuiltIn || pendingKindOf(value))
        return false;
    }
    for (const key in value) {
      const member = value[key];
      if (typeof member !== 'string' && !isData(member, depth + 1)) return false;
    }
    return true;
  };
  // The getter of a relation that isn't loaded may throw.
  return orUndefined(() => isData(root, 0)) ?? false;
}

/** One level of what `holder` now holds. A set's members are a list, and a map's a record. */
export function membersOf(holder: object): unknown[] | JsonObject {
  if (Array.isArray(holder) || holder instanceof Set) return [...holder];
  if (holder instanceof Map) return Object.fromEntries(holder);
  if (ArrayBuffer.isView(holder) || pendingKindOf(holder)) return {};
  try {
    return { ...holder };
  } catch {
    // The getter of a relation that isn't loaded may throw.
    const stored = Object.entries(Object.getOwnPropertyDescriptors(holder));
    return Object.fromEntries(stored.map(([key, { value }]) => [key, value]));
  }
}

export function isSame(a: unknown, b: unknown): boolean {
  return Object.is(a, b) || Object.is(comparable(a), comparable(b));
}

/** A clone has another `Date`, or its text. */
function comparable(value: unknown): unknown {
  return value instanceof Date ? value.toJSON() : value;
}
