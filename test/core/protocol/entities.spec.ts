import { ClassSerializerInterceptor, SerializeOptions, UseInterceptors } from '@nestjs/common';
import { PickType } from '@nestjs/mapped-types';
import { Exclude, Expose, instanceToPlain, Transform, Type } from 'class-transformer';
import { IsInt, IsObject, IsOptional, IsString } from 'class-validator';
import { McpTool } from 'nest-mcp-server';
import { Readable } from 'node:stream';
import { textOf, Wire } from '../../support/wire.js';
import { withApp } from './use-app.js';

const make = (type, data) => Object.assign(new type(), data);
const masked = () => Transform(({ value }) => `*${value.slice(-2)}`, { toPlainOnly: true });
const inEuros = () => Transform(({ value }) => value / 100, { toPlainOnly: true });

/** Gives what a client reads of `value`, or the log's line if the call fails. */
function sent(value, { output, interceptors = [], serialize = {} }: any = {}) {
  class Tools {
    @McpTool({ output })
    @UseInterceptors(...interceptors)
    @SerializeOptions(serialize)
    get() {
      return typeof value === 'function' ? value() : value;
    }
  }
  return withApp({ providers: [Tools] }, async (app) => {
    const { result } = await new Wire(app.url, 'modern').call('get', {});
    return result.isError ? JSON.stringify(app.logs) : JSON.parse(textOf(result));
  });
}

function holding(type, value, options?) {
  class Holder {
    @Type(() => type, options) held = value;
  }
  return new Holder();
}

class Card {
  @masked() @IsString() number!: string;
  @Exclude() cvc!: string;
}
const CARD = { number: '12 34', cvc: 'secret' };

class Entity {}
class Spreading {
  toJSON() {
    return Object.assign({}, this);
  }
}
class Renaming {
  @Expose({ name: 'card_number' }) number!: string;
  @Expose({ name: 'security_code' }) cvc!: string;
}
class RenamingByToJson extends Renaming {
  toJSON() {
    return instanceToPlain(this);
  }
}
class Trimming {
  @Transform(({ value }) => value.trim()) @IsString() number!: string;
}
class Masking {
  @masked() number!: string;
}

describe('a value of another class than the one that is named for it', () => {
  it.each([Object, Entity, Spreading, Renaming, RenamingByToJson, Trimming, Masking])(
    "has that class's decorators: %p",
    async (type) => {
      const card = make(type, CARD);
      const shown = { number: '*34' };
      expect(await sent(holding(Card, card))).toEqual({ held: shown });
      expect(await sent(card, { output: Card })).toEqual(shown);
      expect(await sent([card], { output: [Card] })).toEqual([shown]);
    },
  );

  it('keeps its own mask where the other transform changes nothing', async () => {
    expect(await sent(make(Masking, CARD), { output: Trimming })).toEqual({ number: '*34' });
  });

  it('keeps its own mask on a getter that only the other class exposes', async () => {
    class Stored {
      @masked() get number() {
        return '1234';
      }
    }
    class Exposing {
      @Expose() @IsString() number!: string;
    }
    expect(await sent(holding(Exposing, new Stored()))).toEqual({ held: { number: '*34' } });
  });

  it('gains no relation from an output, if it has not loaded it', async () => {
    class Author {
      id = 1;
      tags = undefined;
      get posts() {
        return Promise.resolve([]);
      }
    }
    class AuthorDto {
      @Expose() @IsInt() id!: number;
      @Expose() @IsOptional() @masked() tags?: string;
      @Expose() @IsOptional() @IsString({ each: true }) posts?: string[];
    }
    expect(await sent(new Author(), { output: AuthorDto })).toEqual({ id: 1 });
  });

  it('fails the call where two transforms differ', async () => {
    class Compact {
      @Transform(({ value }) => value.replace(' ', '')) number!: string;
    }
    expect(await sent(make(Compact, CARD), { output: Card })).toContain(
      'Compact.number and Card.number each have a @Transform(), and their results differ.',
    );
  });

  it('runs a transform once that both classes have', async () => {
    let runs = 0;
    class File {
      @Transform(({ value }) => `${value}?signed=${++runs}`) @IsString() url!: string;
    }
    class Picked extends PickType(File, ['url']) {}
    expect(await sent(make(File, { url: 'a' }), { output: Picked })).toEqual({ url: 'a?signed=1' });
  });

  it('has the transforms that a subclass adds', async () => {
    class Price {
      @inEuros() amount!: number;
    }
    class Label extends Price {
      @Transform(({ value }) => `${value} €`) declare amount: number;
    }
    expect(await sent(holding(Label, make(Price, { amount: 1000 })))).toEqual({
      held: { amount: '10 €' },
    });
  });

  it('keeps its own @Type()', async () => {
    class Wallet {
      @Type(() => Card) card = CARD;
    }
    class Open {
      @IsObject() card!: object;
    }
    const shown = { card: { number: '*34' } };
    expect(await sent(holding(Open, new Wallet()))).toEqual({ held: shown });
    expect(await sent(new Wallet(), { output: Open })).toEqual(shown);
  });

  it("keeps its own @Type() beside the other class's", async () => {
    class Wallet {
      @Type(() => Card) card = CARD;
    }
    class FullCard {
      @IsString() number!: string;
      @IsOptional() @IsString() cvc?: string;
    }
    class WalletDto {
      @Type(() => FullCard) card!: FullCard;
    }
    const shown = { card: { number: '*34' } };
    expect(await sent(holding(WalletDto, new Wallet()))).toEqual({ held: shown });
    expect(await sent(new Wallet(), { output: WalletDto })).toEqual(shown);
  });

  it('keeps a renamed property that the output declares under either name', async () => {
    class Stored {
      @Expose({ name: 'id' }) _id = 1;
      @Expose({ name: 'full_name' }) name = 'Ann';
    }
    class Dto {
      @Exclude() _id!: number;
      @IsInt() id!: number;
      @IsString() name!: string;
    }
    expect(await sent(new Stored(), { output: Dto })).toEqual({ id: 1, name: 'Ann' });
  });

  it('has the decorators of the class that its discriminator picks', async () => {
    const discriminator = { property: 'kind', subTypes: [{ name: 'card', value: Card }] };
    const rows = [{ kind: 'card', ...CARD }, { kind: 'cash' }];
    expect(await sent(holding(Entity, rows, { discriminator }))).toEqual({
      held: [{ kind: 'card', number: '*34' }, { kind: 'cash' }],
    });
  });

  it('may use the exposed names', async () => {
    @Exclude()
    class Named {
      @Expose({ name: 'card_number' }) @masked() @IsString() number!: string;
    }
    const shown = { card_number: '*34' };
    for (const type of [Object, Entity]) {
      const row = make(type, { card_number: '1234' });
      expect(await sent(holding(Named, row))).toEqual({ held: shown });
      expect(await sent(row, { output: Named })).toEqual(shown);
    }
  });

  it('fails the call if it is a stream', async () => {
    expect(await sent(holding(Card, Readable.from([])))).toContain('is a stream');
  });
});

describe('an entity with toJSON', () => {
  class Price {
    @inEuros() @IsInt() amount = 1000;
  }

  it.each([
    ['spreads it', (self) => Object.assign({}, self)],
    ['clones it', (self) => JSON.parse(JSON.stringify(Object.assign({}, self)))],
    ['calls class-transformer', (self) => instanceToPlain(self)],
  ])('that %s has each transform run once', async (_, toPlain) => {
    class Order {
      @Type(() => Price) price = new Price();
      @Transform(({ value }) => ({ key: value.key.length })) @IsObject() access = { key: 'secret' };
      toJSON() {
        return toPlain(this);
      }
    }
    for (const output of [undefined, Order, PickType(Order, ['price', 'access'])]) {
      expect(await sent(new Order(), { output })).toEqual({
        price: { amount: 10 },
        access: { key: 6 },
      });
    }
  });

  it('has the masks of the relations that it copies, and of a value that it fills in', async () => {
    class Wallet {
      cards = [make(Card, CARD)];
      @masked() pin: string | null = null;
      toJSON() {
        const cards = JSON.parse(JSON.stringify(this.cards));
        return { cards, pin: this.pin ?? '1234' };
      }
    }
    expect(await sent(new Wallet())).toEqual({ cards: [{ number: '*34' }], pin: '*34' });
  });

  it('fails the call if it changes a value in another way than the transform', async () => {
    class Wallet {
      @masked() pin = ' 1234 ';
      toJSON() {
        return { pin: this.pin.trim() };
      }
    }
    expect(await sent(new Wallet())).toContain('Wallet.pin has a @Transform(), and a toJSON()');
    const rounding = { amount: 1049, toJSON: () => ({ amount: 10 }) };
    expect(await sent(rounding, { output: Price })).toContain('Price.amount has a @Transform()');
  });

  it("that makes the output's conversion itself is converted once", async () => {
    const document = { amount: 1000, toJSON: () => ({ amount: 10 }) };
    expect(await sent(document, { output: Price })).toEqual({ amount: 10 });
  });
});

describe('an excluded property whose name another is exposed under', () => {
  class Account {
    @Exclude() email!: string;
    @Expose({ name: 'email' })
    @IsString()
    get shortEmail(): string {
      return this.email.slice(0, 1);
    }
  }

  it('stays hidden in a row', async () => {
    expect(await sent({ email: 'secret' }, { output: Account })).toEqual({ email: 's' });
    expect(await sent(holding(Account, { email: 'secret' }))).toEqual({ held: {} });
  });

  it('stays hidden in what toJSON spreads', async () => {
    const account = make(Account, { email: 'secret', toJSON: () => Object.assign({}, account) });
    expect(await sent(account)).toEqual({});
  });
});

describe('behind ClassSerializerInterceptor, the transform of an output runs once', () => {
  class Price {
    @inEuros() @IsInt() amount!: number;
  }
  class Picked extends PickType(Price, ['amount']) {}
  class Offer {
    @Expose({ name: 'best_price' }) @Type(() => Price) price!: Price;
    @Type(() => Price) byShop!: Map<string, Price>;
  }
  const interceptors = [ClassSerializerInterceptor];
  const [cents, euros] = [{ amount: 100_000 }, { amount: 1000 }];
  const offer = (price) => ({ price, byShop: new Map([['one', price]]) });
  const offerInEuros = { best_price: euros, byShop: { one: euros } };

  it.each([
    ['an instance', make(Price, cents), Price, euros],
    ['a row', cents, Price, euros],
    ['an entity of another class', make(Entity, cents), Price, euros],
    ['the class that the output is mapped from', make(Price, cents), Picked, euros],
    ['a list of both', [make(Price, cents), cents], [Price], [euros, euros]],
    ['rows in an instance', make(Offer, offer(cents)), Offer, offerInEuros],
    ['instances in a row', offer(make(Price, cents)), Offer, offerInEuros],
  ])('for %s', async (_, value, output, shown) => {
    expect(await sent(value, { output, interceptors })).toEqual(shown);
  });

  it("and keeps what the output's toJSON hides", async () => {
    class Quote extends Price {
      @IsOptional() @IsInt() margin?: number;
      toJSON() {
        return { amount: this.amount };
      }
    }
    const quote = make(Quote, { ...cents, margin: 5 });
    expect(await sent(quote, { output: Quote, interceptors })).toEqual(euros);
  });

  it('and so does that of a result which the handler has serialized', async () => {
    expect(await sent(() => instanceToPlain(make(Price, cents)), { output: Price })).toEqual(euros);
  });

  it('for two serializers', async () => {
    const options = { output: Price, interceptors: [...interceptors, ...interceptors] };
    expect(await sent(make(Price, cents), options)).toEqual(euros);
  });

  it("and keeps what a group's transform has masked", async () => {
    class Grouped {
      @Transform(() => 0, { groups: ['public'] }) @inEuros() @IsInt() amount!: number;
    }
    const output = PickType(Grouped, ['amount']);
    const options = { output, interceptors, serialize: { groups: ['public'] } };
    expect(await sent(make(Grouped, cents), options)).toEqual({ amount: 0 });
  });

  it("if the app's own serializer has ignored it", async () => {
    class Copying extends ClassSerializerInterceptor {
      override transformToPlain(value) {
        return { ...value };
      }
    }
    const options = { output: Price, interceptors: [Copying], serialize: { type: Price } };
    expect(await sent(cents, options)).toEqual(euros);
  });

  it('for a row whose class @SerializeOptions() names', async () => {
    const options = { output: Price, interceptors, serialize: { type: Price } };
    expect(await sent(cents, options)).toEqual(euros);
  });
});
