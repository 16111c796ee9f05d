import { isStringArray, pick } from '../protocol/json.js';
import { publishedPath } from './argument-options.js';
import type { Catalog } from './catalog.js';
import type { Entry } from './entry.js';
import type { ViewAdjuster } from './view.js';

const affects = ({ binding }: Entry): unknown => binding.headerArguments?.length;

/** A header that the endpoint has received is passed on, so it is no argument in that caller's list. */
export function byReceivedHeaders({ tools }: Catalog): ViewAdjuster {
  return (call) => {
    if (!tools.has(affects)) return undefined;
    const receivedFor = ({ binding: { headerArguments = [] } }: Entry): string[] =>
      headerArguments.flatMap(([name, header]) => (header in call.request.headers ? name : []));
    return {
      affects,
      get key() {
        return JSON.stringify(tools.where(affects).map(receivedFor));
      },
      describe(entry, description) {
        const tool = tools.get(entry.key) ?? {};
        const received = receivedFor(entry).map((name) => publishedPath(tool, name));
        const isLeft = (name: string): boolean => !received.includes(name);
        const { properties, required, ...rest } = Object(description.inputSchema);
        const inputSchema = {
          ...rest,
          properties: pick(properties, Object.keys(properties).filter(isLeft)),
          required: isStringArray(required) ? required.filter(isLeft) : undefined,
        };
        return { ...description, inputSchema };
      },
    };
  };
}
