/** The boot error for an internal of Nest or a peer that is gone, or that no longer works as we rely on. */
export class ChangedInternal extends Error {
  constructor(name: string, cause?: unknown, library = 'Nest') {
    super(
      `nest-mcp-server relies on ${library}'s internal ${name}, which has changed in this version of ${library}. ` +
        `Update nest-mcp-server, or go back to the version of ${library} that you had before.`,
      { cause },
    );
  }
}
