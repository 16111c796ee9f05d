// One small library, as a code-first and as a schema-first app.
import { ApolloDriver } from '@nestjs/apollo';
import {
  ConflictException,
  ForbiddenException,
  Injectable,
  NotFoundException,
  SetMetadata,
  UnauthorizedException,
} from '@nestjs/common';
import { APP_GUARD } from '@nestjs/core';
import {
  Args,
  createUnionType,
  Field,
  GqlExecutionContext,
  GraphQLModule,
  ID,
  InputType,
  Int,
  Mutation,
  ObjectType,
  Parent,
  Query,
  registerEnumType,
  ResolveField,
  Resolver,
} from '@nestjs/graphql';
import { MercuriusDriver } from '@nestjs/mercurius';
import { McpTool, McpTools } from 'nest-mcp-server';
import { graphqlTools } from 'nest-mcp-server/graphql';
import { startApp } from '../../support/app.js';
import { http } from '../../support/wire.js';

export const DRIVERS = {
  'Apollo on Express': { adapter: 'express', driver: ApolloDriver },
  'Apollo on Fastify': { adapter: 'fastify', driver: ApolloDriver },
  Mercurius: { adapter: 'fastify', driver: MercuriusDriver },
} as const;
export const SETUPS = Object.keys(DRIVERS).flatMap((driver) =>
  ['code-first', 'schema-first'].map((style) => [driver, style]),
);

/** What the app's guards and resolvers have done. */
export const seen: string[] = [];

const Genre = { NOVEL: 1, POETRY: 2 };
registerEnumType(Genre, { name: 'Genre' });

@ObjectType()
class Author {
  @Field(() => ID) id;
  @Field(() => String) name;
}

@ObjectType()
class Book {
  @Field(() => ID) id;
  @Field(() => String, { description: 'As on the cover.' }) title;
  @Field(() => Genre) genre;
  @Field(() => String, { nullable: true }) note;
  @Field(() => String, { nullable: true, deprecationReason: 'Use id.' }) isbn;
  @Field(() => Author) author;
}

@ObjectType()
class BookPage {
  @Field(() => [Book]) items;
  @Field(() => Int) total;
}

@ObjectType()
class Taken {
  @Field(() => String) message;
}

const LendResult = createUnionType({ name: 'LendResult', types: () => [Book, Taken] });

@InputType()
class BookFilter {
  @Field(() => Genre, { nullable: true }) genre;
  @Field(() => [BookFilter], { nullable: true }) or;
}

export const TYPE_DEFS = `
  enum Genre { NOVEL POETRY }
  type Author { id: ID!, name: String! }
  type Book {
    id: ID!
    "As on the cover."
    title: String!
    genre: Genre!
    note: String
    isbn: String @deprecated(reason: "Use id.")
    author: Author!
    cost: Int
    rank: Int!
    excerpt(page: Int!): String
  }
  type BookPage { items: [Book!]!, total: Int! }
  type Taken { message: String! }
  union LendResult = Book | Taken
  input BookFilter { genre: Genre, or: [BookFilter!] }
  type Query {
    "Finds books."
    books(filter: BookFilter, "How many." take: Int! = 10): BookPage!
    book(id: ID!): Book
    budget: Int
  }
  type Mutation {
    annotate(id: ID!, note: String): Book!
    lend(id: ID!): LendResult!
  }`;

const Role = (role: string) => SetMetadata('role', role);

/** The usual global guard of a GraphQL app. */
@Injectable()
export class LoginGuard {
  canActivate(context) {
    const { req } = GqlExecutionContext.create(context).getContext();
    if (context.getType() === 'graphql') seen.push(`login ${context.getHandler().name}`);
    const [, name] = /^Bearer (admin|reader)$/.exec(req.headers.authorization) ?? [];
    if (!name) throw new UnauthorizedException('Log in first.');
    req.user = { name };
    return true;
  }
}

@Injectable()
export class RoleGuard {
  canActivate(context) {
    const role = Reflect.getMetadata('role', context.getHandler());
    const { user } = GqlExecutionContext.create(context).getContext().req;
    if (role && (user?.name ?? user?.subject) !== role)
      throw new ForbiddenException('Admins only.');
    return true;
  }
}

function resolversIn(style: string, tools: object) {
  const isCode = style === 'code-first';
  const typed = (decorator, type, options?) => (isCode ? decorator(type, options) : decorator());
  const arg = (name, type, options = {}) =>
    isCode ? Args(name, { type: () => type, ...options }) : Args(name);
  const author = { id: 'a', name: 'Ada' };
  const shelf = ['Emma', 'Odes', 'Ulysses', 'Torn'].map((title, at) => ({
    __typename: 'Book',
    id: String(at + 1),
    title,
    genre: (at % 2) + 1,
    note: 'New',
    author,
    passwordHash: 'hash',
  }));
  const find = (id) => {
    if (id === 'boom') throw new Error('The database at 10.0.0.5 is down');
    const book = shelf.find((each) => each.id === id);
    if (!book) throw new NotFoundException(`No book ${id}.`);
    return book;
  };
  const matches = (book, filter) =>
    (!filter?.genre || filter.genre === book.genre) &&
    (!filter?.or || filter.or.some((each) => matches(book, each)));

  @McpTools(tools)
  @Resolver(isCode ? () => Book : ('Book' as any))
  class BooksResolver {
    @typed(Query, () => BookPage, { description: 'Finds books.' })
    books(
      @arg('filter', BookFilter, { nullable: true }) filter,
      @arg('take', Int, { defaultValue: 10, description: 'How many.' }) take,
    ) {
      const all = shelf.slice(0, 3).filter((book) => matches(book, filter));
      return { items: all.slice(0, take), total: all.length };
    }

    @McpTool({ select: '{ id title cost author { name } }', fields: true })
    @typed(Query, () => Book, { nullable: true })
    book(@arg('id', ID) id) {
      return id === 'none' ? null : find(id);
    }

    @Role('admin')
    @typed(Query, () => Int, { nullable: true })
    budget() {
      seen.push('budget');
      return 100;
    }

    @Role('admin')
    @typed(Mutation, () => Book)
    annotate(@arg('id', ID) id, @arg('note', String, { nullable: true }) note) {
      if (note === 'clash') throw new ConflictException('Someone else is writing.');
      const book = find(id);
      seen.push(`annotate ${id} ${note}`);
      return { ...book, ...(note !== undefined && { note }) };
    }

    @typed(Mutation, () => LendResult)
    lend(@arg('id', ID) id) {
      seen.push(`lend ${id}`);
      return id === '2' ? { __typename: 'Taken', message: 'It is out.' } : find(id);
    }

    @Role('admin')
    @typed(ResolveField, () => Int, { nullable: true })
    cost(@Parent() book) {
      seen.push('cost');
      return book.title.length;
    }

    @typed(ResolveField, () => Int)
    rank(@Parent() book) {
      if (book.title === 'Torn') throw new Error('The index at 10.0.0.6 is down');
      return Number(book.id);
    }

    @typed(ResolveField, () => String, { nullable: true })
    excerpt(@arg('page', Int) page) {
      return `Page ${page}`;
    }
  }
  return BooksResolver;
}

export function libraryModule(driverName: string, style: string, { gql = {}, tools = {} } = {}) {
  const schema =
    style === 'code-first'
      ? { autoSchemaFile: true }
      : { typeDefs: TYPE_DEFS, resolvers: { Genre } };
  const { driver } = DRIVERS[driverName];
  return {
    imports: [
      GraphQLModule.forRoot<any>({
        driver,
        fieldResolverEnhancers: ['guards'],
        includeStacktraceInErrorResponses: true,
        ...schema,
        ...gql,
      }),
    ],
    providers: [
      resolversIn(style, tools),
      { provide: APP_GUARD, useClass: LoginGuard },
      { provide: APP_GUARD, useClass: RoleGuard },
    ],
  };
}

export function startLibrary(
  driver: string,
  style: string,
  { options, configure, ...rest }: any = {},
) {
  return startApp({
    adapter: DRIVERS[driver].adapter,
    configure,
    options: { graphql: graphqlTools({ errorTypes: ['Taken'] }), ...options },
    ...libraryModule(driver, style, rest),
  });
}

export const as = (user?: string) => ({ headers: { authorization: user && `Bearer ${user}` } });

/** Sends an operation as a GraphQL client would. */
export async function post({ origin }, user, query, variables) {
  const headers = { 'content-type': 'application/json', ...as(user).headers };
  const { raw } = await http(`${origin}/graphql`, { headers, body: { query, variables } });
  return JSON.parse(Buffer.concat(await raw.toArray()).toString());
}
