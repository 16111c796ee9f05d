import {
  assertCompositeType,
  assertInputType,
  astFromValue,
  getNamedType,
  getNullableType,
  type GraphQLArgument,
  type GraphQLCompositeType,
  type GraphQLInputField,
  type GraphQLInputObjectType,
  type GraphQLInputType,
  type GraphQLLeafType,
  type GraphQLOutputType,
  type GraphQLType,
  isEnumType,
  isInputObjectType,
  isLeafType,
  isListType,
  isNonNullType,
  isRequiredInputField,
  isUnionType,
  Kind,
  type SelectionSetNode,
  typeFromAST,
  TypeInfo,
  type ValueNode,
  valueFromASTUntyped,
  visit,
  visitWithTypeInfo,
} from 'graphql';
import { isObject, type JsonObject } from '../../core/protocol/json.js';
import {
  admittingSelections,
  type FieldPath,
  fieldPathsOf,
} from '../../core/schema/json-schema/selection.js';
import { memoize } from '../../core/schema/memoize.js';
import { type ToolOperation, Unsupported, descriptionOrComment } from './operations.js';

/** The names that a model may give as `fields`, each with its path from the operation's root. */
export type FieldChoice = ReadonlyMap<string, FieldPath>;

type InputValue = GraphQLArgument | GraphQLInputField;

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
export function inputSchemaOf(operation: ToolOperation, choice?: FieldChoice): JsonObject {
  const $defs: JsonObject = {};
  const objectSchema = (type: GraphQLInputObjectType): JsonObject => {
    const fields = Object.values(type.getFields());
    const schemaOf = (field: GraphQLInputField): JsonObject => ({
      ...typeSchema(field.type, reference, type.isOneOf),
      ...annotationsOf(field),
    });
    return {
      ...objectOf(
        fields.map((field) => [field.name, schemaOf(field), isRequiredInputField(field)]),
      ),
      ...described(type.description),
      additionalProperties: false,
      ...(type.isOneOf && { minProperties: 1, maxProperties: 1 }),
    };
  };
  const reference = (type: GraphQLType): JsonObject => {
    // Some hosts can't follow a reference, so only a type that holds itself gets one.
    if (!isInputObjectType(type) || !heldTypes(type).has(type)) return inline(type);
    if (!Object.hasOwn($defs, type.name)) {
      // The name is taken first, since the type may refer to itself.
      $defs[type.name] = {};
      $defs[type.name] = objectSchema(type);
    }
    return { $ref: `#/$defs/${type.name}` };
  };
  const inline = (type: GraphQLType): JsonObject =>
    isInputObjectType(type) ? objectSchema(type) : isLeafType(type) ? leafInput(type) : {};

  const uses = variableUses(operation);
  const members = (operation.definition.variableDefinitions ?? []).map((node): Member => {
    const { value: name } = node.variable.name;
    const type: GraphQLInputType = assertInputType(typeFromAST(operation.schema, node.type));
    const used = uses.get(name) ?? [];
    const refusesNull = used.some((each) => isNonNullType(each.type));
    const schema = {
      ...typeSchema(type, inline, refusesNull),
      ...(used[0] && annotationsOf(used[0])),
      ...described(descriptionOrComment(node)),
      ...defaultKeyword(node.defaultValue),
    };
    return [name, schema, isNonNullType(type) && !node.defaultValue];
  });
  if (choice) {
    const items = { type: 'string', enum: [...choice.keys()] };
    const description = 'The fields to return. Default: all.';
    members.push(['fields', { type: 'array', description, items }, false]);
  }
  return { ...objectOf(members), ...(Object.keys($defs).length > 0 && { $defs }) };
}

/** The schema of `{ data, errors }`. With a `choice`, a call may leave any field out. */
export function outputSchemaOf(operation: ToolOperation, choice?: FieldChoice): JsonObject {
  const data = dataSchema(operation);
  return objectOf([
    ['data', choice ? admittingSelections(data) : data, true],
    ['errors', ERRORS, false],
  ]);
}

/** What a model can choose from the result of an operation with one field, if anything. */
export function fieldChoiceOf(operation: ToolOperation): FieldChoice | undefined {
  const [[key, result] = []] = Object.entries(Object(dataSchema(operation).properties));
  if (!key || !isObject(result) || variableUses(operation).has('fields')) return undefined;
  const paths = [...fieldPathsOf(result)].filter(([, path]) => path.at(-1) !== '__typename');
  if (paths.length === 0) return undefined;
  return new Map(paths.map(([name, path]) => [name, [key, ...path]]));
}

/** A selection set. `isSure` says that its fields are in every value of their object. */
interface Selected {
  readonly parent: GraphQLCompositeType;
  readonly set: SelectionSetNode;
  readonly isSure: boolean;
}

/** The members of a union share one object, since GraphQL gives a name one shape in all of them. */
function dataSchema({ schema, definition }: ToolOperation): JsonObject {
  const selectedSchema = (all: Selected[]): JsonObject => {
    type Found = { type?: GraphQLOutputType; words?: string | null; below: Selected[] };
    const fields = new Map<string, Found>();
    const sure = new Set<string>();
    for (const { parent, set, isSure: isSetSure } of all) {
      for (const node of set.selections) {
        const isSure = isSetSure && !node.directives?.length;
        if (node.kind === Kind.INLINE_FRAGMENT) {
          const on = node.typeCondition ? typeFromAST(schema, node.typeCondition) : parent;
          const inner = { set: node.selectionSet, isSure: isSure && on === parent };
          all.push({ parent: assertCompositeType(on), ...inner });
        } else if (node.kind === Kind.FIELD) {
          const key = (node.alias ?? node.name).value;
          const field = isUnionType(parent) ? undefined : parent.getFields()[node.name.value];
          const found = fields.get(key) ?? {
            type: field?.type,
            words: field?.description,
            below: [],
          };
          fields.set(key, found);
          if (isSure) sure.add(key);
          if (!field || !node.selectionSet) continue;
          const held = assertCompositeType(getNamedType(field.type));
          found.below.push({ parent: held, set: node.selectionSet, isSure });
        }
      }
    }
    return objectOf(
      [...fields].map(([key, { type, words, below }]) => {
        const named = (each: GraphQLType): JsonObject =>
          isLeafType(each) ? leafOutput(each) : selectedSchema(below);
        const own = type ? typeSchema(type, named) : key === '__typename' && { type: 'string' };
        return [key, { ...own, ...described(words) }, sure.has(key)];
      }),
    );
  };
  const parent = assertCompositeType(schema.getRootType(definition.operation));
  return selectedSchema([{ parent, set: definition.selectionSet, isSure: true }]);
}

/** Puts a type's lists and nulls around the schema that `named` gives for what is inside them. */
function typeSchema(
  type: GraphQLType,
  named: (type: GraphQLType) => JsonObject,
  refusesNull = false,
): JsonObject {
  const inner = getNullableType(type);
  const schema = isListType(inner)
    ? { type: 'array', items: typeSchema(inner.ofType, named) }
    : named(inner);
  if (refusesNull || isNonNullType(type)) return schema;
  if ('$ref' in schema) return { anyOf: [schema, { type: 'null' }] };
  if (!schema.type) return schema;
  const values = 'enum' in schema && Array.isArray(schema.enum) && { enum: [...schema.enum, null] };
  return { ...schema, type: [schema.type, 'null'].flat(), ...values };
}

/** The input types that a type holds at any depth. A generated schema has thousands of them. */
const heldTypes = memoize((type: GraphQLInputObjectType) => {
  const heldBy = (holder: GraphQLInputObjectType): GraphQLInputObjectType[] =>
    Object.values(holder.getFields())
      .map((field) => getNamedType(field.type))
      .filter(isInputObjectType);
  const held = new Set(heldBy(type));
  for (const each of held) for (const inner of heldBy(each)) held.add(inner);
  return held;
});

function leafInput(type: GraphQLLeafType): JsonObject {
  if (isEnumType(type)) {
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
  const accepts = (sample: unknown): boolean => {
    try {
      return type.parseValue(sample) !== undefined;
    } catch {
      return false;
    }
  };
  const known = CUSTOM.find(([name, , sample]) => name.test(type.name) && accepts(sample));
  return { ...known?.[1], description: type.description ?? `A ${type.name}.` };
}

/** A custom scalar may serialize to anything, and a wrong guess would lose a result. */
function leafOutput(type: GraphQLLeafType): JsonObject {
  if (!isEnumType(type)) {
    return BUILT_IN.has(type.name) ? { type: BUILT_IN.get(type.name) } : { title: type.name };
  }
  const names = type.getValues().map(({ name }) => name);
  return { type: 'string', ...(names.length <= MAX_OUTPUT_ENUM && { enum: names }) };
}

/** The arguments and input fields that each variable is given to. */
function variableUses({ schema, definition }: ToolOperation): Map<string, InputValue[]> {
  const uses = new Map<string, InputValue[]>();
  const types = new TypeInfo(schema);
  const note = (value: ValueNode, target: InputValue | null | undefined): void => {
    if (value.kind !== Kind.VARIABLE || !target) return;
    uses.set(value.name.value, [...(uses.get(value.name.value) ?? []), target]);
  };
  const visitor = visitWithTypeInfo(types, {
    Argument: ({ value }) => note(value, types.getArgument()),
    ObjectField: ({ name, value }) => {
      const parent = getNamedType(types.getParentInputType() ?? undefined);
      if (isInputObjectType(parent)) note(value, parent.getFields()[name.value]);
    },
  });
  visit(definition, visitor);
  return uses;
}

function annotationsOf(value: InputValue): JsonObject {
  const { description, deprecationReason, astNode, defaultValue, type } = value;
  let literal: ValueNode | null | undefined = astNode?.defaultValue;
  try {
    literal ??= astFromValue(defaultValue, type);
  } catch {
    // An object can be a custom scalar's default, and has no literal. The default still applies.
  }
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

function defaultKeyword(literal: ValueNode | null | undefined): JsonObject {
  return literal ? { default: structuredClone(valueFromASTUntyped(literal)) } : {};
}
