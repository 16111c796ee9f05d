export type { McpTestCallOptions } from '../client/client.js';
export { McpTestError, type McpTestEvent } from '../client/request.js';
export { createTestClient, type McpTestClientOptions } from './create-test-client.js';
export type {
  McpTestClient,
  McpTestListener,
  McpTestNotice,
  McpTestSubscription,
  McpTestTask,
} from './test-client.js';
export { createTestContext, type McpTestContextOverrides } from './test-context.js';
