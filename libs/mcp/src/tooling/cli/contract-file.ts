import { readFile, stat } from 'node:fs/promises';
import { decodeText } from '../../core/protocol/bytes.js';
import { messageOf, withErrorPrefix } from '../../core/protocol/rules.js';
import { assertContract, type McpContract } from '../contract/document/contract.js';

export async function readContract(path: string): Promise<McpContract> {
  await checkIsFile(path, 'Write it with "nest-mcp-server describe --out".');
  const text = decodeText(await readFile(path));
  return withErrorPrefix(path, () => {
    if (text === undefined || text.includes('\0')) {
      throw new Error(
        `it is not UTF-8. Write it with "describe --out": PowerShell's ">" saves UTF-16.`,
      );
    }
    const value = parse(text);
    assertContract(value);
    return value;
  });
}

export async function checkIsFile(path: string, remedy: string): Promise<void> {
  const found = await stat(path).catch(() => undefined);
  if (!found) throw new Error(`${path}: there is no such file. ${remedy}`);
  if (found.isDirectory()) throw new Error(`${path}: it is a folder, not a file.`);
}

function parse(text: string): unknown {
  if (text.trim() === '') throw new Error('it is empty.');
  try {
    return JSON.parse(text);
  } catch (cause) {
    // The parser's message may quote several lines of the file.
    throw new Error(`it is not JSON. ${messageOf(cause).replaceAll(/\s+/g, ' ')}`, { cause });
  }
}
