// A lending library's API, written as real apps are: with none of it meant for MCP.
import {
  BadRequestException,
  Body,
  Catch,
  Controller,
  DefaultValuePipe,
  Delete,
  Get,
  Header,
  HttpCode,
  Injectable,
  type MiddlewareConsumer,
  Module,
  Param,
  ParseFilePipe,
  Patch,
  Post,
  Put,
  Query,
  Req,
  Res,
  StreamableFile,
  UnauthorizedException,
  UnprocessableEntityException,
  UploadedFile,
  UseFilters,
  UseGuards,
  UseInterceptors,
  UsePipes,
  ValidationPipe,
} from '@nestjs/common';
import { APP_PIPE } from '@nestjs/core';
import { ApiPropertyOptional } from '@nestjs/swagger';
import { Exclude, plainToInstance, Transform, Type } from 'class-transformer';
import { IsArray, IsIn, IsInt, IsOptional, IsString, ValidateNested } from 'class-validator';
import { McpTools } from 'nest-mcp-server';
import { Readable } from 'node:stream';
import { fileURLToPath } from 'node:url';
import { map } from 'rxjs';
import { z } from 'zod';

export const PNG = Buffer.from([0x89, 0x50, 0x4e, 0x47, 0xff, 0x00]);
export const opened: Readable[] = [];

class Range {
  @IsInt() from!: number;
}

class Order {
  @IsIn(['title', 'year']) by!: string;
}

const parsed = (type) => Transform(({ value }) => plainToInstance(type, JSON.parse(value)));

class BookSearch {
  @ApiPropertyOptional({ type: String, description: 'The years to search' })
  @IsOptional()
  @parsed(Range)
  @ValidateNested()
  @Type(() => Range)
  years?: Range;

  @IsOptional()
  @parsed(Order)
  @ValidateNested({ each: true })
  @Type(() => Order)
  order?: Order[];

  @IsOptional()
  @Transform(({ value }) => value.split(','))
  @IsString({ each: true })
  shelves?: string[];
}

class Cover {
  @IsOptional() @IsString() colour?: string;
}

class BookChanges {
  @IsOptional() @IsString() title?: string;
  @IsOptional() @IsString() note?: string;
  @IsOptional() @ValidateNested() @Type(() => Cover) cover?: Cover;
  @IsOptional() extras?: string | object;
  @IsOptional() @IsArray() marks?: unknown[];
  isbn?: string;
}

class Book {
  @IsInt() id!: number;
  @IsString() title!: string;
}

class Review {
  stars!: number;
}

/** A class as nestjs-zod makes them, and a pipe that fails as its pipe does. */
class Loan {
  static schema = z
    .object({ from: z.coerce.date(), to: z.coerce.date() })
    .refine(({ from, to }) => from < to, { path: ['to'], message: 'must be later' });

  static _OPENAPI_METADATA_FACTORY() {
    return z.toJSONSchema(Loan.schema).properties;
  }
}

const fromText = (parse, schema) => z.preprocess((text) => parse(text), schema).optional();

class LoanSearch {
  static schema = z.object({
    due: fromText(JSON.parse, z.object({ days: z.number() })),
    sort: fromText(JSON.parse, z.array(z.object({ by: z.string() }))),
    ids: fromText(JSON.parse, z.array(z.number())),
    readers: fromText((text) => text.split(','), z.array(z.string())),
    shelves: fromText((one) => [one].flat(), z.array(z.string())),
  });
}

class Fines {
  static schema = z.record(z.string(), z.number());
}

class Card {
  @Transform(({ value }) => value * 100) cents = 500;
  @Transform(({ value }) => `…${value.slice(-2)}`, { toPlainOnly: true }) number = '1234';
  @Exclude() pin = '0000';
}

const zodPipe = {
  transform(value, { metatype }) {
    const { data, error } = metatype.schema.safeParse({ ...value });
    if (!error) return data;
    throw new BadRequestException({
      statusCode: 400,
      message: 'Validation failed',
      errors: error.issues,
    });
  },
};

class Overdue extends Error {}

@Catch(Overdue)
class OverdueFilter {
  catch(_error, host) {
    const body = { statusCode: 402, message: 'Pay first', path: '/', fines: [3] };
    host.switchToHttp().getResponse().status(402).send(body);
  }
}

const envelope = {
  intercept: (context, next) =>
    next
      .handle()
      .pipe(map((data) => ({ data, status: context.switchToHttp().getResponse().statusCode }))),
};

/** Middleware gets Node's request, which on Fastify is inside the handler's. */
const readerOf = (request) => request.raw?.user ?? request.user;

const staffOnly = {
  canActivate: (context) => readerOf(context.switchToHttp().getRequest()).subject === 'staff',
};

@McpTools()
@Controller('books')
export class BooksController {
  @Get()
  findAll(@Query() search: BookSearch) {
    return search;
  }

  @Get('by/:code')
  findOne(@Param('code') code: string, @Query('page') page?: string, unused = 'default') {
    return { code, page, unused };
  }

  @Get('anything')
  anything(@Query() query: Record<string, unknown>) {
    return query;
  }

  @Post()
  @UseInterceptors(envelope)
  create(@Body() body: { title: string }) {
    if (body.title !== 'Taken') return body;
    throw new UnprocessableEntityException({ status: 422, errors: { title: 'taken' } });
  }

  @Post('import')
  import(@Body() body: any, @Query() query: any) {
    return { body, query };
  }

  @Post('tags')
  tag(@Body('tags') tags: string[], @Body('by', new DefaultValuePipe('me')) by: unknown) {
    return { tags, by };
  }

  @Post(':id/reviews')
  review(@Param('id') id: string, @Body() review: Review) {
    return { id, review };
  }

  @Put(':id')
  replace(@Param('id') id: string, @Body() book: Book) {
    return { id, book };
  }

  @Patch(':id')
  update(@Param('id') id: string, @Body() changes: BookChanges) {
    if (changes.title === 'Taken') throw new BadRequestException('That title is taken');
    return { id, changes };
  }

  @Delete(':id')
  @HttpCode(204)
  @UseGuards(staffOnly)
  remove(@Param('id') _id: string) {}
}

@McpTools()
@Controller('loans')
export class LoansController {
  @Post()
  @UsePipes(zodPipe)
  borrow(@Body() { from, to }: Loan) {
    return { days: (to - from) / 86_400_000 };
  }

  @Get()
  @UsePipes(zodPipe)
  search(@Query() search: LoanSearch) {
    return search;
  }

  @Post('fines')
  @UsePipes(zodPipe)
  fine(@Body() fines: Fines) {
    return fines;
  }

  @Get('card')
  card() {
    return { card: new Card() };
  }

  @Post('renew')
  @UseFilters(OverdueFilter)
  renew(@Body('book') book: string, @Res() response) {
    if (book === 'overdue') throw new Overdue();
    if (book === 'lost') return response.status(409).send({ reason: 'lost', since: 2020 });
    if (book === 'broken') return response.status(500).send({ sql: 'secret' });
    response.header('x-session', 'secret').header('set-cookie', 'session=secret');
    return response.status(200).send({ book });
  }

  @Post('return')
  giveBack(@Body('book') book: string, @Res({ passthrough: true }) response) {
    response.cookie?.('session', 'secret');
    if (book === 'foreign') response.status(404);
    return { book };
  }

  @Get('later')
  later(@Res() response) {
    setImmediate(() => response.send({ late: true }));
  }

  @Get('lines')
  lines(@Res() response) {
    const raw = response.raw ?? response;
    raw.writeHead(200, { 'Content-Type': 'application/json' });
    raw.write('{"a":');
    raw.end('"é"}');
  }

  @Get('pay')
  pay(@Res() response) {
    response.status(302).redirect('https://pay.example/1');
  }
}

@McpTools()
@Controller('files')
export class FilesController {
  @Get('cover')
  async cover(): Promise<StreamableFile> {
    return new StreamableFile(PNG, { type: 'image/png' });
  }

  @Get('sample')
  @Header('Content-Type', 'audio/mpeg')
  sample(): StreamableFile {
    return new StreamableFile(Readable.from([PNG]));
  }

  @Get('scan')
  scan(@Res() response) {
    response.type('application/pdf').send(PNG);
  }

  @Get('stock')
  stock(@Res() response) {
    response.header('Content-Type', 'text/csv; charset=utf-8');
    const rows = Readable.from(['title\n', 'Émile\n']);
    return response.raw ? response.send(rows) : rows.pipe(response);
  }

  @Get('source')
  source(@Query('name') name: string, @Res() response) {
    response.sendFile(name, { root: fileURLToPath(new URL('../../..', import.meta.url)) });
  }

  @Get('endless')
  endless() {
    opened.push(new Readable({ read: () => void opened.at(-1)?.push(Buffer.alloc(65_536)) }));
    return new StreamableFile(opened.at(-1)!);
  }

  @Get('failing')
  failing() {
    const stream = new Readable({ read: () => void stream.destroy(new Error('disk failure')) });
    return new StreamableFile(stream);
  }

  @Post('form')
  form(@UploadedFile() _file) {}

  @Post('profile')
  profile(
    @Body('name') name: string,
    @UploadedFile(new ParseFilePipe({ fileIsRequired: false })) photo,
  ) {
    return { name, photoBytes: photo?.size ?? 0 };
  }

  @Get('catalogue')
  catalogue(@Res() response) {
    response.type('application/json').send(Buffer.from('{"id":9007199254740993}'));
  }

  @Post('parts')
  async parts(@Req() request) {
    try {
      return await request.file();
    } catch {
      throw new BadRequestException('Could not store it');
    }
  }
}

@Injectable()
export class Readers {
  find = (card: unknown) => (typeof card === 'string' ? { subject: card } : undefined);
}

@Injectable()
export class CardLogin {
  constructor(private readonly readers: Readers) {}

  use(request, _response, next) {
    request.user = this.readers.find(request.headers['x-card']);
    if (!request.user) throw new UnauthorizedException('Show your card');
    next();
  }
}

@Module({
  controllers: [BooksController, LoansController, FilesController],
  providers: [Readers, { provide: APP_PIPE, useValue: new ValidationPipe({ transform: true }) }],
})
export class LibraryModule {
  configure(consumer: MiddlewareConsumer) {
    consumer.apply(CardLogin).exclude('books/anything').forRoutes(BooksController, LoansController);
  }
}
