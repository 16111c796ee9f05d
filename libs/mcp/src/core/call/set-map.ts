const NONE: ReadonlySet<never> = new Set();

/** A set of values for each key, such as a topic's subscribers. It keeps no key whose set is empty. */
export class SetMap<Key, Value> {
  readonly #sets = new Map<Key, Set<Value>>();

  keys(): Iterable<Key> {
    return this.#sets.keys();
  }

  has(key: Key): boolean {
    return this.#sets.has(key);
  }

  /** The values of a key, oldest first. They may be deleted while the set is being read. */
  of(key: Key): ReadonlySet<Value> {
    return this.#sets.get(key) ?? NONE;
  }

  add(key: Key, value: Value): void {
    this.#sets.set(key, (this.#sets.get(key) ?? new Set<Value>()).add(value));
  }

  moveToEnd(key: Key): void {
    const values = this.#sets.get(key);
    if (values && this.#sets.delete(key)) this.#sets.set(key, values);
  }

  delete(key: Key, value: Value): void {
    const values = this.#sets.get(key);
    if (values?.delete(value) && values.size === 0) this.#sets.delete(key);
  }
}
