"""What the tuner may change about a plan, and what it is trying to make short."""

from dataclasses import replace
from typing import NamedTuple

import psutil

from layerdeck.formats.llamacpp import flags
from layerdeck.plan import speculation
from layerdeck.plan.plan import Plan

OWN, FITTED, ON_CPU, MIXED, CACHED = "own", "fitted", "on the CPU", "mixed", "cached"
_BATCH_THREADS = "--threads-batch"


class Choice(NamedTuple):
    """`layout` is where the experts are: as the user or Fit has them, or on the CPU.

    With CACHED, a cache takes all the room on the devices, and with MIXED about half of it.
    """

    layout: str
    cpu_share: float
    micro_batch: int
    load_mode: str
    threads: int
    batch_threads: int
    draft_length: int  # 0 for no draft
    cache_type: str  # of the KV cache; empty for the user's own


class Speeds(NamedTuple):
    """Tokens a second."""

    generation: float
    prompt: float


class Goal(NamedTuple):
    title: str
    prompt_tokens: int
    tokens: int

    def seconds(self, speeds: Speeds) -> float:
        return self.prompt_tokens / speeds.prompt + self.tokens / speeds.generation


GOALS = {
    "generation": Goal("Generation", 0, 500),
    "prompt": Goal("Prompts", 2000, 0),
    "request": Goal("A typical request", 2000, 500),
}


class Cores(NamedTuple):
    physical: int
    logical: int


def cores_here() -> Cores:
    physical = psutil.cpu_count(logical=False) or 1
    return Cores(physical, psutil.cpu_count() or physical)


def _batch_threads(plan: Plan) -> int:
    given = [
        g for g in flags.group_flags(plan.passthrough) if flags.long_name(g[0]) == _BATCH_THREADS
    ]
    return int(given[-1][-1]) if given and given[-1][-1].isdecimal() else 0


def own_choice(plan: Plan, cores: Cores) -> Choice:
    settings = plan.settings
    threads = settings.threads or cores.physical
    drafts = speculation.active_types(settings) & speculation.DRAFT_TYPES
    return Choice(
        OWN,
        settings.moe_cache_cpu_share if settings.moe_cache_mib else 0.0,
        settings.micro_batch,
        settings.load_mode,
        threads,
        _batch_threads(plan) or threads,
        speculation.draft_max(settings) if drafts else 0,
        "",
    )


def with_threads(plan: Plan, threads: int, batch_threads: int) -> Plan:
    groups = [
        g for g in flags.group_flags(plan.passthrough) if flags.long_name(g[0]) != _BATCH_THREADS
    ]
    if batch_threads != threads:
        groups.append(("-tb", str(batch_threads)))
    settings = replace(plan.settings, threads=threads)
    return replace(plan, settings=settings, passthrough=flags.join_groups(groups))


def with_draft_length(plan: Plan, length: int) -> Plan:
    """A plan that has no draft gets the model's own next-token layer."""
    settings = plan.settings
    others = tuple(
        t for t in settings.speculation if t not in (*speculation.DRAFT_TYPES, speculation.NONE)
    )
    if not length:
        settings = replace(
            settings, speculation=others, draft_model="", draft_hub="", draft_max=None
        )
    elif speculation.active_types(settings) & speculation.DRAFT_TYPES:
        settings = replace(settings, draft_max=length)
    else:
        settings = replace(settings, speculation=(*others, speculation.MTP), draft_max=length)
    return replace(plan, settings=settings)
