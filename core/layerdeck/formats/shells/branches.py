"""What a script's variables hold after a branch or a loop, neither of which is ever run."""

from dataclasses import dataclass, field, replace

from layerdeck.formats.shells.command import Command

Variables = dict[str, Command]
_LONGEST_SHOWN = 60
_MOST_SHOWN = 4


def _shown(value: Command) -> str:
    text = " ".join(value.words) or "nothing"
    return text if len(text) <= _LONGEST_SHOWN else f"…{text[-_LONGEST_SHOWN:]}"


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
            taken = self.variables.get(name, values[0])
            others = dict.fromkeys(_shown(v) for v in values if v.words != taken.words)
            if self.is_loop:
                warning = f"{name} is set in a loop, which is never run; what that adds is missing."
            elif others:
                listed = " or ".join(list(others)[:_MOST_SHOWN])
                warning = f"{name} depends on a branch. Took {_shown(taken)}; it may be {listed}."
            elif name not in self.variables:
                warning = f"{name} is set only in a branch. Took {_shown(taken)}."
            else:
                continue
            variables[name] = replace(taken, repairs=[*taken.repairs[-20:], warning])
        return variables
