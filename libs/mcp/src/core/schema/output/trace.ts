// A copy has the masks of what stood in its place, or else of the class whose properties it has.
// If a masked value turns up where neither holds, the call fails.
import { isObject, type JsonObject } from '../../protocol/json.js';
import { classOf, type DtoClass, isLiteral } from '../schema.js';
import { transformerMetadataOf } from '../transformer-metadata.js';
import { memoize } from '../memoize.js';
import { hasToJson, isContainer, pendingKindOf } from './built-ins.js';
import { APP_COPIES, type Copies, keyIn, spelling } from './copies.js';
import { type Named, NONE } from './plan.js';
import { recordSerialized, serializationOf, type Serialized } from './serialized.js';
import { type Holder, holdsNoMask, isSame, type Member, membersOf, Snapshot } from './snapshot.js';

/** Rows that hold more objects may all hold one large graph, which a walk reads only once. */
const MAX_OBJECTS_IN_ROW = 100;
const snapshotOfWalk = memoize((copies: Copies) => new Snapshot(copies));

/**
 * Runs the `toJSON` of `source`, and notes in `copies` the origin of each object that it gives.
 * `isDeclared` says that a class other than its own may mask it.
 */
export function tracedToJson(
  source: { toJSON(): unknown },
  copies: Copies,
  isDeclared: boolean,
  serialized: Serialized = new Map(),
): unknown {
  const shown = recordSerialized(serialized, () => source.toJSON());
  const isUnmasked = !isDeclared && holdsNoMask(source, { copies, maxObjects: MAX_OBJECTS_IN_ROW });
  if (isUnmasked && !copiesMember(shown, source)) return shown;
  const snapshot = (): Snapshot => snapshotOfWalk(copies).add(source);
  new Trace(copies, snapshot, serialized, source).visit(shown, source);
  return shown;
}

/** Notes the origin of each object in `copy`, which the app has made of `source`. */
export function traceCopy(
  copy: unknown,
  source: unknown,
  before?: Snapshot,
  serialized: Serialized = new Map(),
): void {
  const snapshot = (): Snapshot => (before ??= new Snapshot(APP_COPIES).add(source));
  new Trace(APP_COPIES, snapshot, serialized).visit(copy, source);
}

/** Does the same for what the app has written into a value. Says whether it has written at all. */
export function traceWrites(before: Snapshot, serialized: Serialized): boolean {
  const trace = new Trace(APP_COPIES, () => before, serialized);
  const written = [...before.holders.values()].filter((each) => each.isWrittenTo);
  for (const holder of written) trace.visitWrites(holder);
  return written.length > 0;
}

class Trace {
  /** For each object that was visited, what stood in its place. */
  readonly #seen = new Map<object, unknown>();

  /** `author` is the object whose `toJSON` has made the copy, if no interceptor has. */
  constructor(
    private readonly copies: Copies,
    private readonly snapshot: () => Snapshot,
    private readonly serialized: Serialized,
    private readonly author?: object,
  ) {}

  /** `placed` stood where `made` stands. */
  visit(made: unknown, placed: unknown): void {
    if (made === placed || !isContainer(made)) return;
    if (this.#seen.has(made)) return this.#keepNamed(made, this.#seen.get(made));
    this.#seen.set(made, placed);
    if (Array.isArray(made) || made instanceof Set) return this.#visitItems([...made], placed);
    if (made instanceof Map) return this.#visitMembers(Object.fromEntries(made), placed);
    if (!isObject(made) || ArrayBuffer.isView(made)) return;
    if (isContainer(placed) && isObject(placed) && this.#isPlainlyOf(made, placed))
      return this.#visitMembers(made, placed, this.#pair(made, placed));
    if (this.snapshot().holders.has(made)) return this.#keepNamed(made, made);
    const { from, isSure } = this.#sourceOf(made, placed) ?? {};
    const applied = from && this.#pair(made, from.object, isSure, from.named);
    this.#refuseEscapes(made, from, applied);
    this.#visitMembers(made, from?.members, applied);
  }

  visitWrites(holder: Holder): void {
    const now = membersOf(holder.object);
    if (Array.isArray(now)) return this.#visitItems(now, holder.members);
    // A mask follows another spelling only in a copy, which a plain object can stand for.
    if (isLiteral(holder.object) && !this.copies.originOf(holder.object))
      this.copies.note(holder.object, { source: holder.members, classes: [Object] });
    this.#refuseEscapes(now, holder, undefined, !isLiteral(holder.object));
    this.#visitMembers(now, holder.members);
  }

  #visitItems(copy: readonly unknown[], source: unknown): void {
    const isList = isContainer(source) && Symbol.iterator in source && !pendingKindOf(source);
    const items: unknown[] = isList ? [...Object(source)] : [];
    const kept = new Set(items);
    const added: JsonObject = {};
    copy.forEach((item, index) => {
      if (kept.has(item)) return;
      if (isContainer(item)) this.visit(item, items[index] ?? items[0]);
      else added[index] = item;
    });
    if (!this.author) this.#refuseEscapes(added);
  }

  #visitMembers(made: JsonObject, from: unknown, applied?: DtoClass): void {
    const metadata = applied && transformerMetadataOf.output(applied);
    const members: JsonObject = from instanceof Map ? Object.fromEntries(from) : Object(from);
    for (const name in made) {
      const member = made[name];
      if (!isContainer(member)) continue;
      const key = metadata ? metadata.keyOf(name) : name;
      // What a transform gives is the app's own choice, and no copy.
      if (!metadata?.transformerOf(key)) this.visit(member, members[keyIn(members, key)]);
    }
  }

  /** An object that stands elsewhere too keeps the class that `@Type()` named for its `source`. */
  #keepNamed(made: object, source: unknown): void {
    const { named = NONE } = this.snapshot().holders.get(source) ?? {};
    for (const row of named.length > 0 ? [made].flat().filter(isContainer) : NONE)
      this.copies.note(row, { ...this.copies.originOf(row), named });
  }

  /** The usual cases, which need no look at the rest of the source. */
  #isPlainlyOf(made: JsonObject, placed: JsonObject): boolean {
    if (serializationOf(made)) return serializationOf(made)?.of === placed;
    return isLiteral(made) && changedNames(made, placed).length === 0;
  }

  /** Without `isSure`, `from` is only of the same class as the source. */
  #sourceOf(made: JsonObject, place: unknown): { from: Holder; isSure: boolean } | undefined {
    const snapshot = this.snapshot();
    const exact = snapshot.holders.get(serializationOf(made)?.of);
    if (exact) return { from: exact, isSure: true };
    const placed = isObject(place) ? snapshot.add(place).holders.get(place) : undefined;
    const others = placed ? this.#othersIn(made, placed) : [];
    const isInPlace = !!placed && others.length === 0;
    if (isInPlace && hasAllNames(placed.object, made)) return { from: placed, isSure: true };
    // What a `toJSON` regroups is of its own row.
    const author = snapshot.holders.get(this.author);
    if (author && changedNames(made, author.object).length === 0)
      return { from: author, isSure: true };
    const [sample, rival] = snapshot.samples.filter(
      ({ members }) => hasAllNames(made, members) && (!isInPlace || hasAllNames(members, made)),
    );
    const from = sample && !rival ? sample : placed;
    if (!from || (from === placed && others.some(({ type }) => type !== from.type))) return;
    const isSure = (isInPlace && from === placed) || changedNames(made, from.object).length === 0;
    // What a `toJSON` hides may differ from one row to the next.
    return isSure || !hasToJson(from.entity) ? { from, isSure } : undefined;
  }

  /** The objects whose values `made` has in place of those of `placed`, as after a list was sorted. */
  #othersIn(made: JsonObject, placed: Holder): Holder[] {
    if (placed.object === this.author || this.serialized.has(placed.object)) return [];
    return changedNames(made, placed.object).flatMap((name) => {
      const key = keyIn(placed.members, name);
      const value = made[name];
      if (!(key in placed.members) || !value || value === true) return [];
      // The app may have made the conversion that the class declares, and another row have its result.
      const isOther = ({ type }: Holder): boolean =>
        type !== placed.type || !placed.plan.masks(key);
      const members = this.snapshot().membersWith(value);
      return members.flatMap((each) => (each.key === key ? [each.holder] : [])).filter(isOther);
    });
  }

  /** Gives the class whose decorators class-transformer has applied to `made`. */
  #pair(made: JsonObject, from: object, isSure = true, named: Named = NONE): DtoClass | undefined {
    const known = this.copies.originOf(made);
    const applied =
      known?.applied ??
      this.#appliedTo(made, isSure ? from : this.snapshot().holders.get(from)?.type);
    // An instance of the source's class has all of its masks by itself.
    if (!isLiteral(made) && classOf(made) === classOf(from)) return applied;
    const earlier = this.copies.originOf(from);
    const type = isLiteral(from) ? undefined : classOf(from);
    const source = hasToJson(from) ? from : (earlier?.source ?? from);
    this.copies.note(made, {
      source: isSure ? source : undefined,
      classes: type ? [...(earlier?.classes ?? []), type] : (earlier?.classes ?? [Object]),
      named: named.length > 0 ? named : earlier?.named,
      applied: isLiteral(made) ? (applied ?? earlier?.applied) : undefined,
      isComplete: known?.isComplete && applied === classOf(from),
      madeBy: this.author && (from === this.author ? 'toJSON' : 'parent'),
    });
    return applied;
  }

  /** A copy of what class-transformer has made has no stamp, and has no value that it would change. */
  #appliedTo(made: JsonObject, source: unknown): DtoClass | undefined {
    const applied = this.serialized.get(source);
    const isStored = (name: string): boolean =>
      this.snapshot()
        .membersWith(made[keyIn(made, name)])
        .some(({ holder, key }) => key === name && holder.hides(key));
    return applied && transformerMetadataOf.output(applied).transformed.some(isStored)
      ? undefined
      : applied;
  }

  /** Fails if `made` has a masked value that the masks of `from` don't reach. */
  #refuseEscapes(made: JsonObject, from?: Holder, applied?: DtoClass, isExact = false): void {
    const type = isLiteral(made) ? applied : classOf(made);
    const declared = type && transformerMetadataOf.output(type);
    for (const name of changedNames(made, from?.members ?? {}, isExact)) {
      const value = made[name];
      // A property that a DTO declares is the app's own choice.
      if ((value ?? '') === '' || declared?.decorated.has(declared.keyOf(name))) continue;
      const key = from && !isExact ? keyIn(from.members, name) : name;
      if (from && key in from.members && (from.plan.masks(key) || from.hides(key))) continue;
      const escaped = this.#escapedAs(name, made, from) ?? this.#rewrittenAs(name, made, from);
      if (!escaped) continue;
      const maker = this.author ? `${classOf(this.author)?.name}.toJSON()` : 'An interceptor';
      throw new Error(
        `${maker} has copied the masked ${escaped.holder.labelOf(escaped.key)} to "${name}", where its mask does not hold. Serialize the value first, or pass on the instance itself.`,
      );
    }
  }

  /** The masked member whose value `made` has under `name`, unless the two are equal by chance. */
  #escapedAs(name: string, made: JsonObject, from?: Holder): Member | undefined {
    const value = made[name];
    const mayMask = ({ plan, entity, members, type }: Holder): boolean =>
      plan.masks(name) || (hasToJson(entity) && name in members && type !== from?.type);
    if (this.author && !this.snapshot().samples.some(mayMask)) return undefined;
    const hasName = ({ key }: Member): boolean => spelling(key) === spelling(name);
    const own = from ? keysWith(value, from.members).map((key) => ({ holder: from, key })) : [];
    // A property that has no mask may have been renamed, though a masked one has its value too.
    const open = own.filter(({ holder, key }) => !holder.hides(key));
    if (open.length >= keysWith(value, made).length) return undefined;
    const members = [...own, ...this.snapshot().membersWith(value)];
    const isHidden = ({ holder, key }: Member): boolean =>
      holder.hides(key) || (!this.author && holder.isHiddenAbove(value));
    const shown = members.filter((each) => !isHidden(each));
    const isText = typeof value === 'string' || typeof value === 'object';
    if (shown.some((each) => hasName(each) && (isText || each.holder.type === from?.type))) return;
    return members.find((member) => {
      const { holder, key } = member;
      if (shown.includes(member) || Array.isArray(holder.members)) return false;
      // What a `toJSON` picks by name, or renames, is the app's own choice.
      if (this.author) return hasName(member) && (!from || hasMostNames(made, holder.members));
      if (hasName(member) || (holder === from && !(keyIn(made, key) in made))) return true;
      return (isText && shown.length === 0 && holder.hides(key)) || hasAllValues(made, holder);
    });
  }

  /** The hidden member of another class that `made` may have in a changed form, to go by its names. */
  #rewrittenAs(name: string, made: JsonObject, from?: Holder): Member | undefined {
    const holder = this.snapshot().samples.find(
      ({ type, plan, members }) =>
        type !== from?.type &&
        !plan.ruleOf(name) &&
        hasAllNames(members, made) &&
        hasMostNames(made, members),
    );
    return holder && { holder, key: name };
  }
}

/** Whether `shown` has a copy of a member, which may be one that only a getter of `source` gives. */
function copiesMember(shown: unknown, source: object): boolean {
  if (!isObject(shown)) return Array.isArray(shown);
  for (const name in shown) {
    const member = shown[name];
    if (isContainer(member) && name in source && member !== Reflect.get(source, name)) return true;
  }
  return false;
}

/** The names in `made` that `source` lacks, or under which it has another plain value. */
function changedNames(made: JsonObject, source: object, isExact = false): string[] {
  const names: string[] = [];
  for (const name in made) {
    const key = isExact ? name : keyIn(source, name);
    const value = made[name];
    const isKept = key in source && (isContainer(value) || isSame(value, Reflect.get(source, key)));
    if (!isKept) names.push(name);
  }
  return names;
}

function keysWith(value: unknown, members: object): string[] {
  return Object.keys(members).filter((key) => isSame(Reflect.get(members, key), value));
}

function hasAllNames(made: object, source: object): boolean {
  const keys = Object.keys(source);
  return keys.length > 0 && keys.every((key) => keyIn(made, key) in made);
}

function hasMostNames(made: object, source: object): boolean {
  const keys = Object.keys(source);
  return keys.filter((key) => key in made).length * 2 > keys.length;
}

/** A copy whose keys are all new still has its source's values. One number alone proves nothing. */
function hasAllValues(made: JsonObject, { members }: Holder): boolean {
  const plain = new Set(Object.values(members).filter((each) => !isContainer(each)));
  const isTelling = plain.size > 1 || [...plain].some((each) => typeof each === 'string');
  return isTelling && [...plain].every((each) => keysWith(each, made).length > 0);
}
