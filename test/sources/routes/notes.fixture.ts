// A resource in the style of `nest g resource`. `@McpTool()` is all that it has of MCP.
import {
  Body,
  type CanActivate,
  ClassSerializerInterceptor,
  Controller,
  DefaultValuePipe,
  Delete,
  type ExecutionContext,
  ForbiddenException,
  Get,
  HttpCode,
  Injectable,
  Module,
  NotFoundException,
  Param,
  ParseIntPipe,
  Patch,
  Post,
  Query,
  Req,
  UnauthorizedException,
  UseGuards,
  ValidationPipe,
} from '@nestjs/common';
import { APP_GUARD, APP_INTERCEPTOR, APP_PIPE } from '@nestjs/core';
import {
  ApiCreatedResponse,
  ApiNoContentResponse,
  ApiNotFoundResponse,
  ApiOkResponse,
  ApiOperation,
  ApiParam,
  ApiProperty,
  ApiPropertyOptional,
  ApiQuery,
  PartialType,
} from '@nestjs/swagger';
import { Exclude, Transform } from 'class-transformer';
import { IsOptional, IsString, MaxLength, Validate, ValidatorConstraint } from 'class-validator';
import { McpTool } from 'nest-mcp-server';

@ValidatorConstraint()
class NotReserved {
  validate = (title: string) => title !== 'reserved';
  defaultMessage = () => 'That title is reserved';
}

export class CreateNoteDto {
  @ApiProperty({ description: 'A short heading' })
  @IsString()
  @MaxLength(20)
  @Validate(NotReserved)
  title!: string;

  @ApiPropertyOptional()
  @IsOptional()
  @IsString()
  // Shows how often it has run.
  @Transform(({ value }) => `> ${value}`, { toClassOnly: true })
  text?: string;
}

export class UpdateNoteDto extends PartialType(CreateNoteDto) {}

export class Note {
  @ApiProperty()
  id!: number;

  @ApiProperty()
  @Transform(({ value }) => `# ${value}`, { toPlainOnly: true })
  title!: string;

  @ApiPropertyOptional({ type: String })
  text: string | null = null;

  @ApiProperty()
  createdAt: Date = new Date(0);

  /** Swagger is not told of it. */
  owner!: string;

  @Exclude()
  shareKey = 'secret';
}

@Injectable()
export class NotesService {
  notes: Note[] = [];

  reset() {
    this.notes = [];
    for (const owner of ['ann', 'bob', 'ann']) this.create(owner, { title: `By ${owner}` });
  }

  create(owner: string, dto: CreateNoteDto) {
    const { title, text = null } = dto;
    const note = Object.assign(new Note(), { id: this.notes.length + 1, owner, title, text });
    this.notes.push(note);
    return note;
  }

  findOne(id: number) {
    const note = this.notes.find((each) => each.id === id);
    if (!note) throw new NotFoundException(`There is no note ${id}`);
    return note;
  }
}

@Injectable()
export class LoginGuard implements CanActivate {
  canActivate(context: ExecutionContext) {
    if (Reflect.getMetadata('public', context.getHandler())) return true;
    const request = context.switchToHttp().getRequest();
    if (!request.headers['x-user']) throw new UnauthorizedException('Log in first');
    request.user = { id: request.headers['x-user'] };
    return true;
  }
}

@Injectable()
class OwnerGuard implements CanActivate {
  constructor(private readonly service: NotesService) {}

  canActivate(context: ExecutionContext) {
    const { params, user, method } = context.switchToHttp().getRequest();
    // A strict comparison: were `params.id` a number, no note would be found and all would pass.
    const note = this.service.notes.find(({ id }) => String(id) === params.id);
    const mayRead = method === 'GET' && user.id === 'auditor';
    if (!note || mayRead || note.owner === user.id) return true;
    throw new ForbiddenException('That note is not yours');
  }
}

@Controller('notes')
@UseGuards(OwnerGuard)
export class NotesController {
  constructor(private readonly service: NotesService) {}

  @McpTool()
  @Post()
  @ApiOperation({ summary: 'Writes a note', description: 'It belongs to the caller.' })
  @ApiCreatedResponse({ type: Note })
  create(@Body() dto: CreateNoteDto, @Req() request) {
    return this.service.create(request.user.id, dto);
  }

  @McpTool()
  @Get()
  @ApiQuery({ name: 'limit', description: 'At most so many', required: false })
  @ApiOkResponse({ type: [Note] })
  findAll(@Req() request, @Query('limit', new DefaultValuePipe(10), ParseIntPipe) limit: number) {
    return this.service.notes.filter(({ owner }) => owner === request.user.id).slice(0, limit);
  }

  @Get('export')
  export() {
    return 'Only over REST';
  }

  @McpTool()
  @Get(':id')
  @ApiParam({ name: 'id', description: "The note's number" })
  @ApiOkResponse({ type: Note })
  @ApiNotFoundResponse()
  findOne(@Param('id') id: string) {
    return this.service.findOne(+id);
  }

  @McpTool()
  @Patch(':id')
  @ApiOkResponse({ type: Note })
  update(@Param('id', ParseIntPipe) id: number, @Body() dto: UpdateNoteDto) {
    const changes = Object.entries(dto).filter(([, value]) => value !== undefined);
    return Object.assign(this.service.findOne(id), Object.fromEntries(changes));
  }

  @McpTool()
  @Delete(':id')
  @HttpCode(204)
  @ApiNoContentResponse()
  remove(@Param('id', ParseIntPipe) id: number) {
    this.service.notes.splice(this.service.notes.indexOf(this.service.findOne(id)), 1);
  }
}

@Module({
  controllers: [NotesController],
  providers: [
    NotesService,
    { provide: APP_GUARD, useClass: LoginGuard },
    { provide: APP_INTERCEPTOR, useClass: ClassSerializerInterceptor },
    { provide: APP_PIPE, useValue: new ValidationPipe({ whitelist: true, transform: true }) },
  ],
})
export class NotesModule {}
