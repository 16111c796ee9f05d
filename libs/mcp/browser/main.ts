import { App } from './views/app.js';

// A call may end between the clicks of a double click, or the repeats of a held key. Each of those
// is one gesture, which must not send a call or an answer twice.
function dropRepeat(event: MouseEvent | KeyboardEvent): void {
  const { target } = event;
  const isRepeat =
    event instanceof KeyboardEvent
      ? event.repeat && event.key === 'Enter' && !event.shiftKey
      : event.detail > 1 && target instanceof Element && target.matches('.actions > button');
  if (!isRepeat) return;
  event.preventDefault();
  event.stopPropagation();
}
addEventListener('click', dropRepeat, true);
addEventListener('keydown', dropRepeat, true);

const { endpoint = '', resource, clientId } = document.body.dataset;
const signIn = resource ? { resource, clientId: clientId || undefined } : undefined;
void new App(new URL(endpoint, location.href), signIn, document.body).start();
