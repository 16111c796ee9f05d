export { compareContracts, type McpContractChange } from './compare/compare-contracts.js';
export type { McpContract, McpContractEntry } from './document/contract.js';
export { describeServer, type McpDescribeOptions } from './describe-server.js';
