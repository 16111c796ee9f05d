import type { JsonObject } from '../protocol/json.js';
import { SchemaShape } from '../schema/json-schema/schema-shape.js';
import { normalize } from '../uri-template/escapes.js';
import { parseTemplate, type UriTemplate } from '../uri-template/template.js';
import type { ResourceOptions } from './entry-options.js';
import {
  baseDescription,
  baseEntry,
  type Completers,
  completersFor,
  type Entry,
  type Origin,
  inputProperties,
  requiredProperties,
} from './entry.js';

export interface ResourceEntry extends Entry, Pick<ResourceOptions, 'cache' | 'list'> {
  readonly template: UriTemplate | undefined;
  readonly mimeType: string | undefined;
  readonly completers: Completers;
  /** The `_meta` of the contents in every read. */
  readonly contentsMeta?: JsonObject;
}

export function resourceEntry(options: ResourceOptions, origin: Origin): ResourceEntry {
  const { uri, mimeType, cache, list, annotations } = options;
  const base = baseEntry(options, origin);
  const takesPairs = (name: string): boolean =>
    !base.input ||
    SchemaShape.of(base.input.json).property(name)?.types.includes('object') === true;
  const template = /[{}]/.test(uri) ? parseTemplate(uri, takesPairs) : undefined;
  const variables = template?.variables ?? [];
  checkVariables(base.input, variables, uri);
  if (list && !template)
    throw new Error('"list" is for templates: a fixed URI is listed as it is.');

  return {
    ...base,
    kind: 'resource',
    key: template?.shape ?? normalize(uri),
    label: uri,
    template,
    mimeType,
    cache,
    list,
    completers: completersFor(variables, options.complete),

    describe: () => ({
      [template ? 'uriTemplate' : 'uri']: uri,
      ...baseDescription(options),
      mimeType,
      annotations,
    }),
  };
}

function checkVariables(input: Entry['input'], variables: readonly string[], uri: string): void {
  const isUnmet = (name: string): boolean => !variables.includes(name);
  const unmet = requiredProperties(input).find(isUnmet);
  if (unmet !== undefined) {
    throw new Error(`its input requires "${unmet}", but ${uri} has no such variable.`);
  }
  // An input that names no variable at all is misspelt, and would get the same values for every URI.
  const names = Object.keys(inputProperties(input));
  if (variables.length > 0 && names.length > 0 && names.every(isUnmet)) {
    throw new Error(
      `its input has ${names.join(', ')}, but the variables of ${uri} are ${variables.join(', ')}.`,
    );
  }
}
