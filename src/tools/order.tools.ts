import { Injectable } from '@nestjs/common';
import { Type } from 'class-transformer';
import {
  ArrayMaxSize,
  ArrayMinSize,
  IsArray,
  IsInt,
  IsOptional,
  IsString,
  Matches,
  Max,
  MaxLength,
  Min,
  ValidateNested,
} from 'class-validator';
import { McpField, McpTool } from 'nest-mcp-server';
import { Order } from '../orders/order.js';
import { OrdersService } from '../orders/orders.service.js';

export class FindOrdersDto {
  @McpField({ description: "Part of the customer's name; leave it out for all orders" })
  @IsOptional()
  @IsString()
  @MaxLength(80)
  customer?: string;

  @IsOptional()
  @IsInt()
  @Min(1)
  @Max(100)
  limit?: number = 20;
}

const NOT_BLANK = { message: '$property must not be blank' };

export class OrderLineDto {
  @IsString()
  @Matches(/\S/, NOT_BLANK)
  @MaxLength(80)
  product!: string;

  @IsInt()
  @Min(1)
  @Max(1000)
  quantity!: number;
}

export class PlaceOrderDto extends OrderLineDto {
  @IsString()
  @Matches(/\S/, NOT_BLANK)
  @MaxLength(80)
  customer!: string;
}

export class PlaceOrdersDto {
  @IsString()
  @Matches(/\S/, NOT_BLANK)
  @MaxLength(80)
  customer!: string;

  @McpField({ description: 'One line for each product' })
  @IsArray()
  @ArrayMinSize(1)
  @ArrayMaxSize(20)
  @ValidateNested({ each: true })
  @Type(() => OrderLineDto)
  lines!: OrderLineDto[];
}

/** Plain tools. Each DTO is both the published schema and the validation. */
@Injectable()
export class OrderTools {
  constructor(private readonly orders: OrdersService) {}

  @McpTool({
    name: 'find_orders',
    description: 'Finds orders by customer.',
    output: [Order],
    annotations: { readOnlyHint: true },
    // A host that can show apps shows the result in the table of ../apps.
    ui: 'ui://orders/view.html',
    scopes: ['orders:read'],
  })
  find({ customer = '', limit }: FindOrdersDto): Order[] {
    const matches = (order: Order): boolean =>
      order.customer.toLowerCase().includes(customer.toLowerCase());
    return this.orders.all().filter(matches).slice(0, limit);
  }

  @McpTool({
    name: 'place_order',
    description: 'Places a new order.',
    output: Order,
    annotations: { destructiveHint: false },
    scopes: ['orders:write'],
  })
  place({ customer, product, quantity }: PlaceOrderDto): Order {
    return this.orders.place({ customer, product, quantity });
  }

  @McpTool({
    name: 'place_orders',
    description: 'Places one order for each of `lines`, all for the same customer.',
    output: [Order],
    annotations: { destructiveHint: false },
    scopes: ['orders:write'],
  })
  placeAll({ customer, lines }: PlaceOrdersDto): Order[] {
    return lines.map(({ product, quantity }) => this.orders.place({ customer, product, quantity }));
  }
}
