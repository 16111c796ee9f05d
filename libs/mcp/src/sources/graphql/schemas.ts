import * as gql from 'graphql';
import { isObject, type JsonObject } from '../../core/protocol/json.js';
import { orUndefined } from '../../core/protocol/rules.js';
import { admittingSelections, fieldPathsOf } from '../../core/schema/json-schema/selection.js';
import { memoize } from '../../core/schema/memoize.js';
import {
  descriptionOrComment,
  type InputValue,
  type Selection,
  type ToolOperation,
  Unsupported,
} from './operations.js';

const BUILT_IN = new Map([
  ['String', 'string'],
  ['ID', 'string'],
  ['Int', 'integer'],
  ['Float', 'number'],
  ['Boolean', 'boolean'],
]);

/** A scalar's name is only a hint, so its schema is the first whose sample the scalar accepts. */
const CUSTOM: [name: RegExp, schema: JsonObject, sample: unknown][] = [
  [/^(ISO)?DateTime(ISO)?$/i, { type: 'string', format: 'date-time' }, '2020-01-02T03:04:05.000Z'],
  [/^LocalDate$/, { type: 'string', format: 'date' }, '2020-01-02'],
  [/^[UG]UID$/i, { type: 'string', format: 'uuid' }, '7b0a8a52-3c1e-4d0e-9d55-0c6f3f1f8a11'],
  [/^Email(Address)?$/, { type: 'string', format: 'email' }, 'a@example.com'],
  [/^UR[LI]$/i, { type: 'string', format: 'uri' }, 'https://example.com/'],
  [/^JSONObject$/i, { type: 'object' }, {}],
  [/^(BigInt|Long)$/, { type: ['integer', 'string'] }, '1'],
  [/^(Timestamp|SafeInt|(Positive|NonNegative|Unsigned)Int)$/, { type: 'integer' }, 1],
];

/** A longer list, such as that of all currencies, tells a model nothing about a result. */
const MAX_OUTPUT_ENUM = 30;

const ERRORS = {
  type: 'array',
  description: 'Why parts of the data are null.',
  items: { type: 'object', properties: { message: { type: 'string' }, path: { type: 'array' } } },
};

/** The schema of an operation's variables. */
export function inputSchemaOf(operation: ToolOperation): JsonObject {
  const $defs: JsonObject = {};
  const objectSchema = (type: gql.GraphQLInputObjectType): JsonObject => {
    const members = Object.values(type.getFields()).map((field): Member => {
      const schema = typeSchema(field.type, reference, type.isOneOf);
      return [field.name, { ...schema, ...annotationsOf(field) }, gql.isRequiredInputField(field)];
    });
    return {
      ...objectOf(members),
      ...described(type.description),
      additionalProperties: false,
      ...(type.isOneOf && { minProperties: 1, maxProperties: 1 }),
    };
  };
  const reference = (type: gql.GraphQLType): JsonObject => {
    // Some hosts can't follow a reference, so only a type that holds itself gets one.
    if (!gql.isInputObjectType(type) || !heldTypes(type).has(type)) return inline(type);
    if (!Object.hasOwn($defs, type.name)) {
      // The name is taken first, since the type may refer to itself.
      $defs[type.name] = {};
      $defs[type.name] = objectSchema(type);
    }
    return { $ref: `#/$defs/${type.name}` };
  };
  const inline = (type: gql.GraphQLType): JsonObject =>
    gql.isInputObjectType(type) ? objectSchema(type) : gql.isLeafType(type) ? leafInput(type) : {};

  const members = (operation.definition.variableDefinitions ?? []).map((node): Member => {
    const { value: name } = node.variable.name;
    const type = gql.assertInputType(gql.typeFromAST(operation.schema, node.type));
    const used = operation.uses.get(name) ?? [];
    const refusesNull = used.some((each) => gql.isNonNullType(each.type));
    const schema = {
      ...typeSchema(type, inline, refusesNull),
      ...(used[0] && annotationsOf(used[0])),
      ...described(descriptionOrComment(node)),
      ...defaultKeyword(node.defaultValue),
    };
    return [name, schema, gql.isNonNullType(type) && !node.defaultValue];
  });
  if (operation.choice) {
    const items = { type: 'string', enum: [...operation.choice.keys()] };
    const description = 'The fields to return. Default: all.';
    members.push(['fields', { type: 'array', description, items }, false]);
  }
  return { ...objectOf(members), ...(Object.keys($defs).length > 0 && { $defs }) };
}

/** The schema of `{ data, errors }`. With a `choice`, a call may leave any field out. */
export function outputSchemaOf({ selection, choice }: ToolOperation): JsonObject {
  const data = dataSchema(selection);
  return objectOf([
    ['data', choice ? admittingSelections(data) : data, true],
    ['errors', ERRORS, false],
  ]);
}

/** What a model can choose from the result of an operation with one field, if anything. */
export function fieldChoiceOf(operation: ToolOperation): ToolOperation['choice'] {
  const [[key, result] = []] = Object.entries(Object(dataSchema(operation.selection).properties));
  if (!key || !isObject(result) || operation.uses.has('fields')) return undefined;
  const paths = [...fieldPathsOf(result)].filter(([, path]) => path.at(-1) !== '__typename');
  if (paths.length === 0) return undefined;
  return new Map(paths.map(([name, path]) => [name, [key, ...path]]));
}

/** The members of a union share one object, since GraphQL gives a name one shape in all of them. */
function dataSchema(selection: Selection): JsonObject {
  const members = [...selection].map(([key, { field, isSure, below }]): Member => {
    const named = (type: gql.GraphQLType): JsonObject =>
      gql.isLeafType(type) ? leafOutput(type) : dataSchema(below);
    const description = field.name === '__typename' ? undefined : field.description;
    return [key, { ...typeSchema(field.type, named), ...described(description) }, isSure];
  });
  return objectOf(members);
}

/** Puts a type's lists and nulls around the schema that `named` gives for what is inside them. */
function typeSchema(
  type: gql.GraphQLType,
  named: (type: gql.GraphQLType) => JsonObject,
  refusesNull = false,
): JsonObject {
  const inner = gql.getNullableType(type);
  const schema = gql.isListType(inner)
    ? { type: 'array', items: typeSchema(inner.ofType, named) }
    : named(inner);
  if (refusesNull || gql.isNonNullType(type)) return schema;
  if ('$ref' in schema) return { anyOf: [schema, { type: 'null' }] };
  if (!schema.type) return schema;
  const values = 'enum' in schema && Array.isArray(schema.enum) && { enum: [...schema.enum, null] };
  return { ...schema, type: [schema.type, 'null'].flat(), ...values };
}

/** The input types that a type holds at any depth. A generated schema has thousands of them. */
const heldTypes = memoize((type: gql.GraphQLInputObjectType) => {
  const heldBy = (holder: gql.GraphQLInputObjectType): gql.GraphQLInputObjectType[] =>
    Object.values(holder.getFields())
      .map((field) => gql.getNamedType(field.type))
      .filter(gql.isInputObjectType);
  const held = new Set(heldBy(type));
  for (const each of held) for (const inner of heldBy(each)) held.add(inner);
  return held;
});

function leafInput(type: gql.GraphQLLeafType): JsonObject {
  if (gql.isEnumType(type)) {
    const values = type.getValues();
    const meanings = values.flatMap((each) =>
      each.description ? `${each.name}: ${each.description}` : [],
    );
    const words = [type.description, ...meanings].filter(Boolean).join('\n');
    return { type: 'string', enum: values.map(({ name }) => name), ...described(words) };
  }
  if (type.name === 'ID') return { type: ['string', 'integer'] };
  if (BUILT_IN.has(type.name)) return { type: BUILT_IN.get(type.name) };
  if (type.name === 'Upload') throw new Unsupported("an upload can't be an operation's argument.");
  const accepts = (sample: unknown): boolean =>
    orUndefined(() => type.parseValue(sample)) !== undefined;
  const known = CUSTOM.find(([name, , sample]) => name.test(type.name) && accepts(sample));
  return { ...known?.[1], description: type.description ?? `A ${type.name}.` };
}

/** A custom scalar may serialize to anything, and a wrong guess would lose a result. */
function leafOutput(type: gql.GraphQLLeafType): JsonObject {
  if (!gql.isEnumType(type)) {
    return BUILT_IN.has(type.name) ? { type: BUILT_IN.get(type.name) } : { title: type.name };
  }
  const names = type.getValues().map(({ name }) => name);
  return { type: 'string', ...(names.length <= MAX_OUTPUT_ENUM && { enum: names }) };
}

function annotationsOf(value: InputValue): JsonObject {
  const { description, deprecationReason, astNode, defaultValue, type } = value;
  // An object can be a custom scalar's default, and has no literal. The default still applies.
  const literal = astNode?.defaultValue ?? orUndefined(() => gql.astFromValue(defaultValue, type));
  return {
    ...described(description),
    ...defaultKeyword(literal),
    ...(typeof deprecationReason === 'string' && { deprecated: true }),
  };
}

type Member = [name: string, schema: JsonObject, isRequired: boolean];

function objectOf(members: readonly Member[]): JsonObject {
  const properties = Object.fromEntries(members.map(([name, schema]) => [name, schema]));
  const required = members.flatMap(([name, , isRequired]) => (isRequired ? name : []));
  return { type: 'object', properties, ...(required.length > 0 && { required }) };
}

function described(description: string | null | undefined): JsonObject {
  return description ? { description } : {};
}

function defaultKeyword(literal: gql.ValueNode | null | undefined): JsonObject {
  return literal ? { default: structuredClone(gql.valueFromASTUntyped(literal)) } : {};
}
