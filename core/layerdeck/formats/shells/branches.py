"""What a script's variables hold after a branch or a loop, neither of which is ever run."""

from dataclasses import dataclass, field, replace

from layerdeck.formats.llamacpp import flags
from layerdeck.formats.llamacpp.repairs import may_take_memory, mended
from layerdeck.formats.llamacpp.variables import is_engine_variable
from layerdeck.formats.shells.command import Command

Variables = dict[str, Command]
_LONGEST_SHOWN = 60
_MOST_SHOWN = 4
_LONGEST_COMPARED = 2000


def _shown(value: Command) -> str:
    text = " ".join(value.words) or "nothing"
    return text if len(text) <= _LONGEST_SHOWN else f"…{text[-_LONGEST_SHOWN:]}"


def _sized_part(words: list[str]) -> tuple[str, ...]:
    """The words without the flags that take no memory, such as an optional --api-key."""
    if sum(map(len, words)) > _LONGEST_COMPARED:
        return tuple(words)
    kept: list[str] = []
    for word, *rest in flags.group_flags(" ".join(words).split()):
        flag = flags.find(word)
        kept += rest[flag.values :] if flag and not may_take_memory(word) else [word, *rest]
    return tuple(kept)


@dataclass
class Block:
    """An `if`, a `case` or a loop that is being read."""

    is_loop: bool
    variables: Variables  # as they were before it
    env: dict[str, str]
    outcomes: dict[str, list[Command]] = field(default_factory=dict)
    exported: set[str] = field(default_factory=set)

    def end_branch(self, variables: Variables, env: dict[str, str]) -> None:
        for name, value in variables.items():
            if value is not self.variables.get(name):
                self.outcomes.setdefault(name, []).append(value)
        self.exported |= {name for name in env if env[name] != self.env.get(name)}

    def settled(self) -> Variables:
        """A variable keeps its earlier value, or else takes the first branch's, with a warning."""
        variables = dict(self.variables)
        for name, values in self.outcomes.items():
            known = [self.variables[name], *values] if name in self.variables else values
            defaults = [value for value in known if not value.is_argument]
            if len(defaults) == 1 < len(known) and not self.is_loop:
                variables[name] = defaults[0]  # The script is read as if it had no arguments.
                continue
            taken = known[0]
            others = dict.fromkeys(_shown(v) for v in values if v.words != taken.words)
            took = f"Took {_shown(taken)}"
            if self.is_loop:
                why, taking = f"{name} is set in a loop", "What that adds is missing"
            elif others:
                listed = " or ".join(list(others)[:_MOST_SHOWN])
                why, taking = f"{name} depends on a branch", f"{took}; it may be {listed}"
            else:
                why, taking = f"{name} is set only in a branch", took
            guesses = taken.guesses.union(*(value.guesses for value in values))
            before = self.variables.get(name, Command())
            if len({_sized_part(value.words) for value in (before, *values)}) > 1:
                guesses.add(((name,) if is_engine_variable(name) else (), why))
            variables[name] = replace(taken, repairs=taken.repairs[-20:], guesses=guesses)
            if others or self.is_loop or name not in self.variables:
                # The values may hold a key, so they are shown but never stored in the plan.
                mended(variables[name].repairs, f"{why}. {taking}.")
        return variables
