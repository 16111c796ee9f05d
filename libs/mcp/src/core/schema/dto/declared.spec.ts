import { Exclude, Expose, Transform, Type } from 'class-transformer';
import { IsInt, IsOptional } from 'class-validator';
import { McpField } from '../../../nest/decorators/mcp-field.decorator.js';
import { compileOutput } from '../compile/compile.js';

class Card {
  @Transform(({ value }) => `*${value.slice(-2)}`) @McpField() number!: string;
}

class User {
  @Expose({ name: 'user_id' }) @IsInt() id!: number;
  @IsOptional() nickname?: string;
  @IsOptional() joined?: Date;
  @IsOptional() @Type(() => Card) cards?: Card[];
  @IsOptional() @Type(() => User) manager?: User;
  @Exclude() @McpField() password!: string;
}

const shape = (result, source = User) => compileOutput(source).shape(result);

describe('a result with a DTO as its output', () => {
  const data = {
    id: 1,
    nickname: null,
    joined: new Date(0),
    cards: [{ number: '1234', cvc: 1 }],
    password: 'p',
    extra: 1,
  };
  const json = { user_id: 1, joined: '1970-01-01T00:00:00.000Z', cards: [{ number: '*34' }] };

  it('is the same from an instance, a literal and an entity of another class', () => {
    for (const start of [new User(), {}, new (class Entity {})()]) {
      expect(shape(Object.assign(start, data))).toStrictEqual({ ok: true, value: json });
    }
  });

  it("keeps what the entity's own class hides, though the DTO declares it", () => {
    class Entity {
      id = 1;
      @Exclude() nickname = 'secret';
    }
    expect(shape(new Entity()).value).toEqual({ user_id: 1 });
    expect(shape({ nickname: 'secret', toJSON: () => ({ id: 1 }) }).value).toEqual({ user_id: 1 });
  });

  it('may be an array of the DTO', () => {
    expect(compileOutput([Card]).json).toEqual({ type: 'array', items: compileOutput(Card).json });
    expect(shape([data], [User]).value).toEqual([json]);
    expect(shape(data, [User]).problems).toEqual([
      { path: '', message: 'must be an array, not an object' },
    ]);
  });

  it('names the path that breaks the schema', () => {
    expect(shape({ id: 1, manager: { id: '2' } }).problems).toEqual([
      { path: 'manager.user_id', message: 'must be an integer, not a string' },
    ]);
    expect(shape(undefined).ok).toBe(false);
  });

  it('minds a cycle only among the properties that it declares', () => {
    const user = { id: 1 };
    expect(shape(Object.assign(user, { self: user })).value).toEqual({ user_id: 1 });
    expect(() => shape(Object.assign(user, { manager: user }))).toThrow('cycle: "manager"');
  });

  it('tags each variant of a discriminator', () => {
    class Search {
      @Type(() => Object, {
        discriminator: {
          property: 'kind',
          subTypes: [
            { name: 'card', value: Card },
            { name: 'user', value: User },
          ],
        },
      })
      hits!: (Card | User)[];
    }
    const hits = [
      Object.assign(new Card(), { number: '1234' }),
      { kind: 'user', id: 1, number: '1234' },
    ];
    expect(shape({ hits }, Search).value.hits).toEqual([
      { kind: 'card', number: '*34' },
      { kind: 'user', user_id: 1 },
    ]);
    expect(shape({ hits: [{ id: 1 }] }, Search).ok).toBe(false);
  });
});
