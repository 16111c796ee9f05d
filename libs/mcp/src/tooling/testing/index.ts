export { McpTestError, type McpTestEvent } from '../client/request.js';
export { createTestClient } from './create-test-client.js';
export type {
  McpTestClient,
  McpTestListener,
  McpTestNotice,
  McpTestSubscription,
  McpTestTask,
} from './test-client.js';
export { createTestContext, type McpTestContextOverrides } from './test-context.js';
export type { McpTestCallOptions, McpTestClientOptions } from './test-options.js';
