import jose from 'jose/package.json' with { type: 'json' };
import { checkPeer } from '../../core/protocol/optional-peers.js';

checkPeer('jwt', 'jose', jose.version);

export type { ClaimsToPrincipal } from './caching-verifier.js';
export { introspectionVerifier } from './introspection.verifier.js';
export type { IntrospectionVerifierOptions } from './introspection.verifier.js';
export { jwtVerifier } from './jwt.verifier.js';
export type { JwtVerifierOptions } from './jwt.verifier.js';
