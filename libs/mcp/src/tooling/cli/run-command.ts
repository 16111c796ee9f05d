import { readFile, stat, writeFile } from 'node:fs/promises';
import { parseArgs } from 'node:util';
import { decodeText } from '../../core/protocol/bytes.js';
import { messageOf } from '../../core/protocol/rules.js';
import { compareContracts } from '../contract/compare-contracts.js';
import { assertContract, type McpContract } from '../contract/contract.js';
import type { LoadedServer, ServerChoice } from './load-server.js';
import { markdownOf } from './markdown.js';
import { serverJsonOf } from './server-json.js';

const USAGE = `Usage:
  nest-mcp-server describe <module file>               Prints the server's contract, and all warnings
  nest-mcp-server check <module file> <contract file>  Exits with 1 on a breaking change

The module file is a built one, such as dist/app.module.js.

Options:
  --export <name>  The export to use: a module, or a function that gives an app
  --id <id>        The server to use, in an app that has several

Option of check:
  --strict         Exits with 1 on any change, such as a new tool

Options of describe:
  --format <name>  json (the default), markdown or server.json
  --out <file>     Writes to this file
  --url <url>      For server.json: the endpoint's public URL
  --name <name>    For server.json: the registry's name, such as com.example/orders
`;

const TEXT = { type: 'string' } as const;
const TEXTS = { export: TEXT, id: TEXT, format: TEXT, out: TEXT, url: TEXT, name: TEXT };
const SWITCH = { type: 'boolean' } as const;
const OPTIONS = { ...TEXTS, strict: SWITCH, help: { ...SWITCH, short: 'h' } };
const FORMATS = ['json', 'markdown', 'server.json'];

type Flags = ReturnType<typeof parseArgs<{ options: typeof OPTIONS }>>['values'];
type Load = () => Promise<LoadedServer>;

export interface Outcome {
  /** For stdout. */
  readonly output?: string;
  /** Lines for stderr. */
  readonly notes?: readonly string[];
  /** 1 is for a change of the contract alone, so that a script can tell it from a failure. */
  readonly status: 0 | 1 | 2;
}

/** Never rejects. */
export async function runCommand(
  args: string[],
  loadServer: (choice: ServerChoice) => Promise<LoadedServer>,
): Promise<Outcome> {
  try {
    const { values, positionals } = parseArgs({ args, options: OPTIONS, allowPositionals: true });
    if (values.help) return { output: USAGE, status: 0 };
    const [command, path = '', file, ...extra] = positionals;
    if (command === undefined) return { notes: [USAGE], status: 2 };
    const remedy = 'Build the app, and name its module, such as dist/app.module.js.';
    const load: Load = () => fromFile(path, remedy, () => loadServer({ ...values, path }));
    if (command === 'describe' && path && !file) return await describe(load, values);
    if (command === 'check' && file && extra.length === 0) return await check(load, file, values);
    throw new Error('Use "describe <module file>" or "check <module file> <contract file>".');
  } catch (error) {
    return { notes: [`nest-mcp-server: ${reasonOf(error)}`], status: 2 };
  }
}

async function describe(load: Load, flags: Flags): Promise<Outcome> {
  const { format = 'json', out } = flags;
  if (!FORMATS.includes(format)) throw new Error(`--format must be one of: ${FORMATS.join(', ')}.`);
  refuse(flags, ['strict'], 'check');
  if (format !== 'server.json') refuse(flags, ['url', 'name'], '--format server.json');
  const { contract, warnings, resource } = await load();
  const { name, url = resource } = flags;
  const registry = format === 'server.json' ? serverJsonOf(contract, { name, url }) : undefined;
  const json = `${JSON.stringify(registry?.document ?? contract, null, 2)}\n`;
  const output = format === 'markdown' ? markdownOf(contract) : json;
  const notes = [...warnings, registry?.warnings ?? []].flat().map((text) => `warning     ${text}`);
  if (out === undefined) return { output, notes, status: 0 };
  await writeFile(out, output).catch((cause: unknown) => {
    throw new Error(`${out}: it can't be written. ${messageOf(cause)}`, { cause });
  });
  return { notes, status: 0 };
}

async function check(load: Load, file: string, flags: Flags): Promise<Outcome> {
  refuse(flags, ['format', 'out', 'url', 'name'], 'describe');
  const remedy = 'Write it with "nest-mcp-server describe --out".';
  const saved = await fromFile(file, remedy, async () => contractIn(await readFile(file)));
  const { contract, warnings } = await load();
  const changes = compareContracts(saved, contract);
  const broken = changes.filter(({ breaking }) => breaking);
  const compatible = changes.filter(({ breaking }) => !breaking);
  const lines = [
    ...broken.map(({ entry, message }) => `breaking    ${entry}: ${message}\n`),
    ...compatible.map(({ entry, message }) => `compatible  ${entry}: ${message}\n`),
    `\n${broken.length} breaking, ${compatible.length} compatible. `,
    `To accept the changes, write ${file} again with "describe --out".\n`,
  ];
  const output =
    changes.length > 0 ? lines.join('') : `The server keeps the contract in ${file}.\n`;
  const notes = warnings.map(([first, ...others]) => {
    const more = ` (${others.length} more like it, which "describe" lists)`;
    return `warning     ${first}${others.length > 0 ? more : ''}`;
  });
  return { output, notes, status: (flags.strict ? changes : broken).length > 0 ? 1 : 0 };
}

/** Runs `read` if there is such a file, and names the file in any error. */
async function fromFile<T>(path: string, remedy: string, read: () => Promise<T>): Promise<T> {
  try {
    const found = await stat(path).catch(() => undefined);
    if (!found) throw new Error(`there is no such file. ${remedy}`);
    if (found.isDirectory()) throw new Error('it is a folder, not a file.');
    return await read();
  } catch (cause) {
    throw new Error(`${path}: ${messageOf(cause)}`, { cause });
  }
}

function contractIn(bytes: Buffer): McpContract {
  const text = decodeText(bytes);
  if (text === undefined || text.includes('\0')) {
    throw new Error(
      `it is not UTF-8. Write it with "describe --out": PowerShell's ">" saves UTF-16.`,
    );
  }
  if (text.trim() === '') throw new Error('it is empty.');
  let value: unknown;
  try {
    value = JSON.parse(text);
  } catch (cause) {
    // The parser's message may quote several lines of the file.
    throw new Error(`it is not JSON. ${messageOf(cause).replaceAll(/\s+/g, ' ')}`, { cause });
  }
  assertContract(value);
  return value;
}

function refuse(flags: Flags, names: readonly (keyof Flags)[], owner: string): void {
  const stray = names.find((name) => flags[name] !== undefined);
  if (stray) throw new Error(`--${stray} is for "${owner}".`);
}

/**
 * Nest explains a missing provider over many lines, of which the first says it all. A list stays,
 * and so does all that follows a line which only opens the message, as a config validator's does.
 */
function reasonOf(error: unknown): string {
  const message = messageOf(error);
  if (/^.*[:[{] *\r?\n/.test(message)) return message.trimEnd();
  return message.split(/\n(?!- )/)[0] ?? '';
}
