// One resolver, served to a GraphQL client in an app without the module, or by the built library.
import { ApolloDriver } from '@nestjs/apollo';
import { applyDecorators } from '@nestjs/common';
import { Args, GraphQLModule, Query, Resolver } from '@nestjs/graphql';
import { MercuriusDriver } from '@nestjs/mercurius';
import { McpModule, McpTool } from '../../dist/esm/index.js';
import { graphqlTools } from '../../dist/esm/sources/graphql/index.js';
import { BOOKS, TYPE_DEFS } from '../books.js';
import { addMethod, createApp, listen } from './nest.js';

const DRIVERS = { Apollo: ApolloDriver, Mercurius: MercuriusDriver };

export async function start({ adapter, driver, era }) {
  class Books {}
  const query = applyDecorators(Query('books'), McpTool({ name: 'books' }));
  const signature = { types: [Number], parameters: [Args('take')] };
  addMethod(Books, 'books', (take) => BOOKS.slice(0, take), query, signature);
  Resolver('Book')(Books);
  const options = { name: 'bench', version: '1.0.0', graphql: graphqlTools() };
  const app = await createApp(adapter, {
    imports: [
      GraphQLModule.forRoot({ driver: DRIVERS[driver], typeDefs: TYPE_DEFS }),
      ...(era === 'rest' ? [] : [McpModule.forRoot(options)]),
    ],
    providers: [Books],
  });
  return { http: await listen(app) };
}
