export { type McpTestCallOptions, McpTestError } from '../client/client.js';
export type { McpTestEvent } from '../client/messages.js';
export { createTestClient, type McpTestClientOptions } from './create-test-client.js';
export type {
  McpTestClient,
  McpTestListener,
  McpTestNotice,
  McpTestSubscription,
  McpTestTask,
} from './test-client.js';
export { createTestContext, type McpTestContextOverrides } from './test-context.js';
