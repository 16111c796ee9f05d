import { ForbiddenException, Injectable } from '@nestjs/common';
import { McpInput, McpTool } from 'nest-mcp-server';
import { OPTIONS, Workload } from '../../core/limits/fixture.js';
import { SCENARIOS } from '../../soak/scenarios.js';
import { ADAPTERS, ERAS, type RunningApp, startApp } from '../../support/app.js';
import { http, textOf, Wire } from '../../support/wire.js';

const capabilities = { elicitation: {}, extensions: { 'io.modelcontextprotocol/tasks': {} } };
const TOKEN = 'a-token-of-some-length';

@Injectable()
class Faulty {
  @McpTool({ description: 'Crashes.' })
  crash(@McpInput('text') text: string) {
    throw new Error(`Cannot store ${text}`, { cause: new Error('The disk is full') });
  }
}

describe.each(ADAPTERS)('the log on %s', (adapter) => {
  let app: RunningApp;
  let boot: string[];
  beforeAll(async () => {
    const verifier = (token: string) => {
      if (token.startsWith('revoked')) throw new ForbiddenException(`${token} is revoked`);
      return OPTIONS.auth.verifier(token);
    };
    const limits = { bodyBytes: 100_000, shutdownMs: 0 };
    const options = {
      ...OPTIONS,
      auth: { ...OPTIONS.auth, verifier },
      limits,
      secret: 's'.repeat(32),
    };
    app = await startApp({ adapter, options, providers: [Workload, Faulty] });
    boot = [...app.logs];
  });
  beforeEach(() => void app.logs.splice(0));
  afterAll(() => app.close());
  const wire = (authorization?: string) =>
    new Wire(app.url, 'legacy', { headers: { authorization } });

  it('says at boot what is served and where', () => {
    expect(boot.filter((line) => line.endsWith('McpModule'))).toEqual([
      expect.stringMatching(/^log: Serving "limits" at \/mcp: \d+ tools, \d+ resources, 1 prompt /),
      expect.stringMatching(/^log: 0 tools and \d+ arguments have no description/),
    ]);
  });

  it.each(ERAS)("warns only of sizes in a %s client's work, mistakes and drops", async (era) => {
    for (const scenario of Object.values(SCENARIOS)) {
      await scenario(await Wire.connect(app.url, era, { capabilities }));
    }
    const expected = /^(debug: Refused |warn: limits.bodyBytes |warn: Workload.large gave )/;
    expect(app.logs.filter((line) => !expected.test(line))).toEqual([]);
  });

  it('has nothing at all for a call that succeeds', async () => {
    expect(textOf((await wire().call('echo', { text: 'hi' })).result)).toBe('hi');
    expect(app.logs).toEqual([]);
  });

  it('has one debug line for each refusal, with its reason', async () => {
    await wire().call('missing');
    await wire().call('echo', { text: 'x'.repeat(100_000) });
    await wire().request('ping', {}, { headers: { origin: 'https://elsewhere.example' } });
    await wire().request('ping', {}, { headers: { 'mcp-session-id': 'forged' } });
    await (await http(app.url, { body: '{}' })).whole();
    expect(app.logs).toEqual(
      [
        /^debug: Refused "tools\/call" \(200, -32602\): .*Unknown tool/,
        /^debug: Refused .* \(413, -32600\): .*limits.bodyBytes/,
        /^debug: Refused .* \(403, -32600\): .*allowedOrigins/,
        /^debug: Refused .* \(404, -32600\): .*session is unknown/,
        /^debug: Refused .* \(415, -32600\): .*Content-Type/,
      ].map((pattern) => expect.stringMatching(pattern)),
    );
  });

  it("has a handler's crash with its place, cause, stack and the client's reference", async () => {
    const { result } = await wire().call('crash', { text: 'this' });
    const [, reference] = /Reference: (\S+)\.$/.exec(textOf(result))!;
    expect(app.logs).toHaveLength(1);
    expect(app.logs[0]).toContain(
      `error: Faulty.crash failed (reference ${reference}): ` +
        'Error: Cannot store this (caused by Error: The disk is full)',
    );
    expect(app.logs[0]).toMatch(/\n {4}at Faulty.crash /);
  });

  it("keeps a client's text on one line of a bounded length", async () => {
    const text = `\n[Nest] forged\r\u001b[2J\u2028\u202e\n    at forged${'x'.repeat(50_000)}`;
    await wire().call('crash', { text });
    await wire().request(text);
    expect(app.logs).toHaveLength(2);
    for (const entry of app.logs) {
      const [first, ...frames] = entry.split('\n');
      expect(first).toMatch(/^[ -~…]{1,2200}$/);
      expect(frames.join()).not.toContain('forged');
    }
  });

  it("never has the request's token", async () => {
    await wire(`Bearer ${TOKEN}`).call('crash', { text: TOKEN });
    await wire(`Bearer\trevoked-${TOKEN}`).request('ping');
    expect(app.logs).toEqual([
      expect.stringContaining('Cannot store [token]'),
      expect.stringContaining('[token] is revoked'),
    ]);
  });
});
