"""How long work is stopped from another thread."""

from collections.abc import Callable

# Long work calls it between its steps. It raises CancelledError once the result isn't wanted.
Check = Callable[[], None]


def never_cancelled() -> None:
    pass
