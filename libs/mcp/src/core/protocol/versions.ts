/** `legacy` has the `initialize` handshake; `modern` is stateless. */
export type McpEra = 'legacy' | 'modern';

/** What sets one protocol version apart from the others. */
export interface Version {
  readonly id: string;
  readonly era: McpEra;
  /** Content kinds that its clients reject. */
  readonly lacks: readonly string[];
  readonly hasBatches?: true;
  /** Over HTTP, a client must mirror parts of the body into headers. */
  readonly mirrorsHeaders?: true;
  /** A call's stream opens with an empty event, from which the client can resume. */
  readonly primesStreams?: true;
  /** A form has no multiple or titled choices, and a sampling message has one block. */
  readonly asksPlainly?: true;
  /** Structured output must be an object. */
  readonly wrapsOutput?: true;
}

export const MODERN: Version = { id: '2026-07-28', era: 'modern', lacks: [], mirrorsHeaders: true };

export const NEWEST_LEGACY: Version = {
  id: '2025-11-25',
  era: 'legacy',
  lacks: [],
  wrapsOutput: true,
  primesStreams: true,
};

/** The specification's choice for a request that names no version. */
export const ASSUMED_LEGACY: Version = {
  id: '2025-03-26',
  era: 'legacy',
  lacks: ['resource_link'],
  wrapsOutput: true,
  asksPlainly: true,
  hasBatches: true,
};

/** Newest first. */
export const VERSIONS: readonly Version[] = [
  MODERN,
  NEWEST_LEGACY,
  { id: '2025-06-18', era: 'legacy', lacks: [], wrapsOutput: true, asksPlainly: true },
  ASSUMED_LEGACY,
  {
    id: '2024-11-05',
    era: 'legacy',
    lacks: ['resource_link', 'audio'],
    wrapsOutput: true,
    asksPlainly: true,
  },
];

export function serves({ eras }: { eras?: readonly McpEra[] }, era: McpEra): boolean {
  return eras?.includes(era) ?? true;
}

export function supportedVersions(options: { eras?: readonly McpEra[] }): string[] {
  return VERSIONS.filter(({ era }) => serves(options, era)).map(({ id }) => id);
}

export function findVersion(id: unknown): Version | undefined {
  return VERSIONS.find((version) => version.id === id);
}
