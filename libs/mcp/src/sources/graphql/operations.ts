import * as gql from 'graphql';
import { Kind } from 'graphql';
import type { FieldPath } from '../../core/schema/json-schema/selection.js';
import type { BootReport } from '../../nest/discovery/boot-report.js';
import type { RootField } from '../../nest/internals/graphql.js';

/** A valid query or mutation, with no named fragment left in it. */
export interface ToolOperation {
  readonly schema: gql.GraphQLSchema;
  readonly definition: gql.OperationDefinitionNode;
  /** What it says of itself, or else what the schema says of its only field. */
  readonly description: string | undefined;
  /** The root fields that it selects, without `__typename`. */
  readonly rootFields: readonly Field[];
  readonly selection: Selection;
  /** The arguments and input fields that each variable is given to. */
  readonly uses: ReadonlyMap<string, readonly InputValue[]>;
  /** The names that a model may give as `fields`, each with its path from the operation's root. */
  readonly choice?: ReadonlyMap<string, FieldPath>;
}

export type InputValue = gql.GraphQLArgument | gql.GraphQLInputField;
type Field = gql.GraphQLField<unknown, unknown>;

/** The fields of all fragments, by their keys. One that `isSure` is in every value of its object. */
export type Selection = Map<string, { field: Field; isSure: boolean; below: Selection }>;

/** What is valid GraphQL, and still can't be a tool. */
export class Unsupported extends Error {}

const NO_SUBSCRIPTION = "a subscription can't be a tool.";
const TYPENAME: gql.FieldNode = {
  kind: Kind.FIELD,
  name: { kind: Kind.NAME, value: '__typename' },
};

/** The operation that asks for one field, with a variable for each of its arguments. */
export function operationFor(
  schema: gql.GraphQLSchema,
  { operation, name }: RootField,
  select: string | undefined,
): ToolOperation {
  if (operation === 'subscription') throw new Unsupported(NO_SUBSCRIPTION);
  const root = operation === 'query' ? schema.getQueryType() : schema.getMutationType();
  const field = root?.getFields()[name];
  if (!field) throw new Error(`the schema has no ${operation} "${name}".`);
  const isOneSet = (text: string): boolean =>
    /^\s*\{/.test(text) && gql.parse(text).definitions.length === 1;
  if (select !== undefined && !isOneSet(select)) {
    throw new Error(`"select" must be one selection set, such as '{ id name }'.`);
  }
  const listed = (parts: string[]): string => (parts.length > 0 ? `(${parts.join(', ')})` : '');
  // A variable that may be left out lets the argument's own default apply.
  const typeOf = (arg: gql.GraphQLArgument): string =>
    String(gql.isRequiredArgument(arg) ? arg.type : gql.getNullableType(arg.type));
  const variables = field.args.map((arg) => `$${arg.name}: ${typeOf(arg)}`);
  const args = field.args.map((arg) => `${arg.name}: $${arg.name}`);
  const selection = select ?? defaultSelection(schema, gql.getNamedType(field.type));
  const text = `${operation} ${name}${listed(variables)} { ${name}${listed(args)} ${selection}\n}`;
  return validated(schema, gql.parse(text, { noLocation: true }));
}

/** Each named operation of some documents, with those of their fragments that it uses. */
export function operationsIn(
  documents: readonly (string | object)[],
  report: BootReport,
): [name: string, document: gql.DocumentNode][] {
  const fragments = new Map<string, gql.DefinitionNode>();
  const operations: gql.OperationDefinitionNode[] = [];
  for (const [at, document] of documents.entries()) {
    report.attempt(`graphqlTools: operations[${at}]`, () => {
      for (const definition of gql.parse(textOf(document)).definitions) {
        if (definition.kind === Kind.FRAGMENT_DEFINITION) {
          const { value: name } = definition.name;
          // graphql-tag repeats a fragment in each document that uses it.
          if (gql.print(fragments.get(name) ?? definition) !== gql.print(definition)) {
            throw new Error(`another fragment is also named ${name}.`);
          }
          fragments.set(name, definition);
        } else if (definition.kind === Kind.OPERATION_DEFINITION && definition.name) {
          operations.push(definition);
        } else throw new Error('it may hold only fragments and operations that have a name.');
      }
    });
  }
  return operations.flatMap((operation) => {
    const definitions = [operation, ...fragments.values()];
    return Object.entries(gql.separateOperations({ kind: Kind.DOCUMENT, definitions }));
  });
}

/** The source of a parsed document has its comments, unless a program has changed the document. */
function textOf(document: string | object): string {
  if (typeof document === 'string') return document;
  const printed = gql.print(Object(document));
  const source: string | undefined = Object(document).loc?.source.body;
  return source && gql.print(gql.parse(source)) === printed ? source : printed;
}

/** Throws the mistakes of a document that has one operation. */
export function validated(schema: gql.GraphQLSchema, document: gql.DocumentNode): ToolOperation {
  const operation = gql.getOperationAST(document);
  const kind = operation?.operation;
  if (kind === 'subscription') throw new Unsupported(NO_SUBSCRIPTION);
  if (!kind || !schema.getRootType(kind)) throw new Error(`the schema has no ${kind}.`);
  const mistakes = gql.validate(schema, document);
  if (mistakes.length > 0) throw new Error(mistakes.map(({ message }) => message).join(' '));
  const fragments = document.definitions.filter((each) => each.kind === Kind.FRAGMENT_DEFINITION);
  const types = new gql.TypeInfo(schema);
  const uses = new Map<string, InputValue[]>();
  const noteUse = (value: gql.ValueNode, target: InputValue | null | undefined): void => {
    if (value.kind !== Kind.VARIABLE || !target) return;
    uses.set(value.name.value, [...(uses.get(value.name.value) ?? []), target]);
  };
  const selection: Selection = new Map();
  const parents = [selection];
  const visitor = gql.visitWithTypeInfo(types, {
    FragmentSpread({ name, directives }) {
      const fragment = fragments.find((each) => each.name.value === name.value);
      return { ...fragment, kind: Kind.INLINE_FRAGMENT, directives };
    },
    // A model, and `errorTypes`, must be able to tell the members of a union apart.
    SelectionSet(set) {
      if (!gql.isAbstractType(types.getParentType())) return undefined;
      return { ...set, selections: [TYPENAME, ...set.selections] };
    },
    Field: {
      enter(node, _key, _parent, _path, ancestors) {
        const key = (node.alias ?? node.name).value;
        const field: Field = Object(types.getFieldDef());
        const selected = parents.at(-1)?.get(key) ?? { field, isSure: false, below: new Map() };
        selected.isSure ||= ![...ancestors, node].some(isConditional);
        parents.at(-1)?.set(key, selected);
        parents.push(selected.below);
      },
      leave: () => void parents.pop(),
    },
    Argument: ({ value }) => noteUse(value, types.getArgument()),
    ObjectField({ name, value }) {
      const parent = gql.getNamedType(types.getParentInputType() ?? undefined);
      if (gql.isInputObjectType(parent)) noteUse(value, parent.getFields()[name.value]);
    },
  });
  const definition = gql.visit(operation, visitor);
  const fields = [...selection.values()].map(({ field }) => field);
  const rootFields = fields.filter(({ name }) => !name.startsWith('__'));
  const [only] = rootFields.length === 1 ? rootFields : [];
  const description = descriptionOrComment(definition) ?? only?.description ?? undefined;
  return { schema, definition, description, rootFields, selection, uses };
}

function isConditional(node: object): boolean {
  return 'typeCondition' in node || Object(node).directives?.length > 0;
}

/** A node's description, or the lines of comment right above it. */
export function descriptionOrComment(node: gql.ASTNode): string | undefined {
  const description: string | undefined = Object(node).description?.value;
  if (description) return description;
  const lines: string[] = [];
  for (let token = node.loc?.startToken; token?.prev?.kind === gql.TokenKind.COMMENT;) {
    const comment = token.prev;
    const isOwnLine = comment.prev?.line !== comment.line;
    if (comment.line !== token.line - 1 || !isOwnLine) break;
    lines.unshift(comment.value.trim());
    token = comment;
  }
  return lines.join(' ') || undefined;
}

/** A payload may hold a connection, which holds edges, which hold nodes. */
const MAX_WRAPPERS = 3;
const WRAPPER_NAME = /^Paginated|(Connection|Edge|Page|List|Payload|Result|Response)$/;
const WRAPPED_FIELDS = ['items', 'edges', 'nodes', 'node', 'data', 'results'];
/** Some schemas group their mutations in such types, where to select a field is to run it. */
const MUTATIONS_NAME = /Mutations?$/;

/** A type's scalar fields, and those of the items that it merely wraps. A scalar has no selection. */
function defaultSelection(
  schema: gql.GraphQLSchema,
  type: gql.GraphQLNamedType,
  wrappers = MAX_WRAPPERS,
): string {
  if (!gql.isCompositeType(type)) return '';
  if (MUTATIONS_NAME.test(type.name)) {
    throw new Error(`each field of ${type.name} may be a mutation. Choose some with "select".`);
  }
  const textOf = ({ name, type: held }: Field): string =>
    `${name} ${defaultSelection(schema, gql.getNamedType(held), wrappers - 1)}`;
  if (!gql.isAbstractType(type)) {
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

function defaultFields(
  schema: gql.GraphQLSchema,
  type: gql.GraphQLObjectType,
  wrappers: number,
): Field[] {
  const usable = Object.values(type.getFields()).filter(
    ({ deprecationReason, args, type: held }) =>
      typeof deprecationReason !== 'string' &&
      !args.some(gql.isRequiredArgument) &&
      // A Relay payload leads back to all queries.
      gql.getNamedType(held) !== schema.getQueryType() &&
      !MUTATIONS_NAME.test(gql.getNamedType(held).name),
  );
  const scalars = usable.filter((field) => gql.isLeafType(gql.getNamedType(field.type)));
  const isWrapper =
    !('id' in type.getFields()) &&
    (WRAPPER_NAME.test(type.name) ||
      scalars.length === 0 ||
      usable.some((field) => WRAPPED_FIELDS.includes(field.name) && !scalars.includes(field)));
  return isWrapper && wrappers > 0 ? usable : scalars;
}

/** A selection of only the fields at `paths`, and of all of a type in `keptTypes`. */
export function narrowed(
  set: gql.SelectionSetNode,
  paths: readonly FieldPath[],
  keptTypes: ReadonlySet<string>,
): gql.SelectionSetNode {
  const selections = set.selections.flatMap((node): gql.SelectionNode | [] => {
    if (node.kind === Kind.FRAGMENT_SPREAD) return node;
    const isField = node.kind === Kind.FIELD;
    const key = isField ? (node.alias ?? node.name).value : node.typeCondition?.name.value;
    const below = isField
      ? paths.filter(([first]) => first === key).map((path) => path.slice(1))
      : paths;
    const isKept = isField ? key === '__typename' : keptTypes.has(key ?? '');
    if (isKept || below.some((path) => path.length === 0)) return node;
    if (below.length === 0 || !node.selectionSet) return [];
    const selectionSet = narrowed(node.selectionSet, below, keptTypes);
    return selectionSet.selections.length > 0 ? { ...node, selectionSet } : [];
  });
  return { ...set, selections };
}
