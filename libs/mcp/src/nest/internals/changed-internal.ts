/** The boot error for an internal of Nest that is gone, or that no longer works as we rely on. */
export class ChangedInternal extends Error {
  constructor(name: string, cause?: unknown) {
    super(
      `nest-mcp-server relies on Nest's internal ${name}, which has changed in this version of Nest. ` +
        'Update nest-mcp-server, or go back to the version of Nest that you had before.',
      { cause },
    );
  }
}
