import { expectConformance, REQUIREMENTS } from '../../conformance/suite.js';
import { describeWith } from '../../support/programs.js';
import { type Cluster, startCluster } from './cluster.js';

describeWith('redis-server', 'three replicas on BullMQ', () => {
  describeWith('nginx', "behind the manual's nginx", () => {
    let cluster: Cluster;
    beforeAll(async () => void (cluster = await startCluster()), 120_000);
    afterAll(() => cluster.stop());

    it.each(REQUIREMENTS)(
      'pass all $scored scored scenarios of $version, and the unscored ones',
      async (requirements) => {
        await expectConformance(cluster.url, requirements);
        const shares = await cluster.nginx.shares();
        expect(Math.min(...shares)).toBeGreaterThan(Math.max(...shares) / 2);
      },
      180_000,
    );
  });
});
