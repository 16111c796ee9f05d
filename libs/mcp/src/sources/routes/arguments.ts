import { isObject, type JsonObject } from '../../core/protocol/json.js';
import { compileInput } from '../../core/schema/compile/compile.js';
import { type Gaps, noGaps } from '../../core/schema/dto/lenient.js';
import { resultPruner } from '../../core/schema/json-schema/convert.js';
import type { McpSchema } from '../../core/schema/schema.js';
import type { Handler } from '../providers/nest-binding.js';
import {
  type Argument,
  ArgumentCollector,
  type ArgumentPlace,
  UNKNOWN,
} from './argument-collector.js';
import type { Route } from './route.js';

export interface Arguments {
  readonly list: readonly Argument[];
  /** Where arguments of any other name go, if the route does not say which it takes. */
  readonly others: 'query' | 'body' | undefined;
  readonly input: McpSchema;
  readonly gaps: Gaps;
  /** Copies the arguments, keeping only what `input` declares, at every depth. */
  declared(args: JsonObject): JsonObject;
}

/** The route's path parameters, query and body as one flat object. `given` is the `input` option. */
export function argumentsOf(handler: Handler, route: Route, given?: McpSchema): Arguments {
  const collector = new ArgumentCollector(handler);
  for (const name of route.paramNames) collector.add({ ...UNKNOWN, name, place: 'param' });
  for (const place of ['param', 'query', 'body'] as const) collector.read(place);
  const found = [...collector.found.values()]
    .filter(({ name, place }) => place !== 'param' || route.paramNames.includes(name))
    .map((each) => (each.place === 'param' ? { ...each, isRequired: true } : each));
  const derived = given ? undefined : collector.publish(found);
  const input = given ?? derived?.input ?? {};
  const { json } = compileInput(input);
  const prune = resultPruner(json);
  return {
    list: derived?.list ?? narrowed(found, json, collector.rest),
    others: derived?.others,
    input,
    gaps: derived ? collector.gaps : noGaps(),
    declared: (args) => Object(prune(args)),
  };
}

/** Only what the `input` option declares goes into the request. */
function narrowed(found: readonly Argument[], input: JsonObject, rest?: ArgumentPlace): Argument[] {
  const declared = isObject(input.properties) ? input.properties : {};
  const absent = found.find(({ name, place }) => place === 'param' && !(name in declared));
  if (absent) throw new Error(`its "input" lacks "${absent.name}", which is in the route's path.`);
  return Object.entries(declared).flatMap(([name, given]) => {
    const schema = isObject(given) ? given : {};
    const known = found.filter((each) => each.name === name);
    // Where `input` declares a string, the caller writes the JSON itself.
    const isText = schema.type === 'string';
    if (known.length > 0) {
      return known.map((each) => ({ ...each, schema, isJsonText: each.isJsonText && !isText }));
    }
    if (!rest) throw new Error(`its "input" has "${name}", which the route does not take.`);
    return { ...UNKNOWN, name, place: rest, schema };
  });
}
