"""Writes a plan as llama-server's arguments, in the dialect of a given build."""

from dataclasses import dataclass, field, replace
from ipaddress import ip_address

from layerdeck.formats.llamacpp import flags
from layerdeck.formats.llamacpp.dialect import CURRENT, Dialect
from layerdeck.formats.llamacpp.flags import Flag, Group
from layerdeck.formats.llamacpp.speculation import speculation_for
from layerdeck.model.roles import Anchor
from layerdeck.plan.compile import compile_plan
from layerdeck.plan.patterns import tensors_pattern
from layerdeck.plan.placement import place
from layerdeck.plan.plan import Plan
from layerdeck.plan.settings import BASIC, COMMA_LISTS, DEFAULTS, LOOPBACK, Settings, SettingValue
from layerdeck.plan.spec import LoadSpec, Override, join_rules

# Left to itself, llama-server answers any web page that a browser on this computer shows.
OWN_PAGES_ONLY: Group = ("--cors-origins", "localhost")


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


def _placement(spec: LoadSpec, dialect: Dialect) -> list[Group]:
    groups: list[Group] = [("--rpc", ",".join(spec.rpc))] if spec.rpc else []
    groups += [("-dev", ",".join(spec.devices or ["none"])), ("-ngl", str(spec.n_gpu_layers))]
    if spec.tensor_split:
        groups.append(("-ts", format_split(spec)))
    if spec.split_mode != "layer":
        groups.append(("-sm", spec.split_mode))
    # Shorthands come last in a compiled spec, so the order of rules survives.
    shorthands = [rule for rule in spec.overrides if rule.flag and dialect.has(rule.flag[0])]
    if spelled := [rule for rule in spec.overrides if rule not in shorthands]:
        groups.append(("-ot", join_rules(spelled)))
    return groups + [rule.flag for rule in shorthands]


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


def _groups_of(settings: Settings, basic: bool, dialect: Dialect) -> list[Group]:
    return [
        group
        for name, flag in flags.BY_SETTING.items()
        if (name in BASIC) == basic
        for group in _setting(flag, getattr(settings, name), dialect)
    ]


def basic_groups(settings: Settings, dialect: Dialect = CURRENT) -> list[Group]:
    return list(dict.fromkeys(_groups_of(settings, True, dialect)))


def further_groups(plan: Plan, dialect: Dialect = CURRENT) -> list[Group]:
    """All that a plan says beyond its placement and its basic settings."""
    return [*_groups_of(plan.settings, False, dialect), *flags.group_flags(plan.passthrough)]


def plan_arguments(plan: Plan, dialect: Dialect = CURRENT) -> Arguments:
    """The flags that pin the plan, without the model."""
    result = Arguments()
    spec = compile_plan(plan)
    if not dialect.layers_count_output:
        spec = spec_for_old_layer_count(plan, result.losses)
    spec = replace(spec, settings=speculation_for(spec.settings, dialect))
    groups = _placement(spec, dialect) + basic_groups(spec.settings, dialect)
    if dialect.has("--fit"):
        groups.append(("--fit", "off"))
    for group in groups + _groups_of(spec.settings, False, dialect):
        if dialect.has(group[0]):
            result.groups.append(group)
        else:
            result.losses.append(f"This build has no {group[0]}, so it was left out.")
    for group in flags.group_flags(spec.passthrough):
        result.groups.append(group)
        if not dialect.has(flags.spelling(group[0])):
            result.losses.append(f"This build doesn't know {group[0]} and will refuse to start.")
    return result


def model_group(plan: Plan) -> Group:
    return "-m", plan.model.path


def declines_hub_projector(plan: Plan) -> bool:
    """-hf would also load the repository's projector, whose memory the plan doesn't count."""
    settings = plan.settings
    is_fetched = not plan.model.files and plan.model.source.startswith("hf:")
    has_projector = bool(settings.projector or settings.projector_url)
    return is_fetched and settings.projector_auto and not has_projector


def server_model_groups(plan: Plan) -> list[Group]:
    """llama-server fetches a hub model that is not on this machine by itself."""
    source = plan.model.source
    if plan.model.files or not source.startswith("hf:"):
        return [model_group(plan)]
    repository, _, wanted = source.removeprefix("hf:").partition(":")
    groups: list[Group] = [("-hf", source.removeprefix("hf:"))]
    if wanted.lower().endswith(".gguf"):
        groups = [("-hf", repository), ("-hff", wanted)]
    if declines_hub_projector(plan):
        groups.append(("--no-mmproj",))
    return groups


def is_loopback(hosts: str) -> bool:
    """Whether only this computer can reach all of --host's addresses."""
    try:
        names = (host.strip() for host in hosts.split(","))
        return all(name == "localhost" or ip_address(name).is_loopback for name in names)
    except ValueError:
        return False


def origin_groups(plan: Plan, dialect: Dialect) -> list[Group]:
    """What keeps foreign web pages from a server on loopback, unless the plan says who may come."""
    flag = OWN_PAGES_ONLY[0]
    is_chosen = flag in map(flags.long_name, plan.passthrough)
    is_wanted = is_loopback(plan.settings.host) and not is_chosen
    return [OWN_PAGES_ONLY] if is_wanted and dialect.has(flag) else []


def server_arguments(plan: Plan, dialect: Dialect = CURRENT) -> Arguments:
    """A whole llama-server command line. It names its address, which is loopback by default."""
    result = plan_arguments(plan, dialect)
    result.groups[:0] = server_model_groups(plan)
    result.groups += origin_groups(plan, dialect)
    if plan.settings.host == LOOPBACK and dialect.has("--host"):
        result.groups.append(("--host", LOOPBACK))
    return result
