/**
 * The oldest version of each optional peer that the library works with. Their ranges in
 * package.json are open, so that a package which the app has for other reasons never blocks an
 * install. The subpath that uses a peer checks it instead.
 */
export const OLDEST_PEERS = {
  '@nestjs/passport': '11.0.0',
  '@opentelemetry/api': '1.9.0',
  bullmq: '5.56.0',
  graphql: '16.10.0',
  ioredis: '5.4.1',
  jose: '5.0.0',
  yaml: '2.6.0',
  oauth4webapi: '3.8.0',
};

type PeerName = keyof typeof OLDEST_PEERS;

/**
 * Throws if the app has too old a version of a package that `subpath` needs. Take `version` from an
 * import of the peer's package.json, which finds the copy that is in use, even in a bundle. A
 * version that could not be read, as where a test maps the peer to a mock, is not checked.
 */
export function checkPeer(subpath: string, name: PeerName, version: string | undefined): void {
  if (version === undefined) return;
  const isOlder = version.localeCompare(OLDEST_PEERS[name], 'en', { numeric: true }) < 0;
  if (isOlder) throw peerTooOld(subpath, name, version);
}

export function peerTooOld(subpath: string, name: PeerName, found: string): Error {
  return new Error(
    `nest-mcp-server/${subpath} needs ${name} ${OLDEST_PEERS[name]} or later, ` +
      `but the app has ${found}. Upgrade ${name}.`,
  );
}
