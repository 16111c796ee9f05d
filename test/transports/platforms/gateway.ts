import serverlessExpress from '@codegenie/serverless-express';
import awsLambdaFastify from '@fastify/aws-lambda';
import { once } from 'node:events';
import { createServer, type IncomingMessage } from 'node:http';
import serverlessHttp from 'serverless-http';

/** Each adapter, with the platform that it runs on and what makes its handler from a Nest app. */
export const LAMBDA_ADAPTERS = [
  [
    '@codegenie/serverless-express',
    'express',
    (app) => serverlessExpress({ app: instanceOf(app) }),
  ],
  ['serverless-http', 'express', (app) => serverlessHttp(instanceOf(app))],
  ['serverless-http', 'fastify', (app) => serverlessHttp(app.getHttpServer())],
  ['serverless-http with inject()', 'fastify', (app) => serverlessHttp(instanceOf(app))],
  ['@fastify/aws-lambda', 'fastify', (app) => awsLambdaFastify(instanceOf(app))],
] as const;

const instanceOf = (app) => app.getHttpAdapter().getInstance();

/** The events of API Gateway's HTTP APIs, which function URLs share, and of its REST APIs. */
const EVENTS = {
  http: ({ method, url, headers }: IncomingMessage, body: Buffer) => ({
    version: '2.0',
    routeKey: '$default',
    rawPath: url,
    rawQueryString: '',
    headers,
    requestContext: { http: { method, path: url, sourceIp: '127.0.0.1' }, stage: '$default' },
    ...(body.length > 0 && { body: body.toString('base64') }),
    isBase64Encoded: body.length > 0,
  }),
  rest: ({ method, url, headers }: IncomingMessage, body: Buffer) => ({
    resource: '/{proxy+}',
    path: url,
    httpMethod: method,
    headers,
    multiValueHeaders: Object.fromEntries(Object.entries(headers).map(([k, v]) => [k, [v]])),
    pathParameters: { proxy: url!.slice(1) },
    requestContext: {
      stage: 'prod',
      resourcePath: '/{proxy+}',
      identity: { sourceIp: '127.0.0.1' },
    },
    body: body.length > 0 ? body.toString() : null,
    isBase64Encoded: false,
  }),
};

/**
 * Stands for API Gateway on a loopback port: each request becomes an event, and is answered once
 * the handler has returned. `running` counts the invocations that have not.
 */
export async function startGateway(handler: any) {
  const gateway = {
    format: 'http' as keyof typeof EVENTS,
    running: 0,
    url: '',
    close() {
      server.closeAllConnections();
      server.close();
    },
  };
  const server = createServer(async (request, response) => {
    gateway.running++;
    request.headers['x-forwarded-for'] = '127.0.0.1';
    const event = EVENTS[gateway.format](request, Buffer.concat(await request.toArray()));
    const result = await handler(event, {});
    gateway.running--;
    const headers = { ...result.multiValueHeaders, ...result.headers };
    response.writeHead(result.statusCode, headers);
    response.end(Buffer.from(result.body, result.isBase64Encoded ? 'base64' : 'utf8'));
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  gateway.url = `http://127.0.0.1:${(server.address() as any).port}/mcp`;
  return gateway;
}
