"""The `layerdeck-gui` command."""

import argparse
import logging
import signal
import sys
from types import TracebackType

from layerdeck.base.logs import start_logging
from layerdeck.base.system_libraries import display_problem
from layerdeck.base.version import VERSION

logger = logging.getLogger(__name__)
_SWITCH_SECONDS = 0.0005  # background threads hand the interpreter back well within a frame


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    parser = argparse.ArgumentParser("layerdeck-gui", description="Open the Layerdeck window.")
    parser.add_argument(
        "source", nargs="?", help="a GGUF file, sample:NAME, hf:OWNER/REPO:QUANT or a plan"
    )
    parser.add_argument("--version", action="version", version=f"Layerdeck {VERSION}")
    source = parser.parse_args().source
    if problem := display_problem():  # Qt would abort instead of saying so
        sys.exit(f"layerdeck-gui: {problem}")

    from PySide6.QtGui import QIcon
    from PySide6.QtWidgets import QApplication

    from layerdeck_gui.common.theme import RESOURCES
    from layerdeck_gui.window import Window

    start_logging()
    sys.setswitchinterval(_SWITCH_SECONDS)
    application = QApplication(sys.argv[:1])
    application.setApplicationName("Layerdeck")
    application.setDesktopFileName("layerdeck")
    application.setStyle("Fusion")
    application.setWindowIcon(QIcon(str(RESOURCES / "icons" / "layerdeck.svg")))
    window = Window()

    def report(
        kind: type[BaseException], error: BaseException, trace: TracebackType | None
    ) -> None:
        logger.error("The window met an unexpected error", exc_info=(kind, error, trace))
        window.state.tasks.post(window.state.messages.error, str(error) or kind.__name__)

    sys.excepthook = report
    window.show()
    if source:
        window.flows.files.open(source)
    sys.exit(application.exec())
