// Describes a DTO that something else validates, so what is unknown of it may stay open.
import type { JsonObject } from '../../protocol/json.js';
import { messageOf } from '../../protocol/rules.js';
import type { DtoClass } from '../schema.js';
import { enforce } from '../json-schema/enforced.js';
import { memoize } from '../memoize.js';
import { type Field, inputFields } from './fields.js';
import { filterKeywords, isAnnotation } from './keywords.js';
import { ownKeysOf, type PipedDto, pipedDto, type PipeOptions } from './piped.js';
import type { Property } from './properties.js';
import { type Leniency, publishDto } from './publish.js';
import { UNDOCUMENTED } from './swagger.js';
import { type ValueType, valueTypeOf } from './value-type.js';

/** A sentence for each value of unknown type, which names the decorator to add. */
export type Gaps = Set<string>;

const NO_EVIDENCE = { validators: [], written: {}, documented: UNDOCUMENTED };
const ANY_VALUE: ValueType = { kind: 'json', types: [], ...NO_EVIDENCE };

/**
 * The JSON Schema of an input DTO, with all that is known of it. The rest goes into `gaps`. `pipes`
 * has the options of each `ValidationPipe` that checks the DTO.
 */
export function describeDto(type: DtoClass, gaps: Gaps, pipes: readonly PipeOptions[]): JsonObject {
  return publishDto(type, 'input', leniencyOf(gaps, pipes));
}

function leniencyOf(gaps: Gaps, pipes: readonly PipeOptions[]): Leniency {
  const viewOf = memoize((type: DtoClass) => pipedDto(type, pipes));
  const unchecked = pipes.length > 0 && leniencyOf(gaps, []);
  const leniency: Leniency = {
    fieldsOf: (type) => lenientFields(type, viewOf(type), gaps),
    describeOpaque(type, cause) {
      // A class such as a decimal or an id has a JSON form of its own, which may be no object.
      const hasOwnJson = 'toJSON' in type.prototype;
      if (!hasOwnJson && viewOf(type).strips) return { type: 'object', properties: {} };
      gaps.add(cause.message);
      if (hasOwnJson) return {};
      const properties = Object.fromEntries(ownKeysOf(type).map((key) => [key, {}]));
      return { type: 'object', properties, additionalProperties: true };
    },
    // Without `@ValidateNested()`, a pipe neither checks nor strips what is inside a property.
    inside: ({ property }) => (!property.nested && unchecked) || leniency,
    mark: (schema, type, field) => enforce(schema, viewOf(type).enforcedOf(field)),
  };
  return leniency;
}

function lenientFields(type: DtoClass, piped: PipedDto, gaps: Gaps): readonly Field[] {
  if (piped.properties.length === 0) return [];
  const open = new Set<string>();
  const valueOf = (property: Property, isTransformed: boolean): ValueType => {
    try {
      return valueTypeOf(isTransformed ? asParsed(property) : property, isTransformed);
    } catch (error) {
      gaps.add(messageOf(error));
      open.add(property.key);
      return openValue(property);
    }
  };
  return inputFields(type, valueOf, piped.properties).map((field) => {
    const { key, validators } = field.property;
    const isOptional = piped.mayLack(key) || (open.has(key) && validators.length === 0);
    return isOptional ? { ...field, isOptional } : field;
  });
}

/** Swagger says "string" of JSON in a string. The nested class describes what is inside it. */
function asParsed(property: Property): Property {
  const { nested, documented } = property;
  const isText = documented.type === String || documented.type === 'string';
  if (!nested || !isText) return property;
  const keywords = filterKeywords(documented.keywords, (keyword) => keyword === 'description');
  return { ...property, documented: { ...documented, type: undefined, keywords } };
}

/** Keeps the description, and whether the value is a list or an object. */
function openValue({ design, validators, nested, documented, written }: Property): ValueType {
  const keywords = filterKeywords({ ...documented.keywords, ...written }, isAnnotation);
  const described = { ...NO_EVIDENCE, documented: { keywords } };
  const own = validators.filter(({ each }) => !each).flatMap(({ builtIn }) => builtIn?.type ?? []);
  const seemsList = design === Array || documented.type === 'array' || nested?.each === true;
  if (own.includes('array') || (seemsList && own.length === 0)) {
    return { kind: 'array', types: ['array'], item: ANY_VALUE, ...described };
  }
  return { kind: 'json', types: nested && !seemsList ? ['object'] : [], ...described };
}
