import type { Question } from '../../call/questions.js';
import { CAPABILITIES } from '../../protocol/client.js';
import { McpToolError } from '../../protocol/errors.js';
import { isObject, isStringArray, type JsonObject, quote } from '../../protocol/json.js';
import type { Version } from '../../protocol/versions.js';
import { arrayOrEmpty } from '../../schema/json-types.js';

const SAMPLING_KINDS: readonly unknown[] = ['text', 'image', 'audio'];

/** A question's params as the client's version spells them. Throws if that version has no way to. */
export function paramsFor(version: Version, question: Question<unknown>): JsonObject {
  const { method, params, needs } = question;
  if (!version.asksPlainly) return params;
  if (params.mode === 'form') {
    const requestedSchema = withFields(params, (name, field) => plainField(name, field, version));
    return { message: params.message, requestedSchema };
  }
  // A client that has declared sampling with tools knows lists of content, whatever its version.
  if (method === 'sampling/createMessage' && !needs.includes(CAPABILITIES.samplingTools)) {
    const messages = arrayOrEmpty(params.messages).filter(isObject);
    return { ...params, messages: messages.flatMap((each) => oneForEachBlock(each, version)) };
  }
  return params;
}

/** The same form once more: it says what was wrong, and holds what the user had filled in. */
export function formAgain(form: JsonObject, content: JsonObject, problems: string): JsonObject {
  const requestedSchema = withFields(form, (name, field) => {
    const value = content[name];
    const type = isStringArray(value) ? 'array' : typeof value;
    const fits = type === (field.type === 'integer' ? 'number' : field.type);
    return fits ? { ...field, default: value } : field;
  });
  const message = `${String(form.message)}\n\nPlease correct your answer:\n${problems}`;
  return { ...form, message, requestedSchema };
}

/** A form's schema, with each of its fields changed. */
function withFields(
  { requestedSchema }: JsonObject,
  change: (name: string, field: JsonObject) => JsonObject,
): JsonObject {
  const schema = isObject(requestedSchema) ? requestedSchema : {};
  const fields = Object.entries(isObject(schema.properties) ? schema.properties : {});
  const changed = fields.map(([name, field]) => [name, isObject(field) && change(name, field)]);
  return { ...schema, properties: Object.fromEntries(changed) };
}

function plainField(name: string, field: JsonObject, version: Version): JsonObject {
  if (field.type === 'array') throw tooOld(version, `the multiple choice ${quote(name)} in a form`);
  const { oneOf, ...rest } = field;
  if (!oneOf) return field;
  const choices = arrayOrEmpty(oneOf).filter(isObject);
  return {
    ...rest,
    enum: choices.map((choice) => choice.const),
    enumNames: choices.map((choice) => choice.title),
  };
}

function oneForEachBlock(message: JsonObject, version: Version): JsonObject[] {
  return [message.content].flat().map((content) => {
    const kind = String(isObject(content) ? content.type : content);
    if (SAMPLING_KINDS.includes(kind) && !version.lacks.includes(kind)) {
      return { ...message, content };
    }
    throw tooOld(version, `${quote(kind)} content in a sampling request`);
  });
}

function tooOld({ id }: Version, what: string): McpToolError {
  return new McpToolError(`This needs a newer client: protocol version ${id} can't carry ${what}.`);
}
