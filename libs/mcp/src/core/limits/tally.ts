/** An amount for each key, such as a caller's calls. It keeps no key whose amount is zero. */
export class Tally {
  readonly #amounts = new Map<string, number>();

  get largest(): number {
    let largest = 0;
    for (const amount of this.#amounts.values()) largest = Math.max(largest, amount);
    return largest;
  }

  of(key: string | undefined): number {
    return key === undefined ? 0 : (this.#amounts.get(key) ?? 0);
  }

  add(key: string | undefined, change: number): void {
    if (key === undefined) return;
    const amount = this.of(key) + change;
    if (amount > 0) this.#amounts.set(key, amount);
    else this.#amounts.delete(key);
  }
}
