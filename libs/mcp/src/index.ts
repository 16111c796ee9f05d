export type { McpCredentials } from './core/call/credentials.js';
export type { McpAuthOptions, McpVerifier } from './nest/options/auth-options.js';
export type { McpBackplane } from './core/backplane/backplane.js';
export { McpContext } from './core/call/context.js';
export { isInputRequired } from './core/call/failure.js';
export type {
  McpGraphql,
  McpLimits,
  McpListenFilter,
  McpModuleAsyncOptions,
  McpModuleOptions,
  McpOptionsFactory,
} from './nest/options/module-options.js';
export {
  McpEvent,
  McpPrompt,
  McpResource,
  McpTool,
  McpToolProvider,
} from './nest/decorators/entry.decorator.js';
export type { McpEmitOptions, McpEventOptions } from './extensions/events/event-entry.js';
export { McpField, type McpFieldOptions } from './nest/decorators/mcp-field.decorator.js';
export { InjectMcpServer, McpCtx, McpInput } from './nest/decorators/parameter.decorator.js';
export { McpTools, type McpToolsOptions } from './nest/decorators/tools.decorator.js';
export type { McpEntrySummary } from './core/catalog/filter.js';
export type {
  McpTaskQueue,
  McpTaskRunner,
  McpTaskWork,
} from './extensions/tasks/tasks.extension.js';
export type { McpGauge } from './core/call/telemetry.js';
export type { McpOutcome } from './core/call/telemetry.js';
export type { McpOperation, McpTelemetry } from './nest/options/module-options.js';
export type { McpResourceOptions, McpToolOptions } from './nest/options/module-options.js';
export { McpModule } from './mcp.module.js';
export type { McpClient } from './core/protocol/client.js';
export type {
  McpContent,
  McpPromptResult,
  McpResourceResult,
  McpToolResult,
} from './core/protocol/content.js';
export { McpProtocolError, McpToolError } from './core/protocol/errors.js';
export type {
  McpElicitResult,
  McpProgress,
  McpRoot,
  McpSampleParams,
  McpSampleResult,
} from './core/protocol/input.js';
export type { McpLogLevel } from './core/protocol/client.js';
export type { McpPrincipal, McpRequest, McpUser } from './core/protocol/principal.js';
export type { McpEra } from './core/protocol/versions.js';
export type {
  McpArgumentOptions,
  McpCompleter,
  McpPromptOptions,
} from './core/catalog/entry-options.js';
export type { McpInfer, McpSchema } from './core/schema/schema.js';
export {
  type McpHandleOptions,
  type McpHealth,
  type McpProvidedTool,
  McpServer,
} from './nest/mcp-server.js';
export { getMcpServerToken } from './nest/tokens.js';
