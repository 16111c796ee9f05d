/** The pages run no script, and can't be framed or cached. */
export const PAGE_HEADERS = {
  'Content-Security-Policy':
    "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'",
  'Cache-Control': 'no-store',
};

/** After a failed attempt the name stays, and the cursor is in the password. */
export function loginPage(failed?: { name: string }): string {
  return layout(`${failed ? '<p role="alert">The name or the password is wrong.</p>' : ''}
<form method="post">
  <label>Name
    <input name="user" value="${escapeHtml(failed?.name ?? '')}" autocomplete="username"
      autocapitalize="none" spellcheck="false" required ${failed ? '' : 'autofocus'}>
  </label>
  <label>Password
    <input name="password" type="password" autocomplete="current-password"
      required ${failed ? 'autofocus' : ''}>
  </label>
  <button>Log in</button>
</form>
<p><small>Try <b>clerk</b> or <b>reader</b>, with the password <b>demo</b>.</small></p>`);
}

export function noticePage(text: string): string {
  return layout(`<p>${escapeHtml(text)}</p>`);
}

function escapeHtml(text: string): string {
  return text.replaceAll(/[&<>"']/g, (character) => `&#${character.charCodeAt(0)};`);
}

function layout(content: string): string {
  return `<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Log in to Orders</title>
<style>
  :root { color-scheme: light dark; font: 1rem/1.5 system-ui, sans-serif; }
  main { max-width: 22rem; margin: 12vh auto; padding: 0 1.25rem; }
  form, label { display: grid; gap: .25rem; }
  form { gap: 1rem; }
  input, button { padding: .625rem .75rem; border: 1px solid #888; border-radius: .625rem; font: inherit; }
  button { border: 0; background: #2450d6; color: #fff; font-weight: 600; cursor: pointer; }
  [role="alert"] { padding: .625rem .75rem; border-radius: .625rem; background: #d6242426; }
</style>
<main>
<h1>Log in to Orders</h1>
${content}
</main>
</html>`;
}
