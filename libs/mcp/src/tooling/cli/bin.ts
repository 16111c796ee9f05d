#!/usr/bin/env node
// The app's code runs in a second process of the command. Whatever it logs, throws or leaves open,
// the command's stdout holds only the document, and its exit status keeps its meaning.
import { fork } from 'node:child_process';
import { once } from 'node:events';
import { isObject } from '../../core/protocol/json.js';
import { messageOf } from '../../core/protocol/rules.js';
import type { LoadedServer, ServerChoice } from './load-server.js';
import { runCommand } from './run-command.js';

/** The variable that gives the child its job, and the key of its answer. */
const JOB = 'NEST_MCP_SERVER_JOB';

/** The server, or the reason why it can't be loaded. */
type Answer = LoadedServer | string;

async function main(): Promise<void> {
  const { output = '', notes = [], status } = await runCommand(process.argv.slice(2), loadInChild);
  // A reader such as `head` may close the pipe early, which is no failure.
  process.stdout.on('error', () => {}).write(output);
  process.stderr.write(notes.map((note) => `${note}\n`).join(''));
  process.exitCode = status;
}

async function loadInChild(choice: ServerChoice): Promise<LoadedServer> {
  const child = fork(String(process.argv[1]), {
    env: { ...process.env, [JOB]: JSON.stringify(choice) },
    stdio: ['ignore', process.stderr, process.stderr, 'ipc'],
  });
  let answer: Answer | undefined;
  child.on('message', (message) => {
    // An app may send messages of its own, such as "ready" for a process manager.
    if (isObject(message) && JOB in message) answer ??= JSON.parse(String(message[JOB]));
  });
  const [status, signal] = await once(child, 'close');
  if (typeof answer === 'object') return answer;
  throw new Error(answer ?? `it ended the process with ${signal ?? `status ${status}`}.`);
}

async function answerParent(choice: ServerChoice): Promise<void> {
  const answer = (value: Answer): void =>
    void process.send?.({ [JOB]: JSON.stringify(value) }, () => process.exit());
  process.on('uncaughtException', (error) =>
    answer(`it failed in the background. ${messageOf(error)}`),
  );
  process.once('beforeExit', () => answer('it waits for something that never comes.'));
  process.on('disconnect', () => process.exit());
  // That listener would keep the process alive, and `beforeExit` would never come.
  process.channel?.unref();
  // Only the child loads Nest.
  const loading = import('./load-server.js').then(({ loadServer }) => loadServer(choice));
  answer(await loading.catch(messageOf));
}

const job = process.env[JOB];
void (job ? answerParent(JSON.parse(job)) : main());
