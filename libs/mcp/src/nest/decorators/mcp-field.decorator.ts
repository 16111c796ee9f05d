import { getMetadataStorage } from 'class-validator';
import { MCP_FIELD, type McpFieldOptions } from '../../core/schema/schema.js';

export type { McpFieldOptions };

/**
 * Describes a property of a DTO to the model, and adds any JSON Schema that its validators can't
 * express.
 */
export function McpField(options: McpFieldOptions = {}): PropertyDecorator {
  return (prototype, property) => {
    // Kept with class-validator, which ignores it, so that PartialType and its kin copy it.
    getMetadataStorage().addValidationMetadata({
      type: MCP_FIELD,
      target: prototype.constructor,
      propertyName: String(property),
      constraints: [options],
      constraintCls: McpField,
      message: '',
      groups: [],
      each: false,
      validationTypeOptions: undefined,
    });
  };
}
