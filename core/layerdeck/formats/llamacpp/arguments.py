"""Writes a plan as llama-server's arguments, in the dialect of a given build."""

from dataclasses import dataclass, field, replace

from layerdeck.formats.llamacpp import flags
from layerdeck.formats.llamacpp.dialect import CURRENT, Dialect
from layerdeck.formats.llamacpp.parse import LOOPBACK
from layerdeck.model.roles import Anchor
from layerdeck.plan.compile import compile_plan
from layerdeck.plan.patterns import tensors_pattern
from layerdeck.plan.placement import place
from layerdeck.plan.plan import Plan
from layerdeck.plan.settings import DEFAULTS, Settings
from layerdeck.plan.spec import LoadSpec, Override, join_rules


@dataclass
class Arguments:
    groups: list[tuple[str, ...]] = field(default_factory=list)  # each a flag and its values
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
    shares = [
        share - (device == home) for device, share in zip(plan.devices, plan.shares, strict=True)
    ]
    return replace(
        spec,
        n_gpu_layers=sum(shares),
        tensor_split=tuple(shares) if len(shares) > 1 and any(shares) else (),
        overrides=(*rules, *spec.overrides),
    )


def format_split(spec: LoadSpec, separator: str = ",") -> str:
    return separator.join(f"{share:g}" for share in spec.tensor_split)


def _placement(spec: LoadSpec, dialect: Dialect) -> list[tuple[str, ...]]:
    groups: list[tuple[str, ...]] = [("--rpc", ",".join(spec.rpc))] if spec.rpc else []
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


def _setting(flag: flags.ValueFlag, value: object, dialect: Dialect) -> list[tuple[str, ...]]:
    if flag.setting == "flash_attention" and not dialect.flash_attention_takes_value:
        return [] if value == "off" else [("-fa",)]
    if flag.setting == "slots" and not value and not dialect.layers_count_output:
        return [("-np", str(DEFAULTS.sequences)), ("--kv-unified",)]
    if value == getattr(DEFAULTS, flag.setting):
        return []
    if flag.setting == "load_mode" and not dialect.has("--load-mode"):
        return [(name,) for name in flags.OLD_LOAD_FLAGS.get(str(value), ())]
    return [(flag.names[0], str(value))]


def settings_groups(settings: Settings, dialect: Dialect = CURRENT) -> list[tuple[str, ...]]:
    groups = [
        group
        for flag in flags.VALUE_FLAGS
        for group in _setting(flag, getattr(settings, flag.setting), dialect)
    ]
    for switch in flags.SWITCH_FLAGS:
        value = getattr(settings, switch.setting)
        if value != getattr(DEFAULTS, switch.setting):
            groups.append((switch.on if value else switch.off)[:1])
    return list(dict.fromkeys(groups))


def plan_arguments(plan: Plan, dialect: Dialect = CURRENT) -> Arguments:
    """The flags that pin the plan, without the model and the address."""
    result = Arguments()
    spec = compile_plan(plan)
    if not dialect.layers_count_output:
        spec = spec_for_old_layer_count(plan, result.losses)
    groups = _placement(spec, dialect) + settings_groups(spec.settings, dialect)
    groups += [("--fit", "off")] if dialect.has("--fit") else []
    for group in groups:
        if dialect.has(group[0]):
            result.groups.append(group)
        else:
            result.losses.append(f"This build has no {group[0]}, so it was left out.")
    for group in flags.group_flags(spec.passthrough):
        result.groups.append(group)
        if not dialect.has(group[0].replace("_", "-")):
            result.losses.append(f"This build doesn't know {group[0]} and will refuse to start.")
    return result


def model_group(plan: Plan) -> tuple[str, ...]:
    return "-m", plan.model.path


def server_model_groups(plan: Plan) -> list[tuple[str, ...]]:
    """llama-server fetches a hub model that is not on this machine by itself."""
    source = plan.model.source
    if plan.model.files or not source.startswith("hf:"):
        return [model_group(plan)]
    repository, _, wanted = source.removeprefix("hf:").partition(":")
    if wanted.lower().endswith(".gguf"):
        return [("-hf", repository), ("-hff", wanted)]
    return [("-hf", source.removeprefix("hf:"))]


def server_arguments(plan: Plan, dialect: Dialect = CURRENT) -> Arguments:
    """A whole llama-server command line, bound to loopback."""
    result = plan_arguments(plan, dialect)
    address = [("--host", LOOPBACK)] if dialect.has("--host") else []
    return Arguments([*server_model_groups(plan), *result.groups, *address], result.losses)
