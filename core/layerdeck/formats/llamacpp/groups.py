"""Spells the parts of a plan as flags. `arguments` joins them into a command."""

from dataclasses import dataclass, field, replace

from layerdeck.formats.llamacpp import flags
from layerdeck.formats.llamacpp.dialect import CURRENT, Dialect
from layerdeck.formats.llamacpp.flags import Flag, Group
from layerdeck.model.roles import Anchor
from layerdeck.plan.compile import compile_plan
from layerdeck.plan.patterns import tensors_pattern
from layerdeck.plan.placement import place
from layerdeck.plan.plan import Plan
from layerdeck.plan.settings import BASIC, COMMA_LISTS, DEFAULTS, Settings, SettingValue
from layerdeck.plan.spec import LoadSpec, Override


@dataclass
class Arguments:
    groups: list[Group] = field(default_factory=list)  # each a flag and its values
    losses: list[str] = field(default_factory=list)  # what the target can't express

    @property
    def words(self) -> list[str]:
        return [word for group in self.groups for word in group]


def spec_for_old_layer_count(plan: Plan, losses: list[str]) -> LoadSpec:
    """Where -ngl counts blocks only, a partial offload reaches the output through a rule."""
    spec = compile_plan(plan)
    if spec.n_gpu_layers in (0, plan.stage_count):
        return spec
    home, devices = plan.homes[-1], place(plan).devices
    outputs = [
        tensor
        for tensor in plan.model.tensors
        if tensor.anchor is Anchor.OUTPUT and devices[tensor.index] == home
    ]
    rules = (
        [Override(tensors_pattern(plan.model, outputs), plan.machine[home].buffer)]
        if outputs
        else []
    )
    if (tied := plan.model.tied_embedding) and tied.name not in plan.pinned:
        losses.append("This build keeps a tied output on the CPU unless every layer is offloaded.")
    shares = list(plan.shares)
    shares[plan.devices.index(home)] -= 1
    return replace(
        spec,
        n_gpu_layers=sum(shares),
        tensor_split=tuple(shares) if len(shares) > 1 and any(shares) else (),
        overrides=(*rules, *spec.overrides),
    )


def format_split(spec: LoadSpec, separator: str = ",") -> str:
    return separator.join(f"{share:g}" for share in spec.tensor_split)


def setting_groups(flag: Flag, value: SettingValue, dialect: Dialect = CURRENT) -> list[Group]:
    """The words that give one setting a value, in the first spelling that the build knows."""
    spellings = flag.off if value is False else flag.names
    name = next(filter(dialect.has, spellings), spellings[0])
    if isinstance(value, bool):
        return [(name,)]
    if isinstance(value, tuple) and flag.setting in COMMA_LISTS:
        return [(name, ",".join(value))]
    if isinstance(value, tuple):
        return [(name, item) for item in value]
    if isinstance(value, float):
        return [(name, repr(value).removesuffix(".0"))]
    return [(name, str(value))]


def _setting(flag: Flag, value: SettingValue, dialect: Dialect) -> list[Group]:
    if flag.setting == "flash_attention" and not dialect.flash_attention_takes_value:
        return [] if value == "off" else [("-fa",)]
    if flag.setting == "slots" and not value and not dialect.layers_count_output:
        return [("-np", str(DEFAULTS.sequences)), ("--kv-unified",)]
    if value == getattr(DEFAULTS, flag.setting):
        return []
    if flag.setting == "load_mode" and not dialect.has("--load-mode"):
        return [(name,) for name in flags.OLD_LOAD_FLAGS.get(str(value), ())]
    return setting_groups(flag, value, dialect)


def settings_groups(settings: Settings, basic: bool, dialect: Dialect) -> list[Group]:
    return [
        group
        for name, flag in flags.BY_SETTING.items()
        if (name in BASIC) == basic
        for group in _setting(flag, getattr(settings, name), dialect)
    ]


def basic_groups(settings: Settings, dialect: Dialect = CURRENT) -> list[Group]:
    return list(dict.fromkeys(settings_groups(settings, True, dialect)))


def further_groups(plan: Plan, dialect: Dialect = CURRENT) -> list[Group]:
    """All that a plan says beyond its placement and its basic settings."""
    return [*settings_groups(plan.settings, False, dialect), *flags.group_flags(plan.passthrough)]


def model_group(plan: Plan) -> Group:
    return "-m", plan.model.path
