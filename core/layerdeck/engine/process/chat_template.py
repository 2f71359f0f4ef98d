"""Runs a model's chat template in a process of its own, under limits on time and memory.

Jinja's sandbox keeps a template from reaching Python, but not from looping or filling memory.
"""

import json
import subprocess
import threading
import time
from contextlib import suppress
from pathlib import Path

from layerdeck.base.errors import CancelledError, EngineError
from layerdeck.base.files import read_text
from layerdeck.engine.messages import Message
from layerdeck.engine.process.children import helper_command, no_console
from layerdeck.plan.plan import Plan

PATIENCE_SECONDS = 10
_TRIAL_CHAT = [{"role": role, "content": "Hello"} for role in ("user", "assistant", "user")]


class RunawayTemplateError(EngineError):
    """A template has met the limit on time or on memory."""


def render_prompt(
    template: str, messages: list[Message], bos: str, eos: str, interrupted: threading.Event
) -> str:
    request = json.dumps([template, {"messages": messages, "bos_token": bos, "eos_token": eos}])
    command = helper_command("layerdeck.engine.process.template_main", str(PATIENCE_SECONDS))
    pipe, started = subprocess.PIPE, time.monotonic()
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, **no_console()) as process:
        assert process.stdin and process.stdout
        with suppress(OSError), process.stdin:  # the helper reads it all before anything else
            process.stdin.write(request.encode())
        process.stdin = None
        output = None
        while output is None:
            if interrupted.is_set():
                process.kill()
                raise CancelledError("Stopped.")
            with suppress(subprocess.TimeoutExpired):
                output, _ = process.communicate(timeout=0.05)
    if process.returncode:
        ran_away = time.monotonic() - started >= PATIENCE_SECONDS
        problem = f"it ran for over {PATIENCE_SECONDS} s" if ran_away else "it crashed"
    else:
        prompt, problem, ran_away = json.loads(output)
    if problem:
        kind = RunawayTemplateError if ran_away else EngineError
        raise kind(f"The model's chat template failed: {problem.rstrip('.')}.")
    return str(prompt)


def refuse_runaway_template(plan: Plan, interrupted: threading.Event) -> None:
    """llama-server runs a template with no limits, so it gets one only after a trial here."""
    settings = plan.settings
    template = settings.chat_template or plan.model.metadata.get("tokenizer.chat_template")
    if Path(settings.chat_template_file).is_file():
        template = read_text(Path(settings.chat_template_file))
    try:
        if template and settings.jinja is not False:
            render_prompt(str(template), _TRIAL_CHAT, "", "", interrupted)
    except RunawayTemplateError as error:
        raise EngineError(f"{error} Choose another with --chat-template.") from None
    except EngineError:
        pass  # llama.cpp's Jinja differs from Python's, so other faults are for it to judge.
