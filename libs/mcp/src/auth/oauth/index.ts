import jose from 'jose/package.json' with { type: 'json' };
import oauth4webapi from 'oauth4webapi/package.json' with { type: 'json' };
import { checkPeer } from '../../core/protocol/optional-peers.js';

checkPeer('oauth', 'oauth4webapi', oauth4webapi.version);
checkPeer('oauth', 'jose', jose.version);

export type { McpGrant } from '../authorization-server.js';
export { McpOAuth } from '../mcp-oauth.js';
export type { McpOAuthClient } from './clients/client.js';
export type { McpConsentView } from './login/consent-view.js';
export { oauthServer } from './compose.js';
export type { OAuthServerOptions } from './options.js';
export type { McpOAuthStore } from './store/vault.js';
export { upstream, type UpstreamOptions } from './upstream/upstream.js';
