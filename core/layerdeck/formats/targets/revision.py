"""Which of an existing entry's flags and variables stay when a plan is put into it.

A plan decides all that takes memory, by its defaults too, or its figures wouldn't hold.
Whatever else it doesn't set belongs to the entry.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import PureWindowsPath

from layerdeck.formats.llamacpp import flags
from layerdeck.formats.llamacpp.flags import Effect, Group
from layerdeck.formats.llamacpp.parse import Flags
from layerdeck.formats.llamacpp.variables import PREFIX, is_engine_variable, variable_flags
from layerdeck.hardware.visibility import as_seen, visibility_variables
from layerdeck.plan.compile import compile_plan
from layerdeck.plan.plan import Plan

MODEL, RULES = "--model", "--override-tensor"
# Flags that only mean something together are kept or replaced together.
_FAMILIES = {
    **dict.fromkeys(("--cpu-moe", "--n-cpu-moe", "--n-cpu-ffn"), RULES),
    **dict.fromkeys(("--hf-repo", "--hf-file", "--model-url", "--docker-repo"), MODEL),
}
_COMPANIONS = ("projector", "draft_model")


def family_of(word: str) -> str:
    name = flags.long_name(word)
    return _FAMILIES.get(name, name)


def is_decided_by_plan(word: str) -> bool:
    flag = flags.find(word)
    if flag is None:
        return False
    names_model = flag.other_model or family_of(word) == MODEL
    return names_model or flag.places or Effect.MEMORY in flag.effects


def meaning(group: Group) -> Group:
    """The same for all spellings of a flag."""
    flag = flags.find(group[0])
    if flag and flags.spelling(group[0]) in flag.off:
        return (flag.off[0], *group[1:])
    return (flags.long_name(group[0]), *group[1:])


def _is_same_file(written: str, path: str) -> bool:
    """A path with no root starts at a folder that we don't know, so only its name can tell."""
    old, new = PureWindowsPath(written), PureWindowsPath(path)  # which takes both separators
    return written == path or (old.name == new.name and not (old.root and new.root))


@dataclass
class Revision:
    """One entry on its way to holding a plan."""

    name: str
    plan: Plan
    old: Flags  # the entry as an import reads it
    losses: list[str] = field(default_factory=list)

    @cached_property
    def settled_files(self) -> set[str]:
        """The flags that name the plan's files already, perhaps through a macro or a mount."""
        plan, model = self.plan, self.plan.model
        settled = {
            flags.BY_SETTING[setting].long
            for setting in _COMPANIONS
            if (written := self.old.settings.get(setting))
            and _is_same_file(written, getattr(plan.settings, setting))
        }
        if not self.old.model:
            return settled
        if self.old.model == model.source or _is_same_file(self.old.model, model.path):
            return settled | {MODEL}
        if plan.name == self.name and model.source.startswith("sample:") and not model.files:
            self.losses.append(
                f"{self.name} still loads {self.old.model}, "
                f"but was sized on the sample {model.name}."
            )
            return settled | {MODEL}
        self.losses.append(f"{self.name} now loads {model.path} in place of {self.old.model}.")
        return settled

    def report_dropped(self, names: Iterable[str]) -> None:
        if listed := ", ".join(dict.fromkeys(names)):
            self.losses.append(f"{self.name} no longer sets {listed}; the plan decides that.")

    def _hides_a_device(self, name: str, env: Mapping[str, str]) -> bool:
        if name not in dict(visibility_variables(env)):
            return False
        seen = as_seen(self.plan.machine, dict(self.plan.env) | {name: env[name]})
        return not set(self.plan.devices) <= set(seen.names)

    def variables(self, env: Mapping[str, str]) -> tuple[dict[str, str], list[str]]:
        """The variables to set in the entry, and those of `env` to take out of it."""
        wanted = dict(compile_plan(self.plan).env)
        dropped, unplanned = [], []
        for name in (name for name in env if name not in wanted):
            if name.startswith(PREFIX):
                flag = next(iter(variable_flags({name: env[name]}, [])), "")
                if is_decided_by_plan(flag) and family_of(flag) not in self.settled_files:
                    dropped.append(name)
            elif self._hides_a_device(name, env):
                dropped.append(name)
            elif is_engine_variable(name) and not name.startswith("LLAMA_"):
                unplanned.append(name)
        self.report_dropped(dropped)
        if unplanned:
            self.losses.append(
                f"{self.name} still sets {', '.join(unplanned)}, which the plan was sized without."
            )
        # An import may have had a value from elsewhere, such as the cards of a container.
        return {n: value for n, value in wanted.items() if self.old.env.get(n) != value}, dropped


def by_family(groups: Sequence[Group]) -> dict[str, list[Group]]:
    families: dict[str, list[Group]] = {}
    for group in groups:
        families.setdefault(family_of(group[0]), []).append(group)
    return families
