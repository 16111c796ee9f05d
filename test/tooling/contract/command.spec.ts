import { execFile } from 'node:child_process';
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { loadServer } from '../../../libs/mcp/src/tooling/cli/load-server.js';
import { runCommand } from '../../../libs/mcp/src/tooling/cli/run-command.js';
import { serverJsonOf } from '../../../libs/mcp/src/tooling/cli/server-json.js';
import { contractWith } from './contracts.js';

const folder = mkdtempSync(join(tmpdir(), 'contract-'));
const FIXTURE = JSON.stringify(resolve('test/tooling/contract/shop.fixture.ts'));
const COMMAND = ['--import', './test/support/typescript.js', 'libs/mcp/src/tooling/cli/bin.ts'];

function file(name: string, content: string | Buffer): string {
  writeFileSync(join(folder, name), content);
  return join(folder, name);
}

const run = (...args: string[]) => runCommand(args, loadServer);
const spawn = (...args: string[]) =>
  new Promise<{ status: unknown; stdout: string; stderr: string }>((done) =>
    execFile(process.execPath, [...COMMAND, ...args], (error, stdout, stderr) =>
      done({ status: error?.code ?? 0, stdout, stderr }),
    ),
  );
const app = file('app.module.js', `module.exports = require(${FIXTURE});`);
const saved = join(folder, 'mcp.json');
const contract = () => JSON.parse(readFileSync(saved, 'utf8'));

beforeAll(() => run('describe', app, '--out', saved));
afterAll(() => rmSync(folder, { recursive: true }));

describe('the nest-mcp-server command', () => {
  it('keeps stdout for the document, and ends although the app logs and holds a timer', async () => {
    const noisy = file(
      'noisy.mjs',
      `export * from ${FIXTURE};
       import { writeSync } from 'node:fs';
       console.log('hello');
       writeSync(1, 'as pino does\\n');
       process.send?.('ready');
       setInterval(() => {}, 1000);`,
    );
    expect(await spawn('describe', noisy)).toEqual({
      status: 0,
      stdout: readFileSync(saved, 'utf8'),
      stderr: expect.stringMatching(/^hello\nas pino does\nwarning /),
    });
  });

  it.each([
    ['it ended the process with status 0', 'process.exit(0);'],
    ['it waits for something that never comes', 'await new Promise(() => {});'],
    [
      'it failed in the background. No key',
      "await new Promise(() => void Promise.reject(Error('No key')));",
    ],
  ])('neither passes nor reports a break where %s', async (cause, code) => {
    const module = file('unruly.mjs', code);
    const { status, stdout, stderr } = await spawn('check', module, saved);
    expect([status, stdout]).toEqual([2, '']);
    expect(stderr.split('\n')).toEqual([expect.stringContaining(`${module}: ${cause}`), '']);
  });

  it('passes an unchanged server, and folds its warnings', async () => {
    expect(await run('check', app, saved)).toEqual({
      status: 0,
      output: `The server keeps the contract in ${saved}.\n`,
      notes: [
        expect.stringMatching(/tool audit \(Shop.audit\): Some hosts refuse a tool with no "desc/),
        expect.stringMatching(/tool audit .*Arguments with no description: code. \(3 more like it/),
        expect.stringMatching(/tool carts_create .*only a verb and a path.*\(1 more like it/),
      ],
    });
  });

  it('lists each tool and argument that has no description, with describe', async () => {
    const { notes } = await run('describe', app);
    expect(notes).toEqual(
      expect.arrayContaining([
        expect.stringMatching(/tool carts_create .*only a verb and a path/),
        expect.stringMatching(/tool carts_find_one .*only a verb and a path/),
        expect.stringMatching(/tool carts_find_one .*Arguments with no description: id\.$/),
      ]),
    );
  });

  it('exits with 1 on any change with --strict, such as a new tool', async () => {
    const earlier = JSON.stringify({ ...contract(), tools: contract().tools.slice(1) });
    expect((await run('check', '--strict', app, file('earlier.json', earlier))).status).toBe(1);
    expect((await run('check', '--strict', app, saved)).status).toBe(0);
  });

  it('exits with 1 on a breaking change, and with 0 on a compatible one', async () => {
    const { tools, ...rest } = contract();
    const withTools = (list) => file('other.json', JSON.stringify({ ...rest, tools: list }));
    expect(await run('check', app, withTools([...tools, { name: 'refund' }]))).toMatchObject({
      status: 1,
      output: expect.stringMatching(/^breaking +tool refund: It is removed/),
    });
    expect(await run('check', app, withTools(tools.slice(1)))).toMatchObject({
      status: 0,
      output: expect.stringMatching(/^compatible +tool audit: It is new/),
    });
  });

  it('reads a contract with a byte order mark and CRLF', async () => {
    const text = `\ufeff${readFileSync(saved, 'utf8').replaceAll('\n', '\r\n')}`;
    expect((await run('check', app, file('windows.json', text))).output).toMatch(/keeps/);
  });

  it('takes a function that gives an app, and warns of a list that is too long', async () => {
    const factory = file('factory.js', `exports.createApp = require(${FIXTURE}).appWithManyTools;`);
    const { output, notes } = await run('describe', factory, '--export', 'createApp');
    expect(JSON.parse(output).tools).toHaveLength(134);
    expect(notes.at(-1)).toMatch(/gets 134 tools by default, but VS Code takes 128/);
  });

  it('writes a reference in which a description stays text', async () => {
    const { output } = await run('describe', app, '--format', 'markdown');
    expect(output).toContain('### `search`\n\nFinds products.\n\nRead-only. Toolset: `catalog`.');
    expect(output).toContain('| `limit` | integer | no | (maximum `100`) |');
    expect(output).toContain('| `tone` | `"warm"` or `"a\\|b"` | yes |');
    expect(output).toContain('One \\<b>item\\</b>.');
  });

  it("writes the registry's file, and says what it had to guess", async () => {
    const url = 'https://mcp.example.com/mcp';
    const { output, notes } = await run('describe', app, '--format=server.json', '--url', url);
    expect(JSON.parse(output)).toEqual({
      $schema: 'https://static.modelcontextprotocol.io/schemas/2025-12-11/server.schema.json',
      name: 'com.example.mcp/shop',
      description: 'A small shop.',
      version: '2.0.0',
      remotes: [{ type: 'streamable-http', url }],
    });
    expect(notes.at(-1)).toMatch(/Its name is a guess/);
  });

  it("cuts or leaves out what the registry's schema refuses, and says so", () => {
    const icon = { src: 'https://example.com/a.png', sizes: ['48x48'] };
    const server = {
      name: 'shop',
      version: '1.0.0',
      description: '🥐'.repeat(101),
      websiteUrl: 'https://example.com/100%',
      icons: [icon, { src: 'https://example.com/100%.png' }, { src: 'data:image/png;base64,AA' }],
    };
    const flags = { name: 'com.example/shop', url: 'https://example.com/mcp' };
    const { document, warnings } = serverJsonOf(contractWith({ server }), flags);
    expect(document).toMatchObject({
      description: `${'🥐'.repeat(99)}…`,
      websiteUrl: undefined,
      icons: [icon],
    });
    expect(warnings).toEqual(
      ['"websiteUrl"', 'An icon', '"description"'].map((part) => expect.stringContaining(part)),
    );
  });

  const registryFile = (server: object, url = 'https://acme.com/mcp') =>
    serverJsonOf(contractWith({ server: { name: 'shop', version: '1.0.0', ...server } }), { url });

  it.each([
    ['@acme/orders', 'com.acme/acme-orders'],
    ['orders!', 'com.acme/orders'],
    ['com.acme/_orders', 'com.acme/com.acme-_orders'],
    ['注文', 'com.acme/server'],
  ])('makes of %s a name that the registry takes', (name, made) => {
    expect(registryFile({ name }).document.name).toBe(made);
  });

  it('refuses a version that is not one version', () => {
    for (const version of ['latest', '^1.2.3', '>=1', '1.x', '1.2.*', '1 - 2', '1 || 2']) {
      expect(() => registryFile({ version })).toThrow('one exact "version"');
    }
    for (const version of ['1.0.0-x.1', '1.0.0-beta.x', '2027.01', 'xenon']) {
      expect(registryFile({ version }).document.version).toBe(version);
    }
  });

  it.each(['http://acme.com/', 'https://localhost/', 'https://a.localhost/', 'https://[::1]/'])(
    'leaves out the remote %s and an http website, and says so',
    (url) => {
      const { document, warnings } = registryFile({ websiteUrl: 'http://acme.com' }, url);
      expect(document).toMatchObject({ remotes: undefined, websiteUrl: undefined });
      expect(warnings.join()).toMatch(/no "remotes".*"websiteUrl" is left out/);
    },
  );

  const checking = (content: string | Buffer) => () => ['check', app, file('bad.json', content)];
  it.each<[string, () => string[]]>([
    ['there is no such file. Build', () => ['describe', 'dist/nowhere.js']],
    ['it is a folder', () => ['describe', folder]],
    ['it is TypeScript', () => ['describe', 'src/app.module.ts']],
    [
      "it can't be loaded. No key",
      () => ['describe', file('a.js', 'throw Error("No key\\nat all")')],
    ],
    ['it exports no Nest module', () => ['describe', file('b.js', 'exports.a = 1;')]],
    ['it has no export "Nope"', () => ['describe', app, '--export', 'Nope']],
    ['This app has no MCP server', () => ['describe', app, '--export', 'ShopModule']],
    ["it can't be written", () => ['describe', app, '--out', join(folder, 'no/mcp.json')]],
    ['--format must be one of', () => ['describe', app, '--format', 'yaml']],
    ['--name must be', () => ['describe', app, '--format', 'server.json', '--name', 'shop']],
    ['--strict is for "check"', () => ['describe', app, '--strict']],
    ['--out is for "describe"', () => ['check', app, saved, '--out', 'x']],
    ["Unknown option '--fromat'", () => ['describe', app, '--fromat']],
    ['Use "describe', () => ['check', app]],
    ['there is no such file. Write', () => ['check', app, 'nowhere.json']],
    ['it is empty', checking('')],
    ['it is not JSON', checking('<<<<<<< HEAD\n{\n=======\n')],
    ['it is not UTF-8', checking(Buffer.from('\ufeff{}', 'utf16le'))],
    ['it is not a contract', checking('{ "mcpServers": {} }')],
    ['Update nest-mcp-server', checking('{ "contract": 2 }')],
  ])('exits with 2 and one line: %s', async (cause, args) => {
    const outcome = await run(...args());
    expect(outcome).toEqual({ status: 2, notes: [expect.stringContaining(cause)] });
    expect(outcome.notes[0]).not.toContain('\n');
  });

  it.each([
    ['class-validator', 'The config has failed the validation:\n - property DATABASE_HOST is bad'],
    ['zod', '[\n  {\n    "path": ["DATABASE_HOST"]\n  }\n]'],
  ])('keeps the lines in which %s names a missing variable', async (name, message) => {
    const module = file(`${name}.js`, `throw Error(${JSON.stringify(message)})`);
    const notes = [expect.stringContaining(message)];
    expect(await run('describe', module)).toEqual({ status: 2, notes });
  });
});
