import { NestApplicationContext } from '@nestjs/core';
import { startApp } from '../../support/app.js';

afterEach(() => jest.restoreAllMocks());

it("fails the boot if Nest would destroy the app's modules before the servers close", async () => {
  // This Nest has a new sort key, by which it destroys global modules first.
  jest
    .spyOn(NestApplicationContext.prototype as any, 'getModulesToTriggerHooksOn')
    .mockImplementation(function (this: any) {
      return [...this.container.getModules().values()].toSorted((a, b) => a.isGlobal - b.isGlobal);
    });

  await expect(startApp({})).rejects.toThrow("Nest's internal order of onModuleDestroy hooks,");
});
