import type { Era } from '../../support/app.js';
import { connect, officialClient, sdkClient } from '../../support/clients.js';

/** For `describe.each`: the official clients, in each era that they know. */
export const CLIENTS: [string, () => any, Era][] = [
  ['the client, modern', () => officialClient('modern'), 'modern'],
  ['the client, legacy', () => officialClient('legacy'), 'legacy'],
  ['the 1.x SDK', () => sdkClient(), 'legacy'],
];

/** Gives a way to connect clients, which are closed after each test. */
export function useClients(make: () => any) {
  const open = [];
  afterEach(() => Promise.all(open.splice(0).map((client) => client.close())));
  return async (url: string, headers: object = {}): Promise<any> => {
    const client = await connect(make(), url, { requestInit: { headers } });
    open.push(client);
    return client;
  };
}

export const namesOf = ({ tools }): string[] => tools.map(({ name }) => name);
