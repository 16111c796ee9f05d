import { bestFitAmong } from './schema-shape.js';

const branch = (kind, ...required) => [
  { properties: { kind: { enum: kind }, version: { const: 1 } }, required },
];
const branches = [branch(['a'], 'x'), branch(['a', 2], 'y'), branch([null], 'z')];

it.each([
  [{ kind: 'a' }, [0, 1]],
  [{ kind: 'a', y: 1, z: 1 }, [1]],
  [{ kind: '2', x: 1 }, [1]],
  [{ kind: null, x: 1 }, [0]],
  [{ z: 1 }, [2]],
  [{ kind: 'other', x: 1 }, [0, 1, 2]],
  [{ kind: 2, version: 2 }, [0, 1, 2]],
])('%j fits the branches %j best', (value, indexes) => {
  expect(bestFitAmong(branches, value)).toEqual(indexes.map((at) => branches[at]));
});
