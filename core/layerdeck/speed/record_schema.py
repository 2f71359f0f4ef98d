"""What an entry of the benchmark history holds. Keys that a later release adds are ignored."""

from datetime import UTC, datetime
from typing import Annotated, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)

from layerdeck.base.values import as_text

Number = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Count = Annotated[Number, AfterValidator(int)]


def _as_date(value: object) -> datetime:
    return datetime.fromisoformat(as_text(value)).astimezone(UTC)


class _Entry(BaseModel):
    model_config = ConfigDict(strict=True, defer_build=True)


class RateEntry(_Entry):
    mean: Number
    spread: Number


class TimeEntry(_Entry):
    host: Number
    rest: Number


class RunEntry(_Entry):
    """The part of a result or a chat reply that calibrates the estimate."""

    predicted: TimeEntry
    generation: RateEntry


class ResultEntry(_Entry):
    id: str = Field(min_length=1)
    plan: str
    date: Annotated[datetime, BeforeValidator(_as_date)]
    series: str = ""
    model: str = ""
    setup: str = ""
    runner: str = ""
    sweep: str = ""
    error: str = ""
    value: Count = 0
    prompt_tokens: Count = 0
    tokens: Count = 0
    repeats: Count = 0
    prompt: RateEntry | None = None
    generation: RateEntry | None = None
    predicted: TimeEntry | None = None

    @model_validator(mode="after")
    def _has_outcome(self) -> Self:
        if not self.error and not (self.prompt and self.generation):
            raise ValueError("A result holds both speeds, or an error.")
        return self


Entry = TypeVar("Entry", bound=_Entry)


def read_entry(schema: type[Entry], record: object) -> Entry | None:
    """None if the record is damaged."""
    try:
        return schema.model_validate(record)
    except (ValidationError, OverflowError):  # a date in year 1 may overflow on its way to UTC
        return None
