import { createHash } from 'node:crypto';
import { symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { skillsFrom } from 'nest-mcp-server/skills';
import { z } from 'zod';
import { as, auth } from '../../auth/tokens.js';
import { CLIENTS, useClients } from '../../core/catalog/clients.js';
import { runSuite } from '../../conformance/suite.js';
import { type RunningApp, startApp } from '../../support/app.js';
import { Wire } from '../../support/wire.js';
import { directoryWith, manifest } from './folders.js';

const MORE =
  'license: MIT\nmetadata:\n  since: 2026-01-02\n  note: |\n    Two\n    ---\n    lines\n';
const FRONTMATTER = {
  license: 'MIT',
  metadata: { since: '2026-01-02', note: 'Two\n---\nlines\n' },
};
const FILES = {
  'refunds/SKILL.md': manifest('refunds', MORE),
  'refunds/forms/Übersicht {1}.md': 'Grüße',
  'refunds/forms/logo.png': Buffer.from([0x89, 0x50, 0xff, 0x00]),
  'refunds/forms/latin.txt': Buffer.from('Grüße', 'latin1'),
  'refunds/forms/empty.txt': '',
  'refunds/appeal/SKILL.md': manifest('appeal'),
  'team/windows/SKILL.md': `\uFEFF${manifest('windows', MORE).replaceAll('\n', '\r\n')}`,
};
const UNSERVED = {
  'refunds/.env': 'secret',
  'refunds/.git/config': 'secret',
  'README.md': 'secret',
};

const uriOf = (name: string) => `skill://${name.split('/').map(encodeURIComponent).join('/')}`;
const digestOf = (bytes) => `sha256:${createHash('sha256').update(bytes).digest('hex')}`;

describe('skills from a directory', () => {
  let app: RunningApp;
  const ask = (method: string, uri?: string) =>
    new Wire(app.url, 'modern').request(method, { uri });

  beforeAll(async () => {
    app = await startApp({
      options: { skills: skillsFrom(directoryWith({ ...FILES, ...UNSERVED })) },
    });
  });
  afterAll(() => app.close());

  describe.each(CLIENTS)('with %s', (_name, make) => {
    const open = useClients(make);

    it('every file is listed, and read with the very bytes that it has on disk', async () => {
      const client = await open(app.url);
      const { resources } = await client.listResources();
      expect(resources.map(({ uri }) => uri).sort()).toEqual(Object.keys(FILES).map(uriOf).sort());
      expect(resources[0]).toEqual({
        uri: 'skill://refunds/SKILL.md',
        name: 'refunds',
        description: 'About refunds.',
        mimeType: 'text/markdown',
      });
      for (const [name, content] of Object.entries(FILES)) {
        const [{ text, blob }] = (await client.readResource({ uri: uriOf(name) })).contents;
        expect(digestOf(text ?? Buffer.from(blob, 'base64'))).toBe(digestOf(content));
      }
    });

    it('the extension is advertised', async () => {
      const { extensions } = (await open(app.url)).getServerCapabilities();
      expect(extensions).toEqual({ 'io.modelcontextprotocol/skills': { directoryRead: true } });
    });

    it('a manifest has each file, those of a nested skill too, with its digest and size', async () => {
      const client = await open(app.url);
      const { skills } = await client.request({ method: 'skills/list', params: {} }, z.any());
      expect(skills.map(({ frontmatter }) => frontmatter.name)).toEqual([
        'refunds',
        'appeal',
        'windows',
      ]);
      for (const skill of skills) {
        const expected = Object.entries(FILES)
          .filter(([name]) => uriOf(name).startsWith(skill.uri.replace('SKILL.md', '')))
          .map(([name, content]) => ({
            uri: uriOf(name),
            digest: digestOf(content),
            size: Buffer.byteLength(content),
          }));
        expect(new Set(skill.resources)).toEqual(new Set(expected));
        const got = await client.request(
          { method: 'skills/get', params: { uri: skill.uri } },
          z.any(),
        );
        expect(got.skill).toEqual(skill);
      }
    });
  });

  it('a SKILL.md with CRLF and a byte-order mark has the frontmatter of a plain one', async () => {
    for (const [path, name] of [
      ['refunds', 'refunds'],
      ['team/windows', 'windows'],
    ]) {
      const { skill } = (await ask('skills/get', `skill://${path}/SKILL.md`)).result;
      expect(skill.frontmatter).toEqual({ name, description: `About ${name}.`, ...FRONTMATTER });
    }
  });

  it('a directory lists its direct children, and a file is no directory', async () => {
    const children = async (uri) =>
      (await ask('resources/directory/read', uri)).result.resources.map(
        (each) => `${each.uri} ${each.mimeType}`,
      );
    expect(await children('skill://refunds')).toEqual([
      'skill://refunds/SKILL.md text/markdown',
      'skill://refunds/appeal inode/directory',
      'skill://refunds/forms inode/directory',
    ]);
    expect(await children('skill://team')).toEqual(['skill://team/windows inode/directory']);
    expect((await ask('resources/directory/read', 'skill://refunds/SKILL.md')).error.code).toBe(
      -32602,
    );
  });

  it.each([
    'refunds/.env',
    'refunds/.git',
    'refunds/../README.md',
    'refunds/%2e%2e/README.md',
    'README.md',
    '%',
  ])('skill://%s is unknown', async (path) => {
    for (const method of ['resources/read', 'resources/directory/read', 'skills/get'])
      expect((await ask(method, `skill://${path}`)).error.code).toBe(-32602);
  });
});

it.each(['enumeration', 'manifest', 'directory'])(
  "the official suite's scenario sep-2640-skills-%s passes with no warning",
  async (name) => {
    const directory = directoryWith({
      'refunds/SKILL.md': manifest('refunds', MORE),
      'refunds/forms/letter.md': 'Dear',
      'team/shipping/SKILL.md': manifest('shipping'),
    });
    const app = await startApp({ options: { skills: skillsFrom(directory) } });
    const scenario = `sep-2640-skills-${name}`;
    const outcome = await runSuite(app.url, ['--scenario', scenario]).finally(app.close);
    expect(outcome).toEqual({ exitCode: 0, passed: [scenario], skipped: [], problems: [] });
  },
  60_000,
);

it('scopes and visible hold for every file and directory of their source', async () => {
  const source = (name: string, options) =>
    skillsFrom(
      directoryWith({ [`team/${name}/SKILL.md`]: manifest(name), [`team/${name}/a/b.md`]: 'b' }),
      options,
    );
  const skills = [
    source('paid', { scopes: ['paid'] }),
    source('staff', { visible: (who) => who.subject === 'boss' }),
  ];
  const app = await startApp({ options: { auth: auth(), skills } });
  const outcomes = (headers, name: string) =>
    Promise.all(
      [
        ['skills/get', 'SKILL.md'],
        ['resources/read', 'a/b.md'],
        ['resources/directory/read', 'a'],
      ].map(async ([method, path]) => {
        const wire = new Wire(app.url, 'modern', { headers });
        const { status, error } = await wire.request(method!, {
          uri: `skill://team/${name}/${path}`,
        });
        return status === 200 ? (error?.code ?? 'ok') : status;
      }),
    );
  try {
    expect(await outcomes(as('ann'), 'paid')).toEqual([403, 403, 403]);
    expect(await outcomes(as('ann', ['paid']), 'paid')).toEqual(['ok', 'ok', 'ok']);
    expect(await outcomes(as('ann'), 'staff')).toEqual([-32602, -32602, -32602]);
    expect(await outcomes(as('boss'), 'staff')).toEqual(['ok', 'ok', 'ok']);
    const wire = new Wire(app.url, 'modern', { headers: as('ann') });
    const { result } = await wire.request('resources/directory/read', { uri: 'skill://team' });
    expect(result.resources.map(({ name }) => name)).toEqual(['paid']);
  } finally {
    await app.close();
  }
});

describe('the boot', () => {
  const boot = (directory: string, options = {}) =>
    startApp({ options: { skills: skillsFrom(directory, options) } });

  it.each([
    ['# No frontmatter', 'it must begin with YAML frontmatter'],
    ['---\n---\n', 'its frontmatter needs a "name"'],
    [
      '---\nname: a\ndescription: Use it when: asked\n---\n',
      'its frontmatter is not valid YAML: .* at line 3',
    ],
    [manifest('a', 'name: a\n'), 'its frontmatter is not valid YAML: Map keys must be unique'],
    [manifest('a', 'size: .inf\n'), 'its frontmatter\'s "size" is Infinity'],
    [manifest('b'), 'its "name" is "b", but its folder is "a"'],
    [manifest('A'), 'its "name" must be up to 64 lower-case'],
    ['---\nname: a\ndescription: Posts to #general.\n---\n', 'its "description" is cut at'],
    ['---\nname: a\ndescription: Posts to\n  #general.\n---\n', 'its "description" is cut at'],
    ['---\nname: a\n---\n', 'its "description" must be'],
    [Buffer.from(`\uFEFF${manifest('a')}`, 'utf16le'), 'it is not UTF-8'],
  ])('names the path and the cause of a wrong SKILL.md (%#)', async (content, cause) => {
    const directory = directoryWith({ 'a/SKILL.md': content });
    await expect(boot(directory)).rejects.toThrow(new RegExp(`^${directory}/a/SKILL.md: ${cause}`));
  });

  it.each([
    ['../../outside.txt', 'leads outside'],
    ['../.env', 'or to a dotfile'],
    ['.', 'a link to a folder that holds it'],
    ['missing', 'ENOENT'],
  ])('refuses a link to %s', async (target, cause) => {
    const directory = directoryWith({
      'outside.txt': '',
      'in/.env': '',
      'in/a/SKILL.md': manifest('a'),
    });
    symlinkSync(target, join(directory, 'in/a/link'));
    await expect(boot(join(directory, 'in'))).rejects.toThrow(new RegExp(`/in/a/link: .*${cause}`));
  });

  it('names every fault of every source in one error', async () => {
    const skills = [
      { 'a/SKILL.md': '---\nname: b\n---\n', 'c/skill.md': '', 'd/SKILL.md': manifest('d') },
      {
        'd/SKILL.md': manifest('d'),
        'e/SKILL.md': '---\nname: e\ndescription: Use it when: asked\n---\n',
        'f/SKILL.md': '---\nname: f\ndescription: "C# and #general" # Fine.\n---\n',
      },
    ].map((files) => skillsFrom(directoryWith(files)));
    const { message } = await startApp({ options: { skills } }).catch((error) => error);
    expect(message.split('\n')).toEqual(
      [
        '5 mistakes',
        'a/SKILL.md: its "name"',
        'a/SKILL.md: its "description"',
        'c/skill.md',
        'e/SKILL.md',
        'd: the skill',
      ].map((part) => expect.stringContaining(part)),
    );
  });

  it("takes a skill's own folder, and a link within it", async () => {
    const folder = join(directoryWith({ 'a/SKILL.md': manifest('a'), 'a/real.md': 'real' }), 'a');
    symlinkSync('real.md', join(folder, 'link.md'));
    const app = await boot(folder);
    const read = new Wire(app.url, 'modern').request('resources/read', {
      uri: 'skill://a/link.md',
    });
    expect((await read.finally(app.close)).result.contents[0].text).toBe('real');
  });

  it('refuses what would serve no skill, one that no host must load, and unchecked scopes', async () => {
    const many = Object.fromEntries(Array.from({ length: 512 }, (_, at) => [`a/${at}.md`, '']));
    const skill = { 'a/SKILL.md': manifest('a') };
    await expect(boot(directoryWith({ 'a/b.md': '' }))).rejects.toThrow(
      'no folder in it has a SKILL.md',
    );
    await expect(boot(directoryWith({ 'a/skill.md': '' }))).rejects.toThrow(
      'its name must be SKILL.md',
    );
    await expect(boot(directoryWith({ ...skill, ...many }))).rejects.toThrow('it has 513 files');
    await expect(boot(directoryWith(skill), { scopes: ['a'] })).rejects.toThrow(
      'nothing checks tokens',
    );
  });
});
