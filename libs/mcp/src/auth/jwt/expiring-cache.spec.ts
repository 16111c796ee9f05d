import { ExpiringCache } from './expiring-cache.js';

const find = async (key: string) => ({ key });

afterEach(() => jest.restoreAllMocks());

describe('an expiring cache', () => {
  it('lets no caller join a load that is older than shareMs', async () => {
    const now = jest.spyOn(Date, 'now');
    const cache = new ExpiringCache(10, () => Infinity, 250);
    const load = jest.fn(find);
    const answers = [1000, 1249, 1250].map(async (time) => {
      now.mockReturnValue(time);
      return cache.get('a', load);
    });
    const [first, joined, late] = await Promise.all(answers);
    expect(joined).toBe(first);
    expect(late).not.toBe(first);
    expect(load).toHaveBeenCalledTimes(2);
  });
});
