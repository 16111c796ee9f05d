import { setTimeout as sleep } from 'node:timers/promises';
import { eventually } from '../../support/eventually.js';
import { http, textOf, Wire } from '../../support/wire.js';
import { accept, TaskClient } from '../../extensions/tasks/client.js';

/** A call that has not ended after this long hangs. */
const HANG_MS = 45_000;
const PAUSE_MS = 100;
/** What nginx says of a replica that died under a request, and what a replica says of Redis. */
const TRY_AGAIN = [502, 503];

let lastName = 0;

/** Clients of both eras that keep calling, and note all that goes wrong. */
export class Load {
  /** Every task that a client was told of. */
  readonly tasks: { id: string; tool: string; name: string }[] = [];
  readonly faults: string[] = [];
  readonly #successes = { task: 0, modern: 0, legacy: 0, question: 0 };
  readonly #loops: Promise<void>[];
  #stopped = false;

  /** `legacy` has made its handshake, and never makes another. */
  constructor(private readonly legacy: Wire) {
    const modern = new TaskClient(legacy.url);
    this.#loops = [
      this.#loop('task', () => this.#startTask(modern, 'once')),
      this.#loop('task', () => this.#startTask(modern, 'again')),
      this.#loop('modern', () => this.#greet(modern)),
      this.#loop('legacy', () => this.#greet(legacy)),
      this.#loop('question', () => this.#answerQuestion()),
    ];
  }

  /** Waits until each kind of client has had some more successes. */
  async progress() {
    const before = { ...this.#successes };
    await eventually(() => {
      const behind = Object.keys(before).filter((kind) => this.#successes[kind] < before[kind] + 4);
      expect({ behind, faults: this.faults }).toEqual({ behind: [], faults: [] });
    }, 2 * HANG_MS);
  }

  async stop() {
    this.#stopped = true;
    await Promise.all(this.#loops);
  }

  async #loop(kind: string, attempt: () => Promise<boolean>) {
    for (; !this.#stopped; await sleep(PAUSE_MS)) {
      let timer: NodeJS.Timeout | undefined;
      const hang = new Promise<never>((_resolve, reject) => {
        timer = setTimeout(() => reject(new Error('It hangs.')), HANG_MS);
      });
      try {
        if (await Promise.race([attempt(), hang])) this.#successes[kind]++;
      } catch (error) {
        this.faults.push(`${kind}: ${String(error)}`);
      }
      clearTimeout(timer);
    }
  }

  async #send(wire: Wire, name: string, args: object) {
    return served(await wire.open('tools/call', { name, arguments: args }));
  }

  /** `undefined` if it was refused, or cut off by a replica's death. */
  async #call(wire: Wire, name: string, args: object) {
    const response = await this.#send(wire, name, args);
    return (await response?.whole().catch(unlessCutOff))?.body;
  }

  async #greet(wire: Wire) {
    const body = await this.#call(wire, 'greet', { name: 'Ann' });
    if (body) expect(textOf(body.result)).toBe('Hello, Ann!');
    return Boolean(body);
  }

  async #startTask(wire: Wire, tool: string) {
    const name = `${tool}-${++lastName}`;
    const body = await this.#call(wire, tool, { name });
    if (!body) return false;
    expect(body).toMatchObject({ result: { resultType: 'task' } });
    this.tasks.push({ id: body.result.taskId, tool, name });
    return true;
  }

  /** Follows a legacy call to its response, resuming its stream as often as that is cut. */
  async #answerQuestion() {
    let stream = await this.#send(this.legacy, 'confirm_delete', {});
    let lastEventId: string | undefined;
    while (stream) {
      const event = await stream.nextEvent();
      lastEventId = event?.id ?? lastEventId;
      const { id, method, result, error } = event?.message ?? {};
      if (method === 'elicitation/create') {
        const body = { jsonrpc: '2.0', id, result: accept({ confirm: true }) };
        await insist(() => http(this.legacy.url, { headers: this.legacy.headers, body }));
      } else if (result ?? error) {
        stream.drop();
        const text = error?.message ?? textOf(result);
        expect(text).toMatch(/"confirm":true|outcome is unknown|shut down/);
        return text.includes('confirm');
      } else if (!event) {
        const headers = { 'last-event-id': lastEventId };
        stream = lastEventId ? await insist(() => this.legacy.get(headers)) : undefined;
      }
    }
    return false;
  }
}

/** Any other status is a fault: above all 404, which would be a lost session. */
function served<Response extends { status: number; drop(): void }>(response: Response) {
  if (response.status < 300) return response;
  response.drop();
  expect(TRY_AGAIN).toContain(response.status);
  return undefined;
}

async function insist(send: () => ReturnType<typeof http>) {
  for (; ; await sleep(PAUSE_MS)) {
    const response = served(await send());
    if (response) return response;
  }
}

function unlessCutOff(error: any) {
  if (error.code !== 'ECONNRESET') throw error;
  return undefined;
}
