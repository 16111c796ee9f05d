import { Injectable } from '@nestjs/common';

export interface User {
  id: string;
  name: string;
  /** The most that this user may let a host do. */
  scopes: string[];
}

/** Stands in for your own users. A real app keeps them in a database, with hashed passwords. */
@Injectable()
export class UsersService {
  readonly #users: User[] = [
    { id: 'clerk', name: 'Clerk', scopes: ['orders:read', 'orders:write'] },
    { id: 'reader', name: 'Reader', scopes: ['orders:read'] },
  ];

  find(id: string): User | undefined {
    return this.#users.find((user) => user.id === id);
  }

  /** Phones capitalize a name, and add a space after it. */
  check(name: string, password: unknown): User | undefined {
    return password === 'demo' ? this.find(name.trim().toLowerCase()) : undefined;
  }
}
