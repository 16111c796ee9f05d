import multipart from '@fastify/multipart';
import {
  Body,
  Controller,
  MaxFileSizeValidator,
  ParseFilePipe,
  Post,
  Put,
  Req,
  UploadedFile,
  UploadedFiles,
  UseGuards,
  UseInterceptors,
  ValidationPipe,
} from '@nestjs/common';
import * as onExpress from '@nestjs/platform-express';
import * as onFastify from '@nestjs/platform-fastify/multipart';
import { ApiBody, ApiConsumes, ApiProperty } from '@nestjs/swagger';
import { IsBoolean, IsOptional, IsString } from 'class-validator';
import { raw } from 'express';
import { McpTool, McpTools } from 'nest-mcp-server';
import { isPublicAddress } from '../../../libs/mcp/src/outbound/public-address.js';
import { ADAPTERS, type RunningApp, startApp } from '../../support/app.js';
import { deferred } from '../../support/deferred.js';
import { type RunningHttps, startHttps } from '../../support/https.js';
import { textOf, Wire } from '../../support/wire.js';
import { dataOf } from './rest.js';

// The site that serves the downloads is on loopback.
jest.mock('../../../libs/mcp/src/outbound/public-address.js', () => ({
  isPublicAddress: jest.fn(),
}));

class Caption {
  @ApiProperty({ type: 'string', format: 'binary', description: 'The photo.' }) photo: unknown;
  @IsOptional() @IsString() caption?: string;
  @IsOptional() @IsString({ each: true }) tags?: string[];
  @IsOptional() @IsBoolean() isPublic?: boolean;
}

const events: string[] = [];
const door = {
  canActivate: (context) => {
    events.push('guard');
    return !context.switchToHttp().getRequest().headers['x-stranger'];
  },
};
const seen = ({ originalname, mimetype, buffer }) => [
  originalname,
  mimetype,
  buffer.toString('hex'),
];
const transformOptions = { enableImplicitConversion: true };

function controllerFor(isExpress: boolean) {
  const { FileInterceptor, FileFieldsInterceptor } = isExpress ? onExpress : onFastify;
  const small = new ParseFilePipe({ validators: [new MaxFileSizeValidator({ maxSize: 20 })] });

  @McpTools({ prefix: '' })
  @Controller()
  @UseGuards(door)
  class PhotosController {
    @Post('photo')
    @UseInterceptors(FileInterceptor('photo', { limits: { fileSize: 50 } }))
    photo(
      @UploadedFile(small) file,
      @Body(new ValidationPipe({ whitelist: true, transform: true, transformOptions }))
      dto: Caption,
    ) {
      return Object.assign(dto, { file: seen(file) });
    }

    // Multer's interceptors show their fields, and those of Fastify don't.
    @McpTool({
      args: isExpress
        ? { cover: { name: 'front' } }
        : { cover: { file: true, name: 'front' }, pages: { file: true, type: 'array' } },
    })
    @Post('album')
    @UseInterceptors(FileFieldsInterceptor([{ name: 'cover', maxCount: 1 }, { name: 'pages' }]))
    album(@UploadedFiles() { cover = [], pages = [] }) {
      return [...cover, ...pages].map(seen);
    }

    @McpTool({ args: { file: { file: true } } })
    @Post('draft')
    @UseInterceptors(FileInterceptor('file'))
    draft(@UploadedFile() _file, @Body('publish') publish: boolean) {
      return { publish };
    }

    @McpTool({ args: { body: { file: true } } })
    @Put('raw')
    raw(@Body() body: string) {
      return [Buffer.from(body).toString('hex')];
    }

    @Post('streamed')
    @ApiConsumes('multipart/form-data')
    @ApiBody({
      schema: { type: 'object', properties: { scan: { type: 'string', format: 'binary' } } },
    })
    async streamed(@Req() request) {
      const file = await request.file();
      return [file.fieldname, file.filename, String(await file.toBuffer())];
    }
  }
  return PhotosController;
}

let site: RunningHttps;
let gate = deferred();

beforeAll(async () => {
  site = await startHttps(async ({ url }, response) => {
    events.push('download');
    if (url === '/slow') await gate.promise;
    response
      .writeHead(url === '/moved' ? 302 : 200)
      .end(url === '/large' ? 'x'.repeat(30_001) : 'hi');
  });
});
beforeEach(() => {
  events.length = 0;
  jest.mocked(isPublicAddress).mockImplementation((address) => address === '127.0.0.1');
});
afterAll(() => site.stop());

describe.each(ADAPTERS)('an upload on %s', (adapter) => {
  let app: RunningApp;
  let wire: Wire;
  const at = (path: string) => ({
    download_url: site.origin + path,
    file_id: 'f',
    file_name: 'a.txt',
  });

  beforeAll(async () => {
    app = await startApp({
      adapter,
      controllers: [controllerFor(adapter === 'express')],
      options: { limits: { bodyBytes: 30_000, heldBytes: 50_000 } },
      configure: (nest: any) => {
        if (adapter === 'express') return nest.use(raw());
        nest.useBodyParser('application/octet-stream', {});
        return nest.register(multipart);
      },
    });
    wire = new Wire(app.url, 'modern');
  });
  afterAll(() => app.close());

  async function failureOf(name: string, args: object) {
    const { result } = await wire.call(name, args);
    expect(result.isError).toBe(true);
    return textOf(result);
  }

  it('is an argument, which ChatGPT is told of', async () => {
    const [photo, album] = (await wire.request('tools/list')).result.tools;
    expect(photo.inputSchema).toMatchObject({
      properties: { photo: { type: 'object', description: expect.stringContaining('The photo.') } },
      required: ['photo'],
    });
    expect(album.inputSchema.properties).toMatchObject({
      front: { type: 'object' },
      pages: { type: 'array' },
    });
    expect([photo, album].map(({ _meta }) => _meta['openai/fileParams'])).toEqual([
      ['photo'],
      ['front', 'pages'],
    ]);
  });

  it("arrives with the form's other fields", async () => {
    const fields = { caption: 'Köln\r\n--', tags: ['a'], isPublic: false };
    const photo = { base64: '/wAN\nCg==', file_name: 'a.png', mime_type: 'image/png', text: '' };
    expect(dataOf(await wire.call('photo', { photo, ...fields }))).toEqual({
      file: ['a.png', 'image/png', 'ff000d0a'],
      ...fields,
    });
  });

  it.each(['Grüße 😀.txt', 'a"; name="b.txt', "it's 100%.txt"])(
    'keeps the name %s',
    async (file_name) => {
      const { file } = dataOf(await wire.call('photo', { photo: { text: 'ö', file_name } }));
      expect(file).toEqual([file_name, 'text/plain', 'c3b6']);
    },
  );

  it('is a form even with no file, for a handler that reads several', async () => {
    expect(dataOf(await wire.call('album', {}))).toEqual([]);
  });

  it('gives the handler false, and not a truthy text', async () => {
    const args = { file: { text: 'a' }, publish: false };
    expect(dataOf(await wire.call('draft', args))).toEqual({ publish: false });
  });

  it('may be one of several, or the whole body', async () => {
    const files = dataOf(
      await wire.call('album', { front: { text: 'a' }, pages: [{ text: '' }, at('/')] }),
    );
    expect(files.map(([, , hex]) => hex)).toEqual(['61', '', '6869']);
    expect(dataOf(await wire.call('raw', { body: { base64: '/wA=' } }))).toEqual(['ff00']);
  });

  it.each([
    [{}, 'photo: is required'],
    [{ photo: 'aGk=' }, 'exactly one of'],
    [{ photo: { text: 'a', base64: 'YQ==' } }, 'exactly one of'],
    [{ photo: { base64: 'Hello, world' } }, 'is not Base64'],
    [{ photo: { text: 'a', file_name: 'a\r\nb' } }, 'no control character'],
    [{ photo: { text: 'a', mime_type: 'a/b\r\nc: d' } }, 'must be a media type'],
    [{ photo: { text: 'a', filename: 'a' } }, 'The nearest is "file_name"'],
    [{ photo: { text: 'a' }, tags: [] }, 'tags: a form cannot carry'],
    [{ photo: { text: 'a'.repeat(30) } }, 'Validation failed'],
    [{ photo: { text: 'a'.repeat(60) } }, 'too large'],
  ])('is refused as %j', async (args, why) => {
    expect(await failureOf('photo', args)).toContain(why);
  });

  it('is downloaded only once the guards and the validation have passed', async () => {
    const refused = await wire.call(
      'photo',
      { photo: at('/') },
      { headers: { 'x-stranger': '1' } },
    );
    await failureOf('photo', { photo: at('/'), captoin: 'c' });
    expect([refused.status, events.splice(0)]).toEqual([403, ['guard', 'guard']]);
    expect(dataOf(await wire.call('photo', { photo: at('/') })).file[2]).toBe('6869');
    expect(events).toEqual(['guard', 'download']);
  });

  it('is sent again if the app reads the body ahead of its guards', async () => {
    expect(dataOf(await wire.call('raw', { body: at('/') }))).toEqual(['6869']);
    expect(events).toEqual(['guard', 'download', 'guard']);
  });

  it('is not fetched through a redirect, past the limit or from a private address', async () => {
    expect(await failureOf('photo', { photo: at('/moved') })).toContain('answered with 302');
    expect(await failureOf('photo', { photo: at('/large') })).toContain('limits.bodyBytes');
    events.length = 0;
    const actual = jest.requireActual('../../../libs/mcp/src/outbound/public-address.js');
    jest.mocked(isPublicAddress).mockImplementation(actual.isPublicAddress);
    expect(await failureOf('photo', { photo: at('/') })).toContain('not at a public address');
    expect(events).toEqual(['guard']);
  });

  it('counts against heldBytes while it is downloaded', async () => {
    gate = deferred();
    const arrived = new Promise((resolve) => site.server.once('request', resolve));
    const slow = wire.call('photo', { photo: at('/slow') });
    await arrived;
    const second = await wire.call('photo', { photo: at('/') });
    gate.resolve(undefined);
    expect(second.error.message).toContain('heldBytes');
    expect(dataOf(await slow).file[2]).toBe('6869');
    expect(dataOf(await wire.call('photo', { photo: at('/') })).file[2]).toBe('6869');
  });

  if (adapter === 'fastify') {
    it('reaches a handler that reads it with @fastify/multipart', async () => {
      const scan = { text: 'hi', file_name: 'ö.txt' };
      expect(dataOf(await wire.call('streamed', { scan }))).toEqual(['scan', 'ö.txt', 'hi']);
    });
  }
});
