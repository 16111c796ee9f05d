import type { Log } from '../../core/call/log.js';
import { messageOf } from '../../core/protocol/rules.js';

const HEADINGS = {
  leftOut:
    '@McpTools() left out these methods. Name a method in "except" to leave it out with no warning',
  operations: 'graphqlTools() left out these operations',
  withheld:
    '@McpTools() left out these methods, which are hidden from Swagger or seem to handle credentials. ' +
    'Name one in "only" or give it @McpTool() to expose it, or name it in "except"',
  open: "These arguments of routes' tools are published with no type, and the routes' own pipes check them",
};

type Topic = keyof typeof HEADINGS;

/** Gathers what a boot finds wrong, so that a developer learns all of it from one start. */
export class BootReport {
  readonly #mistakes: Error[] = [];
  readonly #warnings = new Map<Topic, Set<string>>();

  /** Notes a mistake, which fails the boot once the rest has been looked at. */
  fail(declaredAt: string, cause: unknown): void {
    this.#mistakes.push(new Error(`${declaredAt}: ${messageOf(cause)}`, { cause }));
  }

  /** Runs a step, and notes what it throws as a mistake at `declaredAt`. */
  attempt<T>(declaredAt: string, step: () => T): T | undefined {
    try {
      return step();
    } catch (error) {
      this.fail(declaredAt, error);
      return undefined;
    }
  }

  warn(topic: Topic, lines: Iterable<string>): void {
    for (const line of lines) {
      this.#warnings.set(topic, (this.#warnings.get(topic) ?? new Set<string>()).add(line));
    }
  }

  /** Throws one error with all mistakes, or else logs one warning for each topic. */
  finish(log: Pick<Log, 'warn'>): void {
    const [first, ...others] = this.#mistakes;
    if (first && others.length === 0) throw first;
    if (first) {
      const heading = `McpModule found ${this.#mistakes.length} mistakes`;
      throw new AggregateError(this.#mistakes, listed(heading, this.#mistakes.map(messageOf)));
    }
    for (const [topic, lines] of this.#warnings) log.warn(listed(HEADINGS[topic], [...lines]));
  }
}

function listed(heading: string, lines: readonly string[]): string {
  return [`${heading}:`, ...lines.map((line) => `- ${line}`)].join('\n');
}
