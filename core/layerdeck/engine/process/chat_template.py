"""Runs a model's chat template in a process of its own, under limits on time and memory.

Jinja's sandbox keeps a template from reaching Python, but not from looping or filling memory.
"""

import json
import subprocess
import threading
import time
from contextlib import suppress

from layerdeck.base.errors import CancelledError, EngineError
from layerdeck.engine.messages import Message
from layerdeck.engine.process.children import helper_command, no_console

PATIENCE_SECONDS = 10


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
        overdue = time.monotonic() - started >= PATIENCE_SECONDS
        problem = f"it ran for over {PATIENCE_SECONDS} s" if overdue else "it crashed"
    else:
        prompt, problem = json.loads(output)
    if problem:
        raise EngineError(f"The model's chat template failed: {problem.rstrip('.')}.")
    return str(prompt)
