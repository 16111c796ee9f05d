import { serveStdio } from 'nest-mcp-server/stdio';

await serveStdio(
  import('./stdio.fixture.js').then(({ StdioFixture }) => StdioFixture),
  { principal: { subject: 'ada', scopes: ['secrets'] } },
);
