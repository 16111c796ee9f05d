import type { JsonObject } from '../../protocol/json.js';
import { withoutScopes } from '../json-schema/references.js';
import { readingHints } from '../json-schema/rewrites.js';
import { partsOf } from '../json-schema/subschemas.js';
import { arrayOrEmpty } from '../json-types.js';
import type { StandardSchema } from '../schema.js';
import { defOf, looseZodInput, standardReader, standardValidator } from '../standard-schema.js';

/** Zod copies its JSON Schema at the end, so a part is found again by this keyword. */
const MARK = 'x-rewriter';

const INSIDE_REWRITER = { isRewritten: true, takesEmptyText: () => true };

/**
 * The JSON Schema of an input, in which the parts that Zod rewrites before it checks them are
 * marked. It is `json` itself for a schema with no such part, and for that of another library.
 */
export function withZodRewrites(schema: StandardSchema, json: JsonObject): JsonObject {
  const rewriters: StandardSchema[] = [];
  const marked = looseZodInput(schema, ({ zodSchema, jsonSchema }) => {
    if (rewrites(zodSchema)) jsonSchema[MARK] = rewriters.push(zodSchema) - 1;
  });
  if (rewriters.length === 0 || !marked) return json;
  const root = withoutScopes(marked);
  // Inner parts come first, so that the rewriter around them has the last word.
  for (const { schema: part } of partsOf(root).reverse()) {
    const rewriter = rewriters[Number(part[MARK])];
    if (!rewriter) continue;
    for (const inner of partsOf(part)) readingHints.set(inner.schema, INSIDE_REWRITER);
    readingHints.set(part, {
      isRewritten: true,
      takesEmptyText: () => mayPass(rewriter, '') || undefined,
      read: standardReader(rewriter),
    });
  }
  return root;
}

/** Whether a part is a `preprocess`, or has `.catch()` or a change such as `.trim()`. */
function rewrites(part: unknown): boolean {
  const def = defOf(part);
  return (
    def.type === 'catch' ||
    (def.type === 'pipe' && defOf(def.in).type === 'transform') ||
    arrayOrEmpty(def.checks).some((check) => defOf(check).check === 'overwrite')
  );
}

function mayPass(schema: StandardSchema, value: unknown): boolean {
  const verdict = standardValidator(schema)(value);
  if (!(verdict instanceof Promise)) return verdict.ok;
  // The answer comes too late, so the value is kept, and the check of the call judges it.
  verdict.catch(() => {});
  return true;
}
