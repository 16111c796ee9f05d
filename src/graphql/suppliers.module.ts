import { ApolloDriver, type ApolloDriverConfig } from '@nestjs/apollo';
import { Module } from '@nestjs/common';
import { GraphQLModule } from '@nestjs/graphql';
import { SuppliersResolver } from './suppliers.resolver.js';

/** An ordinary GraphQL endpoint. The option `graphql` in ../app.module.ts lets it have tools. */
@Module({
  imports: [
    GraphQLModule.forRoot<ApolloDriverConfig>({ driver: ApolloDriver, autoSchemaFile: true }),
  ],
  providers: [SuppliersResolver],
})
export class SuppliersModule {}
