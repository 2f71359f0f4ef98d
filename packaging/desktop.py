"""A bundle's icons, and on Linux its desktop entry and AppStream data."""

import shutil
import sys
from importlib import resources
from pathlib import Path

from PySide6.QtGui import QImage

IDENTIFIER = "local.layerdeck.Layerdeck"  # the project has no domain
HERE = Path(__file__).resolve().parent
_DRAWING = str(resources.files("layerdeck_resources") / "icons" / "layerdeck.svg")


def _render(path: Path) -> Path:
    if not QImage(_DRAWING).save(str(path)):
        raise OSError(f"Qt can't write the icon {path}.")
    return path


def program_icon(folder: Path) -> str | None:
    """Linux programs hold no icon."""
    suffix = {"win32": "ico", "darwin": "icns"}.get(sys.platform)
    return str(_render(folder / f"layerdeck.{suffix}")) if suffix else None


def prepare(beside: Path) -> Path:
    """Start afresh the folder of files that lie beside the programs."""
    shutil.rmtree(beside, ignore_errors=True)
    beside.mkdir(parents=True)
    shutil.copy(HERE.parent / "LICENSE", beside)
    if sys.platform == "linux":
        shutil.copytree(HERE / "linux", beside, dirs_exist_ok=True)
        scalable, fixed = (
            beside / f"share/icons/hicolor/{s}/apps" for s in ("scalable", "256x256")
        )
        scalable.mkdir(parents=True)
        fixed.mkdir(parents=True)
        shutil.copy(_DRAWING, scalable)
        _render(fixed / "layerdeck.png")
    return beside
