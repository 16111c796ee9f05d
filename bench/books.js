// The rows of the GraphQL server, and the operation that its tool sends.
export const TYPE_DEFS = `
  enum Genre { NOVEL POETRY }
  type Book {
    id: ID!, title: String!, author: String!, genre: Genre!
    pages: Int!, price: Float!, inStock: Boolean!, note: String
  }
  type Query { "Lists books." books(take: Int!): [Book!]! }`;

export const QUERY =
  'query books($take: Int!) { books(take: $take) { id title author genre pages price inStock note } }';

export const BOOKS = Array.from({ length: 100 }, (_unused, at) => ({
  id: `book-${at}`,
  title: `The collected works, volume ${at}`,
  author: `Author ${at % 7}`,
  genre: at % 2 ? 'NOVEL' : 'POETRY',
  pages: 100 + at,
  price: 9.5 + at,
  inStock: at % 3 > 0,
  note: at % 4 ? null : 'Signed by the author',
}));
