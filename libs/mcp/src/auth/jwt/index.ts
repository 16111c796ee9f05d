import jose from 'jose/package.json' with { type: 'json' };
import { checkPeer } from '../../core/protocol/optional-peers.js';

checkPeer('jwt', 'jose', jose.version);

export type {
  ClaimsToPrincipal,
  IntrospectionVerifierOptions,
  JwtVerifierOptions,
} from './verifiers.js';
export { introspectionVerifier, jwtVerifier } from './verifiers.js';
