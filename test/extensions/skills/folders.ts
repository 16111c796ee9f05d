import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';

const made: string[] = [];
afterAll(() => made.splice(0).forEach((each) => rmSync(each, { recursive: true })));

/** A new directory with these files, which is removed after the suite. */
export function directoryWith(files: Record<string, string | Buffer>): string {
  const directory = mkdtempSync(join(tmpdir(), 'skills-'));
  made.push(directory);
  for (const [name, content] of Object.entries(files)) {
    mkdirSync(dirname(join(directory, name)), { recursive: true });
    writeFileSync(join(directory, name), content);
  }
  return directory;
}

export const manifest = (name: string, more = '') =>
  `---\nname: ${name}\ndescription: About ${name}.\n${more}---\n\n# Steps\n`;
