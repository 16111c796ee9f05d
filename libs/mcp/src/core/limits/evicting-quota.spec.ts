import { EvictingQuota } from './evicting-quota.js';

function fill(...holders: string[]) {
  const quota = new EvictingQuota(100, 60_000);
  const dropped: string[] = [];
  holders.forEach((name, index) => {
    const [tenant, caller] = name.split('/');
    quota.add(10, { tenant, caller }, () => dropped.push(`${name} ${index}`));
  });
  return dropped;
}

it('drops the oldest items of the largest tenant, whoever adds one', () => {
  expect(fill('a/1', 'a/1', ...Array(8).fill('b/1'), 'a/1')).toEqual(['b/1 2', 'b/1 3']);
});

it('within a tenant, drops those of the largest caller', () => {
  expect(fill('a/1', 'a/1', ...Array(9).fill('a/2'))).toEqual(['a/2 2', 'a/2 3']);
});

it('drops no more than it needs from holders of one item each', () => {
  expect(fill(...'abcdefghijk'.split(''))).toHaveLength(2);
});
