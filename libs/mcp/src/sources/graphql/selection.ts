import {
  getNamedType,
  type GraphQLField,
  type GraphQLNamedType,
  type GraphQLObjectType,
  type GraphQLSchema,
  isAbstractType,
  isCompositeType,
  isLeafType,
  isRequiredArgument,
  Kind,
  type OperationDefinitionNode,
  type SelectionNode,
  type SelectionSetNode,
} from 'graphql';
import type { FieldPath } from '../../core/schema/json-schema/selection.js';

type Field = GraphQLField<unknown, unknown>;

/** A payload may hold a connection, which holds edges, which hold nodes. */
const MAX_WRAPPERS = 3;
const WRAPPER_NAME = /^Paginated|(Connection|Edge|Page|List|Payload|Result|Response)$/;
const WRAPPED_FIELDS = ['items', 'edges', 'nodes', 'node', 'data', 'results'];
/** Some schemas group their mutations in such types, where to select a field is to run it. */
const MUTATIONS_NAME = /Mutations?$/;

/** A type's scalar fields, and those of the items that it merely wraps. A scalar has no selection. */
export function defaultSelection(
  schema: GraphQLSchema,
  type: GraphQLNamedType,
  wrappers = MAX_WRAPPERS,
): string {
  if (!isCompositeType(type)) return '';
  if (MUTATIONS_NAME.test(type.name)) {
    throw new Error(`each field of ${type.name} may be a mutation. Choose some with "select".`);
  }
  const textOf = ({ name, type: held }: Field): string =>
    `${name} ${defaultSelection(schema, getNamedType(held), wrappers - 1)}`;
  if (!isAbstractType(type)) {
    return `{ ${defaultFields(schema, type, wrappers).map(textOf).join(' ') || '__typename'} }`;
  }
  // GraphQL refuses one name for fields of two types, even in different members.
  const typeOfName = new Map<string, string>();
  const members = schema.getPossibleTypes(type).flatMap((member) => {
    const fields = defaultFields(schema, member, wrappers).map((field) => {
      const first = typeOfName.get(field.name) ?? String(field.type);
      typeOfName.set(field.name, first);
      return (first === String(field.type) ? '' : `${member.name}_${field.name}: `) + textOf(field);
    });
    return fields.length > 0 ? `... on ${member.name} { ${fields.join(' ')} }` : [];
  });
  return `{ __typename ${members.join(' ')} }`;
}

function defaultFields(schema: GraphQLSchema, type: GraphQLObjectType, wrappers: number): Field[] {
  const usable = Object.values(type.getFields()).filter(
    ({ deprecationReason, args, type: held }) =>
      typeof deprecationReason !== 'string' &&
      !args.some(isRequiredArgument) &&
      // A Relay payload leads back to all queries.
      getNamedType(held) !== schema.getQueryType() &&
      !MUTATIONS_NAME.test(getNamedType(held).name),
  );
  const scalars = usable.filter((field) => isLeafType(getNamedType(field.type)));
  const isWrapper =
    !('id' in type.getFields()) &&
    (WRAPPER_NAME.test(type.name) ||
      scalars.length === 0 ||
      usable.some((field) => WRAPPED_FIELDS.includes(field.name) && !scalars.includes(field)));
  return isWrapper && wrappers > 0 ? usable : scalars;
}

/** An operation that asks only for the fields at `paths`, and for all of a type in `keptTypes`. */
export function narrowed(
  definition: OperationDefinitionNode,
  paths: readonly FieldPath[],
  keptTypes: ReadonlySet<string>,
): OperationDefinitionNode {
  const narrow = (set: SelectionSetNode, wanted: readonly FieldPath[]): SelectionSetNode => ({
    ...set,
    selections: set.selections.flatMap((node): SelectionNode | [] => {
      if (node.kind === Kind.FRAGMENT_SPREAD) return node;
      const isField = node.kind === Kind.FIELD;
      const key = isField ? (node.alias ?? node.name).value : node.typeCondition?.name.value;
      const below = isField
        ? wanted.filter(([first]) => first === key).map((path) => path.slice(1))
        : wanted;
      const isKept = isField ? key === '__typename' : keptTypes.has(key ?? '');
      if (isKept || below.some((path) => path.length === 0)) return node;
      const selectionSet =
        below.length > 0 && node.selectionSet && narrow(node.selectionSet, below);
      return selectionSet && selectionSet.selections.length > 0 ? { ...node, selectionSet } : [];
    }),
  });
  return { ...definition, selectionSet: narrow(definition.selectionSet, paths) };
}
