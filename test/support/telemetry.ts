import type { McpTelemetry } from 'nest-mcp-server';

/** Telemetry that records nothing. A test spreads it, and replaces the methods that it watches. */
export const SILENT_TELEMETRY: McpTelemetry = {
  observe: (_operation, serve) => serve(),
  carrier: () => ({}),
  measure: () => () => {},
  refused() {},
};
