"""Reads a command line as the Python programs do that take it: with argparse."""

import argparse
from collections.abc import Sequence
from typing import Any, NoReturn

from layerdeck.base.errors import InputError

_MOST_WORDS = 500  # argparse takes quadratic time


class Options(argparse.ArgumentParser):
    """The options of another program that matter to a plan."""

    def __init__(self, title: str) -> None:
        super().__init__(title, add_help=False, argument_default=argparse.SUPPRESS)

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{self.prog} would refuse the command: {message:.200}.")

    def read(self, arguments: Sequence[str]) -> tuple[dict[str, Any], list[str]]:
        """The values that were given, and the words that no option of ours took."""
        if len(arguments) > _MOST_WORDS:
            raise InputError(f"The {self.prog} command has more than {_MOST_WORDS} arguments.")
        values, others = self.parse_known_args(arguments)
        return vars(values), others
