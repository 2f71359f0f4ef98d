"""The two speeds of a plan, and the goals that weigh one against the other."""

from typing import NamedTuple


class Speeds(NamedTuple):
    """Tokens a second."""

    generation: float
    prompt: float


class Goal(NamedTuple):
    """A request whose time is to be made short."""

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
