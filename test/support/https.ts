import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, readFileSync, rmSync } from 'node:fs';
import type { RequestListener } from 'node:http';
import { createServer, globalAgent } from 'node:https';
import type { AddressInfo } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';

export type RunningHttps = Awaited<ReturnType<typeof startHttps>>;

/** A new self-signed certificate, in a folder of its own. */
export function makeCertificate(names = 'IP:127.0.0.1,DNS:localhost') {
  const folder = mkdtempSync(join(tmpdir(), 'https-'));
  const [keyFile, certificateFile] = [join(folder, 'key.pem'), join(folder, 'cert.pem')];
  const flags =
    'req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 ' +
    `-subj /CN=${folder.slice(-6)} -addext subjectAltName=${names}`;
  execFileSync('openssl', [...flags.split(' '), '-keyout', keyFile, '-out', certificateFile], {
    stdio: 'pipe',
  });
  return { folder, keyFile, certificateFile };
}

/**
 * An HTTPS server on loopback with a new certificate, which this process trusts unless `trusted` is
 * false. Another process trusts it with `NODE_EXTRA_CA_CERTS` set to `certificateFile`.
 */
export async function startHttps(listener: RequestListener, { trusted = true } = {}) {
  const { folder, keyFile, certificateFile } = makeCertificate();
  const cert = readFileSync(certificateFile);
  if (trusted) globalAgent.options.ca = [globalAgent.options.ca ?? [], cert].flat();

  const server = createServer({ key: readFileSync(keyFile), cert }, listener);
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const { port } = server.address() as AddressInfo;
  return {
    server,
    port,
    origin: `https://127.0.0.1:${port}`,
    certificateFile,
    async stop() {
      server.close().closeAllConnections();
      await once(server, 'close');
      rmSync(folder, { recursive: true });
    },
  };
}
