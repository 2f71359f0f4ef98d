"""The trials of a search that was cut short, so that the same search can carry on from them."""

import hashlib
import logging
from collections.abc import Mapping
from typing import Annotated

from pydantic import (
    BaseModel,
    BeforeValidator,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
)

from layerdeck.base.errors import InputError
from layerdeck.base.json_store import Store
from layerdeck.engine.build import Build
from layerdeck.fit.levers import Positions
from layerdeck.formats.llamacpp.arguments import plan_arguments
from layerdeck.plan.plan import Plan
from layerdeck.speed.rates import Speeds
from layerdeck.speed.records import setup_of
from layerdeck.speed.timing import Timing, Workload

logger = logging.getLogger(__name__)
_store = Store("tunings")
_KEPT = 10
# The first journals list a trial's values in this order, with one name or none for the KV type.
_LISTED_LEVERS = (
    *("layout", "cpu_share", "micro_batch", "load_mode"),
    *("threads", "batch_threads", "draft_length", "cache_type"),
)


def _by_name(values: object) -> object:
    if not isinstance(values, list):
        return values
    named = dict(zip(_LISTED_LEVERS, values, strict=True))
    kind = named.pop("cache_type")
    return named | ({"cache_type": (kind, kind)} if kind else {})


class _StoredTrial(BaseModel):
    choice: Annotated[dict[str, int | float | str | tuple[str, ...]], BeforeValidator(_by_name)]
    speeds: tuple[PositiveFloat, PositiveFloat] | None
    texts: tuple[str, ...]
    error: str
    seconds: float


class _StoredSearch(BaseModel):
    workload: tuple[PositiveInt, PositiveInt] | None
    depth: NonNegativeInt = 0
    background_lines: NonNegativeInt = 0
    trials: list[_StoredTrial]


class Journal:
    def __init__(self, plan: Plan, build: Build, goal: str) -> None:
        subject = (
            plan.model.fingerprint,
            plan_arguments(plan).words,
            setup_of(plan),
            build.path,
            build.version,
            goal,
        )
        self._key = hashlib.sha256(ascii(subject).encode()).hexdigest()[:16]

    def read(self, own: Positions) -> tuple[Workload | None, dict[Positions, Timing]]:
        """A lever that a trial doesn't name was as in the user's own plan."""
        try:
            kept = _StoredSearch.model_validate(_store.get("searches", {}).get(self._key))
        except ValidationError:
            return None, {}
        trials = {}
        for one in kept.trials:
            positions = frozenset((dict(own) | one.choice).items())
            speeds = Speeds(*one.speeds) if one.speeds else None
            trials[positions] = Timing(speeds, one.texts, one.error, one.seconds)
        if not kept.workload:
            return None, trials
        work = Workload(*kept.workload, depth=kept.depth, background_lines=kept.background_lines)
        return work, trials

    def write(self, workload: Workload | None, trials: Mapping[Positions, Timing]) -> None:
        """With no trials, the search is forgotten. Failing to write is no reason to stop it."""
        entries = [{"choice": dict(at), **trial._asdict()} for at, trial in trials.items()]
        search: dict[str, object] = {"workload": None, "trials": entries}
        if workload:
            search["workload"] = (workload.prompt_tokens, workload.tokens)
            search |= {"depth": workload.depth, "background_lines": workload.background_lines}
        try:
            with _store.changing() as content:
                searches = {k: v for k, v in _store.get("searches", {}).items() if k != self._key}
                if trials:
                    searches[self._key] = search
                content["searches"] = dict(list(searches.items())[-_KEPT:])
        except InputError as error:
            logger.info("The tuner's trials were not kept: %s", error)
