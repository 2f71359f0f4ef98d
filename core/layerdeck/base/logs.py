"""Layerdeck's own log file. Whatever is logged must hold no key and no code."""

import logging
import os
from contextlib import suppress
from logging.handlers import RotatingFileHandler
from pathlib import Path

import platformdirs

from layerdeck.base.units import MIB


def log_path() -> Path:
    home = os.environ.get("LAYERDECK_HOME")
    folder = Path(home, "logs") if home else platformdirs.user_log_path("layerdeck", False)
    return folder / "layerdeck.log"


def start_logging() -> None:
    """For the two programs. A program that imports Layerdeck sets up its own logging."""
    logging.raiseExceptions = False  # a full disk must not fill the terminal with tracebacks
    handler: logging.Handler = logging.NullHandler()
    with suppress(OSError):  # `doctor` tells of a folder that can't be written
        log_path().parent.mkdir(parents=True, exist_ok=True)
        handler = RotatingFileHandler(
            log_path(), maxBytes=MIB, backupCount=1, encoding="utf-8", errors="backslashreplace"
        )
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s"))
    for package in ("layerdeck", "layerdeck_gui"):
        logger = logging.getLogger(package)
        logger.addHandler(handler)
        logger.setLevel(logging.INFO)
