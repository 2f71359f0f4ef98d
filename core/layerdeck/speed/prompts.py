"""Prompts that draw long and varied replies. Which experts are busy depends on the task."""

FOR_TRACES = (
    "Write a Python function that merges overlapping date ranges, and explain each step.",
    "Tell a story about a night-shift baker who finds a letter in a sack of flour.",
    "A train covers 210 km at 84 km/h and returns at 60 km/h. Work out its average speed in steps.",
    "Explique en français pourquoi les feuilles changent de couleur en automne.",
    "Compare renting and buying a home for a young family, with the main risks of each.",
    "Write a SQL query that finds each customer's three largest orders, and describe how it works.",
)
# The tuner picks its winner on the first set and checks it on the second, which it has not seen.
FOR_SEARCH = (
    "Explain in detail how a refrigerator moves heat out of its cabinet.",
    "Write a JavaScript class for a least-recently-used cache, with comments.",
)
FOR_CHECKING = (
    (
        "Describe a week-long walking tour of a mountain region, day by day.",
        "Write a long shell script that backs up a folder and keeps ten copies.",
    ),
    (
        "Explain at length why the seasons differ between the two hemispheres.",
        "Write a C function that parses a line of CSV with quoted fields.",
    ),
    (
        "Write a long letter to a friend about learning to play the cello.",
        "Show step by step that there are infinitely many prime numbers.",
    ),
)


def with_background(question: str, lines: int) -> str:
    """The question after so many lines of dull text, as it would come deep in a chat."""
    if not lines:
        return question
    places = ("harbour", "orchard", "quarry", "station", "village", "bridge", "market")
    notes = (
        f"On day {day} the {places[day % len(places)]} had {day * 37 % 100} visitors."
        for day in range(1, lines + 1)
    )
    return "\n".join(("Some notes, which you can ignore:", *notes, "", question))
