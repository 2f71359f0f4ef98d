"""What llama-server streams, as far as we read it."""

from pydantic import BaseModel, FiniteFloat


class Timings(BaseModel):
    cache_n: int = 0
    prompt_n: int = 0
    prompt_ms: FiniteFloat | None = None
    predicted_n: int = 0
    predicted_per_second: FiniteFloat | None = None  # null where no time has passed


class Delta(BaseModel):
    content: str | None = None
    reasoning_content: str | None = None


class Choice(BaseModel):
    delta: Delta = Delta()
    finish_reason: str | None = None


class LoadProgress(BaseModel):
    stages: list[str]  # the model, then its draft and its projector
    current: str
    value: FiniteFloat

    @property
    def fraction(self) -> float:
        finished = self.stages.index(self.current) if self.current in self.stages else 0
        return (finished + self.value) / max(len(self.stages), 1)


class ModelState(BaseModel):
    status: str = ""
    progress: LoadProgress | None = None


class Event(BaseModel):
    timings: Timings | None = None
    choices: list[Choice] = []  # of a chat
    stop: bool = False  # on the last event of a plain completion
    data: ModelState | None = None  # of a load
