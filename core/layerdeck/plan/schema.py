"""What a plan file may hold, in the present format and in earlier ones."""

from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, create_model

from layerdeck.base.schema import Count, Size, Switch, Table, Tables, validate
from layerdeck.base.toml_file import Document
from layerdeck.base.units import parse_ranges
from layerdeck.hardware.schema import DeviceName, MachineTable
from layerdeck.plan.settings import DEFAULTS, NAMES, parse_setting


def _setting_field(name: str) -> Any:
    return Annotated[Any, BeforeValidator(partial(parse_setting, name))], getattr(DEFAULTS, name)


if TYPE_CHECKING:
    SettingsTable = Table  # a type checker can't follow a class that is made at run time
else:
    SettingsTable = create_model(
        "SettingsTable", __base__=Table, **{name: _setting_field(name) for name in NAMES}
    )


class HomeTable(Table):
    device: DeviceName
    stages: Count


class PinTable(Table):
    device: DeviceName
    layers: Annotated[tuple[int, ...], BeforeValidator(lambda value: parse_ranges(str(value)))] = ()
    tensors: list[str]


class _SharedKeys(Table):
    """The keys that every format has in common."""

    version: Count
    model: str
    layer_count: Count | None = None  # None for that of the model
    cpu_experts: Count = 0
    split_mode: Annotated[str, AfterValidator(str.lower)] = "layer"
    pipelining: Switch = True
    flags: list[str] = Field(default_factory=list)
    pins: Tables[PinTable] = Field(default_factory=list)
    fitted_pins: Tables[PinTable] = Field(default_factory=list)
    settings: SettingsTable = Field(default_factory=SettingsTable)
    env: dict[str, Annotated[str, BeforeValidator(str)]] = Field(default_factory=dict)
    machine: MachineTable = Field(default_factory=MachineTable)


class FitTable(Table):
    goal: str = ""
    placement: str = ""
    settings: SettingsTable = Field(default_factory=SettingsTable)


class PlanFile(_SharedKeys):
    name: Annotated[str, BeforeValidator(str)] = ""
    homes: Tables[HomeTable] = Field(default_factory=list)
    # Format 3 only added these and some keys of devices, so format 2 is read as it stands.
    left_out: list[str] = Field(default_factory=list)
    memory_limit: Size | None = None
    fit: FitTable = Field(default_factory=FitTable)


class HomeTableVersion1(Table):
    device: DeviceName
    slots: Count


class PlanFileVersion1(_SharedKeys):
    homes: Tables[HomeTableVersion1] = Field(default_factory=list)


def migrate_version_1(old: PlanFileVersion1) -> PlanFile:
    """Format 2 calls a home's slots its stages. The server's slots, in the settings, stay."""
    homes = [HomeTable(device=home.device, stages=home.slots) for home in old.homes]
    values: dict[str, Any] = dict(old) | {"version": 2, "homes": homes}
    return PlanFile.model_construct(**values)  # the values have been validated already


def validate_plan(document: Document) -> PlanFile:
    """An earlier format is validated as it stands, so that a mistake is named in its own words."""
    if document.version == 1:
        return migrate_version_1(validate(document, PlanFileVersion1))
    return validate(document, PlanFile)
