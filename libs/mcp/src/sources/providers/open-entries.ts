import type { Catalog } from '../../core/catalog/catalog.js';
import type { Origin } from '../../core/catalog/entry.js';
import type { Binding } from '../../core/call/binding.js';
import type { Module } from '../../nest/internals/container.js';
import { ENHANCER_KEYS } from '../../nest/internals/metadata.js';
import { NestBinding } from './nest-binding.js';
import { isThrottler } from './throttlers.js';

export type EntryOrigin = Pick<Origin, 'declaredAt' | 'binding'>;

const isEntry = (): boolean => true;

/** All entries and tool providers. */
export function originsIn({ lists, providers }: Catalog): EntryOrigin[] {
  return [...lists.flatMap((list) => list.where(isEntry)), ...providers];
}

/**
 * A controller's guards don't reach a provider. So where an app guards its controllers and the
 * server has no `auth`, an entry with no guard is most likely open by mistake.
 */
export function checkNoOpenEntries(
  entries: readonly EntryOrigin[],
  endpoint: Binding,
  modules: readonly Module[],
): void {
  if (!isOpen(endpoint)) return;
  const open = entries.filter(
    ({ binding }) => binding instanceof NestBinding && binding.role === 'entry' && isOpen(binding),
  );
  if (open.length === 0) return;
  const guarded = modules
    .flatMap(({ controllers }) => [...controllers.values()])
    .find(({ metatype }) => metatype && hasGuards(metatype));
  if (!guarded) return;
  throw new Error(
    `${String(guarded.name)} has guards, but these would be open to anyone: ` +
      `${open.map(({ declaredAt }) => declaredAt).join(', ')}. Give each its guards with @UseGuards(), ` +
      'or set "auth". If they are open on purpose, or middleware protects them, set "auth: false".',
  );
}

/** Whether it has no guard, or only a throttler. */
export function isOpen(binding: Binding): boolean {
  return (
    binding instanceof NestBinding &&
    binding.pipeline.guards.every((ref) => isThrottler(ref.instance ?? ref.wrapper.metatype))
  );
}

function hasGuards(controller: Function): boolean {
  const holders: object[] = [controller];
  for (let at = controller.prototype; at; at = Object.getPrototypeOf(at)) {
    holders.push(...Object.values(Object.getOwnPropertyDescriptors(at)).map(({ value }) => value));
  }
  return holders
    .filter((holder) => typeof holder === 'function')
    .flatMap((holder) => Reflect.getMetadata(ENHANCER_KEYS.guards, holder) ?? [])
    .some((guard) => !isThrottler(guard));
}
