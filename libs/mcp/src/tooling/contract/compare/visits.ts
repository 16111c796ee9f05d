import type { SchemaNode } from './schema-node.js';

/** Unions of look-alike schemas that refer to each other have too many combinations to try. */
const MAX_FORKS = 5_000;

/**
 * The pairs of linked schemas that a comparison has met. It compares each pair once, because
 * schemas that refer to each other are reached on countless paths.
 */
export class Visits {
  constructor(
    private pairs = new Set<string>(),
    private readonly shared = { forks: 0, ids: new Map<string, number>() },
  ) {}

  /** Notes the pair, and says whether it still has to be compared. */
  add(own: SchemaNode, other: SchemaNode): boolean {
    if (![own, other].some((node) => node.isReferenced || node.hasReferences)) return true;
    const { ids } = this.shared;
    for (const { text } of [own, other]) if (!ids.has(text)) ids.set(text, ids.size);
    const pair = `${ids.get(own.text)} ${ids.get(other.text)}`;
    if (this.pairs.has(pair)) return false;
    this.pairs.add(pair);
    return true;
  }

  /** A copy for trying one branch of a union, whose gaps are reported only if it is chosen. */
  fork(): Visits {
    if (++this.shared.forks > MAX_FORKS) throw new RangeError('The schemas are too intricate.');
    return new Visits(new Set(this.pairs), this.shared);
  }

  /** Goes on from the fork that was chosen. */
  adopt(fork: Visits): void {
    this.pairs = fork.pairs;
  }
}
