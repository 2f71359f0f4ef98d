"""Measured speeds, kept between sessions. They calibrate the speed estimate."""

import math
import uuid
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import lru_cache
from statistics import median
from typing import Any, NamedTuple

import psutil

from layerdeck.base.json_store import Store
from layerdeck.formats.llamacpp.stored_flags import check_flags
from layerdeck.model.model import Model
from layerdeck.model.shards import file_stamp
from layerdeck.plan.file import plan_from_text
from layerdeck.plan.plan import Plan
from layerdeck.speed.estimate import Calibration, TokenTime, calibrate
from layerdeck.speed.probed import probe_date

# Every later release must read this file: add keys, but never rename or reinterpret one.
store = Store("benchmarks", version=1)
KEPT_REPLIES = 200
_CALIBRATING_RUNS = 40  # the newest, since drivers and engines change


class Rate(NamedTuple):
    """Tokens a second over the repeats. The spread is their standard deviation."""

    mean: float
    spread: float

    def __str__(self) -> str:
        digits = int(self.mean < 1000)
        return f"{self.mean:,.{digits}f} ± {self.spread:,.{digits}f}"


@dataclass(frozen=True)
class Result:
    """One plan's speeds, or the error that it ended in."""

    plan_text: str
    model: str  # its fingerprint, which survives a move of the file
    setup: str
    runner: str = ""  # the path of a llama-server, or empty for the built-in engine
    sweep: str = ""
    value: int = 0  # of the swept setting
    prompt_tokens: int = 0
    tokens: int = 0
    repeats: int = 0
    prompt: Rate | None = None
    generation: Rate | None = None
    predicted: TokenTime | None = None
    error: str = ""
    date: datetime = field(default_factory=lambda: datetime.now(UTC).replace(microsecond=0))
    series: str = ""  # shared by the points of one sweep
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    conditions: dict[str, Any] = field(default_factory=dict, compare=False)  # for calibration

    def plan(self, model: Model) -> Plan:
        return plan_from_text(self.plan_text, "The kept benchmark", lambda _: model, check_flags)[0]


def setup_of(plan: Plan) -> str:
    """What must be the same for one run to speak for another. Free memory is no part of it."""
    threads = plan.settings.threads or psutil.cpu_count(logical=False) or 1
    devices = [f"{d.name} ({d.description})" for d in plan.machine.all]
    return ", ".join([*devices, f"{threads} threads"])


_TEXTS = ("id", "series", "model", "setup", "runner", "sweep", "error")
_COUNTS = ("value", "prompt_tokens", "tokens", "repeats")


def to_record(result: Result) -> dict[str, Any]:
    pairs = {name: getattr(result, name) for name in ("prompt", "generation", "predicted")}
    return {
        **{name: getattr(result, name) for name in (*_TEXTS, *_COUNTS)},
        "date": result.date.isoformat(),
        **{name: pair and pair._asdict() for name, pair in pairs.items()},
        "plan": result.plan_text,
    }


def _from_record(record: dict[str, Any]) -> Result | None:
    from layerdeck.speed.record_schema import ResultEntry, read_entry  # slow to import

    entry = read_entry(ResultEntry, record)
    if entry is None:
        return None
    return Result(
        entry.plan,
        prompt=Rate(**dict(entry.prompt)) if entry.prompt else None,
        generation=Rate(**dict(entry.generation)) if entry.generation else None,
        predicted=TokenTime(**dict(entry.predicted)) if entry.predicted else None,
        date=entry.date,
        **{name: getattr(entry, name) for name in (*_TEXTS, *_COUNTS)},
    )


def _records(key: str, model: Model) -> list[dict[str, Any]]:
    kept = store.get(key, [])
    return [r for r in kept if isinstance(r, dict) and r.get("model") == model.fingerprint]


def results_for(model: Model) -> list[Result]:
    """Oldest first. A damaged entry is skipped, and stays in the file."""
    return [result for record in _records("results", model) if (result := _from_record(record))]


def keep(result: Result) -> None:
    with store.changing() as content:
        content["results"] = [*store.get("results", []), to_record(result) | result.conditions]


def delete(ids: Collection[str]) -> None:
    doomed = list(ids)  # a damaged id may not be hashable
    with store.changing() as content:
        kept = store.get("results", [])
        content["results"] = [
            r for r in kept if not isinstance(r, dict) or r.get("id") not in doomed
        ]


class Timed(NamedTuple):
    """A measured speed in tokens a second, beside the seconds that were predicted for a token."""

    predicted: TokenTime
    speed: float


def record_reply(
    plan: Plan, runner: str, generation: Timed | None, prompt: Timed | None = None
) -> None:
    """Let a reply calibrate the estimate. Only the newest are kept."""
    common = {
        "model": plan.model.fingerprint,
        "setup": setup_of(plan),
        "runner": runner,
        **conditions_of(plan),
    }
    with store.changing() as content:
        for key, timed in {"replies": generation, "prompts": prompt}.items():
            if timed and 0 < timed.speed < math.inf:
                rate = Rate(timed.speed, 0.0)
                times = {"predicted": timed.predicted._asdict(), "generation": rate._asdict()}
                content[key] = [*store.get(key, []), common | times][-KEPT_REPLIES:]


def conditions_of(plan: Plan) -> dict[str, Any]:
    """A probe changes the predictions, and the other two change which error they have."""
    return {
        "probe": probe_date(plan.machine),
        "cache": bool(plan.settings.moe_cache_mib),
        "mapped": plan.maps_weights,
    }


def _run(record: dict[str, Any]) -> Timed | None:
    from layerdeck.speed.record_schema import RunEntry, read_entry  # slow to import

    entry = read_entry(RunEntry, record)
    return Timed(TokenTime(**dict(entry.predicted)), entry.generation.mean) if entry else None


def _newest_runs(records: list[dict[str, Any]]) -> list[Timed]:
    return [run for record in records if (run := _run(record))][-_CALIBRATING_RUNS:]


@lru_cache(32)
def _calibration(
    _stamp: object, model: Model, setup: str, runner: str, probe: str, cache: bool, mapped: bool
) -> Calibration:
    def alike(key: str) -> list[dict[str, Any]]:
        return [
            record
            for record in _records(key, model)
            if (record.get("setup"), record.get("runner")) == (setup, runner)
            and record.get("probe", "") == probe
        ]

    replies, prompts = alike("results") + alike("replies"), alike("prompts")
    # Runs under the same conditions count alone, where there are any.
    same_cache = _newest_runs([r for r in replies if r.get("cache", False) == cache])
    same_load = _newest_runs([r for r in prompts if r.get("mapped") == mapped])
    slowdowns = [
        1 / (speed * predicted.total)
        for predicted, speed in same_load or _newest_runs(prompts)
        if speed * predicted.total > 0
    ]
    return replace(
        calibrate(same_cache or _newest_runs(replies)),
        prompt=median(slowdowns or [1.0]),
        with_cache=cache and bool(same_cache),
    )


def calibration_for(plan: Plan, runner: str = "") -> Calibration:
    """From the runs of this model with the same devices, threads and runner."""
    stamp = file_stamp(store.path)
    found = _calibration(stamp, plan.model, setup_of(plan), runner, **conditions_of(plan))
    return replace(found, is_known=all(device.backend.has_known_speed for device in plan.listed))
