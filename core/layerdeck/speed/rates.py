"""The two speeds of a plan, and the goals that weigh one against the other."""

from typing import NamedTuple

_FOR_THE_OTHER_SPEED = 0.02  # the weight of the speed that a goal is not about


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

    @property
    def for_ranking(self) -> "Goal":
        """A goal of one speed should not give the other away for nothing."""
        return self._replace(
            prompt_tokens=self.prompt_tokens or round(REQUEST.prompt_tokens * _FOR_THE_OTHER_SPEED),
            tokens=self.tokens or round(REQUEST.tokens * _FOR_THE_OTHER_SPEED),
        )


REQUEST = Goal("A typical request", 2000, 500)
GOALS = {
    "generation": Goal("Generation", 0, 500),
    "prompt": Goal("Prompts", 2000, 0),
    "request": REQUEST,
}
