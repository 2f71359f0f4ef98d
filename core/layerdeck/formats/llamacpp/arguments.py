"""Writes a plan as llama-server's arguments, in the dialect of a given build."""

from dataclasses import replace
from ipaddress import ip_address

from layerdeck.formats.llamacpp import flags
from layerdeck.formats.llamacpp.dialect import CURRENT, Dialect
from layerdeck.formats.llamacpp.flags import Group
from layerdeck.formats.llamacpp.groups import (
    Arguments,
    basic_groups,
    format_split,
    model_group,
    settings_groups,
    spec_for_old_layer_count,
)
from layerdeck.formats.llamacpp.ik_arguments import ik_arguments
from layerdeck.formats.llamacpp.other_programs import IK, program_of
from layerdeck.formats.llamacpp.speculation import speculation_for
from layerdeck.plan.compile import compile_plan
from layerdeck.plan.plan import Plan
from layerdeck.plan.settings import LOOPBACK
from layerdeck.plan.spec import LoadSpec, join_rules

# Left to itself, llama-server answers any web page that a browser on this computer shows.
OWN_PAGES_ONLY: Group = ("--cors-origins", "localhost")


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


def plan_arguments(plan: Plan, dialect: Dialect = CURRENT) -> Arguments:
    """The flags that pin the plan, without the model."""
    if dialect.is_ik:
        return ik_arguments(plan, dialect)
    result = Arguments()
    spec = compile_plan(plan)
    if not dialect.layers_count_output:
        spec = spec_for_old_layer_count(plan, result.losses)
    spec = replace(spec, settings=speculation_for(spec.settings, dialect))
    groups = _placement(spec, dialect) + basic_groups(spec.settings, dialect)
    if dialect.has("--fit"):
        groups.append(("--fit", "off"))
    for group in groups + settings_groups(spec.settings, False, dialect):
        if dialect.has(group[0]):
            result.groups.append(group)
        else:
            result.losses.append(f"This build has no {group[0]}, so it was left out.")
    for group in flags.group_flags(spec.passthrough):
        if program_of(group[0]) == IK:
            result.losses.append(f"Only {IK} has {group[0]}, so it was left out.")
            continue
        # A setting is among these words only when its value is no valid one, such as $PORT.
        if (flag := flags.find(group[0])) and flag.setting:
            result.losses.append(f"{group[0]} has no valid value, so it was left out.")
            continue
        result.groups.append(group)
        if not dialect.has(flags.spelling(group[0])):
            result.losses.append(f"This build doesn't know {group[0]} and will refuse to start.")
    return result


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
    result.groups[:0] = [model_group(plan)] if dialect.is_ik else server_model_groups(plan)
    result.groups += origin_groups(plan, dialect)
    if plan.settings.host == LOOPBACK and dialect.has("--host"):
        result.groups.append(("--host", LOOPBACK))
    return result
