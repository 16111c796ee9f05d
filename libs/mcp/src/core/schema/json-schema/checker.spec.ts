import { fullFormats } from 'ajv-formats/dist/formats.js';
import { FORMATS } from './checker.js';

describe('the format date-time', () => {
  it("gives Ajv's own verdict on every day of the calendar, and on those beside it", () => {
    const upTo = (last) => Array.from({ length: last + 1 }, (_, at) => `${at}`.padStart(2, '0'));
    const times = ['00:00:00', '23:59:59', '23:59:60', '24:00:00', '12:60:00', '12:00:60'];
    const texts = ['2023', '2024']
      .flatMap((year) => upTo(13).map((month) => `${year}-${month}`))
      .flatMap((month) => upTo(32).map((day) => `${month}-${day}`))
      .flatMap((day) => times.map((time) => `${day}T${time}.000Z`));
    const valid = texts.filter(fullFormats['date-time'].validate);
    expect(valid).toHaveLength((365 + 366) * 3);
    expect(texts.filter(FORMATS['date-time'])).toEqual(valid);
  });
});
