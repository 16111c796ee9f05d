const MAX_NUMBER_LENGTH = 64;

/** How many more items and members may be parsed. */
export interface ParseBudget {
  values: number;
}

/**
 * Parses JSON text. Gives `undefined` if the text is not JSON, nests deeper than `maxDepth`, uses
 * up the budget, or holds a number that would lose precision as a double.
 */
export function parseLossless(text: string, maxDepth: number, budget: ParseBudget): unknown {
  if (!isSafeToParse(text, maxDepth, budget)) return undefined;
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}

function isSafeToParse(text: string, maxDepth: number, budget: ParseBudget): boolean {
  let depth = 0;
  let inString = false;
  for (const [token] of text.matchAll(/\\.|["[\]{},]|\d[\d.eE+-]*/g)) {
    if (token === '"') inString = !inString;
    else if (inString) continue;
    else if (token === ']' || token === '}') depth--;
    else if (token === ',' || token === '[' || token === '{') {
      if (token !== ',') depth++;
      if (depth > maxDepth || --budget.values < 0) return false;
    } else if (!isExact(token)) return false;
  }
  return true;
}

function isExact(literal: string): boolean {
  const value = Number(literal);
  if (literal.length > MAX_NUMBER_LENGTH || !(value <= Number.MAX_SAFE_INTEGER)) return false;
  if (String(value) === literal) return true;
  return significantDigits(literal) === significantDigits(String(value));
}

function significantDigits(literal: string): string {
  return literal.replace(/e.*|\./gi, '').replace(/^0+|0+$/g, '');
}
