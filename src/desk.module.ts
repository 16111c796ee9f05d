import { Module } from '@nestjs/common';
import { OrdersView } from './apps/orders.view.js';
import { OrderEvents } from './events/order.events.js';
import { CancelOrderTool } from './input/cancel-order.tool.js';
import { ReportsTools } from './long-work/reports.tools.js';
import { OrdersService } from './orders/orders.service.js';
import { ApologyPrompt } from './prompts/apology.prompt.js';
import { OrderResources } from './resources/order.resources.js';
import { ProductsController } from './routes/products.controller.js';
import { OrderTools } from './tools/order.tools.js';

/** The order desk. Each folder shows one thing, and all of them use the service in orders/. */
@Module({
  controllers: [ProductsController],
  providers: [
    OrdersService,
    OrderTools,
    CancelOrderTool,
    ReportsTools,
    OrdersView,
    OrderResources,
    ApologyPrompt,
    OrderEvents,
  ],
})
export class DeskModule {}
