/** The style of the consent and error pages. It is inline, so that they load nothing. */
export const PAGE_STYLE = `
:root {
  color-scheme: light dark;
  --page: #f3f4f6; --card: #fff; --text: #16181d; --quiet: #565d6b; --line: #dfe2e8;
  --accent: #2450d6; --on-accent: #fff; --warning: #fff6e0; --on-warning: #5f4300;
}
@media (prefers-color-scheme: dark) {
  :root {
    --page: #101216; --card: #1a1d23; --text: #eceef2; --quiet: #a3aab8; --line: #323743;
    --accent: #8fabff; --on-accent: #0c1533; --warning: #342a12; --on-warning: #f6dc9c;
  }
}
* { box-sizing: border-box; margin: 0; }
body {
  display: grid; place-items: center; min-height: 100vh; padding: 1.5rem;
  background: var(--page); color: var(--text); overflow-wrap: anywhere;
  font: 1rem/1.5 system-ui, -apple-system, "Segoe UI", Roboto, sans-serif;
}
main {
  width: 100%; max-width: 29rem; padding: 2rem;
  background: var(--card); border: 1px solid var(--line); border-radius: 1rem;
}
h1 { overflow: hidden; font-size: 1.375rem; line-height: 1.3; font-weight: 650; }
h2 { margin-top: 1.5rem; font-size: .875rem; font-weight: 600; color: var(--quiet); }
h1 + p, p + p { margin-top: .5rem; }
h2 + p { margin-top: .25rem; }
a, bdi { color: var(--accent); }
.quiet, small { font-size: .875rem; color: var(--quiet); }
.quiet strong { color: var(--text); }
small { display: block; }
code { font: .8125rem ui-monospace, Menlo, Consolas, monospace; }
ul { margin-top: .5rem; padding: 0; border: 1px solid var(--line); border-radius: .625rem; }
li { position: relative; display: block; padding: .625rem .875rem .625rem 2.5rem; }
li + li { border-top: 1px solid var(--line); }
li::before {
  content: ""; position: absolute; left: 1.0625rem; top: .9375rem; width: .375rem; height: .6875rem;
  border: solid var(--accent); border-width: 0 2px 2px 0; transform: rotate(45deg);
}
.withheld { color: var(--quiet); }
.withheld li::before { top: 1.3125rem; width: .625rem; height: 0; border-color: var(--quiet); transform: none; }
p.warning {
  margin-top: 1rem; padding: .75rem .875rem; border-radius: .625rem; font-size: .875rem;
  background: var(--warning); color: var(--on-warning);
}
form { display: flex; gap: .75rem; margin-top: 1.75rem; }
button {
  flex: 1; min-height: 2.875rem; border: 1px solid var(--quiet); border-radius: .625rem;
  background: none; color: inherit; font: inherit; font-weight: 600; cursor: pointer;
}
button[value="allow"] { border-color: var(--accent); background: var(--accent); color: var(--on-accent); }
button:hover { opacity: .88; }
button:focus-visible { outline: 3px solid var(--accent); outline-offset: 2px; }
@media (max-width: 30rem) {
  body { place-items: start center; padding: 0; background: var(--card); }
  main { padding: 2rem 1.25rem; border: 0; }
}
`;
