import {
  Controller,
  Get,
  Injectable,
  Logger,
  type MiddlewareConsumer,
  Module,
  Req,
} from '@nestjs/common';
import { McpContext, McpInput, McpModule, McpTool, McpTools } from 'nest-mcp-server';
import { setTimeout as sleep } from 'node:timers/promises';
import { LiveFixture } from '../../core/eras/live.fixture.js';

console.log('Said at import.');

const hook = () => {};

@Injectable()
class Noisy {
  onModuleInit() {
    // As a database pool would, this keeps the process alive.
    setInterval(hook, 60_000);
  }

  onModuleDestroy() {
    console.log('Said at closing.');
  }

  @McpTool({ description: 'Writes to stdout in every way.' })
  shout(@McpInput('text') text: string) {
    console.log('Said by console.');
    new Logger('Noisy').log('Said by Nest.');
    process.stdout.write('Said directly.\n');
    return text;
  }

  @McpTool({ description: 'Needs a scope that the principal lacks.', scopes: ['admin'] })
  wipe() {}

  @McpTool({ description: 'Reports faster than any pipe.' })
  flood(ctx: McpContext) {
    const message = 'x'.repeat(1000);
    for (let progress = 1; progress <= 5000; progress++) {
      ctx.progress({ progress, message });
      ctx.log('info', message);
    }
    return 'Flooded.';
  }

  @McpTool({ description: 'Gives 100 kB, after the number of bytes that wait to be read.' })
  bulk() {
    return String(process.stdout.writableLength).padEnd(100_000);
  }

  @McpTool({ description: 'Runs until just after the input has ended.' })
  async linger() {
    while (!process.stdin.destroyed) await sleep(5);
    await sleep(20);
    return 'Lingered.';
  }
}

@McpTools()
@Controller('ledger')
class LedgerController {
  @Get()
  read(@Req() { ledger }) {
    return ledger;
  }
}

const mcp = McpModule.forRoot({
  name: 'stdio',
  version: '1.0.0',
  logging: true,
  onListen({ resourceSubscriptions }, { principal, signal }) {
    if (!resourceSubscriptions?.includes('notes://expiring')) return;
    principal!.expiresAt = new Date();
    signal.addEventListener('abort', () => delete principal!.expiresAt);
  },
  onSubscribe: hook,
  onLogLevelSet: hook,
  limits: { bodyBytes: 200_000, values: 1000, unsentBytes: 100_000 },
});

@Module({ imports: [mcp], controllers: [LedgerController], providers: [LiveFixture, Noisy] })
export class StdioFixture {
  configure(consumer: MiddlewareConsumer) {
    const open = (request, _response, next) => {
      request.ledger = { opened: request.user.subject };
      next();
    };
    consumer.apply(open).forRoutes(LedgerController);
  }
}
