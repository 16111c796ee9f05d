import { Readable } from 'node:stream';
import { of } from 'rxjs';
import { Exclude, Expose, instanceToPlain, Transform, Type } from 'class-transformer';
import fc from 'fast-check';
import { compileOutput } from '../compile/compile.js';
import { toJson } from './to-json.js';

class User {
  @Expose({ name: 'user_name' }) name = 'Ada';
  @Exclude() password = 'secret';
  @Exclude({ toPlainOnly: true }) hash = 'secret';
  @Exclude({ toClassOnly: true }) role = 'admin';
  @Expose({ groups: ['staff'] }) salary = 1;
  @Transform(({ value }) => `*${value.slice(-2)}`, { toPlainOnly: true })
  @Transform(() => 'wrong way', { toClassOnly: true })
  card = '1234';
}
const user = { user_name: 'Ada', role: 'admin', card: '*34' };

@Exclude()
class Closed {
  @Expose({ name: 'key' }) id = 1;
  token = 'secret';
}

describe('toJson', () => {
  it('gives what JSON.stringify does for plain data', () => {
    const values = fc.anything({
      withDate: true,
      withNullPrototype: true,
      withSparseArray: true,
      withBoxedValues: true,
      key: fc.constantFrom('a', 'constructor', 'toJSON'),
    });
    fc.assert(
      fc.property(values, (value) => {
        expect(JSON.stringify(toJson({ value }))).toBe(JSON.stringify({ value }));
      }),
      { seed: 5, numRuns: 500 },
    );
  });

  it('follows the decorators as class-transformer does', () => {
    class Greeter extends User {
      @Expose() get initial() {
        return this.name[0];
      }
      get hidden() {
        return this.password;
      }
      @Expose() greet() {
        return `Hello ${this.name}`;
      }
    }
    expect(toJson(new Greeter())).toStrictEqual({ ...user, initial: 'A', greet: 'Hello Ada' });
    for (const value of [new Greeter(), new Closed()])
      expect(toJson(value)).toEqual(instanceToPlain(value));
  });

  it("holds a class's @Exclude in its subclasses", () => {
    expect(toJson(new (class extends Closed {})())).toEqual({ key: 1 });
  });

  it('holds @Exclude inside arrays, sets, maps and what toJSON returns', () => {
    const result = {
      list: [new User()],
      set: new Set([new User()]),
      map: new Map([[1, new User()]]),
      page: { toJSON: () => ({ first: new User() }) },
      proxy: { toJSON: () => new User() },
    };
    expect(toJson(result)).toEqual({
      list: [user],
      set: [user],
      map: { 1: user },
      page: { first: user },
      proxy: user,
    });
  });

  it.each([
    ['spreads', (self) => Object.assign({}, self)],
    ['returns', (self) => self],
    ['calls class-transformer on', (self) => instanceToPlain(self)],
  ])('holds the decorators where toJSON %s its object', (_, toPlain) => {
    for (const [Base, json] of [
      [User, user],
      [Closed, { key: 1 }],
    ]) {
      Base.prototype.toJSON = function () {
        return toPlain(this);
      };
      const result = toJson(new Base());
      delete Base.prototype.toJSON;
      expect(result).toEqual(json);
    }
  });

  it('holds the decorators of the class that @Type names, whatever the value is', () => {
    class Row {
      password = 'secret';
      role = 'admin';
      @Exclude() own = 'secret';
    }
    class Team {
      @Type(() => User) members: unknown;
    }
    const team = (members) => Object.assign(new Team(), { members });
    const row = { password: 'secret', role: 'admin' };
    const shown = { role: 'admin' };
    expect(toJson(team([row, new Row(), { toJSON: () => row }]))).toEqual(
      team([shown, shown, shown]),
    );
    expect(toJson(team(new Map([['lead', row]])))).toEqual(team({ lead: shown }));
    const open = { type: 'object', properties: { members: { type: 'object' } } };
    expect(compileOutput(open).shape(team(row)).value).toEqual(team(shown));
    expect(() => toJson(team(Promise.resolve(row)))).toThrow(
      '"members" in the result is a promise',
    );
  });

  it('writes plain data, and refuses an entity, when a bundler has split class-transformer', () => {
    jest.isolateModules(() => {
      const { defaultMetadataStorage } = require('class-transformer/cjs/storage.js');
      const isolated = require('./to-json.js');
      defaultMetadataStorage.clear();
      expect(isolated.toJson({ ids: new Set([1]) })).toEqual({ ids: [1] });
      expect(() => isolated.toJson(new User())).toThrow('Two builds of class-transformer');
    });
  });

  it('holds toJSON inside a decorated class', () => {
    class Invoice {
      @Expose() total = { digits: [1, 5], toJSON: () => '1.5' };
    }
    expect(toJson(new Invoice())).toEqual({ total: '1.5' });
  });

  it('writes dates, big integers and bytes as text', () => {
    expect(toJson([new Date(0), 2n ** 64n, Buffer.from('hi'), new Uint8Array([104, 105])])).toEqual(
      ['1970-01-01T00:00:00.000Z', '18446744073709551616', 'aGk=', 'aGk='],
    );
  });

  it('writes an ArrayBuffer as Base64, and of a view only its own bytes', () => {
    const { buffer } = new Uint8Array([104, 105, 33]);
    expect(toJson([buffer, new Uint8Array(buffer, 1, 1)])).toEqual(['aGkh', 'aQ==']);
  });

  it.each([
    [{ order: { lines: Promise.resolve([]) } }, '"order.lines" in the result is a promise'],
    // oxlint-disable-next-line unicorn/no-thenable -- A query builder is such an object.
    [{ rows: { connection: 'secret', then() {} } }, '"rows" in the result is a promise'],
    [{ rows: of(1) }, '"rows" in the result is a stream'],
    [Readable.from([]), 'The result is a stream'],
    [[new Blob([])], '"[0]" in the result is a stream, an iterator or a Blob'],
    [{ ids: new Map().keys() }, '"ids" in the result is a stream, an iterator'],
  ])('refuses what is still to be awaited or read (%#)', (value, message) => {
    expect(() => toJson(value)).toThrow(message);
  });

  it('names the path of a cycle, and does not take a repeat for one', () => {
    const shared = { id: 1 };
    expect(toJson([shared, shared])).toEqual([shared, shared]);
    const order = { lines: [{}] };
    order.lines[0].order = order;
    expect(() => toJson(order)).toThrow('cycle: "lines[0].order"');
  });
});
