import {
  IsArray,
  IsIn,
  IsInt,
  IsNotEmpty,
  IsObject,
  IsOptional,
  IsString,
  Min,
  Validate,
  ValidateNested,
} from 'class-validator';
import { McpField } from '../../../nest/decorators/mcp-field.decorator.js';
import { compileInput, compileOutput } from '../compile/compile.js';
import { isDtoClass } from '../schema.js';

class Address {
  @IsString() city!: string;
}

describe('a mistake in a DTO', () => {
  class Money {}
  class Unregistered {
    validate = () => true;
  }
  const dto = (design, ...decorators) => {
    class Order {}
    Reflect.decorate(
      [...decorators, Reflect.metadata('design:type', design)],
      Order.prototype,
      'item',
    );
    return Order;
  };

  it.each([
    [
      'an erased type',
      dto(Object, IsOptional()),
      /^Order\.item: its type is unknown.*@IsString\(\)/,
    ],
    ['unknown items', dto(Array, IsArray()), /^Order\.item: the type of its items.*each: true/],
    ['a nested interface', dto(Object, IsObject(), ValidateNested()), /^Order\.item: .*@Type\(/],
    [
      'an opaque class',
      dto(Money, IsNotEmpty()),
      /^Order\.item: its class Money .*@McpField\({ type }\)/,
    ],
    ['a forgotten `each`', dto(Array, IsString()), /^Order\.item: it is an array.*each: true/],
    ['validators of two types', dto(String, IsString(), Min(1)), /^Order\.item: .*different types/],
    [
      'a contradicted type',
      dto(Number, IsInt(), McpField({ type: 'string' })),
      /^Order\.item: .*disagree/,
    ],
    ['disjoint choices', dto(String, IsIn(['a']), IsIn(['b'])), /^Order\.item: .*none in common/],
    ['a faulty keyword', dto(String, McpField({ minLength: 'x' })), /^Order\.item: .*minLength/],
    [
      'an unregistered validator',
      dto(String, Validate(Unregistered)),
      /^Order\.item: .*@ValidatorConstraint/,
    ],
    [
      'no decorator at all',
      class Bare {
        name = '';
      },
      /^Bare\.name: no property .* has a decorator/,
    ],
    [
      'a constructor with needs',
      class Needy {
        constructor(from) {
          this.id = from.id;
        }
      },
      /^Needy: its constructor threw/,
    ],
  ])('fails at boot: %s', (_, type, message) => {
    expect(() => compileInput(type)).toThrow(message);
  });

  it('fails at boot: an output that shows no properties', () => {
    expect(() => compileOutput(Money)).toThrow(/^Money shows no properties.*@McpField\(\)/);
  });

  it('fails at boot: what is no schema', () => {
    expect(() => compileInput(String)).toThrow('String cannot be an input');
    expect(() => compileInput([Address])).toThrow('An array cannot be an input');
    expect(() => compileOutput([String])).toThrow('[Dto]');
  });
});

it('tells a class of the app from one of the language', () => {
  expect([Address, class extends Address {}].map(isDtoClass)).toEqual([true, true]);
  const others = [
    Object,
    String,
    Number,
    Boolean,
    Array,
    Function,
    Promise,
    Date,
    Map,
    Symbol,
    BigInt,
    Buffer,
  ];
  expect([...others, () => {}, undefined, {}].filter(isDtoClass)).toEqual([]);
});
