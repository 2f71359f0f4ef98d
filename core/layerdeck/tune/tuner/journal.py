"""The trials of a search that was cut short, so that the same search can carry on from them."""

import hashlib
import logging
from collections.abc import Mapping

from pydantic import BaseModel, PositiveFloat, PositiveInt, ValidationError

from layerdeck.base.errors import InputError
from layerdeck.base.json_store import Store
from layerdeck.engine.build import Build
from layerdeck.formats.llamacpp.arguments import plan_arguments
from layerdeck.plan.plan import Plan
from layerdeck.tune.bench.records import setup_of
from layerdeck.tune.tuner.choices import Choice, Speeds
from layerdeck.tune.tuner.trials import Trial, Workload

logger = logging.getLogger(__name__)
_store = Store("tunings")
_KEPT = 10


class _Entry(BaseModel):
    choice: Choice
    speeds: tuple[PositiveFloat, PositiveFloat] | None
    texts: tuple[str, ...]
    error: str
    seconds: float


class _Search(BaseModel):
    workload: tuple[PositiveInt, PositiveInt] | None
    trials: list[_Entry]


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

    def read(self) -> tuple[Workload | None, dict[Choice, Trial]]:
        try:
            kept = _Search.model_validate(_store.get("searches", {}).get(self._key))
        except ValidationError:
            return None, {}
        return Workload(*kept.workload) if kept.workload else None, {
            e.choice: Trial(Speeds(*e.speeds) if e.speeds else None, e.texts, e.error, e.seconds)
            for e in kept.trials
        }

    def write(self, workload: Workload | None, trials: Mapping[Choice, Trial]) -> None:
        """With no trials, the search is forgotten. Failing to write is no reason to stop it."""
        try:
            with _store.changing() as content:
                searches = {k: v for k, v in _store.get("searches", {}).items() if k != self._key}
                if trials:
                    entries = [{"choice": c, **trial._asdict()} for c, trial in trials.items()]
                    searches[self._key] = {"workload": workload, "trials": entries}
                content["searches"] = dict(list(searches.items())[-_KEPT:])
        except InputError as error:
            logger.info("The tuner's trials were not kept: %s", error)
