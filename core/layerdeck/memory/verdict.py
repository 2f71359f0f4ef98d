"""The verdict in words, the same in the window and on the command line."""

from layerdeck.base.units import format_size
from layerdeck.memory.figures import Certainty, Figures, Verdict


def verdict_title(figures: Figures) -> str:
    """A few words, for a header."""
    if figures.verdict is Verdict.OVER:
        return f"{format_size(figures.excess)} over"
    titles = {Verdict.FITS: "Fits", Verdict.REFUSED: "Won't load", Verdict.UNKNOWN: "May not fit"}
    return titles[figures.verdict]


def verdict_sentence(figures: Figures) -> str:
    """The verdict, with whatever is left out of it."""
    if figures.verdict is Verdict.FITS:
        return "This plan fits."
    if figures.verdict is Verdict.REFUSED:
        return "llama.cpp would not load this plan."
    left_out = "".join(f" {text}." for text in figures.unsized)
    if figures.verdict is Verdict.OVER:
        return f"This plan is {format_size(figures.excess)} over.{left_out}"
    return f"Whether this plan fits is unknown.{left_out}"


def sized_by_sentence(figures: Figures) -> str:
    if figures.certainty is Certainty.LIVE:
        return f"Measured on {figures.build.title}."
    if figures.certainty is Certainty.INSTANT:
        return "Only the weights were sized, by arithmetic."
    if figures.sized_by == figures.build:
        return f"Sized by {figures.build.title}."
    return f"Sized by {figures.sized_by.title}, standing in for {figures.build.title}."
