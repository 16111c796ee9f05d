import {
  Args,
  Field,
  Float,
  ObjectType,
  Parent,
  Query,
  ResolveField,
  Resolver,
} from '@nestjs/graphql';
import { McpTool } from 'nest-mcp-server';

@ObjectType()
export class Supplier {
  @Field(() => String)
  name!: string;
}

@ObjectType()
export class Offer {
  @Field(() => String)
  product!: string;

  @Field(() => Float, { description: 'In euros, for one unit' })
  price!: number;
}

const OFFERS: Readonly<Record<string, readonly Offer[]>> = {
  'Stone Mill': [
    { product: 'Rye flour', price: 1.8 },
    { product: 'Wheat flour', price: 1.2 },
  ],
  'Harbour Roasters': [{ product: 'Coffee beans', price: 14.5 }],
};

/** A public GraphQL query. `@McpTool()` makes it a tool too, whose call runs through the schema. */
@Resolver(() => Supplier)
export class SuppliersResolver {
  @McpTool({ name: 'find_suppliers', select: '{ name offers { product price } }' })
  @Query(() => [Supplier], { description: 'Finds suppliers, with what they offer.' })
  suppliers(
    @Args('name', { type: () => String, defaultValue: '', description: 'A part of the name' })
    part: string,
  ): Supplier[] {
    const matches = (name: string): boolean => name.toLowerCase().includes(part.toLowerCase());
    return Object.keys(OFFERS)
      .filter(matches)
      .map((name) => ({ name }));
  }

  @ResolveField(() => [Offer])
  offers(@Parent() { name }: Supplier): readonly Offer[] {
    return OFFERS[name] ?? [];
  }
}
