import { version } from 'graphql';
import { checkPeer } from '../../core/protocol/optional-peers.js';

checkPeer('graphql', 'graphql', version);

export { graphqlTools, type GraphqlToolsOptions } from './graphql-tools.js';
