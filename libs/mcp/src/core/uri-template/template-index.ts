import { normalize, type Variable } from './syntax.js';
import type { UriTemplate, UriVariables } from './template.js';

interface IndexedTemplate<T> {
  template: UriTemplate;
  value: T;
  rank: readonly number[];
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
    (node.entries ??= new Map()).set(template.text, { template, value, rank: rankOf(template) });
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

function pathOf({ parts }: UriTemplate): number[] {
  const path: number[] = [];
  let gap = GAP_IN_SEGMENT;
  for (const [index, part] of parts.entries()) {
    if (typeof part === 'string') {
      if (index > 0) path.push(gap);
      for (let at = 0; at < part.length; at++) path.push(part.charCodeAt(at));
    } else if (!['', '.', ';'].includes(part.operator)) gap = GAP;
  }
  return path;
}

/** Orders templates by specificity. Ranks are compared item by item, and the lower one wins. */
function rankOf({ parts }: UriTemplate): number[] {
  const expressions = parts.filter((part) => typeof part !== 'string');
  const variables = expressions.flatMap((expression) => expression.variables);
  const isList = ({ explode }: Variable): boolean => explode;
  return [
    -parts.filter((part) => typeof part === 'string').join('').length,
    expressions.filter(({ operator }) => operator === '+').length,
    expressions.filter((each) => each.operator === '/' && each.variables.some(isList)).length,
    typeof parts[0] === 'string' ? -parts[0].length : 0,
    variables.length - expressions.filter(({ opening }) => !opening).length,
    variables.filter(isList).length,
    variables.reduce((sum, { maxLength = 10_000 }) => sum + maxLength, 0),
  ];
}

/** A tie is settled by the templates' text, so the order in which they were added never matters. */
function bySpecificity<T>(a: IndexedTemplate<T>, b: IndexedTemplate<T>): number {
  const difference = a.rank.map((rank, at) => rank - (b.rank[at] ?? 0)).find(Boolean);
  return difference ?? (a.template.text < b.template.text ? -1 : 1);
}
