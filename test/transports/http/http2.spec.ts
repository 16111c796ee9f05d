import { FastifyAdapter } from '@nestjs/platform-fastify';
import { once } from 'node:events';
import { connect, constants } from 'node:http2';
import { startApp } from '../../support/app.js';
import { deferred } from '../../support/deferred.js';

it("closes after an HTTP/2 client has left while the app's hook held its request", async () => {
  const [arrived, passed] = [deferred(), deferred()];
  const httpAdapter = new FastifyAdapter({ http2: true });
  httpAdapter.getInstance().addHook('preHandler', (_request, reply, done) => {
    reply.raw.once('close', () => setImmediate(() => (done(), passed.resolve())));
    arrived.resolve();
  });
  const { origin, close } = await startApp({ httpAdapter });
  const session = connect(origin);
  const headers = { ':method': 'POST', ':path': '/mcp', 'content-type': 'application/json' };
  const stream = session.request(headers).end('{"jsonrpc":"2.0","id":1,"method":"ping"}');
  await arrived.promise;
  stream.close(constants.NGHTTP2_CANCEL);
  await passed.promise;
  session.close();
  await once(session, 'close');

  await expect(close()).resolves.toBeUndefined();
});
