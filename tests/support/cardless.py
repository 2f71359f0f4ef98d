"""The pinned llama-server on the real CUDA back end, with cards that only count allocations.

LAYERDECK_TEST_CUDA names that back end's library, which benchmarks/cardless/build.sh makes.
"""

import json
import subprocess
import tempfile
import threading
import urllib.request
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from layerdeck.base.units import MIB
from layerdeck.engine.process.children import child_environment, free_port
from layerdeck.formats.llamacpp.arguments import plan_arguments, server_arguments
from layerdeck.formats.llamacpp.groups import model_group
from layerdeck.plan.plan import Plan

_PATIENCE_SECONDS = 600
_ROOMY_MIB = 1 << 20


@dataclass(frozen=True)
class RealLoad:
    loaded: bool
    held: dict[str, int]  # bytes on each card once the server listens
    log: str


def cardless_environment(library: Path, card_mib: list[int]) -> dict[str, str]:
    cards = ",".join(map(str, card_mib))
    return child_environment() | {"GGML_BACKEND_PATH": str(library), "CARDLESS_MIB": cards}


def _devices_first(groups: Sequence[Sequence[str]]) -> list[str]:
    """Only -dev makes a program load the back end, and -ot can't name a card before that."""
    ordered = sorted(groups, key=lambda group: group[0] != "-dev")
    return [word for group in ordered for word in group]


def fitter_figures(plan: Plan, programs: Path, library: Path) -> dict[str, tuple[int, ...]]:
    """Each card's MiB of weights, context and compute by llama-fit-params. Empty if it refuses."""
    words = _devices_first(plan_arguments(plan).groups)
    cards = [device.capacity // MIB for device in plan.machine.devices]
    done = subprocess.run(
        [str(programs / "llama-fit-params"), *words, *model_group(plan), "-fitp", "on"],
        env=cardless_environment(library, cards) | dict(plan.env),
        capture_output=True,
        errors="replace",
        timeout=_PATIENCE_SECONDS,
    )
    rows = [line.split() for line in done.stdout.splitlines() if line.startswith("CUDA")]
    return {name: tuple(map(int, sizes)) for name, *sizes in rows}


def _answers(plan: Plan, port: int) -> bool:
    """The prompt is more than one micro-batch, or as long as a slot holds."""
    settings = plan.settings
    slot_context = plan.context // (1 if settings.unified else settings.sequences)
    length = min(settings.micro_batch + 90, slot_context - 64)
    prompt = [11 + index % 50 for index in range(length)]
    body = {"prompt": prompt, "n_predict": 8, "temperature": 0, "ignore_eos": True}
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    address = f"http://127.0.0.1:{port}/completion"
    try:
        opener.open(address, json.dumps(body).encode(), _PATIENCE_SECONDS).close()
    except OSError:
        return False
    return True


def load(
    plan: Plan, programs: Path, library: Path, roomy: bool = True, ask: bool = False
) -> RealLoad:
    """Start the plan's exported command. Unless `roomy`, each card is as large as planned.

    With `ask`, the server first answers a request, which gives a DFlash or EAGLE3 draft's compute
    buffer its final size.
    """
    cards = [_ROOMY_MIB if roomy else device.capacity // MIB for device in plan.machine.devices]
    words = _devices_first(server_arguments(plan).groups)
    # Projectors and adapters reserve their compute only in the warm-up.
    settings = plan.settings
    adapters = settings.loras + settings.scaled_loras
    adapters += settings.control_vectors + settings.scaled_control_vectors
    warm_up = [] if settings.projector or adapters else ["--no-warmup"]
    command = [str(programs / "llama-server"), *words, *warm_up]
    port = free_port()
    command += ["--port", str(port), "-lv", "4", *(["-ctxcp", "0"] if ask else [])]
    answers = partial(_answers, plan, port) if ask else None
    with tempfile.TemporaryDirectory() as folder:
        ledger = Path(folder, "ledger")
        ledger.touch()
        env = cardless_environment(library, cards) | dict(plan.env) | {"CARDLESS_LOG": str(ledger)}
        loaded, log = _until_listening(command, env, folder, answers)
        held = dict.fromkeys(plan.machine.names, 0)
        for line in ledger.read_text().splitlines():
            card, size = line.split()
            held[f"CUDA{card}"] = int(size)
    return RealLoad(loaded, held, log)


def start(words: list[str], programs: Path, library: Path, card_mib: list[int]) -> tuple[bool, str]:
    """Whether the server loads with these arguments, and its log."""
    # Only -dev makes the server load the back end, and a later -dev takes its place.
    cards = ",".join(f"CUDA{number}" for number in range(len(card_mib)))
    command = [str(programs / "llama-server"), "-dev", cards, *words]
    command += ["--no-warmup", "--port", str(free_port())]
    with tempfile.TemporaryDirectory() as folder:
        return _until_listening(command, cardless_environment(library, card_mib), folder, None)


def _until_listening(
    command: list[str], env: dict[str, str], folder: str, answers: Callable[[], bool] | None
) -> tuple[bool, str]:
    lines = []
    with subprocess.Popen(
        command,
        env=env,
        cwd=folder,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
    ) as server:
        assert server.stdout
        watchdog = threading.Timer(_PATIENCE_SECONDS, server.kill)
        watchdog.start()
        try:
            for line in server.stdout:
                lines.append(line)
                if "model loaded" in line:
                    if answers is None:
                        return True, "".join(lines)
                    # A server whose log isn't read stops answering.
                    threading.Thread(target=lines.extend, args=(server.stdout,)).start()
                    return answers(), "".join(lines)
        finally:
            watchdog.cancel()
            server.kill()
    return False, "".join(lines)
