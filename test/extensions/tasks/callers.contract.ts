import { textOf } from '../../support/wire.js';
import { accept, TaskClient } from './client.js';
import { AUTH, tokenOf } from './fixture.js';
import type { Runner } from './use-runner.js';

/** Whose a task is, and what it knows of its caller, under any runner. */
export function callersContract(runner: Runner) {
  const { probe } = runner;

  it('passes its guards once, before it exists', async () => {
    const { ann } = runner.app;
    expect((await ann.call('guarded', { name: 'intruder' })).status).toBe(403);
    expect(await ann.resultOf(await ann.start('guarded', { name: 'Gus' }))).toBe('Hello, Gus!');
    expect([probe.count('guarded Gus'), probe.count('greeted intruder')]).toEqual([1, 0]);
  });

  it('is unknown to any other caller, in every method', async () => {
    const { ann, as } = runner.app;
    const id = await ann.start('interview', { name: 'Hal' });
    const before = await ann.until(id, 'input_required');
    const answers = Object.fromEntries(
      Object.keys(before.inputRequests).map((key) => [key, accept({ value: 'x' })]),
    );
    const bo = as('bo');
    const unknown = { code: -32602, message: `Unknown task: "${id}".` };
    expect((await bo.task(id)).error).toEqual(unknown);
    expect((await bo.update(id, answers)).error).toEqual(unknown);
    expect((await bo.cancel(id)).error).toEqual(unknown);
    expect((await bo.listen({ taskIds: [id] })).acknowledged).toEqual({});
    expect(await ann.task(id)).toEqual(before);
  });

  it("needs its tool's scopes again in every method", async () => {
    const { ann, as } = runner.app;
    const taskId = await ann.start('scoped', { name: 'Ivy' });
    const demoted = as('ann', 'other');
    const statuses = await Promise.all([
      demoted.request('tasks/get', { taskId }),
      demoted.update(taskId, {}),
      demoted.cancel(taskId),
      demoted.request('subscriptions/listen', { notifications: { taskIds: [taskId] } }),
    ]);
    expect(statuses.map(({ status }) => status)).toEqual([403, 403, 403, 403]);
    expect(await as('ann', 'jobs,more').resultOf(taskId)).toBe('Hello, Ivy!');
  });

  it.each([undefined, 7, '', 'A'.repeat(22), 'a:b*'.repeat(100)])(
    'is not found by a malformed or unknown id (%#)',
    async (taskId) => {
      const { error } = await runner.app.ann.request('tasks/get', { taskId });
      expect([-32602, -32020]).toContain(error.code);
    },
  );

  it('gets the caller and `around`', async () => {
    const { ann } = runner.app;
    const user = {
      id: 'ann',
      since: '1970-01-01T00:00:00.000Z',
      headers: runner.isQueue ? [] : [expect.any(String)],
    };
    expect(JSON.parse(await ann.resultOf(await ann.start('whoami')))).toMatchObject({
      principal: { subject: 'ann', scopes: ['jobs'], expiresAt: '2999-01-01T00:00:00.000Z', user },
      expiryIsDate: true,
      user,
      inherited: runner.isQueue ? null : 'a request',
      tenant: 'ann',
    });
  });

  it('is refused if its subject is the token, and keeps a short token that is also a name', async () => {
    const verifier = (token: string) => ({
      subject: token,
      scopes: [],
      user: { id: token, token },
    });
    const { url, logs } = await runner.boot({ auth: { ...AUTH, verifier } });
    const { result } = await new TaskClient(url, tokenOf('ann')).call('whoami');
    expect(textOf(result)).toContain('failed on the server');
    expect(logs.join('\n')).toContain('Have the verifier give a subject that is no secret');

    const jo = new TaskClient(url, 'jo');
    const { principal } = JSON.parse(await jo.resultOf(await jo.start('whoami')));
    const user = { id: 'jo', token: runner.isQueue ? undefined : 'jo' };
    expect(principal).toEqual({ subject: 'jo', scopes: [], user });
  });

  it("belongs to the user that the app's own guard sets, and stores that user without the token", async () => {
    const { url, ann, as } = await runner.boot({ auth: false });
    const id = await ann.start('members');
    const { id: name, ...rest } = JSON.parse(await ann.resultOf(id));
    expect([name, Object.keys(rest).length]).toEqual(['ann', runner.isQueue ? 0 : 1]);
    for (const other of [as('bo'), new TaskClient(url)]) {
      expect((await other.task(id)).error.code).toBe(-32602);
    }
  });

  it('belongs to whoever has its id, where no caller is known', async () => {
    const { url } = await runner.boot({ auth: false });
    const id = await new TaskClient(url).start('greet', { name: 'Kit' });
    expect(await new TaskClient(url).resultOf(id)).toBe('Hello, Kit!');
  });
}
