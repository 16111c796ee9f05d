export { compareContracts, type McpContractChange } from './compare-contracts.js';
export type { McpContract, McpContractEntry } from './contract.js';
export { describeServer, type McpDescribeOptions } from './describe-server.js';
