"""What the schemas of hand-edited files share.

Pydantic is slow to import, so every schema module is imported where a document is read.
"""

import difflib
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator

from layerdeck.base.errors import InputError
from layerdeck.base.toml_file import Document, fold_key
from layerdeck.base.values import as_count, as_number, as_size, parse_switch

T = TypeVar("T")
Count = Annotated[int, BeforeValidator(as_count)]
Size = Annotated[int, BeforeValidator(as_size)]
Number = Annotated[float, BeforeValidator(as_number)]
Switch = Annotated[bool, BeforeValidator(parse_switch)]
# Somebody who needs only one table may write [homes] for [[homes]].
Tables = Annotated[list[T], BeforeValidator(lambda v: v if isinstance(v, list) else [v])]

# Pydantic words its errors for programmers, so the common ones are put in TOML's terms.
_WORDING = {
    "missing": "{key} is missing.",
    "value_error": "{key}: {error}",
    "string_type": "{key}: {input!r} should be text in quotes.",
    "list_type": "{key}: {input!r} should be a list in square brackets.",
    "dict_type": "{key} should be a table, like [{key}].",
    "model_type": "{key} should be a table, like [{key}].",
}


class _BadKeyError(InputError):
    def __init__(self, key: str, message: str) -> None:
        super().__init__(message)
        self.key = key


class Table(BaseModel):
    """A table whose keys ignore case and take - for _. An unknown key is a mistake."""

    model_config = ConfigDict(frozen=True, defer_build=True, protected_namespaces=())

    @model_validator(mode="before")
    @classmethod
    def _fold_keys(cls, values: object) -> object:
        if not isinstance(values, dict):
            return values
        folded: dict[str, Any] = {}
        for spelling, value in values.items():
            key = fold_key(spelling)
            if key in folded:
                raise _BadKeyError(key, f"{key} is given twice.")
            if key not in cls.model_fields:
                near = cls._meant(key, set(map(fold_key, values)))
                hint = f"; did you mean {near[0]}?" if near else "."
                raise _BadKeyError(key, f"{key!r} is not a known key{hint}")
            folded[key] = value
        return folded

    @classmethod
    def _meant(cls, unknown: str, given: set[str]) -> list[str]:
        """A key that is spelled alike or, failing that, one that the table can't do without."""
        fields = cls.model_fields
        missing = [key for key in fields if fields[key].is_required() and key not in given]
        return difflib.get_close_matches(unknown, list(fields), 1) or missing


Schema = TypeVar("Schema", bound=Table)


def validate(document: Document, schema: type[Schema]) -> Schema:
    """The document's values, or its first mistake with the line and the key."""
    try:
        return schema.model_validate(document.values)
    except ValidationError as failure:
        first = failure.errors()[0]
    path, cause = first["loc"], first.get("ctx", {}).get("error")
    if isinstance(cause, _BadKeyError):
        raise document.mistake((*path, cause.key), str(cause))
    key = [step for step in path if isinstance(step, str)][-1]
    message = _WORDING.get(first["type"], "{key}: {msg}.").format(key=key, error=cause, **first)
    if first["type"] == "missing" or isinstance(path[-1], int):
        path = path[:-1]  # a missing key gets the line of its table, and an item that of its list
    raise document.mistake(path, message)
