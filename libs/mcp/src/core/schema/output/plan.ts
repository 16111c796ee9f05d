// Decides once, for a class and what is declared of it, what becomes of each property.
import type { JsonObject } from '../../protocol/json.js';
import { classOf, type DtoClass, isDtoClass, isLiteral, lineageOf } from '../schema.js';
import {
  chained,
  type TransformerMetadata,
  transformerMetadataOf,
  type NamedType,
} from '../transformer-metadata.js';
import { memoize } from '../memoize.js';
import { eitherChange, keyIn, type Origin, runOnce, spelling } from './copies.js';
import type { OutputShape } from './shape.js';

/**
 * - `instance`: the decorators of the value's own class are still to be applied.
 * - `sent`: as `instance`, for a route with no serializer, whose result gains no name or getter. A
 *   `@Transform()` for both directions has then only run on input, and may throw on its own result.
 * - `serialized`: class-transformer has applied them.
 */
export type State = 'instance' | 'sent' | 'serialized';

/** The classes whose decorators hold for a value. */
interface Classes {
  readonly state: State;
  readonly own: DtoClass;
  /** The classes of the objects that the value is a copy of, which is `Object` for a plain one. */
  readonly copied: readonly DtoClass[];
  /** The classes that `@Type()` names for the value. */
  readonly named: readonly DtoClass[];
}

/** `held` is the stored value, and `shown` what earlier steps have made of it. */
type Step = (shown: unknown, held: unknown, owner: object, source: object) => unknown;

/** What becomes of one property. */
export interface Rule {
  /** The property of the class, which a serializer may have renamed. */
  readonly property: string;
  /** Its name in JSON. */
  readonly name: string;
  readonly steps: readonly Step[];
  /** Each gives what a `@Type()` names for it. */
  readonly types: readonly ((owner: object) => NamedType | undefined)[];
  /** The class of a copy's source does not expose it, so it shows only if it was added to the copy. */
  readonly onlyIfAdded: boolean;
}

/** What the `@Type()`s of an object's classes name for one of its members. */
export type Named = readonly NamedType[];

export const NONE: readonly never[] = [];

export function namedBy(rule: Rule | undefined, owner: object): Named {
  return rule?.types.length ? rule.types.flatMap((typeOf) => typeOf(owner) ?? []) : NONE;
}

interface Layer {
  readonly type: DtoClass;
  readonly metadata: TransformerMetadata;
  readonly role: 'copied' | 'named' | 'output';
}

/** A plain object may have any keys, so only this many rules are kept. */
const MAX_RULES = 500;

class PlanCache {
  plan: Plan | undefined;
  readonly next = memoize((_key: object) => new PlanCache());
}

const caches = { instance: new PlanCache(), sent: new PlanCache(), serialized: new PlanCache() };

export function planOf(
  value: object,
  shape: OutputShape,
  named: Named,
  origin?: Origin,
  state: State = 'instance',
): Plan {
  const { applied, classes: copied = NONE } = origin ?? {};
  const allNamed = origin?.named ? [...named, ...origin.named] : named;
  const classes: Classes = {
    state: applied ? 'serialized' : state,
    own: applied ?? (isLiteral(value) ? Object : (classOf(value) ?? Object)),
    copied,
    named: allNamed.length === 0 ? NONE : allNamed.flatMap((each) => classFor(each, value)),
  };
  let cache = caches[classes.state].next(shape).next(classes.own);
  for (const type of classes.copied) cache = cache.next(type.prototype);
  for (const type of classes.named) cache = cache.next(type);
  return (cache.plan ??= new Plan(shape, classes));
}

function classFor(named: NamedType, value: object): DtoClass | readonly never[] {
  return (typeof named === 'object' ? named.classFor(value) : named) ?? NONE;
}

export class Plan {
  /** No decorator applies, so a value shows its own properties as they are. */
  readonly isPlain: boolean;
  readonly extendsBuiltIn: boolean;
  /** The properties that are read even if a value does not own them, such as exposed getters. */
  readonly added: readonly string[];
  /** The DTO whose getters, transforms and `toJSON` need a plain object to be an instance of it. */
  readonly adopter: DtoClass | undefined;
  /** Plain data must not depend on class-transformer's storage, which a bundler may have split. */
  readonly #own: TransformerMetadata | undefined;
  readonly #layers: readonly Layer[];
  /** class-transformer ignores a class's `@Exclude()` in its subclasses, and we don't. */
  readonly #checksOwn: boolean;
  readonly #rules = new Map<string, Rule | undefined>();

  constructor(
    private readonly shape: OutputShape,
    private readonly classes: Classes,
  ) {
    const { state, own, copied, named } = classes;
    const { dto } = shape.declared;
    const all = [...new Set([...copied, ...named, ...(dto ? [dto] : [])])].filter(isDtoClass);
    const isOwn = (type: DtoClass): boolean => lineageOf(own).includes(type);
    this.#own = isDtoClass(own) ? transformerMetadataOf.output(own) : undefined;
    this.#checksOwn = state !== 'serialized' || all.some(isOwn);
    this.#layers = all
      .filter((type) => !isOwn(type) && !copied.some((each) => each.prototype instanceof type))
      .map((type) => ({
        type,
        metadata: transformerMetadataOf.output(type),
        role: type === dto ? 'output' : copied.includes(type) ? 'copied' : 'named',
      }));
    const output = this.#layers.find(({ role }) => role === 'output');
    const adopts = (own === Object || state === 'serialized') && output?.metadata.isDecorated;
    this.adopter = adopts ? dto : undefined;
    // An instance gains no property from `output`, since a getter of it may load a relation.
    const adding = this.#layers.filter(
      ({ role }) => role === 'named' || (role === 'output' && adopts),
    );
    const exposed = state === 'serialized' ? [] : (this.#own?.exposed ?? []);
    const added = new Set([...exposed, ...adding.flatMap(({ metadata }) => metadata.exposed)]);
    this.added = state === 'sent' ? NONE : [...added];
    this.extendsBuiltIn = own !== Object && !lineageOf(own).every(isDtoClass);
    this.isPlain = [this.#own, ...this.#layers.map(({ metadata }) => metadata)].every(
      (metadata) => !metadata?.isDecorated && !metadata?.types.size,
    );
  }

  /** Gives `undefined` for a property that is hidden. */
  ruleOf(key: string): Rule | undefined {
    if (this.#rules.has(key)) return this.#rules.get(key);
    const rule = this.#decide(key);
    if (this.#rules.size < MAX_RULES) this.#rules.set(key, rule);
    return rule;
  }

  /** As `ruleOf`, for one value, which may be a copy. */
  ruleIn(value: object, key: string, origin: Origin | undefined): Rule | undefined {
    const rule = this.ruleOf(key);
    if (!rule?.onlyIfAdded) return rule;
    const { source = value, madeBy } = origin ?? {};
    return madeBy === 'toJSON' || keyIn(source, rule.property) in source ? undefined : rule;
  }

  /** Whether decorators hide or change a property. */
  masks(key: string): boolean {
    const rule = this.ruleOf(key);
    return !rule || rule.onlyIfAdded || rule.steps.length > 0;
  }

  /** One level of `value` under its masks, and what `@Type()` names for each of its members. */
  viewOf(value: JsonObject, origin?: Origin): [view: JsonObject, (name: string) => Named] {
    const { source = value, madeBy } = origin ?? {};
    const owner = this.adopt(value);
    const keys = Object.keys(value);
    const ownCount = keys.length;
    // What a `toJSON` has left out stays out.
    if (madeBy !== 'toJSON' && this.added.length > 0)
      keys.push(...this.added.filter((key) => !keys.includes(key)));
    const view: JsonObject = {};
    const typed = new Map<string, Rule>();
    keys.forEach((key, index) => {
      const rule = this.ruleIn(value, key, origin);
      if (!rule) return;
      const { name, property, steps } = rule;
      if (index >= ownCount && view[name] !== undefined && Object.hasOwn(view, name)) return;
      let shown = owner[key];
      if (typeof shown === 'function' && this.added.includes(key)) shown = shown.call(owner);
      const held: unknown =
        steps.length > 0 && source !== value && property in source
          ? Reflect.get(source, property)
          : shown;
      for (const step of steps) shown = step(shown, held, owner, source);
      view[name] = shown;
      if (rule.types.length > 0) typed.set(name, rule);
    });
    return [view, (name) => namedBy(typed.get(name), source)];
  }

  /** A plain object as an instance of the output's DTO. Any other value stays as it is. */
  adopt(value: JsonObject): JsonObject {
    if (!this.adopter) return value;
    const copy = { ...value };
    const { decorated } = transformerMetadataOf.output(this.adopter);
    for (const [name, { key }] of this.shape.fields ?? []) {
      if (!(key in copy) && name in copy && !decorated.has(name)) copy[key] = copy[name];
    }
    return Object.setPrototypeOf(copy, this.adopter.prototype);
  }

  #decide(key: string): Rule | undefined {
    if (key === '__proto__') return undefined;
    const own = this.#own;
    const { state } = this.classes;
    const isSerialized = state === 'serialized';
    const isCopy = this.classes.copied.length > 0;
    let property = own && isSerialized ? serializedAs(own, key) : key;
    let name = own && !isSerialized ? own.nameOf(key) : key;
    const isChosen = isSerialized && own?.grouped.has(property);
    let onlyIfAdded = !!own && this.#checksOwn && !own.shows(property) && !isChosen;
    if (onlyIfAdded && (!isSerialized || !isCopy || own?.decorated.has(property))) return undefined;
    const transforms = [...(own?.transformsOf(property, state === 'sent') ?? [])];
    const steps: Step[] = [];
    if (transforms.length > 0 && !isSerialized) {
      const transform = chained([...transforms], property);
      steps.push((shown, _held, owner) => transform(shown, owner));
    }
    const types = [own?.types.get(property)];
    let transformedBy = `${this.classes.own.name}.${property}`;

    for (const layer of this.#layers) {
      const { type, metadata, role } = layer;
      const known = this.#propertyIn(layer, property, name);
      if (!metadata.shows(known)) {
        if (role !== 'copied' || metadata.decorated.has(known)) return undefined;
        onlyIfAdded = true;
      }
      // A copy keeps the names that another class or an interceptor has given it.
      const isRespelled = known !== name && known !== property && known !== metadata.keyOf(name);
      const keepsName = role === 'copied' ? own !== undefined || known !== name : isRespelled;
      if (!keepsName) name = metadata.nameOf(known);
      if (role === 'copied' && !own) property = known;
      types.push(metadata.types.get(known));

      const all = metadata.transformsOf(known, state === 'sent');
      const fresh = all.filter((each) => !transforms.includes(each));
      if (fresh.length === 0) continue;
      const label = `${type.name}.${known}`;
      const isOnTop = transforms.length > 0 && transforms.every((each) => all.includes(each));
      const transform = chained(isOnTop ? fresh : all, known);
      const rival = transforms.length > 0 ? transformedBy : undefined;
      // An instance has not loaded the relation, which class-transformer would never have met.
      const skipsAbsent = role === 'output' && !this.adopter;
      steps.push((shown, held, owner, source) => {
        if (skipsAbsent && shown === undefined) return undefined;
        const run = (value: unknown): unknown =>
          transform(value, role === 'output' ? owner : source);
        if (isOnTop) return run(shown);
        if (!rival) return runOnce(run, shown, held, label);
        return eitherChange(held, shown, run(held), () => conflict(rival, label));
      });
      transforms.push(...fresh);
      transformedBy = label;
    }
    if (state === 'sent') name = key;
    return { property, name, steps, types: types.filter((each) => !!each), onlyIfAdded };
  }

  /** What a further class calls the property that so far has `name` in JSON. */
  #propertyIn({ metadata, role }: Layer, property: string, name: string): string {
    const { decorated } = metadata;
    const declares = (key: string): boolean =>
      decorated.has(key) || (role === 'output' && this.shape.fields?.get(key)?.key === key);
    // A row may already have the name that `@Expose()` gives to a property.
    const byName = decorated.has(name) ? name : metadata.keyOf(name);
    // An entity exposes `_id` as `id`, and its DTO excludes `_id` and declares `id`.
    if (declares(byName) && !metadata.shows(property)) return byName;
    if (decorated.has(property)) return property;
    if (declares(byName)) return byName;
    if (declares(property)) return property;
    const isCopy = role !== 'output' && this.classes.copied.length > 0;
    return (isCopy ? respelled(metadata, name) : undefined) ?? name;
  }
}

/** The property that class-transformer has written as `name`, which can't be an excluded one. */
function serializedAs(metadata: TransformerMetadata, name: string): string {
  const key = metadata.keyOf(name);
  const alike = metadata.decorated.has(key) ? undefined : respelled(metadata, name);
  return alike && (metadata.shows(alike) || metadata.grouped.has(alike)) ? alike : key;
}

/** The decorated property whose name an interceptor has spelled as `name`. */
function respelled(metadata: TransformerMetadata, name: string): string | undefined {
  return [...metadata.decorated].find((key) =>
    [key, metadata.nameOf(key)].map(spelling).includes(spelling(name)),
  );
}

function conflict(first: string, second: string): Error {
  return new Error(
    `${first} and ${second} each have a @Transform(), and their results differ. Keep one, or return an instance of the second class.`,
  );
}
