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
  /** The methods for which the compiler emitted no types, as esbuild and tsx don't. */
  readonly untyped = new Set<string>();
  /** Those of them that boot with less than their types would have said. */
  readonly lessTyped = new Set<string>();
  readonly #mistakes: { declaredAt: string; cause: unknown }[] = [];
  readonly #warnings = new Map<Topic, Set<string>>();

  /** Notes a mistake, which fails the boot once the rest has been looked at. */
  fail(declaredAt: string, cause: unknown): void {
    this.#mistakes.push({ declaredAt, cause });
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
    if (this.#mistakes.length > 0) throw this.#failure();
    for (const [topic, lines] of this.#warnings) log.warn(listed(HEADINGS[topic], [...lines]));
    if (this.lessTyped.size > 0) log.warn(untypedAdvice([...this.lessTyped]));
  }

  #failure(): Error {
    const mistakes = this.#mistakes;
    const lines = mistakes.map(({ declaredAt, cause }) => `${declaredAt}: ${messageOf(cause)}`);
    const heading = `McpModule found ${lines.length} mistakes`;
    const parts = lines.length > 1 ? [listed(heading, lines)] : lines;
    const places = new Set(mistakes.map(({ declaredAt }) => declaredAt));
    const untyped = [...this.untyped].filter((declaredAt) => places.has(declaredAt));
    if (untyped.length > 0) parts.push(untypedAdvice(untyped));
    const causes = mistakes.map(({ cause }) => cause);
    return new AggregateError(causes, parts.join('\n'));
  }
}

function listed(heading: string, lines: readonly string[]): string {
  return [`${heading}:`, ...lines.map((line) => `- ${line}`)].join('\n');
}

function untypedAdvice(methods: readonly string[]): string {
  return (
    'Built without decorator metadata, so the types of their parameters are unknown: ' +
    `${methods.join(', ')}. Compile with tsc or SWC and ` +
    '"emitDecoratorMetadata", and bundle their output, since esbuild and tsx do not emit it.'
  );
}
