"""The child's side of rendering a chat template: one request in, one prompt or problem out."""

import faulthandler
import json
import sys
from contextlib import suppress
from datetime import datetime
from typing import Any, NoReturn

from jinja2 import ext, nodes, parser, sandbox

_MAX_MEMORY = 1 << 30
_MAX_ADDED_CHARACTERS = 1 << 20  # on top of twice the conversation


class _GenerationTag(ext.Extension):
    """Transformers marks the assistant's text with this for training; it changes nothing."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: parser.Parser) -> list[nodes.Node]:
        parser.stream.skip(1)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _refuse(message: str) -> NoReturn:
    raise ValueError(message)


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def render(template: str, values: dict[str, Any]) -> str:
    """With the options and helpers that Transformers gives a template."""
    environment = sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[_GenerationTag, ext.loopcontrols]
    )
    environment.filters["tojson"] = _to_json
    room = _MAX_ADDED_CHARACTERS + 2 * len(json.dumps(values))
    pieces = []
    for piece in environment.from_string(template).generate(
        **values,
        **dict.fromkeys(("functions", "function_call", "tools", "tool_choice")),
        add_generation_prompt=True,
        raise_exception=_refuse,
        strftime_now=datetime.now().strftime,
    ):
        if (room := room - len(piece)) < 0:
            raise OverflowError("it writes far more than the conversation holds")
        pieces.append(piece)
    return "".join(pieces)


def main(seconds: str) -> None:
    template, values = json.loads(sys.stdin.buffer.read())
    # This timer needs neither the interpreter's lock nor a living parent.
    faulthandler.dump_traceback_later(float(seconds), exit=True)
    if sys.platform != "win32":
        import resource

        with suppress(OSError, ValueError):  # macOS refuses
            resource.setrlimit(resource.RLIMIT_AS, (_MAX_MEMORY, _MAX_MEMORY))
    try:
        answer = render(template, values), "", False
    except MemoryError:
        answer = "", "it needs too much memory", True
    except Exception as error:
        problem = " ".join(str(error)[:300].split()) or type(error).__name__
        answer = "", problem, isinstance(error, OverflowError)  # also a range that is too long
    print(json.dumps(answer))


if __name__ == "__main__":
    main(*sys.argv[1:])
