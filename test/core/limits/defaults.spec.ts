import { ADAPTERS } from '../../support/app.js';
import type { WireResponse } from '../../support/wire.js';
import { type Fixture, startFixture } from './fixture-process.js';
import { misdeeds } from './misdeeds.js';
import { sizeLimits } from './sizes.js';
import { connectAs, listenTo, manyUris } from './tenants.fixture.js';
import { refusal } from './upload.js';

describe.each(ADAPTERS)('on %s, with the default limits and a heap of 128 MiB', (adapter) => {
  let fixture: Fixture;
  beforeAll(async () => void (fixture = await startFixture(adapter)), 60_000);
  afterAll(() => fixture.stop('SIGKILL'));
  afterEach(async () => {
    await fixture.servesOthers();
    await fixture.reaches(({ held }) => held === 0);
  });

  it('refuses streams of 1,000 URIs before they fill the heap', async () => {
    const streams: WireResponse[] = [];
    do {
      const wire = await connectAs(fixture.url, 'modern', `caller-${streams.length}`);
      streams.push(await listenTo(wire, manyUris(streams.length)));
    } while (streams.at(-1)!.status === 200);
    expect(await streams.at(-1)!.whole()).toMatchObject(refusal(503, 'heldBytes'));
    expect(streams.length).toBeGreaterThan(20);
    for (const stream of streams) stream.drop();
  }, 60_000);

  describe('the server', () => sizeLimits(() => fixture));
  describe('the process lives on, and', () => misdeeds(() => fixture));
});
