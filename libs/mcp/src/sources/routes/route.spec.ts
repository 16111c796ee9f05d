import { formsOf, isRival } from './route.js';

it.each([
  ['/USERS/me', '/users/:id', true],
  ['/users/me', '/:kind/me', true],
  ['/users/a/b', '/users/*path', true],
  ['/café/me', '/caf%C3%A9/:id', true],
  ['/users/:id', '/users/me', false],
  ['/orders/me', '/users/:id', false],
  ['/users-old/me', '/users/:id', false],
])('%s may take URLs from %s: %s', (other, own, expected) => {
  expect(isRival(formsOf(other)[0], formsOf(own))).toBe(expected);
});
