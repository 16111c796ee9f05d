import { version } from 'graphql';
import { checkPeer } from '../../core/protocol/optional-peers.js';
import { GRAPHQL_TOOLS } from '../../nest/options/module-options.js';

checkPeer('graphql', 'graphql', version);
GRAPHQL_TOOLS.isImported = true;

export { graphqlTools, type GraphqlToolsOptions } from './graphql-tools.js';
