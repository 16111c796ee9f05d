import type { Credentials } from '../client/endpoint.js';
import { button, fill, h } from '../dom.js';

/** Signs in, or takes a token and keeps none of it in the document. */
export class Account {
  readonly element = h('form', { className: 'token actions', onsubmit: (e) => this.#submit(e) });
  readonly #input: HTMLInputElement = h('input', {
    type: 'password',
    autocomplete: 'off',
    required: true,
    placeholder: 'Bearer token',
    'aria-label': 'Bearer token',
    oninput: () => this.#input.setCustomValidity(''),
  });

  constructor(
    private readonly onChange: (credentials: Credentials | undefined) => void,
    private readonly signIn: (() => void) | undefined,
  ) {}

  show(credentials: Credentials | undefined): void {
    const hadFocus = this.element.contains(document.activeElement);
    this.#input.value = '';
    if (credentials) {
      const leave = (): void => {
        // The page forgets the token whether or not the server can be told.
        credentials.revoke?.().catch(() => {});
        this.onChange(undefined);
      };
      const [state, action] = credentials.revoke
        ? ['Signed in', 'Sign out']
        : ['Using a token', 'Forget'];
      fill(this.element, h('span', 'badge', state), button(action, leave));
    } else {
      const signIn = this.signIn && button('Sign in', this.signIn, 'primary');
      fill(this.element, this.#input, h('button', '', 'Use token'), signIn);
    }
    if (hadFocus) this.element.querySelector<HTMLElement>('input, button')?.focus();
  }

  #submit(event: Event): void {
    event.preventDefault();
    const token = this.#input.value.trim().replace(/^(authorization:\s*)?bearer\s+/i, '');
    if (/^[\x21-\x7e]+$/.test(token)) return this.onChange({ token });
    this.#input.setCustomValidity('A token has no spaces, and only ASCII characters.');
    this.#input.reportValidity();
  }
}
