import { writeFile } from 'node:fs/promises';
import { parseArgs } from 'node:util';
import { messageOf } from '../../core/protocol/rules.js';
import { compareContracts, type McpContractChange } from '../contract/compare/compare-contracts.js';
import type { Warning } from '../contract/document/warnings.js';
import { readContract } from './contract-file.js';
import type { ServerLoader } from './load-server.js';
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
const OPTIONS = { export: TEXT, id: TEXT, format: TEXT, out: TEXT, url: TEXT, name: TEXT };
const FORMATS = ['json', 'markdown', 'server.json'];

type Flags = Partial<Record<keyof typeof OPTIONS, string>> & { strict?: boolean };

export interface Outcome {
  /** For stdout. */
  readonly output?: string;
  /** Lines for stderr. */
  readonly notes?: readonly string[];
  /** 1 is for a change of the contract alone, so that a script can tell it from a failure. */
  readonly status: 0 | 1 | 2;
}

/** Never rejects. */
export async function runCommand(args: string[], load: ServerLoader): Promise<Outcome> {
  try {
    const options = {
      ...OPTIONS,
      strict: { type: 'boolean' },
      help: { type: 'boolean', short: 'h' },
    } as const;
    const { values, positionals } = parseArgs({ args, options, allowPositionals: true });
    if (values.help) return { output: USAGE, status: 0 };
    const [command, module, file, ...extra] = positionals;
    if (command === undefined) return { notes: [USAGE], status: 2 };
    if (command === 'describe' && module && !file) return await describe(module, values, load);
    if (command === 'check' && module && file && extra.length === 0) {
      return await check(module, file, values, load);
    }
    throw new Error('Use "describe <module file>" or "check <module file> <contract file>".');
  } catch (error) {
    return { notes: [`nest-mcp-server: ${reasonOf(error)}`], status: 2 };
  }
}

async function describe(module: string, flags: Flags, load: ServerLoader): Promise<Outcome> {
  const { format = 'json', out } = flags;
  if (!FORMATS.includes(format)) throw new Error(`--format must be one of: ${FORMATS.join(', ')}.`);
  refuse(flags, ['strict'], 'check');
  if (format !== 'server.json') refuse(flags, ['url', 'name'], '--format server.json');
  const { contract, warnings, resource } = await load(module, flags);
  const registry =
    format === 'server.json'
      ? serverJsonOf(contract, { name: flags.name, url: flags.url ?? resource })
      : undefined;
  const output =
    format === 'markdown'
      ? markdownOf(contract)
      : `${JSON.stringify(registry?.document ?? contract, null, 2)}\n`;
  const notes = [...warnings.map(({ text }) => text), ...(registry?.warnings ?? [])].map(asWarning);
  if (out === undefined) return { output, notes, status: 0 };
  await writeFile(out, output).catch((cause: unknown) => {
    throw new Error(`${out}: it can't be written. ${messageOf(cause)}`, { cause });
  });
  return { notes, status: 0 };
}

async function check(
  module: string,
  file: string,
  flags: Flags,
  load: ServerLoader,
): Promise<Outcome> {
  refuse(flags, ['format', 'out', 'url', 'name'], 'describe');
  const saved = await readContract(file);
  const { contract, warnings } = await load(module, flags);
  const changes = compareContracts(saved, contract);
  const broken = changes.filter(({ breaking }) => breaking);
  const lines = [...broken, ...changes.filter(({ breaking }) => !breaking)].map(lineOf);
  const verdict =
    changes.length === 0
      ? `The server keeps the contract in ${file}.`
      : `\n${broken.length} breaking, ${changes.length - broken.length} compatible. ` +
        `To accept the changes, write ${file} again with "describe --out".`;
  return {
    output: `${[...lines, verdict].join('\n')}\n`,
    notes: folded(warnings).map(asWarning),
    status: (flags.strict ? changes : broken).length > 0 ? 1 : 0,
  };
}

/** Gives the first warning of each kind, with the number of the others. */
function folded(warnings: readonly Warning[]): string[] {
  return [...new Set(warnings.map(({ kind }) => kind))].map((kind) => {
    const [first = '', ...others] = warnings.flatMap((each) =>
      each.kind === kind ? each.text : [],
    );
    return others.length > 0
      ? `${first} (${others.length} more like it, which "describe" lists)`
      : first;
  });
}

function refuse(flags: Flags, names: readonly (keyof Flags)[], owner: string): void {
  const stray = names.find((name) => flags[name] !== undefined);
  if (stray) throw new Error(`--${stray} is for "${owner}".`);
}

function lineOf({ breaking, entry, message }: McpContractChange): string {
  return `${breaking ? 'breaking  ' : 'compatible'}  ${entry}: ${message}`;
}

function asWarning(text: string): string {
  return `warning     ${text}`;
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
