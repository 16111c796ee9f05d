import { normalize } from './escapes.js';
import type { UriTemplate, UriVariables } from './template.js';

interface IndexedTemplate<T> {
  template: UriTemplate;
  value: T;
}

// These two edges stand for the text between two literals. Any other edge is a character code.
const GAP = -1;
const GAP_IN_SEGMENT = -2;

class TrieNode<T> {
  readonly edges = new Map<number, TrieNode<T>>();
  /** By the template's text. */
  entries?: Map<string, IndexedTemplate<T>>;
}

/**
 * Finds the most specific template for a URI. Templates are kept in a trie of all their literals,
 * so only those whose every literal is in the URI are tried, however many there are.
 */
export class TemplateIndex<T> {
  private readonly root = new TrieNode<T>();

  /** Replaces a template with the same text. */
  add(template: UriTemplate, value: T): void {
    let node = this.root;
    for (const edge of pathOf(template)) {
      const child = node.edges.get(edge) ?? new TrieNode<T>();
      node.edges.set(edge, child);
      node = child;
    }
    (node.entries ??= new Map()).set(template.text, { template, value });
  }

  /** Removes the template with this text, if there is one. */
  delete(template: UriTemplate): void {
    const path = pathOf(template);
    const prune = (node: TrieNode<T>, depth: number): void => {
      const edge = path[depth];
      if (edge === undefined) return void node.entries?.delete(template.text);
      const child = node.edges.get(edge);
      if (child) prune(child, depth + 1);
      if (!child?.entries?.size && !child?.edges.size) node.edges.delete(edge);
    };
    prune(this.root, 0);
  }

  /**
   * A template whose value `accept` rejects is treated as absent, so not even a `URIError` reveals
   * that it exists.
   *
   * @throws URIError if a value of the winning template has a broken percent escape.
   */
  find(
    uri: string,
    accept?: (value: T) => boolean,
  ): { value: T; variables: UriVariables } | undefined {
    const normal = normalize(uri);
    for (const { template, value } of this.candidates(normal).sort(bySpecificity)) {
      if (accept && !accept(value)) continue;
      const variables = template.match(normal);
      if (variables) return { value, variables };
    }
    return undefined;
  }

  private candidates(uri: string): IndexedTemplate<T>[] {
    const found: IndexedTemplate<T>[] = [];
    // Each node is visited once: a literal's first occurrence leaves the most text for the next
    // literal, so later occurrences can't find more templates.
    const seen = new Set<TrieNode<T>>();

    function follow(start: TrieNode<T>, from: number): void {
      let node: TrieNode<T> | undefined = start;
      for (let at = from; node; node = node.edges.get(uri.charCodeAt(at++))) {
        const narrow = node.edges.get(GAP_IN_SEGMENT);
        const wide = node.edges.get(GAP);
        if ((!narrow && !wide && !node.entries) || seen.has(node)) continue;
        seen.add(node);
        for (const entry of node.entries?.values() ?? []) found.push(entry);
        if (narrow) skip(narrow, at, '/');
        if (wide) skip(wide, at);
      }
    }

    function skip(gap: TrieNode<T>, from: number, until?: string): void {
      for (let at = from; at < uri.length; at++) {
        const first = gap.edges.get(uri.charCodeAt(at));
        if (first) follow(first, at + 1);
        if (uri[at] === until) return;
      }
    }

    follow(this.root, 0);
    return found;
  }
}

function pathOf({ literals, pinned }: UriTemplate): number[] {
  const path: number[] = [];
  for (const [index, literal] of literals.entries()) {
    if (index > 0) path.push(index < pinned ? GAP_IN_SEGMENT : GAP);
    for (let at = 0; at < literal.length; at++) path.push(literal.charCodeAt(at));
  }
  return path;
}

/** A tie is settled by the templates' text, so the order in which they were added never matters. */
function bySpecificity<T>(
  { template: a }: IndexedTemplate<T>,
  { template: b }: IndexedTemplate<T>,
): number {
  for (const [index, rank] of a.rank.entries()) {
    const difference = rank - (b.rank[index] ?? 0);
    if (difference !== 0) return difference;
  }
  return a.text < b.text ? -1 : 1;
}
