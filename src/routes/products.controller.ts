import {
  BadRequestException,
  Controller,
  DefaultValuePipe,
  Get,
  HttpCode,
  ParseFilePipe,
  Post,
  Query,
  UploadedFile,
  UseInterceptors,
} from '@nestjs/common';
import { FileInterceptor } from '@nestjs/platform-express';
import { McpTool, McpTools } from 'nest-mcp-server';
import { isUtf8 } from 'node:buffer';

const PRODUCTS = ['Coffee beans', 'Olives', 'Rye flour', 'Wheat flour', 'Yeast'];

/** Public REST routes. `@McpTools()` makes each a tool too, and `@McpTool()` refines one. */
@McpTools()
@Controller('products')
export class ProductsController {
  @McpTool({ name: 'find_products', description: 'Finds products by a part of their name.' })
  @Get()
  find(@Query('name', new DefaultValuePipe('')) name: string): string[] {
    return PRODUCTS.filter((product) => product.toLowerCase().includes(String(name).toLowerCase()));
  }

  @McpTool({
    name: 'check_shopping_list',
    description: 'Reads a text file with a product on each line, and says which ones we sell.',
    annotations: { readOnlyHint: true },
  })
  @Post('check')
  @HttpCode(200)
  @UseInterceptors(FileInterceptor('list', { limits: { fileSize: 100_000 } }))
  check(
    @UploadedFile(new ParseFilePipe()) { buffer }: { buffer: Buffer },
  ): Record<'sold' | 'unknown', string[]> {
    if (!isUtf8(buffer)) throw new BadRequestException('The list must be text, saved as UTF-8.');
    const lines = buffer
      .toString()
      .split(/[\r\n]/)
      .map((line) => line.trim())
      .filter(Boolean);
    const isSold = (line: string): boolean =>
      PRODUCTS.some((product) => product.toLowerCase() === line.toLowerCase());
    return { sold: lines.filter(isSold), unknown: lines.filter((line) => !isSold(line)) };
  }
}
