import { eventually } from '../../support/eventually.js';
import { textOf, Wire } from '../../support/wire.js';

export const CAPABILITIES = {
  elicitation: { form: {} },
  extensions: { 'io.modelcontextprotocol/tasks': {} },
};

export const accept = (content: object) => ({ action: 'accept', content });

/** A modern client that has the tasks extension. */
export class TaskClient extends Wire {
  constructor(url: string, token?: string, capabilities: object = CAPABILITIES) {
    super(url, 'modern', { capabilities, headers: { authorization: token && `Bearer ${token}` } });
  }

  /** Calls a tool, and gives the id of its task. */
  async start(tool: string, args: object = {}): Promise<string> {
    const { body } = await this.call(tool, args);
    expect(body).toMatchObject({ result: { resultType: 'task' } });
    return body.result.taskId;
  }

  async task(taskId: string) {
    const { body } = await this.request('tasks/get', { taskId });
    return body.result ?? body;
  }

  /** Polls until the task has this status, or these fields. */
  until(taskId: string, expected: string | object) {
    return eventually(async () => {
      const task = await this.task(taskId);
      expect(task).toMatchObject(typeof expected === 'string' ? { status: expected } : expected);
      return task;
    });
  }

  async resultOf(taskId: string) {
    return textOf((await this.until(taskId, 'completed')).result);
  }

  update(taskId: string, inputResponses: unknown) {
    return this.request('tasks/update', { taskId, inputResponses });
  }

  cancel(taskId: string) {
    return this.request('tasks/cancel', { taskId });
  }

  /** A listen stream whose acknowledgement has been read. */
  async listen(notifications: object) {
    const stream = await this.open('subscriptions/listen', { notifications });
    const acknowledged = (await stream.next()).params.notifications;
    /** Reads up to the notice of this status. */
    async function status(wanted: string) {
      for (;;) {
        const { params } = await stream.next();
        if (params.status === wanted) return params;
      }
    }
    return Object.assign(stream, { acknowledged, untilStatus: status });
  }
}
