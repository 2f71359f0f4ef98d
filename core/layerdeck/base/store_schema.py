"""What every JSON store holds, whatever else is in it."""

# Most commands read the preferences, and Pydantic's core imports far faster than its models.
from pydantic_core import SchemaValidator, core_schema

ENVELOPE = SchemaValidator(
    core_schema.typed_dict_schema(
        {"version": core_schema.typed_dict_field(core_schema.int_schema(strict=True))}
    )
)
