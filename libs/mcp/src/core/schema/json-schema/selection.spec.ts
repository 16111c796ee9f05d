import { fieldPathsOf } from './selection.js';

const object = (properties, more?) => ({ type: 'object', properties, ...more });

it('finds the fields behind an anchor, and behind a reference under an inner $id', () => {
  const owner = object({ name: {} }, { $anchor: 'owner' });
  const line = { $id: 'line', $ref: '#/$defs/own', $defs: { own: object({ sku: {} }) } };
  const order = object({ owner: { $ref: '#owner' }, line }, { $defs: { owner } });
  expect([...fieldPathsOf(order).keys()]).toEqual(['owner', 'line', 'owner.name', 'line.sku']);
});
