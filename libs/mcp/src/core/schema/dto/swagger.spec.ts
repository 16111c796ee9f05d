import * as mappedTypes from '@nestjs/mapped-types';
import * as swagger from '@nestjs/swagger';
import { ApiHideProperty, ApiProperty, ApiPropertyOptional } from '@nestjs/swagger';
import { Expose, Type } from 'class-transformer';
import {
  Allow,
  IsInt,
  IsString,
  MaxLength,
  IsDefined,
  ValidateIf,
  ValidateNested,
} from 'class-validator';
import { McpField } from '../../../nest/decorators/mcp-field.decorator.js';
import { compileInput, compileOutput } from '../compile/compile.js';

class Tag {
  @ApiProperty() label!: string;
}
const tag = { type: 'object', properties: { label: { type: 'string' } }, required: ['label'] };
const arrayOf = (items) => ({ type: 'array', items });

describe('@ApiProperty', () => {
  enum Role {
    Admin = 'admin',
    Guest = 'guest',
  }
  const role = { type: 'string', enum: ['admin', 'guest'] };

  it.each([
    [
      { type: String, description: 'A', example: 'b' },
      { type: 'string', description: 'A', examples: ['b'] },
    ],
    [
      { type: 'integer', minimum: 1, exclusiveMinimum: true },
      { type: 'integer', minimum: 1, exclusiveMinimum: 1 },
    ],
    [{ type: Date }, { type: 'string', format: 'date-time' }],
    [
      { type: [String], maxLength: 3, minItems: 1 },
      { ...arrayOf({ type: 'string', maxLength: 3 }), minItems: 1 },
    ],
    [{ type: [[Number]] }, arrayOf(arrayOf({ type: 'number' }))],
    [{ type: [[Tag]] }, arrayOf(arrayOf(tag))],
    [{ type: [[[Tag]]] }, arrayOf(arrayOf(arrayOf(tag)))],
    [{ type: () => [[Tag]] }, arrayOf(arrayOf(tag))],
    [{ type: () => [Tag], isArray: true }, arrayOf(tag)],
    [{ type: () => Tag }, tag],
    [{ type: () => [Tag] }, arrayOf(tag)],
    [{ type: Tag, isArray: true }, arrayOf(tag)],
    [
      { type: Tag, nullable: true },
      { ...tag, type: ['object', 'null'] },
    ],
    [{ enum: Role }, role],
    [{ enum: () => Role }, role],
    [
      { enum: [Role, { Guest: 'guest', Bot: 'bot' }] },
      { ...role, enum: ['admin', 'guest', 'bot'] },
    ],
    [{ enum: Role, isArray: true }, arrayOf(role)],
    [{ type: 'object', properties: { label: { type: String, required: true } } }, tag],
    [
      { type: 'object', additionalProperties: { type: 'number' } },
      { type: 'object', additionalProperties: { type: 'number' } },
    ],
    [
      { oneOf: [{ type: 'string' }, { type: 'number' }] },
      { oneOf: [{ type: 'string' }, { type: 'number' }] },
    ],
  ])('%j gives the type', (options, schema) => {
    class Dto {
      @ApiProperty(options) value!: unknown;
    }
    expect(compileInput(Dto).json.properties.value).toEqual(schema);
  });

  it('gives its type to the items of an array that lacks isArray', () => {
    class Dto {
      @ApiProperty({ enum: Role, description: 'A' }) roles!: Role[];
    }
    expect(compileInput(Dto).json.properties.roles).toEqual({ ...arrayOf(role), description: 'A' });
  });

  it('never publishes a reference into the OpenAPI document', () => {
    class Dto {
      @ApiProperty({ oneOf: [{ $ref: swagger.getSchemaPath(Tag) }] }) value!: unknown;
    }
    expect(() => compileInput(Dto)).toThrow('Dto.value: its type is unknown');
  });

  it('yields to @McpField and to the validators, and has its limits enforced', () => {
    class Dto {
      @ApiProperty({ description: 'For people', maximum: 5 })
      @McpField({ description: 'For models' })
      @IsInt()
      count!: number;
      @ApiPropertyOptional({ nullable: true }) @IsString() needed!: string;
      @ApiPropertyOptional() spare?: string;
    }
    const input = compileInput(Dto);
    expect(input.json).toEqual({
      type: 'object',
      properties: {
        count: { type: 'integer', maximum: 5, description: 'For models' },
        needed: { type: 'string' },
        spare: { type: 'string' },
      },
      required: ['count', 'needed'],
    });
    expect(input.validate({ count: 6, needed: '' }).problems).toEqual([
      { path: 'count', message: 'must be <= 5' },
    ]);
  });

  it('keeps readOnly out of an input and writeOnly out of an output', () => {
    class User {
      @ApiProperty({ readOnly: true }) id!: number;
      @ApiProperty({ writeOnly: true }) password!: string;
    }
    expect(compileInput(User).convert({ id: 1, password: 'p' })).toEqual({ password: 'p' });
    expect(compileOutput(User).shape({ id: 1, password: 'p' }).value).toEqual({ id: 1 });
  });
});

describe('@ApiHideProperty', () => {
  class User {
    @ApiProperty() @IsString() name!: string;
    @ApiProperty() @IsString() passwordHash!: string;
  }
  class PublicUser extends User {}
  ApiHideProperty()(PublicUser.prototype, 'passwordHash');
  const user = { name: 'Ada', passwordHash: 'secret' };

  it.each([PublicUser, class Further extends PublicUser {}])(
    'keeps an inherited property out of the input and the output of %p',
    (type) => {
      const [input, output] = [compileInput(type), compileOutput(type)];
      expect(JSON.stringify([input.json, output.json])).not.toContain('passwordHash');
      expect(output.shape(user).value).toEqual({ name: 'Ada' });
      expect(input.validate(input.convert(user)).value).toEqual({ name: 'Ada' });
    },
  );

  it('holds neither in the parent, nor in a subclass that documents the property again', () => {
    class AuditedUser extends PublicUser {}
    ApiProperty()(AuditedUser.prototype, 'passwordHash');
    for (const type of [User, AuditedUser])
      expect(compileOutput(type).shape(user).value).toEqual(user);
  });

  describe('through a mapped type', () => {
    class Account {
      @IsString() name!: string;
      @ApiHideProperty() @IsString() passwordHash!: string;
    }
    class Dated {
      @ApiPropertyOptional() since?: string;
    }
    const keysOf = (type) => [
      Object.keys(compileOutput(type).shape(user).value),
      Object.keys(compileInput(type).convert(user)),
    ];

    it.each([
      ['PartialType', swagger.PartialType(Account)],
      ['OmitType', swagger.OmitType(Account, [])],
      ['PickType', swagger.PickType(Account, ['name', 'passwordHash'])],
      ['IntersectionType', swagger.IntersectionType(Account, Dated)],
      ['two of them', swagger.PartialType(swagger.OmitType(Account, []))],
      ['that of @nestjs/mapped-types', mappedTypes.PartialType(Account)],
      ['a subclass that hides it', swagger.PartialType(PublicUser)],
    ])('holds for %s', (_, Mapped: any) => {
      expect(keysOf(class extends Mapped {})).toEqual([['name'], ['name']]);
    });

    it.each([
      ['@Expose()', Expose, () => ApiProperty({ type: String })],
      ['@Type()', () => Type(() => String), () => Type(() => String)],
      ['@Allow()', Allow, IsString],
    ])('holds for a property that has only %s', (_, hiddenBy, shownBy) => {
      class Other {
        @hiddenBy() passwordHash!: string;
      }
      class Stored {
        @shownBy() name!: string;
        @ApiHideProperty() @hiddenBy() passwordHash!: string;
      }
      const keysIn = (type) => Object.keys(compileOutput(type).shape(user).value);
      class Shown extends swagger.OmitType(Stored, []) {}
      expect(keysIn(Shown)).toEqual(['name']);
      expect(keysIn(Other)).toEqual(['passwordHash']);
    });

    it('holds for a subclass that hides it, where Swagger documents nothing', () => {
      class Stored {
        @IsString() passwordHash!: string;
      }
      class Named extends Stored {
        @IsString() name!: string;
      }
      ApiHideProperty()(Named.prototype, 'passwordHash');
      expect(keysOf(mappedTypes.PartialType(Named))).toEqual([['name'], ['name']]);
    });

    it.each([
      ['PickType', (type) => swagger.PickType(type, ['passwordHash'])],
      ['IntersectionType', (type) => swagger.IntersectionType(type, Dated)],
      ['two of them', (type) => swagger.PartialType(swagger.OmitType(type, []))],
      ['that of @nestjs/mapped-types', (type) => mappedTypes.PartialType(type)],
    ])('holds for %s of a subclass that has no other decorator', (_, mapped) => {
      class Stored {
        @IsString() name!: string;
        @IsString() passwordHash!: string;
      }
      class Public extends Stored {}
      ApiHideProperty()(Public.prototype, 'passwordHash');
      for (const type of [Public, PublicUser])
        expect(keysOf(class extends mapped(type) {}).flat()).not.toContain('passwordHash');
      expect(keysOf(mapped(Stored))[0]).toContain('passwordHash');
    });

    it('tells apart classes whose validators are alike', () => {
      class Open {
        @Allow({ each: true }) passwordHash!: string;
      }
      class Locked {
        @IsString() name!: string;
        @ApiHideProperty() @Allow({ each: true }) passwordHash!: string;
      }
      expect(keysOf(swagger.PartialType(Locked))).toEqual([['name'], ['name']]);
      const mixed = swagger.IntersectionType(swagger.PickType(Locked, ['name']), Open);
      expect(Object.keys(compileOutput(mixed).json.properties)).toEqual(['name', 'passwordHash']);
    });

    it('is refused where the class that may hide it cannot be found', () => {
      class Locked {
        @ApiHideProperty() @IsString() pin: string;
        @ApiProperty() @IsString() code: string;
        constructor(row) {
          [this.pin, this.code] = [row.pin, row.code];
        }
      }
      class Public extends Locked {}
      ApiHideProperty()(Public.prototype, 'code');
      class Picked extends swagger.PickType(Locked, ['pin']) {}
      expect(() => compileOutput(Picked)).toThrow(
        '"pin" comes through a mapped type, perhaps from Locked',
      );
      expect(() => compileOutput(swagger.PickType(Public, ['code']))).toThrow(
        '"code" comes through',
      );
      class Shown extends swagger.PickType(Locked, ['pin']) {}
      ApiProperty({ type: String })(Shown.prototype, 'pin');
      expect(compileOutput(Shown).shape({ pin: '1' }).value).toEqual({ pin: '1' });
    });

    it.each([
      ['the parent of the class that hides it', swagger.PartialType(User)],
      ['helpers of both packages', swagger.PartialType(mappedTypes.OmitType(User, []))],
    ])('hides nothing for %s', (_, type) => {
      expect(keysOf(type)).toEqual([Object.keys(user), Object.keys(user)]);
    });
  });

  it('keeps the check of a hidden property that stands for the whole object', () => {
    class Contact {
      @ApiPropertyOptional() email?: string;
      @ApiHideProperty()
      @ValidateIf(({ email }) => !email)
      @IsDefined({ message: 'give an email' })
      whole?: never;
    }
    const input = compileInput(Contact);
    expect(input.validate({ email: 'a' }).ok).toBe(true);
    expect(input.validate({}).problems).toMatchObject([{ message: 'give an email' }]);
  });
});

it("reads the CLI plugin's metadata, through inheritance and mapped types", () => {
  class Base {
    static _OPENAPI_METADATA_FACTORY() {
      return { id: { required: true, type: () => Number, description: 'From a comment' } };
    }
  }
  class Post extends Base {
    static _OPENAPI_METADATA_FACTORY() {
      return {
        tags: { required: false, type: () => [Tag] },
        states: { required: true, enum: { Open: 'open' }, isArray: true },
        inline: { required: true, type: () => ({ label: { required: true, type: () => String } }) },
      };
    }
  }
  const properties = {
    id: { type: 'number', description: 'From a comment' },
    tags: arrayOf(tag),
    states: arrayOf({ type: 'string', enum: ['open'] }),
    inline: tag,
  };
  expect(compileInput(Post).json).toEqual({
    type: 'object',
    properties,
    required: ['id', 'states', 'inline'],
  });
  expect(compileInput(swagger.PartialType(Post)).json).toEqual({ type: 'object', properties });
});

describe.each([
  ['@nestjs/mapped-types', mappedTypes],
  ['@nestjs/swagger', swagger],
])('the mapped types of %s', (_, { PartialType, PickType, OmitType, IntersectionType }) => {
  class Post {
    @McpField({ description: 'Shown' }) @Expose({ name: 'head' }) @MaxLength(9) title!: string;
    @ValidateNested() @Type(() => Tag) tags!: Tag[];
  }
  class Page {
    @McpField() size: number = 20;
  }
  const head = { type: 'string', maxLength: 9, description: 'Shown' };
  const tags = arrayOf(tag);
  const size = { type: 'number', default: 20 };

  it.each([
    ['PartialType', PartialType(Post), { head, tags }, undefined],
    [
      'PartialType that refuses null',
      PartialType(Post, { skipNullProperties: false }),
      { head, tags },
      undefined,
    ],
    ['PickType', PickType(Post, ['title']), { head }, ['head']],
    ['OmitType', OmitType(Post, ['title']), { tags }, ['tags']],
    ['IntersectionType', IntersectionType(Post, Page), { head, tags, size }, ['head', 'tags']],
  ])('%s keeps all that was declared', (_name, Mapped, properties, required) => {
    class Dto extends Mapped {}
    const input = compileInput(Dto);
    expect(input.json).toEqual({ type: 'object', properties, required });
    expect(input.validate({ head: 'fine', tags: [] }).value).toBeInstanceOf(Dto);
    expect(input.validate({ head: 'far too long', tags: [{}] }).ok).toBe(false);
  });
});
