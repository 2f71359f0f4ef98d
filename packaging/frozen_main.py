"""What both programs of a bundle start in: the command, the window or a helper process."""

import importlib
import os
import sys
from collections.abc import MutableMapping, Sequence
from pathlib import Path

from layerdeck.engine.process.children import HELPER_SWITCH

HELPERS = (
    "layerdeck.engine.native.worker_main",
    "layerdeck.engine.process.guard_main",
    "layerdeck.engine.process.template_main",
    "layerdeck.speed.experts.replay_main",
)


def restore_environment(environ: MutableMapping[str, str]) -> None:
    """Keep the bundle's libraries from the programs we start: llama-server, a file manager.

    This process's loader has read its path already, and Qt finds its plug-ins without being told.
    """
    if sys.platform == "linux":
        environ.pop("LD_LIBRARY_PATH", None)
        if original := environ.pop("LD_LIBRARY_PATH_ORIG", ""):
            environ["LD_LIBRARY_PATH"] = original
    for name in ("QT_PLUGIN_PATH", "QML2_IMPORT_PATH"):
        environ.pop(name, None)
    environ["PYINSTALLER_RESET_ENVIRONMENT"] = "1"  # so a helper sets its path up for itself


def run_helper(words: Sequence[str]) -> None:
    if not words or words[0] not in HELPERS:
        print(f"layerdeck: {HELPER_SWITCH} is for Layerdeck's own use.", file=sys.stderr)
        sys.exit(2)
    importlib.import_module(words[0]).main(*words[1:])


def main() -> None:
    restore_environment(os.environ)
    if Path(sys.executable).stem.lower() == "layerdeck-gui":
        importlib.import_module("layerdeck_gui.app").main()
    elif sys.argv[1:2] == [HELPER_SWITCH]:
        run_helper(sys.argv[2:])
    else:
        importlib.import_module("layerdeck.__main__").main()


if __name__ == "__main__":
    main()
