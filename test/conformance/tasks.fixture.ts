import { Injectable } from '@nestjs/common';
import { McpContext, McpInput, McpProtocolError, McpTool, McpToolError } from 'nest-mcp-server';
import { setTimeout as sleep } from 'node:timers/promises';
import { z } from 'zod';
import { askFor } from './input.fixture.js';

const CONFIRMATION = { message: 'Are you sure?', schema: z.object({ confirm: z.boolean() }) };

const COMPUTATION = {
  type: 'object',
  properties: { seconds: { type: 'number' }, label: { type: 'string' } },
  required: ['seconds'],
};
const DELETION = { type: 'object', properties: { filename: { type: 'string' } } };

@Injectable()
export class TasksFixture {
  @McpTool({ description: 'Greets at once.' })
  greet(@McpInput('name') name: string) {
    return `Hello, ${name}!`;
  }

  @McpTool({ description: 'Takes its time.', task: 'optional', input: COMPUTATION })
  async slow_compute(@McpInput('seconds') seconds: number, ctx: McpContext) {
    await sleep(seconds * 1000, undefined, { signal: ctx.signal });
    return `Slept for ${seconds} s.`;
  }

  @McpTool({ description: 'Ends with a failure for the model.', task: 'required' })
  failing_job() {
    throw new McpToolError('It failed, as it should.');
  }

  @McpTool({ description: 'Ends with a protocol error.', task: 'optional' })
  protocol_error_job() {
    throw new McpProtocolError(-32603, 'It broke, as it should.');
  }

  @McpTool({ description: 'Waits for a confirmation.', task: 'optional', input: DELETION })
  confirm_delete(ctx: McpContext) {
    return ctx.elicit('confirm', CONFIRMATION);
  }

  @McpTool({ description: 'Waits for two answers.', task: 'optional' })
  multi_input(ctx: McpContext) {
    return Promise.all([askFor(ctx, 'name', 'name'), ctx.elicit('confirm', CONFIRMATION)]);
  }

  @McpTool({ description: 'Asks, then goes on as a task.', task: 'required', detach: 'manual' })
  async test_tool_with_task(ctx: McpContext) {
    const answer = await askFor(ctx, 'user_name', 'name');
    await ctx.detach();
    return answer;
  }
}
