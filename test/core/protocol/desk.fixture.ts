import { Injectable, NotFoundException } from '@nestjs/common';
import { IsBoolean, IsInt, IsOptional, IsString, MaxLength, Min } from 'class-validator';
import {
  type McpContent,
  McpContext,
  McpField,
  McpInput,
  McpPrompt,
  McpResource,
  McpTool,
  McpToolError,
} from 'nest-mcp-server';

export const ICONS = [{ src: 'https://example.com/desk.png', sizes: ['48x48'] }];

export const EVERY_KIND: McpContent[] = [
  { type: 'text', text: 'Hello', annotations: { audience: ['user'], priority: 1 } },
  { type: 'image', data: 'aW1hZ2U=', mimeType: 'image/png' },
  { type: 'audio', data: 'YXVkaW8=', mimeType: 'audio/wav' },
  { type: 'resource_link', uri: 'orders://7', name: 'Order 7' },
  { type: 'resource', resource: { uri: 'desk://hours', text: '9 to 5' } },
  { type: 'resource', resource: { uri: 'desk://logo', blob: 'AQID' } },
];

export class FindDto {
  @McpField({ description: 'Part of the name' }) @IsString() @MaxLength(8) customer!: string;
  @IsOptional() @IsInt() @Min(1) limit?: number = 20;
  @IsOptional() @IsBoolean() late?: boolean;
  @IsOptional() @IsInt({ each: true }) ids?: number[];
}

class ApologyDto {
  @McpField({ description: 'The order' }) @IsInt() orderId!: number;
  @IsOptional() @IsString() tone?: string;
}

class OrderDto {
  @IsInt() id!: number;
}

/** One of each thing that a server offers. `calls` holds the text of each `echo`. */
@Injectable()
export class Desk {
  readonly calls: string[] = [];
  readonly ids = Array.from({ length: 150 }, (_, at) => at + 1);

  @McpTool({
    name: 'find_orders',
    title: 'Find orders',
    description: 'Finds orders.',
    annotations: { readOnlyHint: true },
    icons: ICONS,
    meta: { 'com.example/team': 'sales' },
  })
  find(query: FindDto) {
    return { isInstance: query instanceof FindDto, query };
  }

  @McpTool()
  echo(@McpInput('text') text: string) {
    this.calls.push(text);
    return text;
  }

  @McpTool()
  who(ctx: McpContext) {
    ctx.progress({ progress: 1 });
    return { era: ctx.era, version: ctx.protocolVersion, client: ctx.client.name };
  }

  @McpTool()
  kinds() {
    return { content: EVERY_KIND };
  }

  @McpTool({ output: OrderDto })
  newest() {
    return { id: 150, margin: 0.4 };
  }

  @McpTool({ output: [OrderDto] })
  oldest() {
    return [{ id: 1 }, { id: 2 }];
  }

  @McpTool()
  refund() {
    throw new McpToolError('Refunds are closed.');
  }

  @McpResource({
    uri: 'desk://hours',
    description: 'When we are open.',
    annotations: { audience: ['user'], priority: 0.5, lastModified: '2030-01-31T09:30:00Z' },
    cache: { ttlMs: 5000, scope: 'public' },
  })
  hours() {
    return '9 to 5';
  }

  @McpResource({ uri: 'desk://logo', mimeType: 'image/png' })
  logo() {
    return Buffer.from([1, 2, 3]);
  }

  @McpResource({ uri: 'orders://{id}', complete: { id: 'suggestIds' }, list: 'recent' })
  order({ id }: { id: string }) {
    if (id === 'gone') throw new NotFoundException('It was deleted.');
    return this.ids.includes(Number(id)) ? { id } : null;
  }

  @McpResource({ uri: 'orders://latest' })
  latest() {
    return 'the latest';
  }

  suggestIds(prefix: string) {
    return this.ids.filter((id) => String(id).startsWith(prefix));
  }

  recent() {
    return [{ uri: 'orders://150', title: 'Order 150', description: null, margin: 0.4 }];
  }

  @McpPrompt({
    description: 'Drafts an apology.',
    complete: { tone: (typed, others) => [`${typed}rm about ${others.arguments.orderId}`] },
  })
  apologise({ orderId, tone = 'plain' }: ApologyDto) {
    return `Apologise for order ${orderId + 1000}, in a ${tone} tone.`;
  }

  @McpPrompt()
  gallery() {
    return { messages: EVERY_KIND.map((content) => ({ role: 'assistant', content })) };
  }
}
